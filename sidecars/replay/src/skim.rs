//! One fast pass over a snapshot. Nearly all of it is bodies, so they are left in the file, and
//! what remains is an outline that is small enough to parse.

use std::io::{self, Read};

use crate::strings::closing_quote;

const WINDOW: usize = 1 << 20;
/// The largest body, with every byte of it escaped.
const MAX_STRING: usize = 6 * rollway_wire::body::MAX_BYTES;
const MAX_OUTLINE: usize = 512 << 20;

/// Where a body's string is, less its quotes.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: u64,
    pub len: usize,
    pub line: usize,
}

/// A file's JSON on its own lines, with a number in place of each body.
#[derive(Default)]
pub struct Outline {
    pub json: Vec<u8>,
    /// Whether the file goes on, past a limit.
    pub cut_short: bool,
}

/// `take` gets each body with its key, and gives the number that is to stand for it.
pub fn skim(
    mut file: impl Read,
    mut take: impl FnMut(&str, Span, &[u8]) -> usize,
) -> io::Result<Outline> {
    let mut json = Vec::new();
    let (mut window, mut offset, mut line) = (Vec::with_capacity(WINDOW), 0, 1);
    loop {
        let room = WINDOW.max(window.len()) as u64;
        if file.by_ref().take(room).read_to_end(&mut window)? == 0 {
            // A string that never ends. The parser will say where it starts.
            json.extend(window.first());
            return Ok(Outline { json, cut_short: false });
        }
        let mut done = if offset == 0 && window.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        loop {
            let rest = &window[done..];
            let between = &rest[..memchr::memchr(b'"', rest).unwrap_or(rest.len())];
            line += between.iter().filter(|&&byte| byte == b'\n').count();
            json.extend_from_slice(between);
            done += between.len();
            let Some(len) = window.get(done + 1..).and_then(closing_quote) else { break };
            match body_key(&json) {
                Some(key) => {
                    let span = Span { start: offset + done as u64 + 1, len, line };
                    let number = take(key, span, &window[done + 1..][..len]);
                    json.extend_from_slice(number.to_string().as_bytes());
                }
                None => json.extend_from_slice(&window[done..][..len + 2]),
            }
            done += len + 2;
        }
        window.drain(..done);
        offset += done as u64;
        if window.len() > MAX_STRING || json.len() > MAX_OUTLINE {
            return Ok(Outline { json, cut_short: true });
        }
    }
}

/// The key that `json` ends with, if a body is its value.
fn body_key(json: &[u8]) -> Option<&'static str> {
    let key = json.trim_ascii_end().strip_suffix(b":")?.trim_ascii_end().strip_suffix(b"\"")?;
    ["request", "response", "request_base64", "response_base64"]
        .into_iter()
        .find(|name| key.strip_suffix(name.as_bytes()).is_some_and(|start| start.ends_with(b"\"")))
}
