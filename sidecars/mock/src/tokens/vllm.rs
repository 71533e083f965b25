//! vLLM 0.36's `/v1/completions`, for a prompt of ids.

use rollway_wire::{Response, aside};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Engine, Finish, Stop, Token, ids_of, text_of, weight_versions};

const LENGTH_IF_UNSET: usize = 16;

#[derive(Deserialize)]
pub struct Request {
    prompt: Vec<u32>,
    max_tokens: Option<usize>,
    stop: Option<Stop>,
    logprobs: Option<u32>,
    #[serde(default)]
    stream: bool,
    #[serde(default)]
    return_token_ids: bool,
    #[serde(default)]
    return_weight_versions: bool,
}

pub fn answer(engine: &Engine, request: Request) -> Result<Response, String> {
    let (limit, read) = (engine.config.context_length, request.prompt.len());
    let most = request.max_tokens.unwrap_or(LENGTH_IF_UNSET);
    if read > limit {
        return Err(format!(
            "This model's maximum context length is {limit} tokens. However, your prompt \
             contains {read} input tokens."
        ));
    }
    if most.min(limit - read) == 0 {
        return Err("max_tokens must be at least 1, got 0.".into());
    }
    if most > limit {
        return Err(format!("max_tokens={most} cannot be greater than max_model_len={limit}."));
    }
    let (tokens, finish) =
        engine.sample(&request.prompt, most.min(limit - read), request.stop.as_ref())?;
    let count = tokens.len();
    if !request.stream {
        let mut reply = request.chunk(&tokens, 0, Some(&finish));
        reply["usage"] = json!({
            "prompt_tokens": read, "completion_tokens": count, "total_tokens": read + count,
        });
        return Ok(aside::json_response(reply.to_string()));
    }
    Ok(engine.stream(
        (0..count).map(move |at| {
            request.chunk(&tokens[at..=at], at, (at + 1 == count).then_some(&finish))
        }),
    ))
}

impl Request {
    /// `before` tokens were sent earlier.
    fn chunk(&self, tokens: &[Token], before: usize, finish: Option<&Finish>) -> Value {
        let logprobs: Vec<_> = tokens.iter().map(|token| token.logprob).collect();
        let versions = finish.map(|_| weight_versions(before + tokens.len()));
        let choice = json!({
            "index": 0,
            "text": text_of(tokens),
            "logprobs": self.logprobs.map(|_| json!({"token_logprobs": logprobs})),
            "finish_reason": finish.map(|finish| match finish {
                Finish::Length => "length",
                Finish::EndToken(_) | Finish::StopString(_) => "stop",
            }),
            "stop_reason": if let Some(Finish::StopString(stop)) = finish { Some(stop) } else { None },
            "prompt_token_ids": (self.return_token_ids && before == 0).then_some(&self.prompt),
            "token_ids": self.return_token_ids.then(|| ids_of(tokens)),
            "weight_versions": versions.filter(|_| self.return_weight_versions),
        });
        json!({"id": "cmpl-mock", "object": "text_completion", "model": "mock", "choices": [choice]})
    }
}
