//! llama.cpp's `/completion`, in short steps on its cached prompt.
//!
//! Its stream leaves out every token that ends inside a character. An unstreamed reply has all the
//! ids and lacks only their logprobs, which one more call for each brings back.

use std::sync::Arc;

use rollway_wire::{Error, Fields, WeightVersion};
use serde::Deserialize;
use serde_json::json;

use super::link::read_json;
use super::{Failure, Finish, Length, Link, Output, Prompt, inexact, other_prompt, rename};
use crate::model::Vocab;
use crate::sampling::{Sampling, fields};

const PATH: &str = "/completion";
/// Short enough to feel live, and to waste little past a stop string.
const STEP: u64 = 8;
/// Its own parser of a reply's text answers 500 to a step that starts inside a character.
const NO_PARSER: &str = r#"{"parsers":[{"type":"epsilon"}],"rules":{},"root":0}"#;

/// Stop strings are left to tito: llama.cpp drops the logprobs of their tokens.
pub(super) fn parameters(sampling: &Sampling, length: Length) -> Fields {
    let mut parameters = fields(json!({
        "n_predict": length.count().map_or(json!(-1), |count| json!(count)),
        // In vLLM's order, and without llama.cpp's own.
        "samplers": ["penalties", "temperature", "min_p", "top_k", "top_p"],
        "mirostat": 0,
        "dynatemp_range": 0.0,
        "ignore_eos": false,
        "repeat_last_n": 64,
        // A server's own `--seed` would repeat the same random numbers in every step.
        "seed": -1,
    }));
    parameters.extend(sampling.parameters.clone());
    rename(&mut parameters, "repetition_penalty", "repeat_penalty");
    parameters
}

#[derive(Deserialize)]
struct Completion {
    tokens: Vec<u32>,
    tokens_predicted: usize,
    tokens_evaluated: usize,
    #[serde(default)]
    completion_probabilities: Vec<Probability>,
    stop_type: String,
    /// The context is full.
    #[serde(default)]
    truncated: bool,
}

#[derive(Deserialize)]
struct Probability {
    id: u32,
    logprob: Option<f64>,
    #[serde(default)]
    top_logprobs: Vec<Probability>,
}

/// Samples the next few tokens. With them comes the trainer's version of the weights.
pub(super) async fn step(
    link: &Link,
    vocab: &Vocab,
    prompt: &Prompt,
    model: Option<&str>,
    mut parameters: Fields,
) -> Result<(Output, Option<Arc<str>>), Failure> {
    let count = parameters["n_predict"].as_u64().map_or(STEP, |count| count.min(STEP));
    parameters.extend(fields(json!({"n_predict": count, "n_probs": 1})));
    let client = Client { link, model };
    let (completion, version) = client.complete(prompt, parameters).await?;
    let ids = &completion.tokens;

    let given = &completion.completion_probabilities;
    let mut logprobs: Vec<_> = given.iter().map(|entry| entry.logprob).collect();
    if !given.iter().map(|entry| &entry.id).eq(ids) {
        // An id can be left out in one place and kept in the next, so none of the step's are used.
        logprobs.clear();
        for (at, &id) in ids.iter().enumerate() {
            logprobs.push(client.logprob(vocab, &prompt.with(&ids[..at]), id, &version).await?);
        }
    }
    let mut output = Output::default();
    output.extend(ids, &logprobs)?;
    output.finish = Some(match &*completion.stop_type {
        "eos" => Finish::Stop,
        "limit" if completion.truncated || (ids.len() as u64) < count => Finish::Length,
        "limit" => Finish::Interrupted,
        other => return Err(inexact(format!("the stop type {other:?}")).into()),
    });
    Ok((output, version))
}

struct Client<'a> {
    link: &'a Link,
    model: Option<&'a str>,
}

impl Client<'_> {
    async fn complete(
        &self,
        prompt: &Prompt,
        mut request: Fields,
    ) -> Result<(Completion, Option<Arc<str>>), Failure> {
        request.extend(self.model.map(|model| ("model".into(), model.into())));
        request.extend(fields(json!({
            "stream": false,
            "cache_prompt": true,
            "chat_parser": NO_PARSER,
            "return_tokens": true,
            "post_sampling_probs": false,
            "response_fields": [
                "tokens", "tokens_predicted", "tokens_evaluated", "completion_probabilities",
                "stop_type", "truncated",
            ],
        })));
        let response = self.link.post(PATH, prompt.body("prompt", request).0).await?;
        let version = response.extensions().get::<WeightVersion>().map(|given| given.0.clone());
        let completion: Completion = read_json(response).await?;
        let (ids, sampled) = (completion.tokens.len(), completion.tokens_predicted);
        if ids != sampled {
            return Err(inexact(format!("{ids} ids when it had sampled {sampled}")).into());
        }
        if completion.tokens_evaluated != prompt.len {
            return Err(other_prompt(prompt.len, completion.tokens_evaluated).into());
        }
        Ok((completion, version))
    }

    /// Forces a token that is a whole character, so that the unbiased candidates are reported.
    async fn logprob(
        &self,
        vocab: &Vocab,
        prompt: &Prompt,
        id: u32,
        version: &Option<Arc<str>>,
    ) -> Result<Option<f64>, Failure> {
        let whole = vocab.id("a").ok_or_else(|| inexact("a token with no logprob"))?;
        for candidates in [32, 2048, vocab.len() * 2] {
            let request = json!({
                "n_predict": 1,
                "n_probs": candidates,
                "temperature": 0.0,
                "logit_bias": [[whole, 1000.0]],
            });
            let (completion, now) = self.complete(prompt, fields(request)).await?;
            if now != *version {
                let message = "the weights changed between a token and its logprob";
                return Err(Error::bad_gateway(Error::PAUSED, message).into());
            }
            let listed = completion.completion_probabilities.into_iter().take(1);
            let mut listed = listed.flat_map(|forced| forced.top_logprobs);
            if let Some(found) = listed.find(|candidate| candidate.id == id) {
                return Ok(found.logprob);
            }
        }
        Ok(None)
    }
}
