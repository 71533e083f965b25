//! Tool calls whose arguments are JSON. The arguments reach the agent as the model spelled them.

use std::sync::Arc;

use rollway_wire::form::Tool;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Flaw, Tags, ToolCall, take};

pub const DEEPSEEK: Tags =
    Tags { open: "<｜tool▁calls▁begin｜>", close: "<｜tool▁calls▁end｜>" };
pub const KIMI: Tags =
    Tags { open: "<|tool_calls_section_begin|>", close: "<|tool_calls_section_end|>" };

#[derive(Deserialize)]
struct Named<'a> {
    name: String,
    #[serde(borrow, alias = "parameters")]
    arguments: Option<&'a RawValue>,
}

/// `{"name": …, "arguments": {…}}`
pub(super) fn hermes(text: &str, _: &[Arc<Tool>]) -> Result<Vec<ToolCall>, Flaw> {
    let text = object(text)?;
    let call: Named = serde_json::from_str(&text).map_err(|_| Flaw::Malformed)?;
    Ok(vec![ToolCall::new(&call.name, object(call.arguments.map_or("{}", RawValue::get))?)?])
}

/// `{"name": …, "parameters": {…}}`. With no tag around it, only the arguments tell a call from an
/// answer in JSON. The templates take one call a turn.
pub(super) fn llama(text: &str, _: &[Arc<Tool>]) -> Result<Vec<ToolCall>, Flaw> {
    let text = object(text)?;
    let call: Named = serde_json::from_str(&text).map_err(|_| Flaw::Malformed)?;
    Ok(vec![ToolCall::new(&call.name, object(call.arguments.ok_or(Flaw::Malformed)?.get())?)?])
}

/// `function<sep>NAME` and a fenced object in V3; `NAME<sep>` and a bare one from V3.1 on.
pub(super) fn deepseek(text: &str, _: &[Arc<Tool>]) -> Result<Vec<ToolCall>, Flaw> {
    let tags = Tags { open: "<｜tool▁call▁begin｜>", close: "<｜tool▁call▁end｜>" };
    each(text, tags, "<｜tool▁sep｜>", |head, rest| {
        let fenced =
            rest.trim_end().strip_suffix("```").and_then(|rest| rest.split_once("```json"));
        let (name, arguments) = fenced.unwrap_or((head, rest));
        ToolCall::new(name, object(arguments)?)
    })
}

/// `functions.NAME:N`, which is also the call's id, then an object.
pub(super) fn kimi(text: &str, _: &[Arc<Tool>]) -> Result<Vec<ToolCall>, Flaw> {
    let tags = Tags { open: "<|tool_call_begin|>", close: "<|tool_call_end|>" };
    each(text, tags, "<|tool_call_argument_begin|>", |id, arguments| {
        let id = id.trim();
        let (name, _) = id.rsplit_once(':').ok_or(Flaw::Malformed)?;
        let name = name.strip_prefix("functions.").unwrap_or(name);
        Ok(ToolCall { id: Some(id.into()), ..ToolCall::new(name, object(arguments)?)? })
    })
}

/// Reads a run of calls between `tags`, each in two halves.
fn each(
    mut text: &str,
    tags: Tags,
    separator: &str,
    read: fn(&str, &str) -> Result<ToolCall, Flaw>,
) -> Result<Vec<ToolCall>, Flaw> {
    let mut calls = Vec::new();
    while calls.is_empty() || !text.trim().is_empty() {
        let (head, rest) = take(&mut text, tags)?.split_once(separator).ok_or(Flaw::Malformed)?;
        calls.push(read(head, rest)?);
    }
    Ok(calls)
}

pub(super) fn object(text: &str) -> Result<String, Flaw> {
    match serde_json::from_str::<&RawValue>(text) {
        Ok(value) if value.get().starts_with('{') => Ok(value.get().into()),
        Err(error) if error.is_eof() => Err(Flaw::Unfinished),
        _ => Err(Flaw::Malformed),
    }
}
