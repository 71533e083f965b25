//! An engine that samples what a test queues, and keeps what it was asked.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::stream;
use parking_lot::Mutex;
use rollway_wire::{Error, Hop, Request, Response, WeightVersion, body};
use serde_json::{Value, json};

use super::tokenizer::{END, bytes};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Vllm,
    SglangCumulative,
    SglangIncremental,
}

pub const PROTOCOLS: [Protocol; 3] =
    [Protocol::Vllm, Protocol::SglangCumulative, Protocol::SglangIncremental];

/// The answer to one request.
#[derive(Clone)]
pub struct Draw {
    pub ids: Vec<u32>,
    /// `stop`, `length` or `abort`; or `paused` or `cut` for a stream that ends with none.
    pub finish: &'static str,
    pub version: &'static str,
    pub trainers_version: Option<&'static str>,
    /// Damages each event.
    pub spoil: fn(&mut Value),
}

impl Draw {
    pub fn new(ids: Vec<u32>, finish: &'static str) -> Self {
        Self { ids, finish, version: "default", trainers_version: None, spoil: |_| {} }
    }

    pub fn says(text: &str) -> Self {
        Self::new([bytes(text), vec![END]].concat(), "stop")
    }
}

#[derive(Default)]
pub struct Log {
    pub queue: VecDeque<Draw>,
    pub requests: Vec<Value>,
    /// Told only in the error for a request that does not fit.
    pub context: Option<usize>,
}

/// Differs for each token in each place, so that a slip of one position shows.
pub fn logprob(position: usize, id: u32) -> f64 {
    -(position as f64 + f64::from(id) / 1024.0) / 3.0
}

pub fn prompt(request: &Value) -> Vec<u32> {
    serde_json::from_value(request.get("prompt").unwrap_or(&request["input_ids"]).clone()).unwrap()
}

pub fn start(protocol: Protocol, log: Arc<Mutex<Log>>) -> Hop {
    Hop::from_fn(move |request| std::future::ready(Ok(answer(protocol, &mut log.lock(), request))))
}

fn answer(protocol: Protocol, log: &mut Log, request: Request) -> Response {
    let path = if protocol == Protocol::Vllm { "/v1/completions" } else { "/generate" };
    let reply = |status: u16, kind: &str, body| {
        http::Response::builder().status(status).header("content-type", kind).body(body).unwrap()
    };
    if request.uri() != path {
        return reply(404, "text/plain", body::full("Not Found"));
    }
    let request: Value = serde_json::from_slice(request.body()).unwrap();
    log.requests.push(request.clone());
    let prompt = prompt(&request);
    let most = request.get("max_tokens").unwrap_or(&request["sampling_params"]["max_new_tokens"]);
    let wanted = prompt.len() + most.as_u64().unwrap_or(1) as usize;
    if let Some(limit) = log.context.filter(|&limit| wanted > limit) {
        let message = match protocol {
            Protocol::Vllm if prompt.len() == limit => {
                "max_tokens must be at least 1, got 0.".into()
            }
            _ => format!("This model's maximum context length is {limit} tokens. Too many."),
        };
        let error = json!({"error": {"message": message, "code": 400}});
        return match protocol {
            Protocol::Vllm => reply(400, "application/json", body::full(error.to_string())),
            _ => reply(200, "text/event-stream", body::full(format!("data: {error}\n\n"))),
        };
    }

    let draw = log.queue.pop_front().expect("the test queued no reply");
    let ends = !matches!(draw.finish, "paused" | "cut");
    let steps = (0..draw.ids.len()).map(|at| (at..at + 1, None));
    let steps = steps.chain(ends.then_some((draw.ids.len()..draw.ids.len(), Some(draw.finish))));
    let events = steps.map(|(new, finish)| {
        let mut event = event(protocol, &prompt, &draw, new, finish);
        (draw.spoil)(&mut event);
        Ok(format!("data: {event}\n\n").into())
    });
    let mut events: Vec<_> = events.collect();
    events.extend(ends.then_some(Ok("data: [DONE]\n\n".into())));
    events.extend((draw.finish == "paused").then(|| Err(Error::bad_gateway(Error::PAUSED, ""))));
    let mut response = reply(200, "text/event-stream", body::stream(stream::iter(events)));
    if let Some(version) = draw.trainers_version {
        response.extensions_mut().insert(WeightVersion(version.into()));
    }
    response
}

fn event(
    protocol: Protocol,
    prompt: &[u32],
    draw: &Draw,
    new: std::ops::Range<usize>,
    finish: Option<&str>,
) -> Value {
    let logprob = |at: usize| logprob(prompt.len() + at, draw.ids[at]);
    if protocol == Protocol::Vllm {
        let span = json!([{"start": 0, "end": new.end, "version": draw.version}]);
        return json!({"choices": [{
            "text": "x",
            "prompt_token_ids": (new.start == 0).then_some(prompt),
            "logprobs": {"token_logprobs": new.clone().map(logprob).collect::<Vec<_>>()},
            "token_ids": draw.ids[new],
            "finish_reason": finish,
            "weight_versions": finish.map(|_| span),
        }]});
    }
    // An abort lists every token again, even in an incremental stream.
    let whole = protocol == Protocol::SglangCumulative || finish == Some("abort");
    let listed = if whole { 0..new.end } else { new.clone() };
    let listed: Vec<_> = listed.map(|at| json!([logprob(at), draw.ids[at], null])).collect();
    json!({"meta_info": {
        "prompt_tokens": prompt.len(),
        "completion_tokens": new.end,
        "output_token_logprobs": listed,
        "finish_reason": finish.map(|kind| json!({"type": kind})),
        "weight_version": draw.version,
    }})
}
