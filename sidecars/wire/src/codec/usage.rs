//! Token usage, as each API counts it.

use std::sync::LazyLock;

use bytes::Bytes;
use memchr::memmem;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::form::Usage;
use crate::json::{Doc, Node, Object, ObjectWriter};
use crate::{Api, sse};

/// The usage that a reply states, whole or cut short. Only the events that name it are parsed.
///
/// Completions and embeddings count as Chat does.
pub fn usage_of(api: Api, body: &[u8], streamed: bool) -> Option<Usage> {
    let mut tally = Tally::default();
    if !streamed {
        tally.find(body);
    } else if api == Api::Messages {
        // The input is counted in the first event, and the output in the last.
        let events: Vec<_> = latest_events_with(body, b"\"usage\"").collect();
        events.iter().rev().for_each(|event| _ = tally.find(&event.data));
    } else {
        // Some servers repeat the object with zeros, after the event that has the counts.
        latest_events_with(body, b"_tokens\"")
            .find(|event| tally.find(&event.data) && (tally.input, tally.output) != (0, 0));
    }
    tally.seen.then(|| tally.usage(api))
}

/// From the last to the first, and each once: a reply can echo tools that hold `word` many times.
fn latest_events_with<'a>(
    stream: &'a [u8],
    word: &'static [u8],
) -> impl Iterator<Item = sse::Event<'a>> {
    let start_before = move |end: usize| {
        let at = memmem::rfind(&stream[..end], word)?;
        Some(sse::end_of_last_event(&stream[..at]).unwrap_or(0))
    };
    std::iter::successors(start_before(stream.len()), move |&start| start_before(start))
        .filter_map(move |start| sse::events(&stream[start..]).next())
}

/// The counts so far. A later statement of one replaces the earlier.
#[derive(Default)]
pub struct Tally {
    seen: bool,
    input: u64,
    output: u64,
    cache_read: u64,
    cache_written: u64,
    reasoning: u64,
}

/// The places where a body or an event can hold usage.
#[derive(Deserialize)]
struct Holder<'a> {
    #[serde(borrow)]
    usage: Option<&'a RawValue>,
    #[serde(alias = "response")]
    message: Option<Box<Holder<'a>>>,
}

impl Tally {
    fn find(&mut self, json: &[u8]) -> bool {
        self.find_at_end(json).is_some() || self.find_anywhere(json)
    }

    /// Usage nearly always follows the text. If what is left from its key on closes one object and
    /// no more, the key is the outermost object's.
    fn find_at_end(&mut self, json: &[u8]) -> Option<()> {
        static KEY: LazyLock<memmem::FinderRev> =
            LazyLock::new(|| memmem::FinderRev::new(",\"usage\":{"));
        let rest = Doc::parse([b"{", &json[KEY.rfind(json)? + 1..]].concat().into()).ok()?;
        self.add(rest.root().object().ok()?.get("usage"));
        Some(())
    }

    fn find_anywhere(&mut self, json: &[u8]) -> bool {
        let holder = serde_json::from_slice::<Holder>(json).ok();
        let Some(usage) = holder.and_then(|outer| outer.usage.or_else(|| outer.message?.usage))
        else {
            return false;
        };
        self.add(Some(
            Doc::named(Bytes::copy_from_slice(usage.get().as_bytes()), String::new()).root(),
        ));
        true
    }

    /// Takes any API's `usage` object, since their names do not clash.
    pub fn add(&mut self, usage: Option<Node>) {
        let Some(usage) = usage.and_then(|usage| usage.object().ok()) else { return };
        self.seen = true;
        let update = |count: &mut u64, paths: &[&[&str]]| {
            *count = paths.iter().find_map(|path| count_at(&usage, path)).unwrap_or(*count);
        };
        update(&mut self.input, &[&["prompt_tokens"], &["input_tokens"]]);
        update(&mut self.output, &[&["completion_tokens"], &["output_tokens"]]);
        update(&mut self.cache_written, &[&["cache_creation_input_tokens"]]);
        update(
            &mut self.cache_read,
            &[
                &["prompt_tokens_details", "cached_tokens"],
                &["input_tokens_details", "cached_tokens"],
                &["cache_read_input_tokens"],
                &["prompt_cache_hit_tokens"],
            ],
        );
        update(
            &mut self.reasoning,
            &[
                &["completion_tokens_details", "reasoning_tokens"],
                &["output_tokens_details", "reasoning_tokens"],
                &["output_tokens_details", "thinking_tokens"],
                &["reasoning_tokens"],
            ],
        );
    }

    pub fn usage(&self, api: Api) -> Usage {
        // Messages alone leaves the cached tokens out of the input.
        let apart = if api == Api::Messages {
            self.cache_read.saturating_add(self.cache_written)
        } else {
            0
        };
        Usage {
            input_tokens: self.input.saturating_add(apart),
            output_tokens: self.output,
            cached_tokens: self.cache_read,
            reasoning_tokens: self.reasoning,
        }
    }
}

/// A zero counts as unstated: some servers repeat the object with zeros in later events.
fn count_at(usage: &Object, path: &[&str]) -> Option<u64> {
    match path {
        [name] => usage.filled(name)?.count().ok(),
        [details, rest @ ..] => count_at(&usage.get(details)?.object().ok()?, rest),
        [] => None,
    }
}

pub fn write(out: &mut ObjectWriter, api: Api, usage: &Usage) {
    out.object("usage", |out| {
        let [input, input_details, output, output_details] = match api {
            Api::Chat => [
                "prompt_tokens",
                "prompt_tokens_details",
                "completion_tokens",
                "completion_tokens_details",
            ],
            Api::Responses => {
                ["input_tokens", "input_tokens_details", "output_tokens", "output_tokens_details"]
            }
            Api::Messages => {
                out.field("input_tokens", usage.input_tokens.saturating_sub(usage.cached_tokens));
                out.field("cache_creation_input_tokens", 0_u64);
                out.field("cache_read_input_tokens", usage.cached_tokens);
                out.field("output_tokens", usage.output_tokens);
                return;
            }
        };
        out.field(input, usage.input_tokens).field(output, usage.output_tokens);
        out.field("total_tokens", usage.total());
        out.object(input_details, |details| {
            details.field("cached_tokens", usage.cached_tokens).field("cache_write_tokens", 0_u64);
        });
        out.object(output_details, |details| {
            _ = details.field("reasoning_tokens", usage.reasoning_tokens)
        });
    });
}
