//! The parts of an agent's messages that rollway reads, and its answer to a request for permission.

use rollway_wire::form::Text;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// A JSON-RPC request, notification or response.
#[derive(Deserialize)]
pub struct Incoming {
    pub id: Option<Value>,
    pub method: Option<String>,
    pub params: Option<Box<RawValue>>,
    pub result: Option<Box<RawValue>>,
    pub error: Option<Refusal>,
}

#[derive(Deserialize)]
pub struct Refusal {
    #[serde(default)]
    pub code: i64,
    #[serde(default)]
    pub message: Text,
    pub data: Option<Box<RawValue>>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Permissions {
    #[default]
    Deny,
    Allow,
}

impl Permissions {
    /// The modes in which an agent asks us, best first. Claude and Codex start in ones where a
    /// model decides in our place.
    pub(crate) fn asking_modes(self) -> [&'static str; 2] {
        match self {
            Self::Deny => ["read-only", "default"],
            Self::Allow => ["workspace-write", "default"],
        }
    }
}

/// A step of a turn.
#[derive(Debug, PartialEq)]
pub enum Update {
    Text(Text),
    Thinking(Text),
    /// The agent runs a tool of its own, with this title.
    Tool(Text),
    /// It asked for permission for this, and did not get it.
    Denied(Text),
    /// The last step.
    Stop(Stop),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    EndTurn,
    MaxTokens,
    MaxTurnRequests,
    Refusal,
    Cancelled,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    pub session_id: String,
    update: Change,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    session_update: String,
    /// A block in a chunk, and a list in a tool call.
    content: Option<Box<RawValue>>,
    title: Option<Text>,
}

#[derive(Deserialize)]
struct Block {
    text: Option<Text>,
    uri: Option<Text>,
}

impl Notification {
    /// None for what a reply has no place for, such as a plan or an image.
    pub fn update(self) -> serde_json::Result<Option<Update>> {
        let Change { session_update, content, title } = self.update;
        let chunk = || {
            let block: Block =
                serde_json::from_str(content.as_ref().map_or("null", |raw| raw.get()))?;
            Ok(block.text.or(block.uri).filter(|text| !text.is_empty()))
        };
        match session_update.as_str() {
            "agent_message_chunk" => chunk().map(|text| text.map(Update::Text)),
            "agent_thought_chunk" => chunk().map(|text| text.map(Update::Thinking)),
            "tool_call" => Ok(Some(Update::Tool(title.unwrap_or_default()))),
            _ => Ok(None),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PermissionRequest {
    pub session_id: String,
    #[serde(default)]
    pub tool_call: Titled,
    options: Vec<Offered>,
}

#[derive(Default, Deserialize)]
pub struct Titled {
    pub title: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Offered {
    option_id: String,
    #[serde(default)]
    kind: String,
}

impl PermissionRequest {
    /// The option to pick. Its id and name are the agent's to choose, so only its kind is trusted.
    pub fn pick(&self, permissions: Permissions) -> Option<&str> {
        // "Always" comes second, since an agent may write it into the user's settings.
        let kinds = match permissions {
            Permissions::Deny => ["reject_once", "reject_always"],
            Permissions::Allow => ["allow_once", "allow_always"],
        };
        let of_kind = |kind| self.options.iter().find(|option| option.kind == kind);
        kinds.into_iter().find_map(of_kind).map(|option| option.option_id.as_str())
    }
}

pub fn permission_outcome(picked: Option<&str>) -> Value {
    match picked {
        Some(id) => json!({"outcome": {"outcome": "selected", "optionId": id}}),
        None => json!({"outcome": {"outcome": "cancelled"}}),
    }
}
