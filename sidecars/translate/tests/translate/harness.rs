//! An upstream that answers as told, and helpers to ask through translate and read the reply.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use parking_lot::Mutex;
use rollway_translate::{Config, Engine};
use rollway_wire::{Api, Error, Hop, Request, Response, body};
use serde_json::{Value, json};

pub struct Rig {
    pub translate: Hop,
    pub seen: Arc<Mutex<Vec<Request>>>,
}

pub struct Got {
    pub status: u16,
    pub headers: http::HeaderMap,
    pub text: String,
}

impl Rig {
    pub fn new(
        speaks: Api,
        engine: Engine,
        answer: impl Fn(&Request) -> Response + Send + Sync + 'static,
    ) -> Self {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        let upstream = Hop::from_fn(move |request: Request| {
            let response = answer(&request);
            log.lock().push(request);
            async { Ok(response) }
        });
        Self { translate: rollway_translate::new(Config { speaks, engine }, upstream), seen }
    }

    pub fn chat(answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        Self::new(Api::Chat, Engine::Generic, answer)
    }

    pub async fn send(&self, request: Request) -> Got {
        let response = self.translate.send(request).await.unwrap_or_else(Error::into_response);
        let (head, reply) = response.into_parts();
        let text = String::from_utf8(body::collect(reply).await.unwrap().into()).unwrap();
        Got { status: head.status.as_u16(), headers: head.headers, text }
    }

    pub async fn ask(&self, api: Api, body: impl ToString) -> Got {
        self.send(post(api.path(), body)).await
    }

    /// The last body that the upstream got.
    pub fn sent(&self) -> Value {
        serde_json::from_slice(self.seen.lock().last().expect("nothing was sent").body()).unwrap()
    }
}

impl Got {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }

    pub fn events(&self) -> Vec<Value> {
        let data = self.text.lines().filter_map(|line| line.strip_prefix("data: "));
        data.filter(|data| *data != "[DONE]")
            .map(|data| serde_json::from_str(data).unwrap())
            .collect()
    }

    pub fn last_event(&self) -> Value {
        self.events().pop().unwrap()
    }

    /// A Messages stream's blocks, each as its type, its name if any, and its joined deltas.
    pub fn blocks(&self) -> Vec<String> {
        let (mut blocks, mut open) = (Vec::<String>::new(), false);
        for event in self.events().iter().filter(|event| event["index"].is_u64()) {
            if event["type"] == "content_block_start" {
                assert!(!std::mem::replace(&mut open, true), "blocks overlap");
                let block = &event["content_block"];
                blocks.push(format!(
                    "{}:",
                    block["name"].as_str().or(block["type"].as_str()).unwrap()
                ));
            }
            assert!(open && event["index"] == blocks.len() - 1, "{event} is outside its block");
            open = event["type"] != "content_block_stop";
            let piece = ["text", "thinking", "partial_json"]
                .iter()
                .find_map(|name| event["delta"][name].as_str());
            blocks.last_mut().unwrap().push_str(piece.unwrap_or_default());
        }
        blocks
    }
}

pub fn post(path: &str, body: impl ToString) -> Request {
    http::Request::post(path).body(Bytes::from(body.to_string())).unwrap()
}

pub fn reply(status: u16, body: impl ToString) -> Response {
    http::Response::builder().status(status).body(body::full(body.to_string())).unwrap()
}

pub fn event_stream(body: rollway_wire::Body) -> Response {
    http::Response::builder().header("content-type", "text/event-stream").body(body).unwrap()
}

pub fn packets(packets: Vec<Bytes>) -> Response {
    event_stream(body::stream(stream::iter(packets.into_iter().map(Ok))))
}

pub fn chunk(delta: Value) -> String {
    format!(
        "data: {}\n\n",
        json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]})
    )
}

pub fn finish(reason: &str) -> String {
    format!(
        "data: {}\n\n",
        json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
    )
}

pub const DONE: &str = "data: [DONE]\n\n";

pub fn says(message: Value) -> Response {
    reply(200, json!({"choices": [{"message": message, "finish_reason": "stop"}]}))
}

pub fn says_ok(_: &Request) -> Response {
    says(json!({"content": "ok"}))
}

/// The least request in `api`, with `fields` on top.
pub fn hello(api: Api, fields: Value) -> Value {
    let list = if api == Api::Responses { "input" } else { "messages" };
    let mut request = json!({"model": "m", list: [{"role": "user", "content": "hi"}]});
    request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    request
}

/// Ids and times differ from run to run.
pub fn steady(text: &str) -> String {
    let is_minted =
        |word: &str| word.len() >= 24 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_time = |word: &str| word.len() == 10 && word.bytes().all(|byte| byte.is_ascii_digit());
    let words = text.split_inclusive(|letter: char| !letter.is_ascii_alphanumeric());
    words
        .map(|word| match word.trim_end_matches(|letter: char| !letter.is_ascii_alphanumeric()) {
            id if is_minted(id) => format!("ID{}", &word[24..]),
            time if is_time(time) => format!("0{}", &word[10..]),
            _ => word.into(),
        })
        .collect()
}

pub fn said(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}
