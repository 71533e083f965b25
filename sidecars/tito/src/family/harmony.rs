//! gpt-oss replies with a run of messages, each with a header that says whom it is for.

use super::{Flaw, Tags, ToolCall, json};

/// What ends a header, and what ends the message after it.
pub const MESSAGE: Tags = Tags { open: "<|message|>", close: "<|end|>" };

pub enum Channel<'a> {
    Thinking,
    Text,
    Tool(&'a str),
}

/// The recipient can stand before the channel or after it.
pub fn channel(header: &str) -> Channel<'_> {
    let word_after = |mark| header.split_once(mark)?.1.split([' ', '\n', '<']).next();
    match (word_after("to=").filter(|&to| to != "assistant"), word_after("<|channel|>")) {
        (Some(recipient), _) => Channel::Tool(recipient),
        (None, Some("analysis")) => Channel::Thinking,
        _ => Channel::Text,
    }
}

pub(super) fn call(recipient: &str, body: &str) -> Result<Vec<ToolCall>, Flaw> {
    let name = recipient.strip_prefix("functions.").unwrap_or(recipient);
    Ok(vec![ToolCall::new(name, json::object(body)?)?])
}
