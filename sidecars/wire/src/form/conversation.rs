//! A request for a reply.

use std::sync::Arc;

use super::{Json, Message, Part, Text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conversation {
    pub model: Option<Text>,
    /// The system text is among them, first.
    pub messages: Vec<Arc<Message>>,
    /// How many of the first messages came from a field of their own: `system` or `instructions`.
    pub instructions: usize,
    /// Whether the reply is to continue the last message, which is the assistant's.
    pub prefill: bool,
    /// The tools that the agent runs itself.
    pub tools: Vec<Arc<Tool>>,
    pub tool_choice: Option<ToolChoice>,
    pub parallel_tool_calls: Option<bool>,
    pub sampling: Sampling,
    pub reasoning: Reasoning,
    pub format: Option<Format>,
    pub stream: bool,
    /// Whether a Chat stream is to end with its usage.
    pub stream_usage: bool,
    pub previous_response_id: Option<Text>,
    /// Whether a later request may name this reply as its `previous_response_id`.
    pub store: bool,
    /// The top-level fields that have no place above, such as `seed`, `min_p` or `metadata`.
    pub extra: Vec<(String, Json)>,
    pub losses: Losses,
}

impl Conversation {
    /// A guess at the prompt's length, for where no tokenizer is at hand.
    pub fn estimated_tokens(&self) -> u64 {
        const BYTES_PER_TOKEN: usize = 4;
        const PER_MESSAGE: usize = 4;
        const PER_MEDIA: usize = 1500;
        let of = |bytes: &[u8]| bytes.len().div_ceil(BYTES_PER_TOKEN);
        let parts =
            self.messages.iter().flat_map(|message| &message.parts).map(|part| match part {
                Part::Text(text) | Part::Thinking { text, .. } => of(text.escaped()),
                Part::ToolCall(call) => of(call.name.escaped()) + of(call.arguments.escaped()),
                Part::Media(_) => PER_MEDIA,
            });
        let tools = self.tools.iter().map(|tool| {
            of(tool.name.escaped())
                + tool.description.as_ref().map_or(0, |text| of(text.escaped()))
                + tool.parameters.as_ref().map_or(0, |schema| of(schema.as_bytes()))
        });
        (parts.chain(tools).sum::<usize>() + PER_MESSAGE * self.messages.len()) as u64
    }
}

/// A tool, as a function.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tool {
    /// What the model calls it: valid in every API, and with any namespace in it.
    pub name: Text,
    pub description: Option<Text>,
    /// A JSON schema.
    pub parameters: Option<Json>,
    pub strict: Option<bool>,
    /// What the agent calls it.
    pub own_name: Text,
    pub namespace: Option<Text>,
    pub kind: ToolKind,
}

/// How the agent wants a call of a tool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ToolKind {
    #[default]
    Function,
    /// As raw text, which the model gives as the one argument `input`.
    Custom,
    /// As a Responses item of the tool's own type, such as `shell_call`.
    Typed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToolChoice {
    Auto,
    None,
    Required,
    /// By [`Tool::name`].
    Named(Text),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sampling {
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub stop: Vec<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reasoning {
    pub enabled: Option<bool>,
    pub effort: Option<Text>,
    pub budget_tokens: Option<u64>,
}

/// The structure that the reply's text must have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Format {
    JsonObject,
    Schema { name: Option<Text>, description: Option<Text>, schema: Json, strict: Option<bool> },
}

/// What a request held and a form of it does not, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// The reply means the same without these.
    pub dropped: Vec<String>,
    /// It does not without these, so the call must be refused.
    pub refused: Vec<String>,
}

impl Losses {
    /// Names come from the request, so their number and length are bounded.
    const MAX_NAMES: usize = 64;
    const MAX_CHARS: usize = 120;

    pub fn drop(&mut self, name: &str) {
        Self::add(&mut self.dropped, name);
    }

    pub fn refuse(&mut self, name: &str) {
        Self::add(&mut self.refused, name);
    }

    fn add(names: &mut Vec<String>, name: &str) {
        let name = &name[..name.floor_char_boundary(Self::MAX_CHARS)];
        if names.len() < Self::MAX_NAMES && !names.iter().any(|known| known == name) {
            names.push(name.into());
        }
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        other.dropped.iter().for_each(|name| self.drop(name));
        other.refused.iter().for_each(|name| self.refuse(name));
    }

    pub fn check(&self) -> Result<(), crate::Error> {
        if self.refused.is_empty() {
            return Ok(());
        }
        let message = format!(
            "the model behind rollway cannot be given {}: leave it out, or use an upstream that \
             speaks this API",
            self.refused.join(", or ")
        );
        Err(crate::Error::bad_request("untranslatable", message))
    }
}
