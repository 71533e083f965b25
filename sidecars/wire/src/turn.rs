//! The stored form of a token-exact turn: tito notes it, and the `samples` view reads it.
//!
//! These are protobuf messages in users' data folders. Add fields; never renumber or reuse a tag.

use std::fmt;

pub use prost::Message;

/// The topic of the notes that hold a [`Turn`].
pub const TOPIC: &str = "tito";
/// The topic of the note that a marked retry leaves however it ends: [`Turn::retries`], in decimal.
pub const RETRY_TOPIC: &str = "retry";

/// One reply, and what its prompt added to the turn that it continues.
#[derive(Clone, PartialEq, Message)]
pub struct Turn {
    /// Random. A call can hold several turns when a process sidecar stands in front.
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    /// The turn whose prompt and sampled ids the prompt starts with.
    #[prost(fixed64, optional, tag = "2")]
    pub parent: Option<u64>,
    /// The rest of the prompt.
    #[prost(uint32, repeated, tag = "3")]
    pub prompt: Vec<u32>,
    /// The length of the whole prompt, which a reader checks its own sum against.
    #[prost(uint64, tag = "4")]
    pub start: u64,
    #[prost(uint32, repeated, tag = "5")]
    pub sampled: Vec<u32>,
    #[prost(double, repeated, tag = "6")]
    pub logprobs: Vec<f64>,
    #[prost(enumeration = "Finish", tag = "7")]
    pub finish: i32,
    /// A JSON object: the sampling parameters as the engine got them.
    #[prost(string, tag = "8")]
    pub sampling: String,
    #[prost(message, repeated, tag = "9")]
    pub versions: Vec<Span>,
    /// On a turn with no parent. It holds for all that continue it.
    #[prost(message, optional, tag = "10")]
    pub setup: Option<Setup>,
    /// A digest of each message that `prompt` renders, after that of the parent's echo.
    #[prost(fixed64, repeated, tag = "11")]
    pub messages: Vec<u64>,
    #[prost(message, required, tag = "12")]
    pub reply: Marks,
    /// The last turn that the request echoed, when that is not the parent.
    #[prost(fixed64, optional, tag = "13")]
    pub follows: Option<u64>,
    /// Why the turn is not the only one with its parent.
    #[prost(message, optional, tag = "14")]
    pub fork: Option<Fork>,
    /// How many tries the agent's SDK said came before this one.
    #[prost(uint32, tag = "15")]
    pub retries: u32,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration, serde::Serialize, serde::Deserialize,
)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    Stop = 0,
    ToolCalls = 1,
    StopSequence = 2,
    Length = 3,
}

/// The weights that sampled `start..end` of a turn's sampled ids.
#[derive(Clone, PartialEq, Eq, Message, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "WeightSpan"))]
pub struct Span {
    #[prost(uint64, tag = "1")]
    pub start: u64,
    #[prost(uint64, tag = "2")]
    pub end: u64,
    #[prost(string, tag = "3")]
    pub version: String,
}

/// What a conversation cannot change without starting anew.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Setup {
    /// A digest of the tools, if there are any.
    #[prost(fixed64, optional, tag = "1")]
    pub tools: Option<u64>,
    /// A digest of the first message, if it is a system message.
    #[prost(fixed64, optional, tag = "2")]
    pub system: Option<u64>,
    /// A digest of the template's other arguments.
    #[prost(fixed64, tag = "3")]
    pub arguments: u64,
    #[prost(message, required, tag = "4")]
    pub model: Model,
}

#[derive(Clone, PartialEq, Eq, Hash, Message, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Model {
    #[prost(string, tag = "1")]
    pub logprob_kind: String,
    #[prost(string, tag = "2")]
    pub tokenizer_sha256: String,
    #[prost(string, tag = "3")]
    pub template_sha256: String,
}

/// Digests by which the echo of a reply is recognised.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Marks {
    /// Its text and its tool calls, less their ids.
    #[prost(fixed64, tag = "1")]
    pub said: u64,
    #[prost(fixed64, optional, tag = "2")]
    pub call_ids: Option<u64>,
    #[prost(fixed64, optional, tag = "3")]
    pub thinking: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Fork {
    #[prost(enumeration = "Reason", tag = "1")]
    pub reason: i32,
    /// For `HistoryEdited`: the first message that differs, counted from 0.
    #[prost(uint64, tag = "2")]
    pub message: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
pub enum Reason {
    NewConversation = 0,
    AskedAgain = 1,
    HistoryEdited = 2,
    ToolsChanged = 3,
    ArgumentsChanged = 4,
    ModelChanged = 5,
    Rerendered = 6,
}

impl Reason {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..).map_while(|number| Self::try_from(number).ok())
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::NewConversation => "new conversation",
            Self::AskedAgain => "asked again",
            Self::HistoryEdited => "history edited",
            Self::ToolsChanged => "tools changed",
            Self::ArgumentsChanged => "template arguments changed",
            Self::ModelChanged => "tokenizer or template changed",
            Self::Rerendered => "template rendered history differently",
        }
    }
}

impl Fork {
    pub fn edited_at(message: usize) -> Self {
        Self { reason: Reason::HistoryEdited.into(), message: message as u64 }
    }
}

impl From<Reason> for Fork {
    fn from(reason: Reason) -> Self {
        Self { reason: reason.into(), message: 0 }
    }
}

impl fmt::Display for Fork {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.reason().words())?;
        match self.reason() {
            Reason::HistoryEdited => write!(formatter, " at message {}", self.message),
            _ => Ok(()),
        }
    }
}

impl Turn {
    /// Equal for two turns that answer the same request.
    pub fn request(&self) -> (Option<u64>, &[u64], Option<&Setup>) {
        (self.parent, &self.messages, self.setup.as_ref())
    }
}
