//! Turns the messages that an agent has not seen into one prompt.

use std::sync::Arc;

use rollway_wire::Error;
use rollway_wire::form::{
    Conversation, Losses, MediaKind, Message, Part, Role, Source, ToolChoice,
};
use serde_json::{Value, json};

const TRANSCRIPT: &str = "This is the conversation so far. Write the assistant's next reply.\n\n";

/// Refuses what an agent cannot be made to do.
pub fn check(conversation: &Conversation) -> Result<(), Error> {
    let forced =
        matches!(conversation.tool_choice, Some(ToolChoice::Required | ToolChoice::Named(_)));
    let impossible = [
        (forced, "a forced tool call"),
        (conversation.format.is_some(), "a response format"),
        (conversation.prefill, "an assistant message to continue"),
    ];
    let mut losses = Losses::default();
    impossible.iter().filter(|(is_asked, _)| *is_asked).for_each(|(_, name)| losses.refuse(name));
    losses.check()
}

/// ACP content blocks. A user's message alone goes as it is, and anything more as a transcript.
pub fn blocks(messages: &[Arc<Message>], takes_images: bool) -> Result<Vec<Value>, Error> {
    // An agent would run a text that starts with a slash as a command of its own, such as /logout.
    let is_plain = |message: &Message| {
        message.role == Role::User
            && !message.texts().any(|text| text.to_str().trim_start().starts_with('/'))
    };
    let is_bare = matches!(messages, [only] if is_plain(only));
    let (mut blocks, mut losses) = (Vec::new(), Losses::default());
    let mut text = String::from(if is_bare { "" } else { TRANSCRIPT });
    for message in messages {
        let tag = match message.role {
            Role::System => "system",
            Role::User => "user",
            Role::Assistant => "assistant",
            Role::Tool { .. } => "tool_result",
        };
        let mut paragraphs = Vec::new();
        for part in &message.parts {
            match part {
                Part::Text(said) => paragraphs.push(said.to_string()),
                Part::Thinking { .. } => {}
                Part::ToolCall(call) => {
                    paragraphs
                        .push(format!("<tool_call>{} {}</tool_call>", call.name, call.arguments));
                }
                Part::Media(media) => match (&media.kind, &media.source) {
                    (MediaKind::Image { .. }, Source::Base64 { media_type, data })
                        if takes_images =>
                    {
                        blocks.push(json!({"type": "image", "mimeType": media_type.to_str(), "data": data.to_str()}));
                    }
                    (MediaKind::Image { .. }, Source::Url(_)) => losses.refuse("an image by URL"),
                    (MediaKind::Image { .. }, _) => losses.refuse("an image"),
                    (MediaKind::Document { .. }, _) => losses.refuse("a document"),
                },
            }
        }
        let said = paragraphs.join("\n\n");
        text += &if is_bare { said } else { format!("<{tag}>\n{said}\n</{tag}>\n") };
    }
    losses.check()?;
    blocks.extend((!text.is_empty()).then(|| json!({"type": "text", "text": text})));
    Ok(blocks)
}
