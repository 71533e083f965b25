//! Writes snapshots, and asks a replay of them.

use rollway_replay::Config;
use rollway_wire::{Error, Hop, Response, aside, body};
use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Replay {
    pub hop: Hop,
    pub folder: TempDir,
}

/// A recorded call whose whole reply is `reply`.
pub fn call(request: impl ToString, reply: &str) -> Value {
    json!({
        "method": "POST", "path": "/v1/chat/completions", "status": 200, "outcome": "ok",
        "request": request.to_string(), "response": reply, "content_type": "application/json",
    })
}

pub fn line(session: &str, calls: &[Value]) -> String {
    format!("{}\n", json!({"session": session, "calls": calls}))
}

/// A request with a system prompt, and then the user and the assistant in turn.
pub fn chat(system: &str, turns: &[&str]) -> Value {
    let roles = ["user", "assistant"].into_iter().cycle();
    let said = [("system", &system)].into_iter().chain(roles.zip(turns));
    let messages: Vec<_> =
        said.map(|(role, text)| json!({"role": role, "content": text})).collect();
    json!({"model": "m", "messages": messages})
}

impl Replay {
    /// A fork's live calls are answered with `live`.
    pub fn open(snapshot: impl AsRef<[u8]>, mut config: Value) -> Result<Self, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("calls.jsonl");
        std::fs::write(&path, snapshot).unwrap();
        config["from"] = json!(path);
        let config: Config = serde_json::from_value(config).unwrap();
        let live =
            config.fork_after.map(|_| Hop::from_fn(|_| async { Ok(aside::json_response("live")) }));
        let hop = rollway_replay::new(config, live).map_err(|error| error.to_string())?;
        Ok(Self { hop, folder })
    }

    pub fn of(calls: &[Value], config: Value) -> Self {
        Self::open(line("recorded", calls), config).unwrap()
    }

    pub async fn send(&self, session: &str, request: impl ToString) -> Response {
        let head = http::Request::post("/v1/chat/completions").header("x-session-id", session);
        let request = head.body(request.to_string().into()).unwrap();
        self.hop.send(request).await.unwrap_or_else(Error::into_response)
    }

    /// The reply, or an error's message.
    pub async fn ask_as(&self, session: &str, request: impl ToString) -> String {
        let (head, reply) = self.send(session, request).await.into_parts();
        let reply = body::collect(reply).await.unwrap();
        let Some(cause) = head.headers.get("x-rollway-error") else {
            return String::from_utf8(reply.into()).unwrap();
        };
        let error: Value = serde_json::from_slice(&reply).unwrap();
        format!("{}: {}", cause.to_str().unwrap(), error["error"]["message"].as_str().unwrap())
    }

    pub async fn ask(&self, request: impl ToString) -> String {
        self.ask_as("one", request).await
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} are not all in:\n{text}");
}
