//! The engines, spoken to in token ids.

mod generation;
mod link;
mod llama;
mod sglang;
mod vllm;

use bytes::Bytes;
use rollway_wire::turn::Span;
use rollway_wire::{Error, Fields};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::generation::{ContextLength, End, Generation};
pub use self::link::Link;
use crate::sampling::Sampling;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
pub enum Engine {
    #[serde(rename = "vllm")]
    Vllm,
    #[serde(rename = "sglang")]
    Sglang,
    #[serde(rename = "llama.cpp")]
    LlamaCpp,
}

/// What one request has sampled so far.
#[derive(Default)]
struct Output {
    ids: Vec<u32>,
    logprobs: Vec<f64>,
    /// As the engine reports them, counted from the request's first token.
    versions: Vec<Span>,
    finish: Option<Finish>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Finish {
    Stop,
    Length,
    /// The reply goes on in another request.
    Interrupted,
}

enum Failure {
    /// The prompt and the tokens asked for do not fit the context, which is this long.
    TooLong(Option<u64>),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// A prompt as an engine is to get it.
#[derive(Clone, Default)]
pub struct Prompt {
    /// From [`spell_ids`].
    pieces: Vec<Bytes>,
    pub len: usize,
}

impl Prompt {
    pub fn push_spelled(&mut self, spelled: Bytes, count: usize) {
        self.pieces.push(spelled);
        self.len += count;
    }

    #[must_use]
    pub fn with(&self, ids: &[u32]) -> Self {
        let mut longer = self.clone();
        longer.push_spelled(spell_ids(ids), ids.len());
        longer
    }

    /// A JSON object of the ids under `key` and of `fields`, and the part that lists the ids.
    fn body(&self, key: &str, fields: Fields) -> (Bytes, Bytes) {
        let rest = Value::Object(fields).to_string();
        let size = self.pieces.iter().map(Bytes::len).sum::<usize>() + key.len() + rest.len() + 8;
        let mut body = Vec::with_capacity(size);
        body.extend_from_slice(format!("{{\"{key}\":[").as_bytes());
        let start = body.len() - 1;
        self.pieces.iter().for_each(|piece| body.extend_from_slice(piece));
        body.pop_if(|last| *last == b',');
        body.extend_from_slice(b"],");
        let end = body.len() - 1;
        body.extend_from_slice(&rest.as_bytes()[1..]);
        let body = Bytes::from(body);
        (body.clone(), body.slice(start..end))
    }
}

/// Each id in decimal, with a comma after it.
pub fn spell_ids<'a>(ids: impl IntoIterator<Item = &'a u32>) -> Bytes {
    let ids = ids.into_iter();
    let mut spelled = Vec::with_capacity(ids.size_hint().0 * 6);
    for &id in ids {
        spelled.extend_from_slice(itoa::Buffer::new().format(id).as_bytes());
        spelled.push(b',');
    }
    spelled.into()
}

impl Engine {
    pub fn name(self) -> &'static str {
        match self {
            Self::Vllm => "vLLM",
            Self::Sglang => "SGLang",
            Self::LlamaCpp => "llama.cpp",
        }
    }

    /// The sampling parameters by the engine's own names.
    fn parameters(self, sampling: &Sampling, stop_ids: &[u32], length: Length) -> Fields {
        match self {
            Self::Vllm => vllm::parameters(sampling, stop_ids, length),
            Self::Sglang => sglang::parameters(sampling, stop_ids, length),
            Self::LlamaCpp => llama::parameters(sampling, length),
        }
    }

    /// None when the engine does not say.
    pub async fn context_length(self, link: &Link) -> Result<Option<u64>, Error> {
        let (path, pointer) = match self {
            Self::Vllm | Self::Sglang => ("/v1/models", "/data/0/max_model_len"),
            Self::LlamaCpp => ("/props", "/default_generation_settings/n_ctx"),
        };
        Ok(link.look_up(path).await?.pointer(pointer).and_then(Value::as_u64))
    }

    /// The ids that the engine's own tokenizer gives `text`.
    pub async fn tokenize(
        self,
        link: &Link,
        model: Option<&str>,
        text: &str,
    ) -> Result<Vec<u32>, Error> {
        #[derive(Deserialize)]
        struct Tokenized {
            tokens: Vec<u32>,
        }
        let mut request = match self {
            Self::Vllm | Self::Sglang => json!({"prompt": text, "add_special_tokens": false}),
            Self::LlamaCpp => json!({"content": text, "add_special": false, "parse_special": true}),
        };
        if let Some(model) = model {
            request["model"] = model.into();
        }
        let response = link.post("/tokenize", request.to_string().into()).await;
        let response = response.map_err(|failure| match failure {
            Failure::TooLong(_) => inexact("an overflow for a few words"),
            Failure::Other(error) => error,
        })?;
        Ok(link::read_json::<Tokenized>(response).await?.tokens)
    }
}

/// How many tokens a request may sample.
#[derive(Clone, Copy, PartialEq)]
enum Length {
    AtMost(u64),
    /// Until the context is full, which it is after this many if its length is known.
    ToTheEnd(Option<u64>),
}

impl Length {
    fn count(self) -> Option<u64> {
        match self {
            Self::AtMost(count) => Some(count),
            Self::ToTheEnd(room) => room,
        }
    }
}

/// What vLLM writes in place of minus infinity.
const CLAMPED_LOGPROB: f64 = -9999.0;

impl Output {
    /// Takes ids only with a logprob each: nothing is ever padded.
    fn extend(&mut self, ids: &[u32], logprobs: &[Option<f64>]) -> Result<(), Error> {
        let given = logprobs.iter().flatten().count();
        if given != ids.len() || given != logprobs.len() {
            return Err(inexact(format!("{given} logprobs for {} token ids", ids.len())));
        }
        if logprobs.iter().flatten().any(|&logprob| logprob <= CLAMPED_LOGPROB) {
            return Err(inexact("a logprob of minus infinity"));
        }
        self.ids.extend(ids);
        self.logprobs.extend(logprobs.iter().flatten());
        Ok(())
    }
}

/// The engine's reply cannot make an exact sample.
fn inexact(what: impl std::fmt::Display) -> Error {
    let message = format!(
        "the engine returned {what}, so the reply cannot be recorded exactly: see that `engine` \
         names it, and run `rollway check`"
    );
    Error::bad_gateway("engine_inexact", message)
}

fn other_prompt(sent: usize, read: usize) -> Error {
    inexact(format!("a reply to another prompt ({read} ids) than it was sent ({sent} ids)"))
}

fn rename(fields: &mut Fields, from: &str, to: &str) {
    if let Some(value) = fields.shift_remove(from) {
        fields.insert(to.into(), value);
    }
}

/// For the fuzzer: how many ids and logprobs each streaming engine's reader takes from the events.
#[cfg(fuzzing)]
pub fn read_events(events: &[&[u8]]) -> [(usize, usize); 2] {
    let (mut vllm, mut sglang) = (Output::default(), Output::default());
    let _ = events.iter().try_for_each(|event| vllm::read(event, b"[1,2]", &mut vllm));
    let _ = events.iter().try_for_each(|event| sglang::read(event, 2, &mut sglang));
    [vllm, sglang].map(|output| (output.ids.len(), output.logprobs.len()))
}
