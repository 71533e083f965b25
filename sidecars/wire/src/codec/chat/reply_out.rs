//! Writes a Chat reply.

use super::request_out;
use crate::codec::parts::Observer;
use crate::codec::responder::{Head, Writer};
use crate::codec::{failure, piece, usage};
use crate::form::{Answer, Finish, Part, Text, ToolCall, ToolKind};
use crate::json::{self, ObjectWriter};
use crate::{Api, Error};

const THINKING: &str = "reasoning_content";

pub struct Chat {
    head: Head,
    out: Vec<u8>,
    closed_calls: usize,
}

impl Chat {
    pub fn new(head: Head) -> Self {
        Self { head, out: Vec::new(), closed_calls: 0 }
    }

    fn data(&mut self, fill: impl FnOnce(&mut ObjectWriter, &Head)) {
        self.out.extend_from_slice(b"data: ");
        json::object(&mut self.out, |out| fill(out, &self.head));
        self.out.extend_from_slice(b"\n\n");
    }

    fn delta(&mut self, finish: Option<&str>, fill: impl FnOnce(&mut ObjectWriter)) {
        self.data(|out, head| {
            envelope(out, head, "chat.completion.chunk");
            choice(out, "delta", finish, fill);
        });
    }

    fn call_delta(&mut self, fill: impl FnOnce(&mut ObjectWriter)) {
        let index = self.closed_calls;
        self.delta(None, |delta| {
            delta.list("tool_calls", |calls| calls.object(|call| fill(call.field("index", index))));
        });
    }

    fn is_custom(&self, call: &ToolCall) -> bool {
        self.head.tool(&call.name).is_some_and(|tool| tool.kind == ToolKind::Custom)
    }
}

impl Observer for Chat {
    fn opened(&mut self, _: usize, part: &Part) {
        if let Part::ToolCall(call) = part
            && !self.is_custom(call)
        {
            self.call_delta(|out| tool_call(out, call, false));
        }
    }

    fn grew(&mut self, _: usize, part: &Part, piece: &Text) {
        match part {
            Part::ToolCall(call) if self.is_custom(call) => {}
            Part::ToolCall(_) => self.call_delta(|call| {
                call.object("function", |function| _ = function.field("arguments", piece));
            }),
            Part::Thinking { .. } => self.delta(None, |delta| _ = delta.field(THINKING, piece)),
            _ => self.delta(None, |delta| _ = delta.field("content", piece)),
        }
    }

    fn closed(&mut self, _: usize, part: &Part, _: bool) {
        if let Part::ToolCall(call) = part {
            if self.is_custom(call) {
                self.call_delta(|out| tool_call(out, call, true));
            }
            self.closed_calls += 1;
        }
    }
}

impl Writer for Chat {
    fn head(&self) -> &Head {
        &self.head
    }

    fn out(&mut self) -> &mut Vec<u8> {
        &mut self.out
    }

    fn start(&mut self) {
        self.delta(None, |delta| _ = delta.field("role", "assistant"));
    }

    fn keep_alive(&mut self) {
        self.out.extend_from_slice(b": keep-alive\n\n");
    }

    fn end(&mut self, answer: &Answer) {
        let silent = answer.message.texts().next().is_none() && self.closed_calls == 0;
        self.delta(Some(finish_reason(answer)), |delta| {
            _ = delta.maybe("content", silent.then_some(""))
        });
        if self.head.stream_usage {
            self.data(|out, head| {
                envelope(out, head, "chat.completion.chunk");
                usage::write(out.list("choices", |_| {}), Api::Chat, &answer.usage);
            });
        }
        self.out.extend_from_slice(b"data: [DONE]\n\n");
    }

    fn fail(&mut self, error: &Error) {
        self.data(|out, _| failure::write(out, Api::Chat, error));
    }

    fn whole(&self, out: &mut ObjectWriter, answer: &Answer) {
        envelope(out, &self.head, "chat.completion");
        choice(out, "message", Some(finish_reason(answer)), |out| {
            request_out::assistant(out, &answer.message, Some(THINKING), |out, call| {
                tool_call(out, call, self.is_custom(call));
            });
        });
        usage::write(out, Api::Chat, &answer.usage);
    }
}

fn envelope(out: &mut ObjectWriter, head: &Head, object: &str) {
    out.field("id", &head.id).field("object", object);
    out.field("created", head.created).field("model", &head.model);
}

fn choice(
    out: &mut ObjectWriter,
    field: &str,
    finish: Option<&str>,
    fill: impl FnOnce(&mut ObjectWriter),
) {
    out.list("choices", |choices| {
        choices.object(|choice| {
            choice.field("index", 0_u64).object(field, fill).field("finish_reason", finish);
        });
    });
}

fn tool_call(out: &mut ObjectWriter, call: &ToolCall, custom: bool) {
    out.field("id", &call.id);
    if custom {
        out.kind("custom").object("custom", |out| {
            out.field("name", &call.name).field("input", piece::custom_input(call));
        });
    } else {
        function(out, &call.name, &call.arguments);
    }
}

pub fn function(out: &mut ObjectWriter, name: &Text, arguments: &Text) {
    out.kind("function")
        .object("function", |out| _ = out.field("name", name).field("arguments", arguments));
}

fn finish_reason(answer: &Answer) -> &'static str {
    match answer.finish {
        Finish::Length => "length",
        Finish::Filtered => "content_filter",
        _ if answer.message.tool_calls().next().is_some() => "tool_calls",
        _ => "stop",
    }
}
