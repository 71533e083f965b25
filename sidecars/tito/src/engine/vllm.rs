//! vLLM's `/v1/completions`, streamed.

use std::borrow::Cow;

use bytes::Bytes;
use rollway_wire::Fields;
use rollway_wire::turn::Span;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::link::{failure, parse};
use super::{Failure, Finish, Length, Output, Prompt, inexact, other_prompt};
use crate::sampling::{Sampling, fields};

pub const PATH: &str = "/v1/completions";
/// vLLM reads no length as 16 tokens. It refuses one too long, and names its limit as it does.
const LONGER_THAN_ANY_REPLY: u64 = 1 << 20;
/// vLLM raises a lower temperature to this, unless it is 0.
const LOWEST_TEMPERATURE: f64 = 0.01;

pub(super) fn parameters(sampling: &Sampling, stop_ids: &[u32], length: Length) -> Fields {
    let mut parameters = sampling.parameters.clone();
    if parameters["temperature"].as_f64().is_some_and(|t| 0.0 < t && t < LOWEST_TEMPERATURE) {
        parameters["temperature"] = LOWEST_TEMPERATURE.into();
    }
    // A server's watermark applies unless it is declined, and its key then picks the tokens.
    parameters.entry("watermarking").or_insert(false.into());
    parameters.extend(fields(json!({
        "max_tokens": length.count().unwrap_or(LONGER_THAN_ANY_REPLY),
        "stop": sampling.stop,
        "stop_token_ids": stop_ids,
    })));
    parameters
}

/// The body, and its list of ids.
pub(super) fn request(
    prompt: &Prompt,
    model: Option<&str>,
    mut parameters: Fields,
) -> (Bytes, Bytes) {
    parameters.extend(model.map(|model| ("model".into(), model.into())));
    parameters.extend(fields(json!({
        "stream": true,
        "logprobs": 0,
        "return_token_ids": true,
        "return_weight_versions": true,
        "add_special_tokens": false,
        "skip_special_tokens": false,
    })));
    prompt.body("prompt", parameters)
}

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(default, borrow)]
    choices: Vec<Choice<'a>>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(default, borrow)]
    text: Cow<'a, str>,
    token_ids: Option<Vec<u32>>,
    prompt_token_ids: Option<Vec<u32>>,
    logprobs: Option<Logprobs>,
    #[serde(borrow)]
    finish_reason: Option<Cow<'a, str>>,
    weight_versions: Option<Vec<Span>>,
}

#[derive(Default, Deserialize)]
struct Logprobs {
    token_logprobs: Vec<Option<f64>>,
}

/// `sent` is the request's list of ids.
pub(super) fn read(event: &[u8], sent: &[u8], output: &mut Output) -> Result<(), Failure> {
    let event = if output.ids.is_empty() { without_echo(event, sent) } else { event.into() };
    let chunk: Chunk = parse(&event)?;
    if chunk.error.is_some() {
        return Err(failure(None, &event));
    }
    for choice in chunk.choices {
        if let Some(echo) = choice.prompt_token_ids {
            let sent: Vec<u32> = parse(sent)?;
            if echo != sent {
                return Err(other_prompt(sent.len(), echo.len()).into());
            }
        }
        let logprobs = choice.logprobs.unwrap_or_default().token_logprobs;
        if choice.token_ids.is_none() && !(choice.text.is_empty() && logprobs.is_empty()) {
            return Err(inexact("no token ids").into());
        }
        output.extend(&choice.token_ids.unwrap_or_default(), &logprobs)?;
        output.versions.extend(choice.weight_versions.into_iter().flatten());
        output.finish = match choice.finish_reason.as_deref() {
            None => None,
            Some("stop") => Some(Finish::Stop),
            Some("length" | "repetition") => Some(Finish::Length),
            Some("abort") => Some(Finish::Interrupted),
            Some(other) => return Err(inexact(format!("the finish reason {other:?}")).into()),
        };
    }
    Ok(())
}

/// The first event repeats the whole prompt. Comparing its bytes costs far less than parsing it.
fn without_echo<'a>(event: &'a [u8], sent: &[u8]) -> Cow<'a, [u8]> {
    const KEY: &[u8] = b"\"prompt_token_ids\":";
    let split = memchr::memmem::find(event, KEY).map(|at| event.split_at(at + KEY.len()));
    match split.and_then(|(before, rest)| Some((before, rest.strip_prefix(sent)?))) {
        Some((before, after)) => [before, b"null", after].concat().into(),
        None => event.into(),
    }
}
