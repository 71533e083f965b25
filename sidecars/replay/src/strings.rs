//! JSON strings in their escaped spelling: finding their end fast, and reading them.

use std::borrow::Cow;

const BLOCK: usize = 64;

/// Where the closing quote is, in `text` that starts just after the opening one.
pub fn closing_quote(text: &[u8]) -> Option<usize> {
    let in_range = |from: usize, to: usize| {
        let mut quotes = memchr::memchr_iter(b'"', &text[from..to]).map(|at| from + at);
        quotes.find(|&at| backslashes_before(text, at).is_multiple_of(2))
    };
    let mut at = text.len().min(BLOCK);
    if let Some(end) = in_range(0, at) {
        return Some(end);
    }
    // A body is full of escaped quotes, so whole blocks are ruled out at once.
    while let Some(block) = text[at - at.min(2)..].first_chunk::<{ BLOCK + 2 }>() {
        let mut doubtful = false;
        for i in 0..BLOCK {
            doubtful |= (block[i + 2] == b'"') & ((block[i + 1] != b'\\') | (block[i] == b'\\'));
        }
        if doubtful && let Some(end) = in_range(at, at + BLOCK) {
            return Some(end);
        }
        at += BLOCK;
    }
    in_range(at, text.len())
}

pub fn backslashes_before(text: &[u8], at: usize) -> usize {
    text[..at].iter().rev().take_while(|&&byte| byte == b'\\').count()
}

/// The text that `escaped` spells between quotes.
pub fn unescape(escaped: &[u8]) -> serde_json::Result<String> {
    serde_json::from_slice(&[b"\"", escaped, b"\""].concat())
}

/// The usual spelling of `text`, less its quotes.
pub fn escape(text: &str) -> Vec<u8> {
    let mut quoted = serde_json::to_vec(text).expect("a string serialises");
    quoted.pop();
    quoted.remove(0);
    quoted
}

/// The usual spelling of a string that is escaped twice: once in a body, and once with the body.
pub fn respell_twice(escaped: &[u8]) -> Cow<'_, [u8]> {
    let mut escapes = memchr::memchr_iter(b'\\', escaped);
    if !escapes.any(|at| matches!(escaped.get(at + 1), Some(b'u' | b'/'))) {
        return escaped.into();
    }
    let Ok(once) = unescape(escaped) else { return escaped.into() };
    // A lone surrogate has no other spelling than the one it came in.
    let usual = unescape(once.as_bytes()).map_or(once.into_bytes(), |text| escape(&text));
    escape(&String::from_utf8_lossy(&usual)).into()
}
