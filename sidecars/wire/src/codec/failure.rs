//! Reads an upstream's errors, and writes them so that each agent reacts as it should.

use http::StatusCode;
use serde_json::Value;

use crate::json::ObjectWriter;
use crate::{Api, Error};

/// The cause of an error that tells an agent to compact. It is also OpenAI's code for that.
pub const CONTEXT_OVERFLOW: &str = "context_length_exceeded";

const MAX_MESSAGE_BYTES: usize = 2000;

/// How servers say that a prompt does not fit.
const OVERFLOW: [&str; 11] = [
    "maximum context length",
    "context_length_exceeded",
    "prompt is too long",
    "exceeds the context window",
    "exceed context limit",
    "input tokens exceed the configured limit",
    "exceeds the maximum number of tokens allowed",
    "exceeds the available context size",
    "longer than the model's context length",
    "longer than the maximum model length",
    "exceeds the maximum allowed length",
];
/// The words just before the context's size.
const BEFORE_LIMIT: [&str; 9] = [
    "context length is",
    "context length of",
    "context length (",
    "context size (",
    "model length of",
    "allowed length (",
    "configured limit of",
    "tokens allowed (",
    "> ",
];
/// The words just before the number of tokens asked for.
const BEFORE_TOKENS: [&str; 13] = [
    "a total of",
    "resulted in",
    "request has",
    "you requested about",
    "you requested",
    "you passed",
    "too long:",
    "request (",
    "input (",
    "token count (",
    "(length",
    "input length (",
    "context limit:",
];
/// The words just after the prompt's own size.
const AFTER_PROMPT: [&str; 5] = [
    " in the messages",
    " input tokens",
    " tokens from the input",
    " of text input",
    " in your prompt",
];

/// In the words that Claude Code looks for.
pub fn context_overflow(tokens: u64, limit: u64) -> Error {
    Error::bad_request(
        CONTEXT_OVERFLOW,
        format!("prompt is too long: {tokens} tokens > {limit} maximum"),
    )
}

pub fn broke_off() -> Error {
    Error::bad_gateway("reply_cut", "the model's reply broke off before its end").retryable()
}

/// The error in a reply's body, or in an event. An event has no `status` but may name one.
pub fn upstream_error(status: Option<StatusCode>, body: &[u8]) -> Error {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let holders = ["/error", "/response/error", "/0/error", ""];
    let error = holders.iter().find_map(|at| json.pointer(at).filter(|error| !error.is_null()));
    let error = error.unwrap_or(&Value::Null);
    let said = [error, &error["message"], &error["detail"]].into_iter().find_map(Value::as_str);
    let mut message =
        said.map_or_else(|| String::from_utf8_lossy(body).trim().into(), String::from);
    // OpenRouter's own message says only that its provider failed.
    if let Some(raw) = error["metadata"]["raw"].as_str() {
        message = format!("{message}: {raw}");
    }
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    let status = status.unwrap_or_else(|| status_of_event(error));
    let words = format!("{message} {}", error["code"]).to_lowercase();
    if status != StatusCode::TOO_MANY_REQUESTS
        && OVERFLOW.iter().any(|phrase| words.contains(phrase))
    {
        let limit = error["n_ctx"].as_u64().or_else(|| number_after(&words, &BEFORE_LIMIT));
        let counts = [
            error["n_prompt_tokens"].as_u64(),
            number_after(&words, &BEFORE_TOKENS),
            prompt_size(&words),
        ];
        return match (counts.into_iter().flatten().max(), limit) {
            (Some(tokens), Some(limit)) if tokens > limit => context_overflow(tokens, limit),
            (_, Some(limit)) => context_overflow(limit.saturating_add(1), limit),
            _ => Error::bad_request(CONTEXT_OVERFLOW, format!("prompt is too long: {message}")),
        };
    }
    if message.is_empty() {
        message = format!("the upstream answered {status}");
    }
    let retry = matches!(status.as_u16(), 408 | 409 | 429 | 500..);
    Error { status, cause: "upstream_error", message, retry }
}

fn status_of_event(error: &Value) -> StatusCode {
    let named = [&error["code"], &error["type"]].into_iter().find_map(|name| match name.as_str() {
        Some("rate_limit_error" | "rate_limit_exceeded") => Some(429),
        Some("invalid_request_error" | "invalid_prompt") => Some(400),
        Some("overloaded_error") => Some(529),
        _ => name.as_u64().filter(|code| (400..600).contains(code)),
    });
    named.and_then(|code| StatusCode::from_u16(code as u16).ok()).unwrap_or(StatusCode::BAD_GATEWAY)
}

/// Whether a 400 says that the prompt fits, and only the token limit is more than the model has.
pub fn faults_token_limit(body: &[u8]) -> bool {
    let words = String::from_utf8_lossy(body).to_lowercase();
    match (prompt_size(&words), number_after(&words, &BEFORE_LIMIT)) {
        (Some(prompt), Some(limit)) => prompt < limit,
        _ => {
            ["max_tokens", "max_completion_tokens", "max_output_tokens"]
                .iter()
                .any(|name| words.contains(name))
                && ["too large", "cannot be greater"].iter().any(|phrase| words.contains(phrase))
        }
    }
}

/// The highest token limit that a 400 says the model takes.
pub fn most_output_tokens(body: &[u8]) -> Option<u64> {
    // Through the JSON, since a server may escape the `>`.
    let words = upstream_error(Some(StatusCode::BAD_REQUEST), body).message;
    let before = match words.contains("maximum allowed number of output tokens") {
        true => "> ",
        false => "cannot be greater than max_model_len=",
    };
    number_after(&words, &[before])
}

fn is_numeral(letter: char) -> bool {
    letter.is_ascii_digit() || letter == ','
}

fn number_after(words: &str, leads: &[&str]) -> Option<u64> {
    leads.iter().find_map(|lead| {
        let rest = words.split_once(lead)?.1.trim_start().trim_start_matches("at least ");
        rest.split(|letter| !is_numeral(letter)).next()?.replace(',', "").parse().ok()
    })
}

fn prompt_size(words: &str) -> Option<u64> {
    AFTER_PROMPT.iter().find_map(|tail| {
        let before = words.split_once(tail)?.0;
        before.rsplit(|letter| !is_numeral(letter)).next()?.replace(',', "").parse().ok()
    })
}

/// The fields of an error's body or event.
pub fn write(out: &mut ObjectWriter, api: Api, error: &Error) {
    out.kind("error").object("error", |out| {
        out.kind(if error.status.as_u16() == 529 { "overloaded_error" } else { error.kind() });
        match api {
            Api::Messages => out.field("message", &error.message),
            _ => out
                .field("message", openai_message(error))
                .field("param", ())
                .field("code", error.cause),
        };
    });
}

/// Agents on LiteLLM know an overflow by OpenAI's words for it.
pub fn openai_message(error: &Error) -> String {
    match error.cause {
        CONTEXT_OVERFLOW => {
            format!("This model's maximum context length is exceeded: {}", error.message)
        }
        _ => error.message.clone(),
    }
}
