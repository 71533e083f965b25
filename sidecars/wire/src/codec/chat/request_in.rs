//! Reads a Chat request.

use crate::codec::piece::{self, Grammar, Piece, Section, push_text};
use crate::codec::settings;
use crate::form::{Conversation, Part, Role, Text, ToolCall};
use crate::json::{Node, Object, Parsed};

pub const GRAMMAR: Grammar = Grammar {
    system: None,
    messages: Section { name: "messages", takes_string: false, read: message },
    tools: Section { name: "tools", takes_string: false, read: tool },
    splits_replies: false,
    prefills: false,
    settings: fields,
};

fn message(node: Node, piece: &mut Piece) -> Parsed<()> {
    let message = node.object()?;
    let role = match message.need("role")?.word()? {
        "tool" | "function" => {
            let call_id = message.text("tool_call_id").unwrap_or_else(|missing| {
                // Engines take it, so a call that passed untouched must still be readable.
                piece.losses.refuse(&format!("a result of no call ({missing})"));
                Text::default()
            });
            Role::Tool { call_id, failed: false }
        }
        _ => piece::role(&message)?,
    };
    let mut parts = Vec::new();
    parts.extend(thinking(&message).map(|text| Part::Thinking { text, seal: None }));
    parts.extend(piece.content(message.get("content"), block)?);
    push_text(&mut parts, message.text_or_empty("refusal")?);
    for call in message.items("tool_calls")? {
        parts.push(Part::ToolCall(tool_call(&call.object()?)?));
    }
    if let Some(function) = message.maybe("function_call", Node::object)? {
        piece.losses.refuse("`function_call`");
        parts.push(Part::ToolCall(function_call(Text::default(), &function)?));
    }
    piece.drop_fields(&message, &["name", "audio"]);
    piece.say(role, parts);
    Ok(())
}

/// Servers name the field in two ways, and some send the same text in both.
pub fn thinking(message: &Object) -> Option<Text> {
    ["reasoning_content", "reasoning"].iter().find_map(|name| message.filled(name)?.text().ok())
}

pub fn block(block: &Object, parts: &mut Vec<Part>, piece: &mut Piece) -> Parsed<()> {
    match block.kind()? {
        kind @ ("text" | "refusal") => push_text(parts, block.text(kind)?),
        "thinking" => {
            let inner = piece.content(block.get("thinking"), text_block)?;
            parts.extend(inner.into_iter().filter_map(|part| match part {
                Part::Text(text) => Some(Part::Thinking { text, seal: None }),
                _ => None,
            }));
        }
        "image_url" => parts.push(match block.need("image_url")? {
            url if url.is_string() => piece::image(url.text()?, None),
            image => {
                let image = image.object()?;
                piece::image(image.text("url")?, image.maybe("detail", Node::text)?)
            }
        }),
        "file" => match piece::file(&block.need("file")?.object()?)? {
            Some(file) => parts.push(file),
            None => piece.refuse(parts, "a file by its `file_id`"),
        },
        other => piece.refuse(parts, &format!("content of type `{other}`")),
    }
    Ok(())
}

fn text_block(block: &Object, parts: &mut Vec<Part>, _: &mut Piece) -> Parsed<()> {
    push_text(parts, block.text_or_empty("text")?);
    Ok(())
}

fn tool_call(call: &Object) -> Parsed<ToolCall> {
    let id = call.text("id")?;
    if let Some(custom) = call.maybe("custom", Node::object)? {
        let arguments = piece::custom_arguments(&custom.text_or_empty("input")?);
        return Ok(ToolCall { id, name: custom.text("name")?, arguments });
    }
    function_call(id, &call.need("function")?.object()?)
}

fn function_call(id: Text, function: &Object) -> Parsed<ToolCall> {
    let arguments = piece::arguments(function.get("arguments"));
    Ok(ToolCall { id, name: function.text("name")?, arguments })
}

fn tool(node: Node, piece: &mut Piece) -> Parsed<()> {
    let tool = node.object()?;
    let declared = match tool.maybe("type", Node::word)?.unwrap_or("function") {
        "function" => piece::function(&tool.need("function")?.object()?, "parameters")?,
        "custom" => piece::custom_tool(&tool.need("custom")?.object()?)?,
        hosted => {
            piece.drop_hosted(hosted);
            return Ok(());
        }
    };
    piece.tools.push(declared.into());
    Ok(())
}

fn fields(fields: &Object, conversation: &mut Conversation) -> Parsed<()> {
    let own = [
        "max_tokens",
        "max_completion_tokens",
        "stop",
        "n",
        "stream_options",
        "response_format",
        "reasoning_effort",
    ];
    let refused = ["functions", "audio", "logprobs", "logit_bias", "web_search_options"];
    settings::common(fields, conversation, &own, &refused)?;
    settings::openai_tool_choice(fields, conversation)?;
    settings::openai_effort(fields.maybe("reasoning_effort", Node::text)?, conversation);
    conversation.format = settings::openai_format(fields.get("response_format"))?;
    let limit = fields.get("max_completion_tokens").or(fields.get("max_tokens"));
    conversation.sampling.max_tokens = limit.map(Node::count).transpose()?;
    conversation.sampling.stop = match fields.get("stop") {
        Some(one) if one.is_string() => vec![one.text()?],
        _ => fields.items("stop")?.map(Node::text).collect::<Parsed<_>>()?,
    };
    if let Some(options) = fields.maybe("stream_options", Node::object)? {
        conversation.stream_usage = options.maybe("include_usage", Node::flag)?.unwrap_or(false);
    }
    if fields.maybe("n", Node::count)?.is_some_and(|replies| replies != 1) {
        conversation.losses.refuse("`n` other than 1");
    }
    Ok(())
}
