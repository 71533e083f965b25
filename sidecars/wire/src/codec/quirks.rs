//! Where servers of one API differ. A new server is a new row.

use serde::Deserialize;

use crate::Api;

/// The server behind an upstream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    /// What most servers take.
    #[default]
    Generic,
    OpenAi,
    OpenRouter,
    Vllm,
    Sglang,
    #[serde(rename = "llama.cpp")]
    LlamaCpp,
}

pub struct Quirks {
    /// Chat's field for the most tokens to sample.
    pub token_limit: &'static str,
    /// The field of a past Chat message that holds its thinking.
    pub past_thinking: Option<&'static str>,
    /// Whether a past Chat message has the `reasoning_details` that came with it, if any did.
    pub past_details: bool,
    pub thinking_switch: ThinkingSwitch,
    /// Whether a Chat stream has usage only if `stream_options` asks.
    pub ask_for_usage: bool,
    pub prefill: Prefill,
    /// Whether a `tool_choice` can name a function. If not, that one alone is offered.
    pub heeds_named_choice: bool,
    pub max_call_id: Option<usize>,
    /// Fields that it reads beyond its API's own.
    pub extensions: &'static [&'static str],
}

/// How Chat is told whether and how hard to think.
#[derive(Clone, Copy, PartialEq)]
pub enum ThinkingSwitch {
    /// `reasoning_effort`.
    Effort,
    /// That, and `chat_template_kwargs`.
    Template,
    /// A `reasoning` object.
    Object,
}

/// What Chat does when the last message is the assistant's.
#[derive(Clone, Copy, PartialEq)]
pub enum Prefill {
    Continues,
    /// A reply that is not streamed starts with that message again.
    ContinuesAndRepeats,
    ContinuesIfAsked,
    StartsAnew,
    Unknown,
}

const SAMPLERS: &[&str] = &["top_k", "min_p", "repetition_penalty", "chat_template_kwargs"];

const GENERIC: Quirks = Quirks {
    token_limit: "max_tokens",
    past_thinking: Some("reasoning_content"),
    past_details: true,
    thinking_switch: ThinkingSwitch::Effort,
    ask_for_usage: true,
    prefill: Prefill::Unknown,
    heeds_named_choice: true,
    max_call_id: None,
    extensions: SAMPLERS,
};

const SGLANG: Quirks = Quirks {
    thinking_switch: ThinkingSwitch::Template,
    prefill: Prefill::ContinuesIfAsked,
    ..GENERIC
};

impl Engine {
    pub(super) fn quirks(self) -> &'static Quirks {
        match self {
            Self::Generic => &GENERIC,
            Self::OpenAi => &Quirks {
                token_limit: "max_completion_tokens",
                past_thinking: None,
                past_details: false,
                prefill: Prefill::StartsAnew,
                max_call_id: Some(40),
                extensions: &[],
                ..GENERIC
            },
            Self::OpenRouter => &Quirks {
                past_thinking: Some("reasoning"),
                thinking_switch: ThinkingSwitch::Object,
                ask_for_usage: false,
                prefill: Prefill::Continues,
                extensions: &["top_k", "min_p", "repetition_penalty", "provider"],
                ..GENERIC
            },
            Self::Vllm => &Quirks { past_thinking: Some("reasoning"), ..SGLANG },
            Self::Sglang => &SGLANG,
            Self::LlamaCpp => &Quirks {
                prefill: Prefill::ContinuesAndRepeats,
                heeds_named_choice: false,
                ..SGLANG
            },
        }
    }

    /// The hosted service at `url`, or the default for any other.
    pub fn at(url: &str) -> Self {
        let url = url.trim().to_ascii_lowercase().parse::<http::Uri>().unwrap_or_default();
        match url.host() {
            Some("api.openai.com") => Self::OpenAi,
            Some("openrouter.ai") => Self::OpenRouter,
            _ => Self::default(),
        }
    }
}

impl Quirks {
    /// Whether a field that the form has no place for can go along as it is.
    pub fn takes(&self, api: Api, field: &str) -> bool {
        match api {
            Api::Messages => field == "top_k",
            Api::Chat if ["seed", "frequency_penalty", "presence_penalty"].contains(&field) => true,
            Api::Chat | Api::Responses => {
                self.extensions.contains(&field) || ["user", "prompt_cache_key"].contains(&field)
            }
        }
    }
}
