//! The engine's replies, prepared before the clock starts and spelt as vLLM spells them.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result};
use bytes::Bytes;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::api::MODEL;
use crate::text::WORDS;
use crate::workload::Shape;

/// Enough that a store cannot shrink a session by finding the same reply in it again.
const DIFFERENT_REPLIES: usize = 509;

#[derive(Default)]
pub struct Replies {
    /// Each reply, as its HTTP chunks.
    pub bodies: Vec<Vec<Bytes>>,
    /// What an agent may read. Any other text has lost, gained or changed a token.
    pub texts: HashSet<String>,
}

impl Replies {
    pub fn chat(shape: Shape, rng: &mut Rng) -> Self {
        let mut replies = Self::default();
        for _ in 0..DIFFERENT_REPLIES {
            let words: Vec<_> = (0..shape.reply_tokens)
                .map(|_| format!(" {}", WORDS[rng.usize(..WORDS.len())]))
                .collect();
            let id = format!("chatcmpl-{:032x}", rng.u128(..));
            let spell = if shape.streamed { chat_events } else { chat_whole };
            replies.bodies.push(spell(&id, &words));
            replies.texts.insert(words.concat().trim().to_owned());
        }
        replies
    }

    /// Streams of `/v1/completions` with ids and logprobs. The last id is the end token.
    pub fn token_ids(shape: Shape, rng: &mut Rng, tokenizer: &Path) -> Result<Self> {
        let vocabulary = Vocabulary::read(&tokenizer.join("tokenizer.json"))?;
        let mut replies = Self::default();
        for _ in 0..DIFFERENT_REPLIES {
            let mut tokens: Vec<_> = (1..shape.reply_tokens)
                .map(|_| vocabulary.words[rng.usize(..vocabulary.words.len())].clone())
                .collect();
            tokens.push((vocabulary.end, String::new()));
            replies.bodies.push(token_events(&tokens, rng));
            let text: String = tokens.into_iter().map(|(_, text)| text).collect();
            replies.texts.insert(text.trim().to_owned());
        }
        Ok(replies)
    }
}

/// The tokens of a byte-level BPE tokenizer that are a space and a word.
struct Vocabulary {
    words: Vec<(u32, String)>,
    end: u32,
}

impl Vocabulary {
    fn read(path: &Path) -> Result<Self> {
        let file = std::fs::read(path).with_context(|| format!("reading {}", path.display()))?;
        let mut tokenizer: Value = serde_json::from_slice(&file)?;
        let ids: BTreeMap<String, u32> =
            serde_json::from_value(tokenizer["model"]["vocab"].take())?;
        let word = |(token, id): (&String, &u32)| {
            let word = token.strip_prefix('Ġ').filter(|word| word.len() > 2)?;
            word.bytes().all(|byte| byte.is_ascii_lowercase()).then(|| (*id, format!(" {word}")))
        };
        let end = *ids.get("<|im_end|>").context("the tokenizer has no <|im_end|>")?;
        Ok(Self { words: ids.iter().filter_map(word).collect(), end })
    }
}

fn envelope(id: &str, object: &str, choice: Value) -> Value {
    let created = 1_790_000_000;
    json!({"id": id, "object": object, "created": created, "model": MODEL, "choices": [choice]})
}

fn usage(written: usize) -> Value {
    json!({"prompt_tokens": 1000, "total_tokens": 1000 + written, "completion_tokens": written})
}

fn chat_whole(id: &str, words: &[String]) -> Vec<Bytes> {
    let message = json!({"role": "assistant", "content": words.concat()});
    let choice = json!({"index": 0, "message": message, "logprobs": null, "finish_reason": "stop"});
    let mut reply = envelope(id, "chat.completion", choice);
    reply["usage"] = usage(words.len());
    vec![reply.to_string().into()]
}

fn chat_events(id: &str, words: &[String]) -> Vec<Bytes> {
    let chunk = |delta: Value, finish: Option<&str>| {
        let choice = json!({"index": 0, "delta": delta, "logprobs": null, "finish_reason": finish});
        envelope(id, "chat.completion.chunk", choice)
    };
    let mut chunks = vec![chunk(json!({"role": "assistant", "content": ""}), None)];
    chunks.extend(words.iter().map(|word| chunk(json!({"content": word}), None)));
    chunks.push(chunk(json!({"content": ""}), Some("stop")));
    events(chunks, words.len())
}

fn token_events(tokens: &[(u32, String)], rng: &mut Rng) -> Vec<Bytes> {
    let id = format!("cmpl-{:032x}", rng.u128(..));
    let mut offset = 0;
    let chunks = tokens.iter().enumerate().map(|(position, (token, text))| {
        let logprob = f64::from(-4.0 * rng.f32());
        let logprobs = json!({
            "text_offset": [offset],
            "token_logprobs": [logprob],
            "tokens": [text],
            "top_logprobs": [{text: logprob}],
        });
        offset += text.len();
        let choice = json!({
            "index": 0,
            "text": text,
            "logprobs": logprobs,
            "finish_reason": (position + 1 == tokens.len()).then_some("stop"),
            "stop_reason": null,
            "prompt_token_ids": null,
            "token_ids": [token],
        });
        envelope(&id, "text_completion", choice)
    });
    events(chunks.collect(), tokens.len())
}

/// An event for each chunk, with the usage in the last, and then the end mark.
fn events(mut chunks: Vec<Value>, written: usize) -> Vec<Bytes> {
    if let Some(last) = chunks.last_mut() {
        last["usage"] = usage(written);
    }
    let data = chunks.iter().map(Value::to_string).chain(["[DONE]".to_owned()]);
    data.map(|data| format!("data: {data}\n\n").into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Workload;

    #[test]
    fn a_stream_counts_only_with_every_token_and_its_end() {
        let shape = Workload::Agent.shape();
        let replies = Replies::chat(shape, &mut Rng::with_seed(1));
        let counts = |events: &[Bytes]| {
            let text = shape.api.streamed_text(&String::from_utf8(events.concat()).unwrap());
            text.is_ok_and(|text| replies.texts.contains(text.trim()))
        };
        let whole = &replies.bodies[0];
        assert!(counts(whole));
        for lost in (1..=shape.reply_tokens).chain([whole.len() - 1]) {
            assert!(!counts(&[&whole[..lost], &whole[lost + 1..]].concat()), "event {lost}");
        }
    }
}
