//! A byte-level tokenizer whose ids can be read off: a byte's id is its value.

use std::path::Path;

use serde_json::{Map, json};

pub const TEMPLATE: &str = include_str!("../../hermes.jinja");

const MERGES: [(&str, &str); 4] = [("h", "e"), ("l", "l"), ("ll", "o"), ("he", "llo")];
const ADDED: [&str; 5] = ["<|im_start|>", "<|im_end|>", "<|endoftext|>", "<think>", "</think>"];
const SPECIAL: usize = 3;
pub const HE: u32 = 256;
pub const LLO: u32 = 258;
pub const HELLO: u32 = 259;
pub const START: u32 = 260;
pub const END: u32 = 261;
pub const END_OF_TEXT: u32 = 262;
pub const THINK: u32 = 263;

pub fn write(folder: &Path) {
    let mut unprintable = 0x100..;
    let bytes = (0..256).map(|byte| match byte {
        0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff => byte,
        _ => unprintable.next().unwrap(),
    });
    let bytes = bytes.map(|code| char::from_u32(code).unwrap().to_string());
    let tokens = bytes.chain(MERGES.map(|(left, right)| [left, right].concat()));
    let vocab: Map<_, _> = tokens.enumerate().map(|(id, token)| (token, id.into())).collect();
    let added = ADDED.iter().enumerate().map(|(index, token)| {
        json!({
            "id": vocab.len() + index, "content": token, "special": index < SPECIAL,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
    let level = json!({
        "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true,
    });
    let tokenizer = json!({
        "version": "1.0", "added_tokens": added.collect::<Vec<_>>(),
        "pre_tokenizer": level, "decoder": level,
        "model": {"type": "BPE", "vocab": vocab, "merges": MERGES},
    });
    let config = json!({"eos_token": {"content": "<|im_end|>"}, "chat_template": TEMPLATE});
    std::fs::write(folder.join("tokenizer.json"), tokenizer.to_string()).unwrap();
    std::fs::write(folder.join("tokenizer_config.json"), config.to_string()).unwrap();
}

/// A token for each byte, which is not how the tokenizer would split `hello` or `<think>`.
pub fn bytes(text: &str) -> Vec<u32> {
    text.bytes().map(u32::from).collect()
}

pub fn decode(ids: &[u32]) -> String {
    let bytes = ids.iter().flat_map(|&id| match id as usize {
        id @ ..256 => vec![id as u8],
        id @ 256..260 => [MERGES[id - 256].0, MERGES[id - 256].1].concat().into_bytes(),
        id => ADDED[id - 260].into(),
    });
    String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into()
}
