//! Reads a Responses request.

use super::typed_tools;
use crate::codec::names::{self, Issuer};
use crate::codec::piece::{self, Grammar, Piece, Section, push_text};
use crate::codec::{references, settings, shared_out};
use crate::form::{Conversation, Part, Role, Text, Tool, ToolCall};
use crate::json::{Node, Object, Parsed};

pub const GRAMMAR: Grammar = Grammar {
    system: Some(Section { name: "instructions", takes_string: true, read: instructions }),
    messages: Section { name: "input", takes_string: true, read: item },
    tools: Section {
        name: "tools",
        takes_string: false,
        read: |node, piece| tool(node, None, piece),
    },
    splits_replies: true,
    prefills: false,
    settings: fields,
};

fn instructions(node: Node, piece: &mut Piece) -> Parsed<()> {
    if !node.is_string() {
        return item(node, piece);
    }
    let parts = piece.content(Some(node), block)?;
    piece.say(Role::System, parts);
    Ok(())
}

fn item(node: Node, piece: &mut Piece) -> Parsed<()> {
    if node.is_string() {
        let parts = piece.content(Some(node), block)?;
        piece.say(Role::User, parts);
        return Ok(());
    }
    let item = node.object()?;
    if let Some(mut call) = tool_call(&item)? {
        call.arguments = shared_out::past_arguments(&call.arguments);
        piece.say(Role::Assistant, vec![Part::ToolCall(call)]);
        return Ok(());
    }
    let only_an_id = item.get("id").is_some() && item.others(&["id"]).next().is_none();
    let untyped = if only_an_id { "item_reference" } else { "message" };
    let (role, parts) = match item.maybe("type", Node::word)?.unwrap_or(untyped) {
        "item_reference" => (Role::Assistant, vec![references::placeholder(&item.text("id")?)]),
        "message" => (piece::role(&item)?, piece.content(Some(item.need("content")?), block)?),
        "agent_message" => (Role::User, piece.content(item.get("content"), block)?),
        "reasoning" => {
            let seal = Issuer::echoed(item.text_or_empty("encrypted_content")?);
            (Role::Assistant, vec![Part::Thinking { text: thinking(&item)?, seal }])
        }
        "additional_tools" => {
            return item.items("tools")?.try_for_each(|node| tool(node, None, piece));
        }
        "tool_search_output" if item.get("call_id").is_some() => {
            item.items("tools")?.try_for_each(|node| tool(node, None, piece))?;
            let found = Text::join(piece.tools.iter().map(|tool| &tool.name), ", ");
            (result_of(&item)?, vec![Part::Text(format!("Tools now available: [{found}]").into())])
        }
        "shell_call_output" => {
            (result_of(&item)?, vec![Part::Text(item.need("output")?.json().to_text())])
        }
        "function_call_output"
        | "custom_tool_call_output"
        | "local_shell_call_output"
        | "apply_patch_call_output" => {
            (result_of(&item)?, piece.content(item.get("output"), block)?)
        }
        // What OpenAI's own server did. The message that follows has what came of it.
        kind @ ("web_search_call"
        | "file_search_call"
        | "code_interpreter_call"
        | "mcp_call"
        | "mcp_list_tools"
        | "tool_search_call"
        | "tool_search_output") => {
            piece.losses.drop(kind);
            return Ok(());
        }
        other => {
            let mut parts = Vec::new();
            piece.refuse(&mut parts, &format!("an item of type `{other}`"));
            (Role::User, parts)
        }
    };
    piece.say(role, parts);
    Ok(())
}

fn result_of(item: &Object) -> Parsed<Role> {
    Ok(match item.get("call_id").or(item.get("id").filter(|_| item.get("name").is_none())) {
        Some(id) => Role::Tool {
            call_id: id.text()?,
            failed: item.maybe("status", Node::word)? == Some("failed"),
        },
        // The output of a tool that the model did not call.
        None if item.get("name").is_some() => Role::User,
        None => Role::Tool { call_id: item.text("call_id")?, failed: false },
    })
}

/// None for an item that is not a call of one of the agent's tools.
pub fn tool_call(item: &Object) -> Parsed<Option<ToolCall>> {
    let kind = item.maybe("type", Node::word)?.unwrap_or_default();
    let typed = kind.strip_suffix("_call").and_then(typed_tools::find);
    let (name, arguments) = match (kind, typed) {
        ("function_call", _) => (names::of_item(item)?, piece::arguments(item.get("arguments"))),
        ("custom_tool_call", _) => {
            (names::of_item(item)?, piece::custom_arguments(&item.text_or_empty("input")?))
        }
        (_, Some(typed)) if item.get("call_id").is_some() => {
            (typed.name.into(), piece::arguments(item.get(typed.field)))
        }
        _ => return Ok(None),
    };
    Ok(Some(ToolCall { id: item.text("call_id")?, name, arguments }))
}

/// A reasoning item's own text, or else its summary.
pub fn thinking(item: &Object) -> Parsed<Text> {
    let (field, separator) =
        if item.filled("content").is_some() { ("content", "") } else { ("summary", "\n\n") };
    let texts = item.items(field)?.map(|part| part.object()?.text("text"));
    Ok(Text::join(&texts.collect::<Parsed<Vec<_>>>()?, separator))
}

pub fn block(block: &Object, parts: &mut Vec<Part>, piece: &mut Piece) -> Parsed<()> {
    match block.kind()? {
        "input_text" | "output_text" | "text" => push_text(parts, block.text("text")?),
        // Codex passes messages between its agents in `encrypted_content`, as the model wrote them.
        kind @ ("refusal" | "encrypted_content") => push_text(parts, block.text(kind)?),
        "input_image" => match block.maybe("image_url", Node::text)? {
            Some(url) => parts.push(piece::image(url, block.maybe("detail", Node::text)?)),
            None => piece.refuse(parts, "an image by its `file_id`"),
        },
        "input_file" => match piece::file(block)? {
            Some(file) => parts.push(file),
            None => piece.refuse(parts, "a file by its `file_id`"),
        },
        other => piece.refuse(parts, &format!("content of type `{other}`")),
    }
    Ok(())
}

fn tool(node: Node, namespace: Option<&Text>, piece: &mut Piece) -> Parsed<()> {
    let declared = node.object()?;
    piece.drop_fields(&declared, &["defer_loading"]);
    let kind = declared.kind()?;
    let tool = match (kind, typed_tools::find(kind)) {
        ("function", _) => piece::function(&declared, "parameters")?,
        ("custom", _) => piece::custom_tool(&declared)?,
        ("namespace", _) if namespace.is_none() => {
            if declared.filled("description").is_some() {
                piece.losses.drop("namespace.description");
            }
            let name = declared.text("name")?;
            return declared.items("tools")?.try_for_each(|node| tool(node, Some(&name), piece));
        }
        (_, Some(typed))
            if kind != "tool_search"
                || declared.maybe("execution", Node::word)? == Some("client") =>
        {
            let known = typed.declare();
            Tool {
                description: declared.maybe("description", Node::text)?.or(known.description),
                parameters: declared.get("parameters").map(Node::json).or(known.parameters),
                ..known
            }
        }
        _ if kind.starts_with("computer") => {
            piece.losses.refuse(&format!("the tool `{kind}`"));
            return Ok(());
        }
        _ => {
            piece.drop_hosted(kind);
            return Ok(());
        }
    };
    let name = names::flat(namespace, &tool.own_name);
    piece.tools.push(Tool { name, namespace: namespace.cloned(), ..tool }.into());
    Ok(())
}

fn fields(fields: &Object, conversation: &mut Conversation) -> Parsed<()> {
    let own = ["max_output_tokens", "reasoning", "text", "store", "previous_response_id"];
    let refused = ["background", "conversation", "prompt", "top_logprobs"];
    settings::common(fields, conversation, &own, &refused)?;
    settings::openai_tool_choice(fields, conversation)?;
    conversation.sampling.max_tokens = fields.maybe("max_output_tokens", Node::count)?;
    conversation.store = fields.maybe("store", Node::flag)?.unwrap_or(true);
    conversation.previous_response_id =
        fields.filled("previous_response_id").map(Node::text).transpose()?;
    if let Some(reasoning) = fields.maybe("reasoning", Node::object)? {
        settings::openai_effort(reasoning.maybe("effort", Node::text)?, conversation);
        for (name, _) in reasoning.others(&["effort"]) {
            conversation.losses.drop(&format!("reasoning.{name}"));
        }
    }
    if let Some(text) = fields.maybe("text", Node::object)? {
        conversation.format = settings::openai_format(text.get("format"))?;
        text.others(&["format"])
            .for_each(|(name, _)| conversation.losses.drop(&format!("text.{name}")));
    }
    Ok(())
}
