//! Plays the gateway's part around tito: a session, the record of its calls, and restarts.

pub mod engine;
pub mod tokenizer;

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use rollway_rollout::{Outcome, view};
use rollway_tito::{Config, Engine};
use rollway_wire::{Call, Fields, Hop, StreamWatch, body};
use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::engine::{Draw, PROTOCOLS, Protocol};
use crate::session::Stored;

pub const CHAT: &str = "/v1/chat/completions";

pub struct Rig {
    pub folder: TempDir,
    pub config: Config,
    pub upstream_set: Value,
    pub engine: Arc<Mutex<engine::Log>>,
    pub tito: Hop,
    protocol: Protocol,
    session: Arc<Stored>,
    record: Mutex<Vec<rollway_rollout::Call>>,
    clock: u64,
}

/// A call that has been answered, and is not yet in the record.
pub struct Answered {
    pub status: u16,
    pub body: String,
    pub call: rollway_rollout::Call,
}

impl Answered {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.body))
    }

    /// The message of a Chat reply.
    pub fn message(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        self.json()["choices"][0]["message"].clone()
    }

    pub fn events(&self) -> Vec<Value> {
        let data = self.body.lines().filter_map(|line| line.strip_prefix("data: "));
        data.filter_map(|data| serde_json::from_str(data).ok()).collect()
    }
}

impl Rig {
    pub fn new() -> Self {
        Self::on(Protocol::Vllm)
    }

    pub fn on(protocol: Protocol) -> Self {
        let folder = tempfile::tempdir().unwrap();
        tokenizer::write(folder.path());
        let kind = if protocol == Protocol::Vllm { Engine::Vllm } else { Engine::Sglang };
        let (config, engine) = (Config::new(String::new(), kind), Arc::default());
        let next = engine::start(protocol, Arc::clone(&engine));
        let (tito, _) = rollway_tito::new(&config, folder.path(), next, Fields::new()).unwrap();
        let (session, record) = Default::default();
        Self {
            folder,
            config,
            upstream_set: json!({}),
            engine,
            tito,
            protocol,
            session,
            record,
            clock: 0,
        }
    }

    /// As after `kill -9`: only the record is left. The config and the files are read again.
    pub fn restart(&mut self) -> Result<(), String> {
        let next = engine::start(self.protocol, self.engine.clone());
        let set = self.upstream_set.as_object().unwrap().clone();
        (self.tito, _) = rollway_tito::new(&self.config, self.folder.path(), next, set)
            .map_err(|error| error.to_string())?;
        self.set(self.session.set.clone().into());
        Ok(())
    }

    pub fn set(&mut self, set: Value) {
        self.session = self.session.restarted(set.as_object().unwrap().clone());
    }

    pub fn queue(&self, draws: impl IntoIterator<Item = Draw>) {
        self.engine.lock().queue.extend(draws);
    }

    pub async fn answer(&mut self, path: &str, request: &Value, retries: u32) -> Answered {
        self.clock += 10;
        let call = Call::new(format!("call-{}", self.clock), self.session.clone());
        let sent = Bytes::from(request.to_string());
        let request = http::Request::post(path).header("x-stainless-retry-count", retries);
        let request = request.extension(call.clone()).body(sent.clone()).unwrap();
        let response = self.tito.send(request).await.unwrap_or_else(|error| error.into_response());
        let (head, reply) = response.into_parts();
        let reply = body::collect(reply).await.unwrap_or_else(|error| error.message.into());
        let complete = !rollway_wire::sse::is_stream(&head.headers)
            || StreamWatch::of_path(path).unwrap().see(&reply)
                == Some(rollway_wire::Ending::Complete);
        let ok = head.status.is_success() && complete;
        let mut ending =
            rollway_rollout::Reply::empty(if ok { Outcome::Ok } else { Outcome::Error });
        ending.notes = std::mem::take(&mut call.remarks().notes);
        let call = rollway_rollout::Call {
            request_id: call.request_id().into(),
            method: "POST".into(),
            path: path.into(),
            started_at: self.clock,
            request: sent.into(),
            reply: ending,
        };
        Answered {
            status: head.status.as_u16(),
            body: String::from_utf8(reply.into()).unwrap(),
            call,
        }
    }

    pub fn record(&self, answered: &Answered) {
        let reply = &answered.call.reply;
        self.session.keep(&reply.notes, reply.outcome == Outcome::Ok);
        self.record.lock().push(answered.call.clone());
    }

    pub async fn post(&mut self, path: &str, request: Value) -> Answered {
        let answered = self.answer(path, &request, 0).await;
        self.record(&answered);
        answered
    }

    /// A Chat call with no tools, to which the model says `text`. Gives the reply's message.
    pub async fn chat(&mut self, messages: &[Value], text: &str) -> Value {
        self.queue([Draw::says(text)]);
        self.post(CHAT, json!({"model": "m", "messages": messages})).await.message()
    }

    /// The same with a tool.
    pub async fn work(&mut self, messages: &[Value], text: &str) -> Value {
        self.queue([Draw::says(text)]);
        self.post(CHAT, json!({"model": "m", "messages": messages, "tools": tools()}))
            .await
            .message()
    }

    pub fn last_request(&self) -> Value {
        self.engine.lock().requests.last().unwrap().clone()
    }

    pub fn last_prompt(&self) -> Vec<u32> {
        engine::prompt(&self.last_request())
    }

    pub fn samples(&self) -> Vec<Value> {
        let samples = view::samples(&self.record.lock()).unwrap();
        serde_json::from_value(serde_json::to_value(samples).unwrap()).unwrap()
    }

    /// The text that each sample trains on.
    pub fn trained(&self) -> Vec<String> {
        let trained = |sample: &Value| {
            let masked = ids(&sample["token_ids"]).into_iter().zip(ids(&sample["loss_mask"]));
            let kept: Vec<_> = masked.filter(|&(_, mask)| mask == 1).map(|(id, _)| id).collect();
            tokenizer::decode(&kept).replace("<|im_end|>", "$")
        };
        self.samples().iter().map(trained).collect()
    }

    /// One field of each sample.
    pub fn each(&self, field: &str) -> Value {
        self.samples().iter().map(|sample| sample[field].clone()).collect()
    }
}

pub fn ids(list: &Value) -> Vec<u32> {
    serde_json::from_value(list.clone()).unwrap()
}

pub fn says(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

pub fn user(text: &str) -> Value {
    says("user", text)
}

pub fn result(reply: &Value, text: &str) -> Value {
    json!({"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": text})
}

pub fn tools() -> Value {
    json!([{"type": "function", "function": {"name": "run", "parameters": {"type": "object"}}}])
}

pub const CALL: &str = r#"<tool_call>{"name":"run","arguments":{"a":1}}</tool_call>"#;
