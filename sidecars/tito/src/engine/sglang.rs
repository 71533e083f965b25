//! SGLang's `/generate`, streamed. An event holds all tokens so far, or only the new ones.

use bytes::Bytes;
use rollway_wire::turn::Span;
use rollway_wire::{Error, Fields};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::link::{failure, parse};
use super::{Failure, Finish, Length, Output, Prompt, inexact, other_prompt, rename};
use crate::sampling::{Sampling, fields};

pub const PATH: &str = "/generate";
/// Below this temperature SGLang takes the likeliest token, and gives logprobs at temperature 1.
const GREEDY_BELOW: f64 = 1e-6;

pub(super) fn parameters(sampling: &Sampling, stop_ids: &[u32], length: Length) -> Fields {
    let mut parameters = sampling.parameters.clone();
    rename(&mut parameters, "seed", "sampling_seed");
    // In its deterministic mode no seed means 42, and a group's rollouts would all be the same.
    parameters.entry("sampling_seed").or_insert_with(|| fastrand::u64(..1 << 53).into());
    if parameters["temperature"].as_f64().is_some_and(|temperature| temperature < GREEDY_BELOW) {
        parameters.extend(fields(json!({"temperature": 1.0, "top_k": 1})));
    }
    // It keeps some of the context to itself, so only it knows how much is left. Null is all.
    let max_new_tokens = if let Length::AtMost(count) = length { Some(count) } else { None };
    parameters.extend(fields(json!({
        "max_new_tokens": max_new_tokens,
        "stop": sampling.stop,
        "stop_token_ids": stop_ids,
    })));
    parameters
}

/// The body, and its list of ids.
pub(super) fn request(prompt: &Prompt, mut parameters: Fields) -> (Bytes, Bytes) {
    let mut request = fields(json!({"stream": true, "return_logprob": true}));
    request.extend(parameters.shift_remove_entry("lora_path"));
    parameters.insert("skip_special_tokens".into(), false.into());
    request.insert("sampling_params".into(), parameters.into());
    prompt.body("input_ids", request)
}

#[derive(Deserialize)]
struct Chunk {
    meta_info: Option<Meta>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Meta {
    prompt_tokens: Option<usize>,
    completion_tokens: usize,
    #[serde(default)]
    output_token_logprobs: Vec<(Option<f64>, u32, IgnoredAny)>,
    finish_reason: Option<Value>,
    weight_version: Option<String>,
    weight_versions: Option<Vec<Span>>,
}

pub(super) fn read(event: &[u8], prompt_length: usize, output: &mut Output) -> Result<(), Failure> {
    let chunk: Chunk = parse(event)?;
    if chunk.error.is_some() {
        return Err(failure(None, event));
    }
    let meta = chunk.meta_info.ok_or_else(|| inexact("an event with no meta_info"))?;
    let finish = meta.finish_reason.as_ref().map(finish).transpose()?;
    if let Some(read) = meta.prompt_tokens.filter(|&read| read != prompt_length) {
        return Err(other_prompt(prompt_length, read).into());
    }

    let (had, total) = (output.ids.len(), meta.completion_tokens);
    let listed = &meta.output_token_logprobs;
    // A list of all tokens can run ahead of the count: the engine appends to it while it is sent.
    let repeats = || listed.iter().map(|entry| &entry.1).take(had).eq(&output.ids);
    let new = match listed.get(had..total) {
        Some(new) if repeats() => new,
        _ if had + listed.len() == total => listed,
        _ => {
            let what = format!("{} ids with logprobs when it had sampled {total}", listed.len());
            return Err(inexact(what).into());
        }
    };
    let (logprobs, ids): (Vec<_>, Vec<_>) = new.iter().map(|entry| (entry.0, entry.1)).unzip();
    output.extend(&ids, &logprobs)?;

    match (meta.weight_versions, meta.weight_version, output.versions.last_mut()) {
        (Some(spans), ..) => output.versions = spans,
        (None, Some(version), Some(last)) if last.version == version => last.end = total as u64,
        (None, Some(version), _) => {
            output.versions.push(Span { start: had as u64, end: total as u64, version });
        }
        (None, None, _) => {}
    }
    output.finish = finish;
    Ok(())
}

fn finish(reason: &Value) -> Result<Finish, Failure> {
    match reason["type"].as_str() {
        // It puts an end token in place of what it drew from broken logits.
        Some("stop") if reason["matched"] == "NaN happened" => {
            let message = "the model gave NaN, and SGLang made up an end token: check the weights";
            Err(Error::bad_gateway("engine_inexact", message).into())
        }
        Some("stop") => Ok(Finish::Stop),
        Some("length") => Ok(Finish::Length),
        // With a status it is an error, and not a stop for new weights.
        Some("abort") if reason["status_code"].as_u64().is_some_and(|code| code >= 400) => {
            let error = json!({"message": reason["message"], "code": reason["status_code"]});
            Err(failure(None, error.to_string().as_bytes()))
        }
        Some("abort") => Ok(Finish::Interrupted),
        _ => Err(inexact(format!("the finish reason {reason}")).into()),
    }
}
