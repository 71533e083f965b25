//! Makes JSON whole that was cut: in a character, or before its end.

use super::{Json, Text};

#[derive(PartialEq)]
pub(super) enum Half {
    First,
    Second,
}

/// The half of a surrogate pair whose escape starts at `at`.
pub(super) fn half_at(json: &[u8], at: usize) -> Option<Half> {
    let [b'\\', b'u', b'd' | b'D', digit, _, _, ..] = json.get(at..)? else { return None };
    let backslashes = json[..=at].iter().rev().take_while(|&&byte| byte == b'\\').count();
    match digit.to_ascii_lowercase() {
        _ if backslashes % 2 == 0 => None,
        b'8' | b'9' | b'a' | b'b' => Some(Half::First),
        b'c'..=b'f' => Some(Half::Second),
        _ => None,
    }
}

/// Puts U+FFFD for each half of a character that JavaScript cut in two. Says whether it found one.
pub fn replace_lone_surrogates(json: &mut [u8]) -> bool {
    const ESCAPE: &[u8] = br"\ufffd";
    let finder = memchr::memmem::Finder::new(br"\u");
    let (mut at, mut found) = (0, false);
    while let Some(skipped) = finder.find(&json[at..]) {
        at += skipped;
        at += match half_at(json, at) {
            None => 2,
            Some(Half::First) if half_at(json, at + ESCAPE.len()) == Some(Half::Second) => {
                2 * ESCAPE.len()
            }
            Some(_) => {
                json[at..at + ESCAPE.len()].copy_from_slice(ESCAPE);
                found = true;
                ESCAPE.len()
            }
        };
    }
    found
}

/// Follows JSON byte by byte, to tell its punctuation from what is inside strings.
#[derive(Default)]
pub struct Quotes {
    in_string: bool,
    escaped: bool,
}

impl Quotes {
    pub fn is_outside(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'\\' => self.escaped = true,
            b'"' => self.in_string = !self.in_string,
            _ => return !self.in_string,
        }
        false
    }
}

/// What is complete of an object that `text` begins and does not end, as the SDKs read it.
pub fn object_begun_in(text: &Text) -> Option<Json> {
    let text = text.to_str();
    let (mut closers, mut boundary) = (String::new(), 0);
    let mut quotes = Quotes::default();
    for (at, byte) in text.bytes().enumerate().filter(|&(_, byte)| quotes.is_outside(byte)) {
        match byte {
            b',' => boundary = at,
            b'{' | b'[' => {
                closers.push(if byte == b'{' { '}' } else { ']' });
                boundary = at + 1;
            }
            b'}' | b']' => {
                closers.pop();
                boundary = at + 1;
            }
            _ => {}
        }
    }
    if closers.is_empty() {
        return None;
    }
    let closers: String = closers.chars().rev().collect();
    let closed = |start: &str| Json::object_in(&format!("{start}{closers}").into());
    closed(&text).or_else(|| closed(&text[..boundary]))
}
