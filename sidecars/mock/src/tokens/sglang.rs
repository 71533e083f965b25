//! SGLang 1.0's `/generate`, for a prompt of ids.

use rollway_wire::{Fields, Response, aside};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Engine, Finish, Token, WEIGHT_VERSION, ids_of, refusal, text_of, weight_versions};

const LENGTH_IF_UNSET: usize = 128;
const SAMPLING_KEYS: &str = "max_new_tokens stop stop_token_ids stop_regex temperature top_p \
    top_k min_p frequency_penalty presence_penalty repetition_penalty min_new_tokens n beam_width \
    json_schema regex ebnf structural_tag ignore_eos skip_special_tokens no_stop_trim \
    spaces_between_special_tokens stream_interval logit_bias sampling_seed custom_params watermark";

#[derive(Deserialize)]
pub struct Request {
    input_ids: Vec<u32>,
    #[serde(default)]
    sampling_params: Fields,
    #[serde(default)]
    return_logprob: bool,
    #[serde(default)]
    stream: bool,
}

pub fn answer(engine: &Engine, request: Request) -> Result<Response, String> {
    let is_known = |key: &&String| SAMPLING_KEYS.split(' ').any(|known| known == *key);
    if let Some(unknown) = request.sampling_params.keys().find(|key| !is_known(key)) {
        return Err(format!("Unexpected keyword argument '{unknown}'"));
    }
    let (tokens, finish) = match request.sample(engine) {
        // A stream's status has gone out by the time the request is looked at.
        Err(message) if request.stream => return Ok(engine.stream([refusal(&message)].into_iter())),
        sampled => sampled?,
    };
    let (count, incremental) = (tokens.len(), engine.config.incremental);
    if !request.stream {
        return Ok(aside::json_response(request.event(&tokens, count, Some(&finish)).to_string()));
    }
    Ok(engine.stream((count.min(1)..=count).map(move |sampled| {
        let from = if incremental { sampled.saturating_sub(1) } else { 0 };
        request.event(&tokens[from..sampled], sampled, (sampled == count).then_some(&finish))
    })))
}

impl Request {
    fn sample(&self, engine: &Engine) -> Result<(Vec<Token>, Finish), String> {
        let (limit, read) = (engine.config.context_length, self.input_ids.len());
        let parameter = |name| self.sampling_params.get(name);
        let most = match parameter("max_new_tokens") {
            Some(most) => Option::<usize>::deserialize(most).map_err(|error| error.to_string())?,
            None => Some(LENGTH_IF_UNSET),
        };
        if parameter("top_k").is_some_and(|top_k| top_k == 0) {
            return Err("top_k must be -1 (disable) or at least 1, got 0.".into());
        }
        let total = read.saturating_add(most.unwrap_or(1));
        if total > limit {
            return Err(format!(
                "This model's maximum context length is {limit} tokens on this server. You \
                 requested a total of {total} tokens: {read} tokens from the input messages."
            ));
        }
        let stop = Option::deserialize(parameter("stop").unwrap_or(&Value::Null));
        let stop = stop.map_err(|error| error.to_string())?;
        engine.sample(&self.input_ids, most.unwrap_or(limit - read), stop.as_ref())
    }

    /// `tokens` are the last of the `sampled` so far.
    fn event(&self, tokens: &[Token], sampled: usize, finish: Option<&Finish>) -> Value {
        let mut meta = json!({
            "id": "mock",
            "finish_reason": finish.map(|finish| match finish {
                Finish::EndToken(id) => json!({"type": "stop", "matched": id}),
                Finish::StopString(stop) => json!({"type": "stop", "matched": stop}),
                Finish::Length => json!({"type": "length", "length": sampled}),
            }),
            "prompt_tokens": self.input_ids.len(),
            "completion_tokens": sampled,
            "weight_version": WEIGHT_VERSION,
        });
        if self.return_logprob {
            let logprobs = tokens.iter().map(|token| json!([token.logprob, token.id, null]));
            meta["output_token_logprobs"] = logprobs.collect();
        }
        if finish.is_some() {
            meta["weight_versions"] = weight_versions(sampled);
        }
        json!({"text": text_of(tokens), "output_ids": ids_of(tokens), "meta_info": meta})
    }
}
