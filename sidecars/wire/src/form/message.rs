//! A message, shaped as in Chat: each tool result is a message of its own.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::Text;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub role: Role,
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Also `developer`. It can stand anywhere: see [`plain_roles`].
    System,
    User,
    Assistant,
    Tool {
        call_id: Text,
        failed: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    Text(Text),
    Thinking {
        text: Text,
        /// What an upstream needs to take this thinking back: its signature, or the thinking
        /// encrypted. It is marked with the API that issued it.
        seal: Option<Text>,
    },
    Media(Media),
    ToolCall(ToolCall),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: Text,
    /// As in [`Tool::name`](super::Tool::name).
    pub name: Text,
    /// It should spell a JSON object, but a model can write anything.
    pub arguments: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Media {
    pub kind: MediaKind,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MediaKind {
    Image { detail: Option<Text> },
    Document { name: Option<Text> },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Url(Text),
    Base64 { media_type: Text, data: Text },
}

impl Source {
    pub(crate) fn of_url(url: Text) -> Self {
        match url.after("data:").and_then(|rest| rest.split_once(";base64,")) {
            Some((media_type, data)) => Self::Base64 { media_type, data },
            None => Self::Url(url),
        }
    }

    pub(crate) fn to_url(&self) -> Text {
        match self {
            Self::Url(url) => url.clone(),
            Self::Base64 { media_type, data } => {
                Text::join([&"data:".into(), media_type, &";base64,".into(), data], "")
            }
        }
    }
}

impl Message {
    pub fn new(role: Role, parts: Vec<Part>) -> Self {
        Self { role, parts }
    }

    pub fn texts(&self) -> impl Iterator<Item = &Text> + Clone {
        self.parts.iter().filter_map(|part| match part {
            Part::Text(text) => Some(text),
            _ => None,
        })
    }

    pub fn thoughts(&self) -> impl Iterator<Item = &Text> + Clone {
        self.parts.iter().filter_map(|part| match part {
            Part::Thinking { text, .. } if !text.is_empty() => Some(text),
            _ => None,
        })
    }

    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> + Clone {
        self.parts.iter().filter_map(|part| match part {
            Part::ToolCall(call) => Some(call),
            _ => None,
        })
    }

    pub fn media(&self) -> impl Iterator<Item = &Media> + Clone {
        self.parts.iter().filter_map(|part| match part {
            Part::Media(media) => Some(media),
            _ => None,
        })
    }

    /// Its texts, for a reader that has no flag to tell it that a tool failed.
    pub(crate) fn paragraphs(&self) -> impl Iterator<Item = &Text> + Clone {
        self.failure().into_iter().chain(self.texts())
    }

    pub(crate) fn failure(&self) -> Option<&'static Text> {
        static FAILED: LazyLock<Text> = LazyLock::new(|| "The tool failed.".into());
        matches!(self.role, Role::Tool { failed: true, .. }).then(|| &*FAILED)
    }

    /// All that it says. A model's pieces run on, and anyone else's are paragraphs.
    pub fn text(&self) -> Text {
        Text::join(self.paragraphs(), if self.role == Role::Assistant { "" } else { "\n\n" })
    }

    pub fn thinking(&self) -> Text {
        Text::join(self.thoughts(), "")
    }
}

/// The messages in an order that chat templates take.
///
/// The system messages at the start become one, and a later one becomes a user's. Whatever stands
/// between tool calls and their results moves behind the results.
pub fn plain_roles(messages: &[Arc<Message>]) -> Vec<Arc<Message>> {
    let leading = messages.iter().take_while(|message| message.role == Role::System).count();
    let mut plain = Vec::with_capacity(messages.len());
    match &messages[..leading] {
        [] => {}
        [only] => plain.push(only.clone()),
        several => {
            let parts = several.iter().flat_map(|message| message.parts.clone()).collect();
            plain.push(Arc::new(Message::new(Role::System, parts)));
        }
    }
    let mut waiting = Vec::new();
    for message in &messages[leading..] {
        match message.role {
            Role::System => waiting.push(Arc::new(Message::new(Role::User, message.parts.clone()))),
            Role::User => waiting.push(message.clone()),
            Role::Tool { .. } if plain.last().is_some_and(|last| awaits_results(last)) => {
                plain.push(message.clone());
            }
            _ => {
                plain.append(&mut waiting);
                plain.push(message.clone());
            }
        }
    }
    plain.append(&mut waiting);
    plain
}

fn awaits_results(message: &Message) -> bool {
    matches!(message.role, Role::Tool { .. }) || message.tool_calls().next().is_some()
}
