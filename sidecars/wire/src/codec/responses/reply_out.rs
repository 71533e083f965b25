//! Writes a Responses reply. Each part is one item.

use super::typed_tools;
use crate::codec::parts::Observer;
use crate::codec::responder::{Head, Writer, typed_event};
use crate::codec::{CONTEXT_OVERFLOW, failure, piece, references, shared_out, usage};
use crate::form::{Answer, Finish, Part, Text, ToolCall, ToolKind};
use crate::json::ObjectWriter;
use crate::{Api, Error};

pub struct Responses {
    head: Head,
    out: Vec<u8>,
    sequence: u64,
    /// The id of the open item, and its kind if it is a call.
    open: (Text, ToolKind),
}

impl Responses {
    pub fn new(head: Head) -> Self {
        Self { head, out: Vec::new(), sequence: 0, open: Default::default() }
    }

    fn event(&mut self, name: &str, fill: impl FnOnce(&mut ObjectWriter, &Head)) {
        typed_event(&mut self.out, name, |event| {
            fill(event.field("sequence_number", self.sequence), &self.head)
        });
        self.sequence += 1;
    }

    /// An event about the content of the open item.
    fn inner(
        &mut self,
        name: &str,
        index: usize,
        part: &Part,
        fill: impl FnOnce(&mut ObjectWriter),
    ) {
        let id = self.open.0.clone();
        self.event(name, |event, _| {
            event.field("item_id", id).field("output_index", index);
            fill(match part {
                Part::Text(_) => event.field("content_index", 0_u64),
                Part::Thinking { .. } => event.field("summary_index", 0_u64),
                _ => event,
            });
        });
    }

    fn item_event(&mut self, name: &str, index: usize, part: &Part, status: &str) {
        self.event(name, |event, head| {
            event
                .field("output_index", index)
                .object("item", |out| item(out, head, index, part, status));
        });
    }

    fn in_progress(&mut self, name: &str) {
        self.event(name, |event, head| {
            event.object("response", |out| {
                _ = envelope(out, head, "in_progress").list("output", |_| {})
            });
        });
    }

    /// An event that opens or closes the text of a message or of thinking.
    fn part_event(&mut self, index: usize, part: &Part, [of_text, of_thinking]: [&str; 2]) {
        match part {
            Part::Text(text) => self.inner(of_text, index, part, |event| {
                event.object("part", |out| output_text(out, text));
            }),
            Part::Thinking { text, .. } => self.inner(of_thinking, index, part, |event| {
                event.object("part", |out| _ = out.kind("summary_text").field("text", text));
            }),
            _ => {}
        }
    }
}

impl Observer for Responses {
    fn opened(&mut self, index: usize, part: &Part) {
        self.open = (item_id(&self.head, index, part), kind_of(&self.head, part));
        // A typed call has no deltas, and is not valid without its arguments.
        if self.open.1 != ToolKind::Typed {
            self.item_event("response.output_item.added", index, part, "in_progress");
        }
        self.part_event(
            index,
            part,
            ["response.content_part.added", "response.reasoning_summary_part.added"],
        );
    }

    fn grew(&mut self, index: usize, part: &Part, piece: &Text) {
        let name = match part {
            Part::Text(_) => "response.output_text.delta",
            Part::Thinking { .. } => "response.reasoning_summary_text.delta",
            _ if self.open.1 == ToolKind::Function => "response.function_call_arguments.delta",
            _ => return,
        };
        self.inner(name, index, part, |event| {
            event.field("delta", piece);
            if matches!(part, Part::Text(_)) {
                event.list("logprobs", |_| {});
            }
        });
    }

    fn closed(&mut self, index: usize, part: &Part, cut: bool) {
        match (part, self.open.1) {
            (Part::Text(text), _) => {
                self.inner("response.output_text.done", index, part, |event| {
                    event.field("text", text).list("logprobs", |_| {});
                })
            }
            (Part::Thinking { text, .. }, _) => {
                self.inner("response.reasoning_summary_text.done", index, part, |event| {
                    _ = event.field("text", text)
                });
            }
            (Part::ToolCall(call), ToolKind::Function) => {
                let name =
                    self.head.tool(&call.name).map_or(&call.name, |tool| &tool.own_name).clone();
                self.inner("response.function_call_arguments.done", index, part, |event| {
                    event.field("name", name).field("arguments", &call.arguments);
                });
            }
            (Part::ToolCall(call), ToolKind::Custom) => {
                let input = piece::custom_input(call);
                self.inner("response.custom_tool_call_input.delta", index, part, |event| {
                    _ = event.field("delta", &input)
                });
                self.inner("response.custom_tool_call_input.done", index, part, |event| {
                    _ = event.field("input", &input)
                });
            }
            _ => self.item_event("response.output_item.added", index, part, "in_progress"),
        }
        self.part_event(
            index,
            part,
            ["response.content_part.done", "response.reasoning_summary_part.done"],
        );
        self.item_event(
            "response.output_item.done",
            index,
            part,
            if cut { "incomplete" } else { "completed" },
        );
    }
}

impl Writer for Responses {
    fn head(&self) -> &Head {
        &self.head
    }

    fn out(&mut self) -> &mut Vec<u8> {
        &mut self.out
    }

    fn start(&mut self) {
        self.in_progress("response.created");
        self.in_progress("response.in_progress");
    }

    /// A real event, since a comment does not reset Codex's idle timer.
    fn keep_alive(&mut self) {
        self.in_progress("response.in_progress");
    }

    fn end(&mut self, answer: &Answer) {
        let name = if why_incomplete(answer).is_some() {
            "response.incomplete"
        } else {
            "response.completed"
        };
        self.event(name, |event, head| {
            _ = event.object("response", |out| response(out, head, answer))
        });
    }

    fn fail(&mut self, error: &Error) {
        // Codex tells by these codes whether to retry.
        let code = match error.status.as_u16() {
            _ if error.cause == CONTEXT_OVERFLOW => CONTEXT_OVERFLOW,
            429 => "rate_limit_exceeded",
            400..500 if !error.retry => "invalid_prompt",
            _ => "server_error",
        };
        let detail = |out: &mut ObjectWriter| {
            out.field("code", code).field("message", failure::openai_message(error));
        };
        self.event("response.failed", |event, head| {
            event.object("response", |out| {
                envelope(out, head, "failed").list("output", |_| {}).object("error", detail);
            });
            // The SDK raises only on this one.
            if code != CONTEXT_OVERFLOW {
                event.object("error", detail);
            }
        });
    }

    fn whole(&self, out: &mut ObjectWriter, answer: &Answer) {
        response(out, &self.head, answer);
    }
}

fn why_incomplete(answer: &Answer) -> Option<&'static str> {
    match answer.finish {
        Finish::Length => Some("max_output_tokens"),
        Finish::Filtered => Some("content_filter"),
        _ => None,
    }
}

fn envelope<'a, 'b>(
    out: &'a mut ObjectWriter<'b>,
    head: &Head,
    status: &str,
) -> &'a mut ObjectWriter<'b> {
    out.field("id", &head.id).field("object", "response").field("created_at", head.created);
    out.field("status", status).field("model", &head.model);
    out.field("previous_response_id", head.previous_response_id.as_ref());
    // Required fields. The tools are not echoed, which would cost their size in three events.
    out.field("parallel_tool_calls", true).field("tool_choice", "auto").list("tools", |_| {})
}

fn response(out: &mut ObjectWriter, head: &Head, answer: &Answer) {
    let (parts, reason) = (&answer.message.parts, why_incomplete(answer));
    let status = if reason.is_some() { "incomplete" } else { "completed" };
    envelope(out, head, status).field("error", ()).list("output", |output| {
        for (index, part) in parts.iter().enumerate() {
            let status = if index + 1 == parts.len() { status } else { "completed" };
            output.object(|out| item(out, head, index, part, status));
        }
    });
    match reason {
        Some(reason) => {
            out.object("incomplete_details", |details| _ = details.field("reason", reason))
        }
        None => out.field("incomplete_details", ()),
    };
    usage::write(out, Api::Responses, &answer.usage);
}

fn kind_of(head: &Head, part: &Part) -> ToolKind {
    match part {
        Part::ToolCall(call) => head.tool(&call.name).map(|tool| tool.kind).unwrap_or_default(),
        _ => ToolKind::default(),
    }
}

fn item_id(head: &Head, index: usize, part: &Part) -> Text {
    let prefix = match part {
        Part::Thinking { .. } => "rs",
        Part::ToolCall(_) if kind_of(head, part) == ToolKind::Custom => "ctc",
        Part::ToolCall(_) => "fc",
        _ => "msg",
    };
    references::item_id(prefix, &head.id, index)
}

fn item(out: &mut ObjectWriter, head: &Head, index: usize, part: &Part, status: &str) {
    out.field("id", item_id(head, index, part));
    match part {
        Part::Text(text) => {
            out.kind("message").field("role", "assistant").list("content", |content| {
                if status != "in_progress" {
                    content.object(|out| output_text(out, text));
                }
            });
        }
        Part::Thinking { text, seal } => {
            summary(out.kind("reasoning"), text);
            out.maybe("encrypted_content", seal.as_ref());
        }
        Part::ToolCall(call) => tool_call(out, head, call),
        Part::Media(_) => {}
    }
    out.field("status", status);
}

fn output_text(out: &mut ObjectWriter, text: &Text) {
    out.kind("output_text").field("text", text).list("annotations", |_| {});
}

pub fn summary(out: &mut ObjectWriter, text: &Text) {
    out.list("summary", |summary| {
        if !text.is_empty() {
            summary.object(|out| _ = out.kind("summary_text").field("text", text));
        }
    });
}

fn tool_call(out: &mut ObjectWriter, head: &Head, call: &ToolCall) {
    let tool = head.tool(&call.name);
    let kind = tool.map(|tool| tool.kind).unwrap_or_default();
    out.field("call_id", &call.id);
    match (kind, typed_tools::find(&call.name.to_str())) {
        (ToolKind::Typed, Some(typed)) => {
            out.kind(&format!("{}_call", typed.name));
            out.maybe("execution", (typed.name == "tool_search").then_some("client"));
            out.field(typed.field, shared_out::arguments_object(&call.arguments).on_one_line());
            return;
        }
        (ToolKind::Custom, _) => {
            out.kind("custom_tool_call").field("input", piece::custom_input(call))
        }
        _ => out.kind("function_call").field("arguments", &call.arguments),
    };
    out.field("name", tool.map_or(&call.name, |tool| &tool.own_name));
    out.maybe("namespace", tool.and_then(|tool| tool.namespace.as_ref()));
}
