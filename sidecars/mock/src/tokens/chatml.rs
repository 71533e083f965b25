//! Reads a prompt in ChatML with Hermes-style tools, and writes the mock's reply in the same.

use std::sync::Arc;

use rollway_wire::form::{Conversation, Message, Part, Role, Tool};
use serde_json::{Value, json};

use crate::decide;

const START: &str = "<|im_start|>";
pub const END: &str = "<|im_end|>";

/// The one of `replies` for this turn, or with none, what the mock says in any API.
pub fn reply(prompt: &str, replies: &[String]) -> String {
    let conversation = read(prompt);
    let turn = conversation.messages.iter().filter(|said| said.role == Role::Assistant).count();
    if let Some(reply) = replies.get(turn).or(replies.last()) {
        return reply.clone();
    }
    let parts = decide::reply(&conversation).into_iter().map(|part| match part {
        Part::Text(text) => text.to_string(),
        Part::Thinking { text, .. } => format!("<think>\n{text}\n</think>\n\n"),
        Part::ToolCall(call) => format!(
            "<tool_call>\n{{\"name\": {}, \"arguments\": {}}}\n</tool_call>",
            json!(call.name.to_str()),
            call.arguments
        ),
        Part::Media(_) => String::new(),
    });
    parts.collect()
}

fn read(prompt: &str) -> Conversation {
    let mut conversation = Conversation::default();
    let closed = prompt.split(START).filter_map(|turn| turn.split_once(END)?.0.split_once('\n'));
    for (role, text) in closed {
        let result = text.trim().strip_prefix("<tool_response>");
        let result = result.map(|result| result.trim_end_matches("</tool_response>").trim());
        let role = match role {
            "system" => Role::System,
            "assistant" => Role::Assistant,
            "user" if result.is_none() => Role::User,
            _ => Role::Tool { call_id: "".into(), failed: false },
        };
        if role == Role::System {
            conversation.tools.extend(text.lines().filter_map(tool));
        }
        let parts = vec![Part::Text(result.unwrap_or(text).into())];
        conversation.messages.push(Arc::new(Message::new(role, parts)));
    }
    conversation
}

/// Templates list each tool as a line of JSON.
fn tool(line: &str) -> Option<Arc<Tool>> {
    let function = &serde_json::from_str::<Value>(line).ok()?["function"];
    let (name, parameters) = (function["name"].as_str()?.into(), function.get("parameters"));
    Some(Arc::new(Tool { name, parameters: parameters.map(Into::into), ..Tool::default() }))
}
