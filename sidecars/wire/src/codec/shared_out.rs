//! What the writers of requests share.

use super::names;
use crate::form::{Conversation, Format, Json, Reasoning, Source, Text, Tool, ToolChoice};
use crate::json::{self, Doc, ObjectWriter};

pub const PREFILL: &str = "a last message of the assistant's, to be continued";

pub fn function(out: &mut ObjectWriter, tool: &Tool, schema_field: &str) {
    let no_arguments = Json::from_valid(r#"{"type":"object","properties":{}}"#);
    out.maybe("description", tool.description.as_ref());
    out.field(schema_field, tool.parameters.as_ref().filter(has_fields).unwrap_or(&no_arguments));
}

fn has_fields(object: &&Json) -> bool {
    object.as_bytes().contains(&b'"')
}

/// A tool for Messages or Responses, which are strict about its name and its schema's `type`.
pub fn strict_function(out: &mut ObjectWriter, tool: &Tool, schema_field: &str) {
    let parameters = tool.parameters.as_ref().filter(has_fields).map(|schema| {
        let doc = Doc::named(schema.clone().into_bytes(), String::new());
        match doc.root().object().is_ok_and(|fields| fields.get("type").is_none()) {
            true => Json::from_valid([br#"{"type":"object","#, &schema.as_bytes()[1..]].concat()),
            false => schema.clone(),
        }
    });
    out.field("name", names::flat(None, &tool.name));
    function(out, &Tool { parameters, ..tool.clone() }, schema_field);
}

/// Servers parse the arguments of past calls, and nothing is not JSON.
pub fn or_empty_object(arguments: &Text) -> Text {
    if arguments.is_blank() { "{}".into() } else { arguments.clone() }
}

/// Arguments for a field that must hold an object. A model's slip is kept for the agent to see.
pub fn arguments_object(arguments: &Text) -> Json {
    Json::object_in(&or_empty_object(arguments))
        .unwrap_or_else(|| json::built(|out| _ = out.field("INVALID_JSON", arguments)))
}

/// Engines parse past arguments, so one slip of the model's would fail every later turn.
pub fn past_arguments(arguments: &Text) -> Text {
    arguments_object(arguments).to_text()
}

/// One of the three levels that every server knows.
pub fn effort(reasoning: &Reasoning) -> Option<&'static str> {
    if reasoning.enabled == Some(false) {
        return None;
    }
    Some(match (reasoning.effort.as_ref().map(Text::escaped), reasoning.budget_tokens) {
        (Some(b"minimal" | b"low"), _) | (None, Some(..4096)) => "low",
        (Some(b"medium"), _) | (None, Some(..16384)) => "medium",
        (None, None) => return None,
        _ => "high",
    })
}

pub fn openai_tool_choice(
    body: &mut ObjectWriter,
    conversation: &Conversation,
    name_it: impl FnOnce(&mut ObjectWriter, &Text),
) {
    match &conversation.tool_choice {
        None => body,
        Some(ToolChoice::Auto) => body.field("tool_choice", "auto"),
        Some(ToolChoice::None) => body.field("tool_choice", "none"),
        Some(ToolChoice::Required) => body.field("tool_choice", "required"),
        Some(ToolChoice::Named(name)) => {
            body.object("tool_choice", |out| name_it(out.kind("function"), name))
        }
    }
    .maybe("parallel_tool_calls", conversation.parallel_tool_calls);
}

pub fn openai_schema(out: &mut ObjectWriter, format: &Format) {
    if let Format::Schema { name, description, schema, strict } = format {
        out.field("name", name.clone().unwrap_or_else(|| "output".into()));
        out.maybe("description", description.as_ref())
            .field("schema", schema)
            .maybe("strict", *strict);
    }
}

pub fn openai_file(out: &mut ObjectWriter, name: Option<&Text>, source: &Source) {
    match source {
        Source::Url(url) => out.field("file_url", url),
        inline => out
            .field("filename", name.unwrap_or(&"document.pdf".into()))
            .field("file_data", inline.to_url()),
    };
}
