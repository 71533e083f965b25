//! The keys of a `kind = "tito"` sidecar.

use std::path::PathBuf;

use serde::Deserialize;

use crate::{Engine, Family};

#[derive(Clone, Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// A folder, or a name on the Hugging Face hub with an optional `@revision`.
    pub tokenizer: String,
    pub engine: Engine,
    #[serde(default)]
    pub history: History,
    /// How the model writes tool calls. By default its template tells.
    pub family: Option<Family>,
    /// A Jinja file to use in place of the tokenizer's own chat template.
    pub template: Option<PathBuf>,
    /// For an engine that was started to report other logprobs than it does by default.
    pub logprob_kind: Option<LogprobKind>,
    /// Where relative paths start.
    #[serde(skip)]
    pub folder: PathBuf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum History {
    /// Each prompt is the last one, its reply as sampled, and the new messages.
    #[default]
    Append,
    /// Each prompt is what the template renders. Where that is not the above, a new sample starts.
    Rerender,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LogprobKind {
    /// Of the model's own distribution.
    Raw,
    AfterTemperature,
    /// After temperature, top-k and top-p.
    Processed,
}

impl Config {
    pub fn new(tokenizer: String, engine: Engine) -> Self {
        let (history, family, template, logprob_kind, folder) = Default::default();
        Self { tokenizer, engine, history, family, template, logprob_kind, folder }
    }

    pub(crate) fn logprob_kind(&self) -> &'static str {
        match (self.logprob_kind, self.engine) {
            (Some(LogprobKind::Processed), _) => "processed",
            (Some(LogprobKind::AfterTemperature), _) | (None, Engine::Sglang) => {
                "after_temperature"
            }
            _ => "raw",
        }
    }
}
