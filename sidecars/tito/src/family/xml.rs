//! Tool calls whose arguments are bare text between tags. The tool's schema gives each its type.

use std::sync::Arc;

use rollway_wire::form::Tool;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Flaw, Tags, ToolCall, take};

/// `<function=NAME>`, then `<parameter=KEY>` and a value on its own lines for each argument.
pub(super) fn qwen(mut text: &str, tools: &[Arc<Tool>]) -> Result<Vec<ToolCall>, Flaw> {
    let name = take(&mut text, Tags { open: "<function=", close: ">" })?;
    let mut arguments = Vec::new();
    while text.trim() != "</function>" {
        let key = take(&mut text, Tags { open: "<parameter=", close: ">" })?;
        // A value may hold the closing tag: the real one has another tag of the call after it.
        let mut ends = text.match_indices("</parameter>").map(|(at, tag)| (at, at + tag.len()));
        let (end, after) = ends
            .find(|&(_, after)| {
                let rest = text[after..].trim_start();
                rest.starts_with("<parameter=") || rest.starts_with("</function>")
            })
            .ok_or(Flaw::Unfinished)?;
        let value = text[..end].strip_prefix('\n').unwrap_or(&text[..end]);
        arguments.push((key, value.strip_suffix('\n').unwrap_or(value)));
        text = &text[after..];
    }
    typed(name, &arguments, tools)
}

/// The name, then `<arg_key>` and `<arg_value>` for each argument.
pub(super) fn glm(text: &str, tools: &[Arc<Tool>]) -> Result<Vec<ToolCall>, Flaw> {
    let (name, mut text) = text.split_at(text.find("<arg_key>").unwrap_or(text.len()));
    let mut arguments = Vec::new();
    while !text.trim().is_empty() {
        let key = take(&mut text, Tags { open: "<arg_key>", close: "</arg_key>" })?;
        let value = take(&mut text, Tags { open: "<arg_value>", close: "</arg_value>" })?;
        arguments.push((key, value));
    }
    typed(name, &arguments, tools)
}

fn typed(
    name: &str,
    arguments: &[(&str, &str)],
    tools: &[Arc<Tool>],
) -> Result<Vec<ToolCall>, Flaw> {
    let tool = tools.iter().find(|tool| tool.name == *name.trim());
    let schema = tool.and_then(|tool| tool.parameters.as_ref()?.parse::<Value>().ok());
    let schema = schema.unwrap_or_default();
    let fields = arguments.iter().map(|(key, text)| {
        let mut types = Vec::new();
        collect_types(&schema["properties"][key.trim()], &schema, 0, &mut types);
        format!("{}: {}", Value::from(key.trim()), spell(text, &types))
    });
    Ok(vec![ToolCall::new(name, format!("{{{}}}", fields.collect::<Vec<_>>().join(", ")))?])
}

/// The JSON for `text`. It is a string unless it reads as a value that the schema prefers.
fn spell(text: &str, types: &[&str]) -> String {
    // Templates write these three as Python does, so models do too.
    let json = match text.trim() {
        "True" => "true",
        "False" => "false",
        "None" => "null",
        other => other,
    };
    let kinds: &[&str] = match json.as_bytes().first() {
        Some(b'{') => &["object"],
        Some(b'[') => &["array"],
        Some(b't' | b'f') => &["boolean"],
        Some(b'n') => &["null"],
        Some(b'"') => &[],
        _ => &["number", "integer"],
    };
    let wanted = !types.contains(&"string") || kinds.iter().any(|kind| types.contains(kind));
    match serde_json::from_str::<&RawValue>(json) {
        Ok(value) if wanted && !kinds.is_empty() => value.get().into(),
        _ => Value::from(text).to_string(),
    }
}

fn collect_types<'a>(schema: &'a Value, root: &'a Value, depth: u8, types: &mut Vec<&'a str>) {
    /// References can form a loop.
    const MAX_DEPTH: u8 = 4;
    let list = |key| schema[key].as_array().into_iter().flatten();
    types.extend(list("type").chain([&schema["type"]]).filter_map(Value::as_str));
    if list("enum").chain([&schema["const"]]).any(Value::is_string) {
        types.push("string");
    }
    let target = schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?));
    if depth < MAX_DEPTH {
        for inner in list("anyOf").chain(list("oneOf")).chain(list("allOf")).take(16).chain(target)
        {
            collect_types(inner, root, depth + 1, types);
        }
    }
}
