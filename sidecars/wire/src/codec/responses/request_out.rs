//! Writes a Responses request. It carries the whole conversation, and asks for nothing to be stored.

use crate::codec::names::{self, Issuer};
use crate::codec::quirks::Quirks;
use crate::codec::shared_out;
use crate::form::{
    Conversation, Format, Losses, MediaKind, Message, Part, Role, Text, plain_roles,
};
use crate::json::{ListWriter, ObjectWriter};

const MAX_CALL_ID: usize = 64;
const MIN_OUTPUT_TOKENS: u64 = 16;

pub fn write(
    body: &mut ObjectWriter,
    conversation: &Conversation,
    _: &Quirks,
    losses: &mut Losses,
) {
    body.list("input", |list| {
        plain_roles(&conversation.messages).iter().for_each(|one| items(list, one, losses));
    });
    if !conversation.tools.is_empty() {
        body.list("tools", |list| {
            for tool in &conversation.tools {
                list.object(|out| {
                    shared_out::strict_function(out.kind("function"), tool, "parameters");
                    // Only here is a function strict unless it says otherwise.
                    out.field("strict", tool.strict.unwrap_or(false));
                });
            }
        });
        shared_out::openai_tool_choice(body, conversation, |choice, name| {
            _ = choice.field("name", names::flat(None, name))
        });
    }
    let limit = conversation.sampling.max_tokens;
    if limit.is_some_and(|limit| limit < MIN_OUTPUT_TOKENS) {
        losses.drop("a token limit under 16");
    }
    body.maybe("max_output_tokens", limit.map(|limit| limit.max(MIN_OUTPUT_TOKENS)));
    if let Some(format) = &conversation.format {
        body.object("text", |text| {
            text.object("format", |out| match format {
                Format::JsonObject => _ = out.kind("json_object"),
                schema => shared_out::openai_schema(out.kind("json_schema"), schema),
            });
        });
    }
    let effort = shared_out::effort(&conversation.reasoning);
    if effort.is_some() || conversation.reasoning.enabled == Some(true) {
        body.object("reasoning", |out| _ = out.maybe("effort", effort).field("summary", "auto"));
        body.field("include", &["reasoning.encrypted_content"][..]);
    } else if conversation.reasoning.enabled.is_some() {
        losses.drop("thinking");
    }
    body.field("store", false);
    if !conversation.sampling.stop.is_empty() {
        losses.refuse("stop sequences");
    }
    if conversation.prefill {
        losses.refuse(shared_out::PREFILL);
    }
}

fn items(list: &mut ListWriter, message: &Message, losses: &mut Losses) {
    match &message.role {
        Role::Assistant => message.parts.iter().for_each(|part| output(list, part, losses)),
        Role::Tool { call_id, .. } => list.object(|out| {
            out.kind("function_call_output").field("call_id", id(call_id));
            content(out, "output", message);
        }),
        role => list.object(|out| {
            out.kind("message").field("role", if *role == Role::User { "user" } else { "system" });
            content(out, "content", message);
        }),
    }
}

fn id(id: &Text) -> Text {
    if id.escaped().len() > MAX_CALL_ID { names::fit(id, MAX_CALL_ID) } else { id.clone() }
}

fn output(list: &mut ListWriter, part: &Part, losses: &mut Losses) {
    match part {
        Part::Text(text) => list.object(|out| {
            out.kind("message").field("role", "assistant").field("content", text);
        }),
        Part::Thinking { text, seal } => match Issuer::ENCRYPTED.unmark(seal.as_ref()) {
            Some(encrypted) => list.object(|out| {
                super::reply_out::summary(out.kind("reasoning"), text);
                out.field("encrypted_content", encrypted);
            }),
            None => losses.drop("past thinking"),
        },
        Part::ToolCall(call) => list.object(|out| {
            out.kind("function_call")
                .field("call_id", id(&call.id))
                .field("name", names::flat(None, &call.name));
            out.field("arguments", shared_out::or_empty_object(&call.arguments));
        }),
        Part::Media(_) => losses.refuse("an image or document in an assistant's message"),
    }
}

fn content(out: &mut ObjectWriter, field: &str, message: &Message) {
    if message.media().next().is_none() {
        out.field(field, message.text());
        return;
    }
    out.list(field, |list| {
        let failure = message.failure().cloned().map(Part::Text);
        for part in failure.iter().chain(&message.parts) {
            match part {
                Part::Text(text) => {
                    list.object(|out| _ = out.kind("input_text").field("text", text))
                }
                Part::Media(media) => list.object(|out| match &media.kind {
                    MediaKind::Image { detail } => {
                        out.kind("input_image").field("image_url", media.source.to_url());
                        out.field("detail", detail.as_ref().unwrap_or(&"auto".into()));
                    }
                    MediaKind::Document { name } => {
                        shared_out::openai_file(
                            out.kind("input_file"),
                            name.as_ref(),
                            &media.source,
                        );
                    }
                }),
                _ => {}
            }
        }
    });
}
