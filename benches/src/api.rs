//! The agent's side of each API: how a request is spelt, and where a reply's text is.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;

pub const MODEL: &str = "bench";

#[derive(Clone, Copy)]
pub enum Api {
    Chat,
    Messages,
    Responses,
}

impl Api {
    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Messages => "/v1/messages",
            Self::Responses => "/v1/responses",
        }
    }

    /// A request up to its first user message.
    pub fn opening(self, system: &str) -> String {
        let system = json!(system);
        let fields = match self {
            Self::Chat => format!(r#""messages":[{{"role":"system","content":{system}}},"#),
            Self::Messages => format!(r#""system":{system},"messages":["#),
            Self::Responses => format!(r#""instructions":{system},"input":["#),
        };
        format!(r#"{{"model":"{MODEL}",{fields}"#)
    }

    pub fn message(self, role: &str, text: &str) -> String {
        match self {
            Self::Chat => json!({"role": role, "content": text}),
            Self::Messages => json!({"role": role, "content": [{"type": "text", "text": text}]}),
            Self::Responses => {
                let kind = if role == "user" { "input_text" } else { "output_text" };
                json!({"type": "message", "role": role, "content": [{"type": kind, "text": text}]})
            }
        }
        .to_string()
    }

    /// A request after its last message. Agents put fields here, so no request starts with another.
    pub fn closing(self, streamed: bool) -> String {
        let limit = match self {
            Self::Chat | Self::Messages => r#""max_tokens":1024"#,
            Self::Responses => r#""max_output_tokens":1024,"store":false"#,
        };
        format!(r#"],{limit},"stream":{streamed}}}"#)
    }

    /// The text of a streamed reply, which must reach the API's last event.
    pub fn streamed_text(self, body: &str) -> Result<String> {
        let (mut text, mut ended) = (String::new(), false);
        for data in body.lines().filter_map(|line| line.strip_prefix("data:")).map(str::trim) {
            if data == "[DONE]" {
                ended |= matches!(self, Self::Chat);
                continue;
            }
            let event: Event = serde_json::from_str(data)?;
            ended |= matches!(event.kind, "message_stop" | "response.completed");
            match (event.kind, event.delta) {
                ("content_block_delta", Some(Delta::Block { text: Some(piece) }))
                | ("response.output_text.delta", Some(Delta::Text(piece))) => text += &piece,
                _ => text.extend(event.choices.into_iter().filter_map(|c| c.delta.content)),
            }
        }
        ensure!(ended, "the stream stops before its last event");
        Ok(text)
    }
}

/// The text of a Chat reply that was not streamed.
pub fn whole_text(body: &str) -> Result<String> {
    let mut reply: Event = serde_json::from_str(body)?;
    reply.choices.pop().and_then(|choice| choice.delta.content).context("the reply has no text")
}

/// The fields that carry text, in any of the three APIs.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type", default)]
    kind: &'a str,
    #[serde(default)]
    choices: Vec<Choice>,
    delta: Option<Delta>,
}

#[derive(Deserialize)]
struct Choice {
    #[serde(alias = "message")]
    delta: Content,
}

#[derive(Deserialize)]
struct Content {
    content: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Delta {
    Text(String),
    Block { text: Option<String> },
}
