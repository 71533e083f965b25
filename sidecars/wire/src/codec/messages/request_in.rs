//! Reads a Messages request.

use super::typed_tools;
use crate::codec::names::{self, Issuer};
use crate::codec::piece::{self, Grammar, Piece, Section, push_text};
use crate::codec::{settings, shared_out};
use crate::form::{
    Conversation, Media, MediaKind, Part, Role, Source, Text, Tool, ToolCall, ToolChoice,
};
use crate::json::{Node, Object, Parsed};

pub const GRAMMAR: Grammar = Grammar {
    system: Some(Section { name: "system", takes_string: true, read: system }),
    messages: Section { name: "messages", takes_string: false, read: message },
    tools: Section { name: "tools", takes_string: false, read: tool },
    splits_replies: false,
    prefills: true,
    settings: fields,
};

/// Claude Code's first line changes from call to call, which defeats every prefix cache.
const BILLING: &str = "x-anthropic-billing-header";

fn system(node: Node, piece: &mut Piece) -> Parsed<()> {
    let mut text = match node.object() {
        Ok(block) => {
            piece.drop_fields(&block, &["cache_control"]);
            block.text("text")?
        }
        Err(_) => node.text()?,
    };
    if text.after(BILLING).is_some() {
        piece.losses.drop(BILLING);
        text = text.to_str().split_once('\n').map_or("", |(_, rest)| rest.trim_start()).into();
    }
    let mut parts = Vec::new();
    push_text(&mut parts, text);
    piece.say(Role::System, parts);
    Ok(())
}

fn message(node: Node, piece: &mut Piece) -> Parsed<()> {
    let message = node.object()?;
    let role = piece::role(&message)?;
    let content =
        if role == Role::System { message.get("content") } else { Some(message.need("content")?) };
    // Tool results become messages of their own, ahead of the rest.
    let parts = piece.content(content, turn_block)?;
    if !parts.is_empty() || piece.messages.is_empty() {
        piece.say(role, parts);
    }
    message
        .others(&["role", "content"])
        .for_each(|(name, _)| piece.losses.drop(&format!("messages.{name}")));
    Ok(())
}

fn turn_block(block: &Object, parts: &mut Vec<Part>, piece: &mut Piece) -> Parsed<()> {
    piece.drop_fields(block, &["cache_control"]);
    match block.kind()? {
        "tool_result" => {
            let role = Role::Tool {
                call_id: names::unescape_id(block.text("tool_use_id")?),
                failed: block.maybe("is_error", Node::flag)?.unwrap_or(false),
            };
            let result = piece.content(block.get("content"), content_block)?;
            piece.say(role, result);
        }
        "tool_use" => parts.push(Part::ToolCall(tool_call(block)?)),
        "thinking" => parts.push(Part::Thinking {
            text: block.text("thinking")?,
            seal: Issuer::echoed(block.text_or_empty("signature")?),
        }),
        kind @ ("tool_addition" | "tool_removal") => {
            let changed = block.need("tool")?.object()?;
            let definition = changed.get("definition");
            definition.map(|definition| tool(definition, piece)).transpose()?;
            let named = definition.map_or(Ok(changed), Node::object)?;
            parts.push(availability(&named.text_or_empty("name")?, kind == "tool_addition"));
        }
        "compaction" => push_text(parts, block.text_or_empty("content")?),
        // What Anthropic's own server did. The text that follows has what came of it.
        kind if kind == "redacted_thinking"
            || kind.ends_with("_tool_use")
            || kind.ends_with("_tool_result") =>
        {
            piece.losses.drop(kind);
        }
        _ => content_block(block, parts, piece)?,
    }
    Ok(())
}

pub fn tool_call(block: &Object) -> Parsed<ToolCall> {
    Ok(ToolCall {
        id: names::unescape_id(block.text("id")?),
        name: names::flat(None, &block.text("name")?),
        arguments: match block.get("input") {
            Some(input) if input.is_object() => input.json().to_text(),
            other => shared_out::past_arguments(&piece::arguments(other)),
        },
    })
}

/// A block that can also stand in a tool's result.
fn content_block(block: &Object, parts: &mut Vec<Part>, piece: &mut Piece) -> Parsed<()> {
    piece.drop_fields(block, &["cache_control", "citations"]);
    match block.kind()? {
        "text" => push_text(parts, block.text("text")?),
        "image" => media(MediaKind::Image { detail: None }, block, parts, piece)?,
        "document" => {
            push_text(parts, block.text_or_empty("context")?);
            let name = block.maybe("title", Node::text)?;
            media(MediaKind::Document { name }, block, parts, piece)?;
        }
        "search_result" => {
            push_text(parts, Text::join(&[block.text("title")?, block.text("source")?], "\n"));
            parts.extend(piece.content(block.get("content"), text_block)?);
        }
        "tool_reference" => parts.push(availability(&block.text("tool_name")?, true)),
        other => piece.refuse(parts, &format!("a block of type `{other}`")),
    }
    Ok(())
}

/// A block inside a document or a search result, where nothing nests further.
fn text_block(block: &Object, parts: &mut Vec<Part>, piece: &mut Piece) -> Parsed<()> {
    match block.kind()? {
        "image" if block.need("source")?.object()?.get("content").is_none() => {
            media(MediaKind::Image { detail: None }, block, parts, piece)
        }
        _ => block.text("text").map(|text| push_text(parts, text)),
    }
}

fn media(kind: MediaKind, block: &Object, parts: &mut Vec<Part>, piece: &mut Piece) -> Parsed<()> {
    let source = block.need("source")?.object()?;
    match source.kind()? {
        "base64" => {
            let (media_type, data) = (source.text("media_type")?, source.text("data")?);
            parts.push(Part::Media(Media { kind, source: Source::Base64 { media_type, data } }));
        }
        "url" => {
            parts.push(Part::Media(Media { kind, source: Source::of_url(source.text("url")?) }))
        }
        "text" | "content" => {
            push_text(parts, block.text_or_empty("title")?);
            parts.extend(piece.content(source.get("data").or(source.get("content")), text_block)?);
        }
        other => piece.refuse(parts, &format!("an image or document from a `{other}` source")),
    }
    Ok(())
}

fn availability(tool: &Text, available: bool) -> Part {
    let state = if available { "now" } else { "no longer" };
    Part::Text(format!("The tool {} is {state} available.", names::flat(None, tool)).into())
}

fn tool(node: Node, piece: &mut Piece) -> Parsed<()> {
    let declared = node.object()?;
    piece.drop_fields(&declared, &["cache_control", "defer_loading", "input_examples"]);
    let kind = declared.maybe("type", Node::word)?.unwrap_or("custom");
    let tool = match typed_tools::find(kind) {
        Some(typed) => typed.declare(declared.text("name")?),
        None if kind == "custom" => piece::function(&declared, "input_schema")?,
        None if typed_tools::needs_a_screen(kind) => {
            piece.losses.refuse(&format!("the tool `{kind}`"));
            return Ok(());
        }
        None => {
            piece.drop_hosted(kind);
            return Ok(());
        }
    };
    piece.tools.push(Tool { name: names::flat(None, &tool.own_name), ..tool }.into());
    Ok(())
}

fn fields(fields: &Object, conversation: &mut Conversation) -> Parsed<()> {
    let own = ["max_tokens", "stop_sequences", "thinking", "output_config", "output_format"];
    settings::common(fields, conversation, &own, &["mcp_servers", "container", "thread"])?;
    conversation.sampling.max_tokens = fields.maybe("max_tokens", Node::count)?;
    conversation.sampling.stop =
        fields.items("stop_sequences")?.map(Node::text).collect::<Parsed<_>>()?;
    if let Some(thinking) = fields.maybe("thinking", Node::object)? {
        conversation.reasoning.enabled = Some(thinking.kind()? != "disabled");
        conversation.reasoning.budget_tokens = thinking.maybe("budget_tokens", Node::count)?;
    }
    let mut format = fields.get("output_format");
    if let Some(output) = fields.maybe("output_config", Node::object)? {
        conversation.reasoning.effort = output.maybe("effort", Node::text)?;
        format = output.get("format").or(format);
        for (name, _) in output.others(&["effort", "format"]) {
            conversation.losses.drop(&format!("output_config.{name}"));
        }
    }
    conversation.format = format.map(|format| settings::schema(&format.object()?)).transpose()?;
    if let Some(choice) = fields.maybe("tool_choice", Node::object)? {
        let serial = choice.maybe("disable_parallel_tool_use", Node::flag)?;
        conversation.parallel_tool_calls = serial.map(|serial| !serial);
        conversation.tool_choice = Some(match choice.kind()? {
            "auto" => ToolChoice::Auto,
            "none" => ToolChoice::None,
            "any" => ToolChoice::Required,
            "tool" => ToolChoice::Named(names::flat(None, &choice.text("name")?)),
            _ => {
                return Err(choice
                    .need("type")?
                    .invalid("must be `auto`, `none`, `any` or `tool`"));
            }
        });
    }
    Ok(())
}
