//! Settles how a reply is sampled: the session's `set`, then the upstream's, then the request.

use rollway_wire::form::Conversation;
use rollway_wire::{Error, Fields};
use serde_json::{Value, json};

/// The parameters that an agent may choose, beside those that every API has.
const ASKABLE: [&str; 7] = [
    "top_k",
    "min_p",
    "seed",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "chat_template_kwargs",
];
const LENGTHS: [&str; 5] =
    ["max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "n_predict"];
/// With any of these, the ids and logprobs would not be those of one plain draw from the model,
/// or the agent would not get what it asked for.
const UNRECORDABLE: [&str; 32] = [
    "n",
    "best_of",
    "use_beam_search",
    "beam_width",
    "echo",
    "logprobs",
    "top_logprobs",
    "logit_bias",
    "allowed_token_ids",
    "bad_words",
    "ignore_eos",
    "min_tokens",
    "min_new_tokens",
    "thinking_token_budget",
    "logprob_token_ids",
    "prompt_embeds",
    "stop_regex",
    "structural_tag",
    "stop_token_ids",
    "response_format",
    "structured_outputs",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
    "grammar",
    "json_schema",
    "regex",
    "ebnf",
    "truncate_prompt_tokens",
    "chat_template",
    "continue_final_message",
];
/// tito writes these itself.
const OWN: [&str; 7] =
    ["prompt", "messages", "tools", "stream", "stream_options", "return_token_ids", "n_probs"];
const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct Sampling {
    /// By vLLM's names. Each that shapes the distribution is here, so no engine's default applies.
    pub parameters: Fields,
    /// None: until the context is full.
    pub max_tokens: Option<u64>,
    pub stop: Vec<String>,
    pub model: Option<String>,
    pub template_arguments: Fields,
}

pub fn unrecordable(what: &str) -> Error {
    let message = format!("tito cannot record a call with {what} exactly: leave it out");
    Error::bad_request("unrecordable", message)
}

impl Sampling {
    /// A later one of `sets` wins. A null in one takes the parameter back to its neutral value.
    pub fn settle(conversation: &Conversation, sets: [&Fields; 2]) -> Result<Self, Error> {
        let mut fields = asked(conversation)?;
        let mut template_arguments = reasoning(conversation);
        take_template_arguments(&mut fields, &mut template_arguments)?;
        for set in sets {
            let caps = LENGTHS.iter().any(|name| set.get(*name).is_some_and(|cap| !cap.is_null()));
            for (name, value) in set {
                if OWN.contains(&&**name) {
                    return Err(invalid(name, "is tito's own to write: take it out of `set`"));
                }
                let name = match &**name {
                    name if LENGTHS.contains(&name) && value.is_null() && caps => continue,
                    name if LENGTHS.contains(&name) => "max_tokens",
                    "stop_sequences" => "stop",
                    "repeat_penalty" => "repetition_penalty",
                    "sampling_seed" => "seed",
                    name => name,
                };
                fields.insert(name.into(), value.clone());
            }
            take_template_arguments(&mut fields, &mut template_arguments)?;
        }
        for name in UNRECORDABLE {
            if fields.shift_remove(name).is_some_and(|value| asks_for_something(name, &value)) {
                return Err(unrecordable(&format!("`{name}`")));
            }
        }
        fields.retain(|_, value| !value.is_null());
        let mut take = |name| fields.shift_remove(name);
        let max_tokens = take("max_tokens").map(|value| {
            let count = value.as_u64().filter(|&count| count > 0);
            count.ok_or_else(|| invalid("max_tokens", "must be a whole number above 0"))
        });
        Ok(Self {
            max_tokens: max_tokens.transpose()?,
            stop: stops(take("stop"))?,
            model: take("model").and_then(|model| Some(model.as_str()?.into())),
            parameters: with_neutral_values(fields)?,
            template_arguments,
        })
    }
}

fn asked(conversation: &Conversation) -> Result<Fields, Error> {
    let sampling = &conversation.sampling;
    let stop: Vec<_> = sampling.stop.iter().map(|stop| stop.to_str()).collect();
    let mut fields = fields(json!({
        "model": conversation.model.as_ref().map(|model| model.to_str()),
        "max_tokens": sampling.max_tokens,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "stop": stop,
    }));
    if conversation.format.is_some() {
        fields.insert("response_format".into(), true.into());
    }
    for (name, json) in &conversation.extra {
        if ASKABLE.contains(&&**name) || UNRECORDABLE.contains(&&**name) {
            let value = json.parse().map_err(|error| invalid(name, &error.to_string()))?;
            fields.insert(name.clone(), value);
        }
    }
    Ok(fields)
}

/// The switches of thinking, by the names that templates read.
fn reasoning(conversation: &Conversation) -> Fields {
    let reasoning = &conversation.reasoning;
    let mut arguments = fields(json!({
        "enable_thinking": reasoning.enabled,
        "thinking": reasoning.enabled,
        "reasoning_effort": reasoning.effort.as_ref().map(|effort| effort.to_str()),
    }));
    arguments.retain(|_, value| !value.is_null());
    arguments
}

fn take_template_arguments(fields: &mut Fields, arguments: &mut Fields) -> Result<(), Error> {
    if let Some(effort) = fields.shift_remove("reasoning_effort") {
        arguments.insert("reasoning_effort".into(), effort);
    }
    match fields.shift_remove("chat_template_kwargs") {
        Some(Value::Object(given)) => arguments.extend(given),
        Some(Value::Null) => arguments.clear(),
        Some(_) => return Err(invalid("chat_template_kwargs", "must be an object")),
        None => {}
    }
    arguments.retain(|_, value| !value.is_null());
    Ok(())
}

fn asks_for_something(name: &str, value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(on) => *on,
        Value::Number(_) => *value != if matches!(name, "n" | "best_of") { 1 } else { 0 },
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    }
}

fn stops(stop: Option<Value>) -> Result<Vec<String>, Error> {
    let list = match stop {
        Some(Value::Array(list)) => list,
        other => other.into_iter().collect(),
    };
    let mut stops: Vec<String> = serde_json::from_value(list.into())
        .map_err(|_| invalid("stop", "must be a string or a list of strings"))?;
    stops.retain(|stop| !stop.is_empty());
    if stops.len() > MAX_STOPS || stops.iter().any(|stop| stop.len() > MAX_STOP_BYTES) {
        let limit = format!("can hold {MAX_STOPS} strings of {MAX_STOP_BYTES} bytes at most");
        return Err(invalid("stop", &limit));
    }
    Ok(stops)
}

/// Checked here because llama.cpp takes its own default in place of a value that it dislikes.
fn with_neutral_values(given: Fields) -> Result<Fields, Error> {
    const TINY: f64 = f64::MIN_POSITIVE;
    let rules = [
        ("temperature", json!(1.0), 0.0..=f64::MAX, "0 or more"),
        ("top_p", json!(1.0), TINY..=1.0, "above 0 and at most 1"),
        ("top_k", json!(-1), -1.0..=f64::from(i32::MAX), "a whole number, or -1 for no limit"),
        ("min_p", json!(0.0), 0.0..=1.0, "from 0 to 1"),
        ("presence_penalty", json!(0.0), -2.0..=2.0, "from -2 to 2"),
        ("frequency_penalty", json!(0.0), -2.0..=2.0, "from -2 to 2"),
        ("repetition_penalty", json!(1.0), TINY..=f64::MAX, "above 0"),
    ];
    let mut parameters = given;
    for (name, neutral, range, words) in rules {
        let whole = neutral.is_i64();
        let value = parameters.entry(name).or_insert(neutral);
        if !value.as_f64().is_some_and(|number| range.contains(&number)) || whole && !value.is_i64()
        {
            return Err(invalid(name, &format!("must be {words}")));
        }
    }
    // SGLang refuses the 0 that the other engines also read as no limit.
    if parameters["top_k"] == 0 {
        parameters["top_k"] = json!(-1);
    }
    if parameters.get("seed").is_some_and(|seed| !seed.is_i64()) {
        return Err(invalid("seed", "must be a whole number"));
    }
    // To SGLang it is a seed like any other, and to the rest it means none.
    parameters.retain(|name, value| name != "seed" || *value != -1);
    Ok(parameters)
}

/// The fields of a `json!({…})`.
pub fn fields(object: Value) -> Fields {
    match object {
        Value::Object(fields) => fields,
        _ => Fields::new(),
    }
}

fn invalid(name: &str, problem: &str) -> Error {
    Error::bad_request("invalid_request", format!("`{name}` {problem}"))
}
