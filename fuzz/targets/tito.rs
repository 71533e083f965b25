//! Every family's thinking and tool calls, and stop strings, on what a model may sample.

#![no_main]

#[allow(dead_code)]
#[path = "../../sidecars/tito/src/family/mod.rs"]
mod family;
#[allow(dead_code)]
#[path = "../../sidecars/tito/src/text.rs"]
mod text;

use std::sync::{Arc, LazyLock};

use family::Family::*;
use family::{Piece, Reader};
use libfuzzer_sys::fuzz_target;
use rollway_wire::form::Tool;
use serde_json::json;
use serde_json::value::RawValue;

static TOOL: LazyLock<Arc<Tool>> = LazyLock::new(|| {
    let schema = json!({"properties": {"text": {"type": "string"}, "count": {"type": "integer"}}});
    Arc::new(Tool { name: "f".into(), parameters: Some((&schema).into()), ..Tool::default() })
});

fuzz_target!(|input: &[u8]| {
    let Some((&flags, bytes)) = input.split_last() else { return };
    stop_strings(bytes, 1 + usize::from(flags % 5));
    let reply = String::from_utf8_lossy(bytes);
    let [thinking, whole] = [1, 2].map(|bit| flags & bit == 0);
    for family in [Hermes, QwenXml, Glm, Llama3, Deepseek, Kimi, Harmony] {
        let read = |pieces: &mut dyn Iterator<Item = &str>| {
            let mut reader = Reader::new(Some(family), vec![TOOL.clone()], true, thinking);
            let mut out = Vec::new();
            pieces.for_each(|piece| reader.push(piece, &mut out));
            reader.finish(whole, &mut out);
            joined(out)
        };
        let pieces = read(&mut [&*reply].into_iter());
        assert_eq!(
            read(&mut reply.split_inclusive(|_| true)),
            pieces,
            "{family:?}: the cut mattered"
        );
        let mut unread = reply.chars();
        for piece in pieces {
            match piece {
                Piece::Call(call) => {
                    let arguments: &RawValue = serde_json::from_str(&call.arguments).unwrap();
                    assert!(arguments.get().starts_with('{') && !call.name.is_empty());
                }
                Piece::Text(text) | Piece::Thinking(text) => {
                    let sampled = text.chars().all(|said| unread.any(|one| one == said));
                    assert!(sampled, "{family:?}: {text:?} is not what the model wrote");
                }
            }
        }
    }
});

fn joined(pieces: Vec<Piece>) -> Vec<Piece> {
    let mut joined = Vec::new();
    for piece in pieces {
        match (joined.last_mut(), piece) {
            (Some(Piece::Text(last)), Piece::Text(more))
            | (Some(Piece::Thinking(last)), Piece::Thinking(more)) => last.push_str(&more),
            (_, piece) => joined.push(piece),
        }
    }
    joined
}

/// The text is all that comes before the stop string, less half a character at the very end.
fn stop_strings(bytes: &[u8], token_size: usize) {
    const STOP: &str = "<水<";
    let (mut decoder, mut said) = (text::Decoder::new(vec![STOP.into()]), String::new());
    let stopped = bytes.chunks(token_size).any(|token| decoder.push(token, &mut said).is_some());
    said += &decoder.finish();
    let sampled = String::from_utf8_lossy(bytes);
    let expected = sampled.split(STOP).next().unwrap();
    assert_eq!(stopped, sampled.contains(STOP));
    assert!(said == expected || Some(&*said) == expected.strip_suffix('\u{fffd}'));
}
