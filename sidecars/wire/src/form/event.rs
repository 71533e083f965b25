//! A reply: as events while it arrives, and as an answer once it is whole.

use serde::{Deserialize, Serialize};

use super::{Message, Part, Role, Text, ToolCall};

/// A step of a reply. Parts never overlap: a piece continues the last part if it is of that kind,
/// and starts a new one if not.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The model took the request. Optional: any other event says so too.
    Start,
    Thinking(Text),
    /// Ends a part of thinking. See [`Part::Thinking`].
    Seal(Text),
    Text(Text),
    /// `name` is as in [`Tool::name`](super::Tool::name).
    ToolCall {
        id: Text,
        name: Text,
    },
    /// A piece of the arguments of the tool call just before it.
    Arguments(Text),
    /// The last event. A reply without it broke off.
    End {
        finish: Finish,
        usage: Usage,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finish {
    /// The model ended its turn, with or without tool calls.
    Stop,
    StopSequence(Text),
    Length,
    /// A filter or a refusal ended it.
    Filtered,
}

impl Finish {
    /// Whether the model was stopped before it had finished.
    pub(crate) fn is_cut(&self) -> bool {
        matches!(self, Self::Length | Self::Filtered)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Usage {
    /// The whole prompt, cached or not.
    pub input_tokens: u64,
    /// All that was sampled, thinking too.
    pub output_tokens: u64,
    /// Of the input, those read from a cache.
    pub cached_tokens: u64,
    /// Of the output, those spent on thinking.
    pub reasoning_tokens: u64,
}

impl Usage {
    pub fn total(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

/// A whole reply.
#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    pub message: Message,
    pub finish: Finish,
    pub usage: Usage,
}

impl Answer {
    pub fn new(parts: Vec<Part>, finish: Finish, usage: Usage) -> Self {
        Self { message: Message::new(Role::Assistant, parts), finish, usage }
    }

    /// The fewest events that add up to this answer.
    pub fn into_events(self) -> Vec<Event> {
        let mut events = Vec::new();
        for part in self.message.parts {
            match part {
                Part::Text(text) => events.push(Event::Text(text)),
                Part::Thinking { text, seal } => {
                    events.push(Event::Thinking(text));
                    events.extend(seal.map(Event::Seal));
                }
                Part::ToolCall(ToolCall { id, name, arguments }) => {
                    events.extend([Event::ToolCall { id, name }, Event::Arguments(arguments)]);
                }
                Part::Media(_) => {}
            }
        }
        events.push(Event::End { finish: self.finish, usage: self.usage });
        events
    }
}
