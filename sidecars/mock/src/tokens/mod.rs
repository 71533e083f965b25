//! The mock as an engine that takes and gives token ids, in the protocols of vLLM and SGLang.

mod chatml;
mod sglang;
mod vllm;

use std::path::PathBuf;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::{HeaderValue, StatusCode, header};
use rollway_wire::{Request, Response, aside, body, sse};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokenizers::{DecodeOptions, EncodeOptions, Tokenizer};

/// What both engines call the weights until a trainer names them.
const WEIGHT_VERSION: &str = "default";

#[derive(Clone, Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenConfig {
    /// A folder with a `tokenizer.json` that has ChatML's tokens.
    pub tokenizer: PathBuf,
    /// What is sampled in a conversation's first turn, its second, and so on. The last repeats.
    #[serde(default)]
    pub replies: Vec<String>,
    /// Sample splits that the tokenizer would not choose.
    #[serde(default)]
    pub odd_splits: bool,
    /// As SGLang's `--incremental-streaming-output`.
    #[serde(default)]
    pub incremental: bool,
    #[serde(default = "usual_context_length")]
    pub context_length: usize,
}

fn usual_context_length() -> usize {
    128 << 10
}

#[derive(Debug, thiserror::Error)]
#[error("the mock cannot use {}: {problem}", path.display())]
pub struct SetupError {
    path: PathBuf,
    problem: String,
}

pub struct Engine {
    config: TokenConfig,
    tokenizer: Tokenizer,
    end: u32,
    token_gap: Duration,
}

struct Token {
    id: u32,
    logprob: f64,
    text: String,
}

enum Finish {
    EndToken(u32),
    StopString(String),
    Length,
}

/// One string, or several.
#[derive(Deserialize)]
#[serde(untagged)]
enum Stop {
    One(String),
    Many(Vec<String>),
}

impl Engine {
    pub fn new(config: TokenConfig, token_gap: Duration) -> Result<Self, SetupError> {
        let path = config.tokenizer.join("tokenizer.json");
        let failed = |problem: String| SetupError { path: path.clone(), problem };
        let tokenizer = tokenizers::from_file(&path).map_err(|error| failed(error.to_string()))?;
        let end = tokenizer.token_to_id(chatml::END);
        let end = end.ok_or_else(|| failed(format!("it has no {} token", chatml::END)))?;
        Ok(Self { config, tokenizer, end, token_gap })
    }

    /// None for a path that is not a token engine's.
    pub fn serve(&self, request: &Request) -> Option<Response> {
        let answer = match request.uri().path() {
            "/v1/completions" => read(request).and_then(|request| vllm::answer(self, request)),
            "/generate" => read(request).and_then(|request| sglang::answer(self, request)),
            "/tokenize" => read(request).and_then(|request| self.tokenize(&request)),
            aside::MODELS => Ok(aside::model_list(vec![
                json!({"id": "mock", "max_model_len": self.config.context_length}),
            ])),
            _ => return None,
        };
        Some(answer.unwrap_or_else(|message| {
            let mut response = aside::json_response(refusal(&message).to_string());
            *response.status_mut() = StatusCode::BAD_REQUEST;
            response
        }))
    }

    fn tokenize(&self, request: &Value) -> Result<Response, String> {
        let ids = self.encode(request["prompt"].as_str().ok_or("`prompt` must be a string")?)?;
        let limit = self.config.context_length;
        let reply = json!({"count": ids.len(), "max_model_len": limit, "tokens": ids});
        Ok(aside::json_response(reply.to_string()))
    }

    fn encode(&self, text: &str) -> Result<Vec<u32>, String> {
        let mut tokens = Vec::new();
        let encoded = self.tokenizer.encode_into(text, &EncodeOptions::no_specials(), &mut tokens);
        encoded.map_err(|error| error.to_string())?;
        Ok(tokens.into_iter().map(u32::from).collect())
    }

    /// The reply to `prompt`, of at most `most` tokens.
    fn sample(
        &self,
        prompt: &[u32],
        most: usize,
        stop: Option<&Stop>,
    ) -> Result<(Vec<Token>, Finish), String> {
        if let Some(id) = prompt.iter().find(|&&id| self.tokenizer.id_to_token(id).is_none()) {
            return Err(format!("Token id {id} is out of vocabulary"));
        }
        let options = DecodeOptions::keep_specials();
        let text = self.tokenizer.decode(prompt, &options).map_err(|error| error.to_string())?;
        let ids = self.encode(&chatml::reply(&text, &self.config.replies))?;
        let ids = ids.into_iter().flat_map(|id| self.split(id)).chain([self.end]);
        let stops = match stop {
            Some(Stop::One(one)) => std::slice::from_ref(one),
            Some(Stop::Many(many)) => many,
            None => &[],
        };
        let mut decoder = self.tokenizer.decode_stream(Vec::new(), DecodeOptions::default());
        let (mut tokens, mut said) = (Vec::new(), String::new());
        for (position, id) in (prompt.len()..).zip(ids).take(most) {
            let text = decoder.step(&[id]).ok().flatten().unwrap_or_default();
            said.push_str(&text);
            // A function of the token and its place, so that a reader can check its alignment.
            let logprob = -(((position + id as usize) % 256 + 1) as f64) / 64.0;
            tokens.push(Token { id, logprob, text });
            if id == self.end {
                return Ok((tokens, Finish::EndToken(id)));
            }
            if let Some(stop) = stops.iter().find(|&stop| said.contains(stop)) {
                return Ok((tokens, Finish::StopString(stop.clone())));
            }
        }
        Ok((tokens, Finish::Length))
    }

    /// With `odd_splits`, two tokens that spell the same as `id`, if there are such.
    fn split(&self, id: u32) -> Vec<u32> {
        let token = self.tokenizer.id_to_token(id).filter(|_| self.config.odd_splits);
        let halves = token.and_then(|token| {
            token.char_indices().skip(1).find_map(|(at, _)| {
                let (left, right) = token.split_at(at);
                Some(vec![self.tokenizer.token_to_id(left)?, self.tokenizer.token_to_id(right)?])
            })
        });
        halves.unwrap_or_else(|| vec![id])
    }

    fn stream(&self, events: impl Iterator<Item = Value> + Send + 'static) -> Response {
        let gap = self.token_gap;
        let events = stream::iter(events).then(move |event| async move {
            if !gap.is_zero() {
                tokio::time::sleep(gap).await;
            }
            Ok(format!("data: {event}\n\n").into())
        });
        let done = stream::iter([Ok("data: [DONE]\n\n".into())]);
        let mut response = Response::new(body::stream(events.chain(done)));
        let content_type = HeaderValue::from_static(sse::CONTENT_TYPE);
        response.headers_mut().insert(header::CONTENT_TYPE, content_type);
        response
    }
}

fn read<T: DeserializeOwned>(request: &Request) -> Result<T, String> {
    serde_json::from_slice(request.body()).map_err(|error| error.to_string())
}

fn refusal(message: &str) -> Value {
    json!({"error": {"message": message, "type": "invalid_request_error", "code": 400}})
}

fn text_of(tokens: &[Token]) -> String {
    tokens.iter().map(|token| &*token.text).collect()
}

fn ids_of(tokens: &[Token]) -> Vec<u32> {
    tokens.iter().map(|token| token.id).collect()
}

fn weight_versions(count: usize) -> Value {
    json!([{"version": WEIGHT_VERSION, "start": 0, "end": count}])
}
