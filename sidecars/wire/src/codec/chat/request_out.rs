//! Writes a Chat request.

use std::sync::Arc;

use super::details;
use crate::codec::quirks::{Engine, Prefill, Quirks, ThinkingSwitch};
use crate::codec::{names, shared_out};
use crate::form::{
    Conversation, Format, Json, Losses, Media, MediaKind, Message, Part, Role, Source, Text, Tool,
    ToolChoice, plain_roles,
};
use crate::json::{self, Joined, ListWriter, ObjectWriter};

pub fn write(
    body: &mut ObjectWriter,
    conversation: &Conversation,
    quirks: &Quirks,
    losses: &mut Losses,
) {
    let plain = plain_roles(&conversation.messages);
    body.list("messages", |list| messages(list, &plain, quirks, losses));
    if let Some(ToolChoice::Named(name)) = &conversation.tool_choice
        && !quirks.heeds_named_choice
    {
        let only = conversation.tools.iter().filter(|tool| tool.name == *name);
        body.list("tools", |list| tools(list, &only.cloned().collect::<Vec<_>>()));
        body.field("tool_choice", "required");
        body.maybe("parallel_tool_calls", conversation.parallel_tool_calls);
    } else if !conversation.tools.is_empty() {
        body.list("tools", |list| tools(list, &conversation.tools));
        shared_out::openai_tool_choice(body, conversation, |choice, name| {
            choice.object("function", |function| _ = function.field("name", name));
        });
    }
    body.maybe(quirks.token_limit, conversation.sampling.max_tokens);
    let stop = &conversation.sampling.stop[..];
    body.maybe("stop", (!stop.is_empty()).then_some(stop));
    if let Some(format) = &conversation.format {
        body.object("response_format", |out| match format {
            Format::JsonObject => _ = out.kind("json_object"),
            schema => {
                _ = out
                    .kind("json_schema")
                    .object("json_schema", |out| shared_out::openai_schema(out, schema))
            }
        });
    }
    reasoning(body, conversation, quirks, losses);
    if conversation.stream && quirks.ask_for_usage {
        body.object("stream_options", |options| _ = options.field("include_usage", true));
    }
    if conversation.prefill {
        match quirks.prefill {
            Prefill::Continues | Prefill::ContinuesAndRepeats => {}
            Prefill::ContinuesIfAsked => {
                body.field("continue_final_message", true).field("add_generation_prompt", false);
            }
            Prefill::StartsAnew => losses.refuse(shared_out::PREFILL),
            // Some servers continue it, and others silently answer anew.
            Prefill::Unknown => {
                losses.refuse("a prefill, unless `engine` (--engine) names its server")
            }
        }
    }
}

/// `messages` as a JSON list in Chat's shape, each role as it is.
pub fn chat_messages(all: &[Arc<Message>]) -> Json {
    let mut out = Vec::new();
    let quirks = &Quirks { past_details: false, ..*Engine::Generic.quirks() };
    json::list(&mut out, |list| messages(list, all, quirks, &mut Losses::default()));
    Json::from_valid(out)
}

/// `tools` as a JSON list in Chat's shape.
pub fn chat_tools(all: &[Arc<Tool>]) -> Json {
    let mut out = Vec::new();
    json::list(&mut out, |list| tools(list, all));
    Json::from_valid(out)
}

fn messages(list: &mut ListWriter, all: &[Arc<Message>], quirks: &Quirks, losses: &mut Losses) {
    let is_result = |message: &Message| matches!(message.role, Role::Tool { .. });
    for run in all.chunk_by(|one, next| is_result(one) && is_result(next)) {
        run.iter().for_each(|one| list.object(|out| message(out, one, quirks, losses)));
        // Only a user's message can hold an image, and nothing may come between the results.
        let mut shown =
            run.iter().filter(|one| one.role != Role::User).flat_map(|one| one.media()).peekable();
        if shown.peek().is_some() {
            list.object(|out| {
                out.field("role", "user").list("content", |content| {
                    shown.for_each(|shown| content.object(|out| media(out, shown, losses)));
                });
            });
        }
    }
}

fn message(out: &mut ObjectWriter, message: &Message, quirks: &Quirks, losses: &mut Losses) {
    let paragraphs = Joined(message.paragraphs(), "\\n\\n");
    let has_media = message.media().next().is_some();
    match &message.role {
        Role::System => _ = out.field("role", "system").field("content", paragraphs),
        Role::User if !has_media => _ = out.field("role", "user").field("content", paragraphs),
        Role::User => {
            out.field("role", "user").list("content", |content| {
                for part in &message.parts {
                    match part {
                        Part::Text(text) => {
                            content.object(|out| _ = out.kind("text").field("text", text))
                        }
                        Part::Media(shown) => content.object(|out| media(out, shown, losses)),
                        _ => {}
                    }
                }
            });
        }
        Role::Tool { call_id, .. } => {
            out.field("role", "tool").field("tool_call_id", id(call_id, quirks));
            match message.paragraphs().next() {
                None if has_media => out.field("content", "The result is attached below."),
                _ => out.field("content", paragraphs),
            };
        }
        Role::Assistant => {
            let thinks = message.thoughts().next().is_some();
            if thinks && quirks.past_thinking.is_none() {
                losses.drop("past thinking");
            }
            assistant(out, message, quirks.past_thinking, |out, call| {
                out.field("id", id(&call.id, quirks));
                super::reply_out::function(
                    out,
                    &call.name,
                    &shared_out::or_empty_object(&call.arguments),
                );
            });
            let details = details::of(message).filter(|_| quirks.past_details);
            out.maybe(details::FIELD, details.as_ref().map(Json::from));
        }
    }
}

/// An assistant's message, as a request and a reply both spell it.
pub fn assistant(
    out: &mut ObjectWriter,
    message: &Message,
    thinking_field: Option<&str>,
    tool_call: impl Fn(&mut ObjectWriter, &crate::form::ToolCall),
) {
    let calls = message.tool_calls().next().is_some();
    let speaks = message.texts().next().is_some() || !calls;
    out.field("role", "assistant").field("content", speaks.then_some(Joined(message.texts(), "")));
    if let Some(field) = thinking_field.filter(|_| message.thoughts().next().is_some()) {
        out.field(field, Joined(message.thoughts(), ""));
    }
    if calls {
        out.list("tool_calls", |list| {
            message.tool_calls().for_each(|call| list.object(|out| tool_call(out, call)));
        });
    }
}

fn id(id: &Text, quirks: &Quirks) -> Text {
    quirks.max_call_id.map_or_else(|| id.clone(), |limit| names::fit(id, limit))
}

fn media(out: &mut ObjectWriter, media: &Media, losses: &mut Losses) {
    match &media.kind {
        MediaKind::Image { detail } => out.kind("image_url").object("image_url", |image| {
            // Responses has more levels of detail than Chat.
            let detail = detail
                .as_ref()
                .map(|detail| if detail == "original" { "high".into() } else { detail.clone() });
            image.field("url", media.source.to_url()).maybe("detail", detail);
        }),
        MediaKind::Document { name } => out.kind("file").object("file", |file| {
            if matches!(media.source, Source::Url(_)) {
                losses.refuse("a document by its URL");
            }
            shared_out::openai_file(file, name.as_ref(), &media.source);
        }),
    };
}

fn tools(list: &mut ListWriter, tools: &[Arc<Tool>]) {
    for tool in tools {
        list.object(|out| {
            out.kind("function").object("function", |function| {
                shared_out::function(function.field("name", &tool.name), tool, "parameters");
                function.maybe("strict", tool.strict.filter(|strict| *strict));
            });
        });
    }
}

fn reasoning(
    body: &mut ObjectWriter,
    conversation: &Conversation,
    quirks: &Quirks,
    losses: &mut Losses,
) {
    let reasoning = &conversation.reasoning;
    let effort = shared_out::effort(reasoning);
    if quirks.thinking_switch == ThinkingSwitch::Object {
        if reasoning.enabled.is_some() || effort.is_some() {
            body.object("reasoning", |out| match (reasoning.budget_tokens, effort) {
                (Some(budget), _) => _ = out.field("max_tokens", budget),
                (None, Some(effort)) => _ = out.field("effort", effort),
                (None, None) => _ = out.maybe("enabled", reasoning.enabled),
            });
        }
        return;
    }
    body.maybe("reasoning_effort", effort);
    let agent_has_own = conversation.extra.iter().any(|(name, _)| name == "chat_template_kwargs");
    match reasoning.enabled {
        Some(enabled) if quirks.thinking_switch == ThinkingSwitch::Template && !agent_has_own => {
            // Qwen and GLM read the first name, and DeepSeek and Kimi the second.
            body.object("chat_template_kwargs", |out| {
                out.field("enable_thinking", enabled).field("thinking", enabled);
            });
        }
        Some(_) if effort.is_none() => losses.drop("thinking"),
        _ => {}
    }
}
