//! Tells Forward which event ends a streamed reply, without parsing the others.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{Api, sse};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Complete,
    Failed,
}

/// Watches one stream for its last event.
pub struct StreamWatch {
    api: Api,
    failed: bool,
}

/// The fields of an event that can make it the last one.
#[derive(Default, Deserialize)]
struct Probe<'a> {
    #[serde(rename = "type", borrow)]
    kind: Option<Cow<'a, str>>,
    #[serde(borrow)]
    object: Option<Cow<'a, str>>,
    error: Option<IgnoredAny>,
    choices: Option<Vec<Choice>>,
}

impl<'a> Probe<'a> {
    /// None for JSON that stops short.
    fn of(json: &'a [u8]) -> Option<Self> {
        serde_json::from_slice(json)
            .map_or_else(|error| (!error.is_eof()).then(Self::default), Some)
    }

    fn is_failure(&self) -> bool {
        let gave_up =
            |choice: &Choice| matches!(choice.finish_reason.as_deref(), Some("error" | "abort"));
        self.error.is_some()
            || [&self.kind, &self.object].iter().any(|word| word.as_deref() == Some("error"))
            || self.choices.iter().flatten().any(gave_up)
    }
}

#[derive(Deserialize)]
struct Chunk {
    /// A chunk that only states usage may have none.
    choices: Option<Vec<Choice>>,
}

#[derive(Deserialize)]
struct Choice {
    #[serde(default)]
    index: u32,
    finish_reason: Option<String>,
}

impl StreamWatch {
    /// None for a path whose stream has no known last event.
    pub fn of_path(path: &str) -> Option<Self> {
        let api = Api::of_path(path).or((path == "/v1/completions").then_some(Api::Chat))?;
        Some(Self { api, failed: false })
    }

    pub fn api(&self) -> Api {
        self.api
    }

    /// Looks at a batch of whole events, and says how the stream ends if it ends here.
    pub fn see(&mut self, batch: &[u8]) -> Option<Ending> {
        let hint = hints(self.api).iter().filter_map(|hint| hint.find(batch)).min()?;
        let from = memchr::memmem::rfind(&batch[..hint], b"\n\n").unwrap_or(0);
        sse::events(&batch[from..]).find_map(|event| self.judge(&event))
    }

    /// How a stream ends that closed cleanly before its last event. None means it broke off.
    ///
    /// Some Chat servers send no `[DONE]`, so there a `finish_reason` for each choice is enough.
    pub fn at_close(&self, stream: &[u8]) -> Option<Ending> {
        if self.failed {
            return Some(Ending::Failed);
        }
        if self.api != Api::Chat {
            return None;
        }
        let mut finished = std::collections::HashMap::new();
        for event in sse::events(stream) {
            for choice in
                serde_json::from_slice::<Chunk>(&event.data).ok()?.choices.unwrap_or_default()
            {
                *finished.entry(choice.index).or_insert(false) |=
                    choice.finish_reason.is_some_and(|reason| !reason.is_empty());
            }
        }
        (!finished.is_empty() && finished.values().all(|&done| done)).then_some(Ending::Complete)
    }

    /// Whether an error event has passed. Chat may still send `[DONE]` after one.
    pub fn failed(&self) -> bool {
        self.failed
    }

    fn judge(&mut self, event: &sse::Event) -> Option<Ending> {
        if self.api == Api::Chat && event.data.trim_ascii() == b"[DONE]" {
            return Some(if self.failed { Ending::Failed } else { Ending::Complete });
        }
        let probe = Probe::of(&event.data)?;
        let kind = probe.kind.as_deref().map_or(event.name, str::as_bytes);
        let error = kind == b"error" || probe.is_failure();
        match (self.api, kind) {
            (Api::Chat, _) => {
                self.failed |= error;
                None
            }
            (Api::Messages, b"message_stop")
            | (Api::Responses, b"response.completed" | b"response.incomplete") => {
                Some(Ending::Complete)
            }
            (Api::Responses, b"response.failed") => Some(Ending::Failed),
            _ => error.then_some(Ending::Failed),
        }
    }
}

/// How a reply that is one JSON document ended. None means that it is only a part of one.
pub(crate) fn of_document(json: &[u8], maybe_partial: bool) -> Option<Ending> {
    if !maybe_partial && hints(Api::Chat).iter().all(|hint| hint.find(json).is_none()) {
        return Some(Ending::Complete);
    }
    // OpenRouter sends an error under a 200 that it has already begun.
    let failed = Probe::of(json)?.is_failure();
    Some(if failed { Ending::Failed } else { Ending::Complete })
}

/// A batch that holds none of these words cannot end the stream.
fn hints(api: Api) -> &'static [Finder<'static>] {
    fn finders(words: &[&'static str]) -> Vec<Finder<'static>> {
        words.iter().map(|word| Finder::new(*word)).collect()
    }
    static HINTS: LazyLock<[Vec<Finder>; 3]> = LazyLock::new(|| {
        [
            finders(&["[DONE]", "error", "abort"]),
            finders(&["message_stop", "error"]),
            finders(&["response.completed", "response.incomplete", "response.failed", "error"]),
        ]
    });
    &HINTS[api as usize]
}
