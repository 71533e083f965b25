//! Writes a Messages request.

use std::sync::Arc;

use crate::codec::names::{self, Issuer};
use crate::codec::quirks::Quirks;
use crate::codec::shared_out;
use crate::form::{
    Conversation, Format, Json, Losses, Media, MediaKind, Message, Part, Role, Source, Text,
    ToolCall, ToolChoice, plain_roles,
};
use crate::json::{ListWriter, ObjectWriter};

/// Messages demands a limit, and the other APIs do not.
const DEFAULT_MAX_TOKENS: u64 = 32_000;

pub fn write(
    body: &mut ObjectWriter,
    conversation: &Conversation,
    _: &Quirks,
    losses: &mut Losses,
) {
    let mut plain = plain_roles(&conversation.messages);
    if plain.first().is_some_and(|first| first.role == Role::System) {
        let system = plain.remove(0);
        body.list("system", |list| blocks(list, &system, losses));
    }
    // A user's blank turn stays: without it, the model would go on with its own last message.
    plain.retain(|message| message.role != Role::Assistant || has_blocks(message, losses));
    body.list("messages", |list| turns(list, &plain, losses));
    body.field("max_tokens", conversation.sampling.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS));
    let stop = &conversation.sampling.stop[..];
    body.maybe("stop_sequences", (!stop.is_empty()).then_some(stop));
    if !conversation.tools.is_empty() {
        tools(body, conversation);
    }
    output(body, conversation, losses);
}

/// The API refuses a message with no content, a blank text, and thinking that it did not sign.
fn has_blocks(message: &Message, losses: &mut Losses) -> bool {
    let mut has = false;
    for part in &message.parts {
        match part {
            Part::Text(text) if text.is_blank() => {}
            Part::Thinking { seal, .. } if signed(seal.as_ref()).is_none() => {
                losses.drop("past thinking")
            }
            _ => has = true,
        }
    }
    has
}

/// Whether a seal of this API is of redacted thinking, and the seal as it was issued.
fn signed(seal: Option<&Text>) -> Option<(bool, Text)> {
    let signature = Issuer::SIGNATURE.unmark(seal).map(|signature| (false, signature));
    signature.or_else(|| Issuer::REDACTED.unmark(seal).map(|data| (true, data)))
}

fn turns(list: &mut ListWriter, messages: &[Arc<Message>], losses: &mut Losses) {
    let is_model = |message: &Message| message.role == Role::Assistant;
    for turn in messages.chunk_by(|one, next| is_model(one) == is_model(next)) {
        list.object(|out| {
            out.field("role", if is_model(&turn[0]) { "assistant" } else { "user" });
            out.list("content", |content| {
                let is_result = |message: &Message| matches!(message.role, Role::Tool { .. });
                if !turn.iter().any(|message| is_result(message) || has_blocks(message, losses)) {
                    text_block(content, &"(empty)".into());
                }
                for message in turn {
                    let Role::Tool { call_id, failed } = &message.role else {
                        blocks(content, message, losses);
                        continue;
                    };
                    content.object(|result| {
                        result.kind("tool_result").field("tool_use_id", names::escape_id(call_id));
                        result.list("content", |content| match message.failure() {
                            Some(failure) if !has_blocks(message, losses) => {
                                text_block(content, failure)
                            }
                            _ => blocks(content, message, losses),
                        });
                        result.maybe("is_error", failed.then_some(true));
                    });
                }
            });
        });
    }
}

fn blocks(list: &mut ListWriter, message: &Message, losses: &mut Losses) {
    for part in &message.parts {
        match part {
            Part::Text(text) if text.is_blank() => {}
            Part::Text(text) => text_block(list, text),
            Part::Thinking { text, seal } => match signed(seal.as_ref()) {
                Some((true, data)) => {
                    list.object(|out| _ = out.kind("redacted_thinking").field("data", data))
                }
                Some((false, signature)) => list.object(|out| {
                    out.kind("thinking").field("thinking", text).field("signature", signature);
                }),
                None => {}
            },
            Part::Media(shown) => list.object(|out| media(out, shown, losses)),
            Part::ToolCall(call) => list.object(|out| {
                let input = shared_out::arguments_object(&call.arguments);
                tool_use(out, call, &names::flat(None, &call.name), &input);
            }),
        }
    }
}

fn text_block(list: &mut ListWriter, text: &Text) {
    list.object(|out| _ = out.kind("text").field("text", text));
}

pub fn tool_use(out: &mut ObjectWriter, call: &ToolCall, name: &Text, input: &Json) {
    out.kind("tool_use").field("id", names::escape_id(&call.id)).field("name", name);
    out.field("input", input);
}

fn media(out: &mut ObjectWriter, media: &Media, losses: &mut Losses) {
    match &media.kind {
        MediaKind::Image { detail } => {
            if detail.as_ref().is_some_and(|detail| detail != "auto") {
                losses.drop("detail");
            }
            out.kind("image")
        }
        MediaKind::Document { name } => out.kind("document").maybe("title", name.as_ref()),
    }
    .object("source", |source| match &media.source {
        Source::Url(url) => _ = source.kind("url").field("url", url),
        Source::Base64 { media_type, data } => {
            let bare = media_type.split_once(";").map(|(bare, _parameters)| bare);
            source
                .kind("base64")
                .field("media_type", bare.as_ref().unwrap_or(media_type))
                .field("data", data);
        }
    });
}

fn tools(body: &mut ObjectWriter, conversation: &Conversation) {
    body.list("tools", |list| {
        for tool in &conversation.tools {
            list.object(|out| {
                shared_out::strict_function(out, tool, "input_schema");
                out.maybe("strict", tool.strict.filter(|strict| *strict));
            });
        }
    });
    let serial = conversation.parallel_tool_calls == Some(false);
    let choice = conversation.tool_choice.as_ref().or(serial.then_some(&ToolChoice::Auto));
    if let Some(choice) = choice {
        body.object("tool_choice", |out| {
            match choice {
                ToolChoice::Auto => out.kind("auto"),
                ToolChoice::None => out.kind("none"),
                ToolChoice::Required => out.kind("any"),
                ToolChoice::Named(name) => out.kind("tool").field("name", names::flat(None, name)),
            };
            out.maybe(
                "disable_parallel_tool_use",
                (serial && *choice != ToolChoice::None).then_some(true),
            );
        });
    }
}

/// The API does not think when it must call a tool.
pub fn thinks(conversation: &Conversation) -> bool {
    let forced =
        matches!(conversation.tool_choice, Some(ToolChoice::Required | ToolChoice::Named(_)));
    !forced && shared_out::effort(&conversation.reasoning).is_some()
}

fn output(body: &mut ObjectWriter, conversation: &Conversation, losses: &mut Losses) {
    let effort = shared_out::effort(&conversation.reasoning);
    if thinks(conversation) {
        body.object("thinking", |out| _ = out.kind("adaptive"));
    } else if effort.is_some() {
        losses.drop("thinking");
    }
    let schema = match &conversation.format {
        Some(Format::Schema { schema, .. }) => Some(schema),
        Some(Format::JsonObject) => {
            losses.refuse("the format `json_object`, which has no schema");
            None
        }
        None => None,
    };
    if effort.is_some() || schema.is_some() {
        body.object("output_config", |out| {
            out.maybe("effort", effort);
            if let Some(schema) = schema {
                out.object("format", |format| {
                    _ = format.kind("json_schema").field("schema", schema)
                });
            }
        });
    }
}
