//! Reads the top-level fields that two or three of the APIs share.

use std::collections::HashSet;

use super::names;
use crate::form::{Conversation, Format, Text, ToolChoice};
use crate::json::{Node, Object, Parsed};

/// Reads the fields that the APIs spell alike, and keeps as extras all that are not in `own`.
/// A filled field in `refused` asks for something that no other API's server does.
pub fn common(
    fields: &Object,
    conversation: &mut Conversation,
    own: &[&str],
    refused: &[&str],
) -> Parsed<()> {
    conversation.model = fields.maybe("model", Node::text)?;
    conversation.stream = fields.maybe("stream", Node::flag)?.unwrap_or(false);
    conversation.sampling.temperature = fields.maybe("temperature", Node::number)?;
    conversation.sampling.top_p = fields.maybe("top_p", Node::number)?;
    conversation.parallel_tool_calls = fields.maybe("parallel_tool_calls", Node::flag)?;
    let common = ["model", "stream", "temperature", "top_p", "parallel_tool_calls", "tool_choice"];
    for (name, value) in fields.others(own).filter(|(name, _)| !common.contains(name)) {
        if !refused.contains(&name) {
            conversation.extra.push((name.into(), value.json()));
        } else if !value.is_blank() {
            conversation.losses.refuse(&format!("`{name}`"));
        }
    }
    Ok(())
}

/// OpenAI's `tool_choice`. Chat nests the name under the type, and Responses does not.
pub fn openai_tool_choice(fields: &Object, conversation: &mut Conversation) -> Parsed<()> {
    let Some(choice) = fields.get("tool_choice") else { return Ok(()) };
    let choice = match allowed_tools(fields)? {
        Some(allowed) => allowed.need("mode")?,
        None => choice,
    };
    conversation.tool_choice = Some(match choice.word() {
        Ok("auto") => ToolChoice::Auto,
        Ok("none") => ToolChoice::None,
        Ok("required") => ToolChoice::Required,
        Ok(_) => return Err(choice.invalid("must be `auto`, `none`, `required` or an object")),
        Err(_) => ToolChoice::Named(chosen_name(choice)?),
    });
    Ok(())
}

fn chosen_name(choice: Node) -> Parsed<Text> {
    let choice = choice.object()?;
    let kind = choice.kind()?;
    match (kind, choice.maybe(kind, Node::object)?) {
        ("function" | "custom", Some(nested)) => nested.text("name"),
        ("function" | "custom" | "namespace", None) => names::of_item(&choice),
        _ => Ok(kind.into()),
    }
}

/// The `mode` and `tools` of a `tool_choice` that allows only some tools.
fn allowed_tools<'a>(fields: &Object<'a>) -> Parsed<Option<Object<'a>>> {
    match fields.get("tool_choice").and_then(|choice| choice.object().ok()) {
        Some(choice) if choice.kind()? == "allowed_tools" => {
            Ok(Some(choice.maybe("allowed_tools", Node::object)?.unwrap_or(choice)))
        }
        _ => Ok(None),
    }
}

/// Other servers cannot offer a tool and forbid it, so only the allowed ones are offered.
pub fn keep_allowed_tools(fields: &Object, conversation: &mut Conversation) -> Parsed<()> {
    let Some(allowed) = allowed_tools(fields)? else { return Ok(()) };
    let name = |tool| Ok(chosen_name(tool)?.to_string());
    let allowed = allowed.need("tools")?.list()?.map(name).collect::<Parsed<HashSet<_>>>()?;
    conversation.tools.retain(|tool| {
        tool.namespace.iter().chain([&tool.name]).any(|name| allowed.contains(&*name.to_str()))
    });
    Ok(())
}

/// OpenAI's structured output. Chat nests the schema under `json_schema`.
pub fn openai_format(format: Option<Node>) -> Parsed<Option<Format>> {
    let Some(format) = format.map(Node::object).transpose()? else { return Ok(None) };
    match format.kind()? {
        "text" => Ok(None),
        "json_object" => Ok(Some(Format::JsonObject)),
        "json_schema" => {
            schema(&format.maybe("json_schema", Node::object)?.unwrap_or(format)).map(Some)
        }
        _ => Err(format.need("type")?.invalid("must be `text`, `json_object` or `json_schema`")),
    }
}

pub fn schema(format: &Object) -> Parsed<Format> {
    Ok(Format::Schema {
        name: format.maybe("name", Node::text)?,
        description: format.maybe("description", Node::text)?,
        schema: format.need("schema")?.object()?.node.json(),
        strict: format.maybe("strict", Node::flag)?,
    })
}

pub fn openai_effort(effort: Option<Text>, conversation: &mut Conversation) {
    conversation.reasoning.enabled = effort.as_ref().map(|effort| effort != "none");
    conversation.reasoning.effort = effort.filter(|effort| effort != "none");
}
