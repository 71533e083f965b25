//! Writes a Messages reply.

use serde::de::IgnoredAny;

use super::request_out;
use crate::codec::parts::Observer;
use crate::codec::responder::{Head, Writer, typed_event};
use crate::codec::{failure, shared_out, usage};
use crate::form::{Answer, Finish, Part, Text, ToolCall, Usage};
use crate::json::{self, Json, ObjectWriter};
use crate::{Api, Error};

/// Agents drop a thinking block that has no signature, and then the model would lose it.
const NO_SIGNATURE: &str = "unsigned";

pub struct Messages {
    head: Head,
    out: Vec<u8>,
    /// Whether the open call's arguments begin as an object. Unknown while they are blank.
    input_streams: Option<bool>,
    fault: Option<Error>,
}

impl Messages {
    pub fn new(head: Head) -> Self {
        Self { head, out: Vec::new(), input_streams: None, fault: None }
    }

    fn delta(&mut self, index: usize, kind: &str, field: &str, piece: &Text) {
        typed_event(&mut self.out, "content_block_delta", |event| {
            event
                .field("index", index)
                .object("delta", |delta| _ = delta.kind(kind).field(field, piece));
        });
    }
}

impl Observer for Messages {
    fn opened(&mut self, index: usize, part: &Part) {
        self.input_streams = None;
        typed_event(&mut self.out, "content_block_start", |event| {
            event
                .field("index", index)
                .object("content_block", |out| block(out, &self.head, part, "", false));
        });
    }

    fn grew(&mut self, index: usize, part: &Part, piece: &Text) {
        match part {
            Part::Thinking { .. } => self.delta(index, "thinking_delta", "thinking", piece),
            Part::ToolCall(_) => {
                if self.input_streams.is_none() && !piece.is_blank() {
                    self.input_streams = Some(begins_an_object(&piece.to_str()));
                }
                if self.input_streams == Some(true) {
                    self.delta(index, "input_json_delta", "partial_json", piece);
                }
            }
            _ => self.delta(index, "text_delta", "text", piece),
        }
    }

    fn closed(&mut self, index: usize, part: &Part, cut: bool) {
        if let Part::Thinking { seal, .. } = part {
            self.delta(
                index,
                "signature_delta",
                "signature",
                seal.as_ref().unwrap_or(&NO_SIGNATURE.into()),
            );
        }
        if let Part::ToolCall(call) = part {
            if self.input_streams != Some(true) {
                self.delta(index, "input_json_delta", "partial_json", &input(call, cut).to_text());
            } else if !cut && Json::object_in(&call.arguments).is_none() {
                // The SDKs make an object of the start of one, and an agent would run that.
                let message = "the model's tool call has arguments that are not JSON, and their \
                               start was already sent: ask again";
                self.fault = Some(Error::bad_gateway("malformed_arguments", message).retryable());
            }
        }
        typed_event(&mut self.out, "content_block_stop", |event| _ = event.field("index", index));
    }
}

impl Writer for Messages {
    fn head(&self) -> &Head {
        &self.head
    }

    fn out(&mut self) -> &mut Vec<u8> {
        &mut self.out
    }

    fn start(&mut self) {
        typed_event(&mut self.out, "message_start", |event| {
            event.object("message", |out| {
                message(out, &self.head, &[], false);
                out.field("stop_reason", ()).field("stop_sequence", ());
                usage::write(out, Api::Messages, &Usage::default());
            });
        });
    }

    fn keep_alive(&mut self) {
        typed_event(&mut self.out, "ping", |_| {});
    }

    fn end(&mut self, answer: &Answer) {
        typed_event(&mut self.out, "message_delta", |event| {
            event.object("delta", |delta| stop(delta, answer));
            usage::write(event, Api::Messages, &answer.usage);
        });
        typed_event(&mut self.out, "message_stop", |_| {});
    }

    fn fail(&mut self, error: &Error) {
        self.out.extend_from_slice(b"event: error\ndata: ");
        json::object(&mut self.out, |out| failure::write(out, Api::Messages, error));
        self.out.extend_from_slice(b"\n\n");
    }

    fn fault(&mut self) -> Option<Error> {
        self.fault.take()
    }

    fn whole(&self, out: &mut ObjectWriter, answer: &Answer) {
        message(out, &self.head, &answer.message.parts, answer.finish.is_cut());
        stop(out, answer);
        usage::write(out, Api::Messages, &answer.usage);
    }
}

fn message(out: &mut ObjectWriter, head: &Head, parts: &[Part], cut: bool) {
    out.field("id", &head.id)
        .kind("message")
        .field("role", "assistant")
        .field("model", &head.model);
    out.list("content", |content| {
        parts
            .iter()
            .for_each(|part| content.object(|out| block(out, head, part, NO_SIGNATURE, cut)));
    });
}

fn block(out: &mut ObjectWriter, head: &Head, part: &Part, unsealed: &str, cut: bool) {
    match part {
        Part::Text(text) => _ = out.kind("text").field("text", text),
        Part::Thinking { text, seal } => {
            out.kind("thinking").field("thinking", text);
            out.field("signature", seal.as_ref().unwrap_or(&unsealed.into()));
        }
        Part::ToolCall(call) => {
            let name = head.tool(&call.name).map_or(&call.name, |tool| &tool.own_name);
            request_out::tool_use(out, call, name, &input(call, cut));
        }
        Part::Media(_) => {}
    }
}

fn input(call: &ToolCall, cut: bool) -> Json {
    let begun = if cut { json::object_begun_in(&call.arguments) } else { None };
    begun.unwrap_or_else(|| shared_out::arguments_object(&call.arguments))
}

fn begins_an_object(piece: &str) -> bool {
    let slip = serde_json::from_str::<IgnoredAny>(piece).err();
    piece.trim_start().starts_with('{') && slip.is_none_or(|slip| slip.is_eof())
}

fn stop(out: &mut ObjectWriter, answer: &Answer) {
    let (reason, sequence) = match &answer.finish {
        Finish::Length => ("max_tokens", None),
        Finish::Filtered => ("refusal", None),
        _ if answer.message.tool_calls().next().is_some() => ("tool_use", None),
        Finish::StopSequence(sequence) => ("stop_sequence", Some(sequence)),
        Finish::Stop => ("end_turn", None),
    };
    out.field("stop_reason", reason).field("stop_sequence", sequence);
}
