//! Secrets, and taking them out of anything that leaves the process.
//!
//! Logs belong to the whole process, so the list of what to redact does too: making a [`Secret`]
//! adds to it. Session keys are too many to list, and are known by their shape.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, ensure};
use bytes::{Bytes, BytesMut};
use http::{HeaderMap, HeaderValue, header};
use memchr::memmem::Finder;
use parking_lot::RwLock;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

const MASK: &[u8] = b"[redacted]";
const TOKEN_PREFIX: &str = "rwk_";
const TOKEN_DIGITS: usize = 48;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

static TOKENS: LazyLock<Finder> = LazyLock::new(|| Finder::new(TOKEN_PREFIX));
static KNOWN: RwLock<Vec<(Finder<'static>, Text)>> = RwLock::new(Vec::new());

/// A key or token. It cannot be printed.
#[derive(Clone, Debug)]
pub struct Secret(SecretString);

impl Secret {
    pub fn new(value: &str) -> Self {
        let masked_in = if is_dummy(value) { Text::Diagnostic } else { Text::Content };
        let json = serde_json::Value::from(value).to_string();
        let json = &json[1..json.len() - 1];
        let in_url = utf8_percent_encode(value, RESERVED).to_string();
        let mut known = KNOWN.write();
        for spelling in [value, json, &json.replace('/', "\\/"), &in_url] {
            let listed = known.iter().any(|(finder, _)| finder.needle() == spelling.as_bytes());
            if spelling.len() >= 4 && !listed {
                known.push((Finder::new(spelling).into_owned(), masked_in));
            }
        }
        Self(value.into())
    }

    /// A new session key, admin token or unguessable URL segment.
    pub fn generate() -> Self {
        Self(format!("{TOKEN_PREFIX}{}", random_hex::<{ TOKEN_DIGITS / 2 }>()).into())
    }

    /// None when the variable is unset or blank.
    pub fn from_env(name: &str) -> Option<Self> {
        let value = std::env::var(name).ok()?;
        Some(value.trim()).filter(|value| !value.is_empty()).map(Self::new)
    }

    pub fn from_file(path: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read_to_string(path).with_context(|| {
            format!("cannot read the key file {}; check its path", path.display())
        })?;
        let value = text.trim_start_matches('\u{feff}').trim();
        let one_word = !value.is_empty() && !value.contains(char::is_whitespace);
        ensure!(one_word, "the key file {} must hold the key and nothing else", path.display());
        Ok(Self::new(value))
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    pub fn matches(&self, presented: &[u8]) -> bool {
        self.expose().as_bytes().ct_eq(presented).into()
    }

    /// A header's value: `scheme`, then the secret.
    pub fn header(&self, scheme: &str) -> anyhow::Result<HeaderValue> {
        let mut value = HeaderValue::try_from(format!("{scheme}{}", self.expose()))
            .context("the key holds a character that cannot go in an HTTP header; copy it again")?;
        value.set_sensitive(true);
        Ok(value)
    }
}

/// Keys such as "lm-studio" also occur in ordinary text, and masking that would corrupt samples.
fn is_dummy(key: &str) -> bool {
    const FROM_VLLMS_DOCS: &str = "token-abc123";
    let words = key.split(['-', '_']).all(|word| word.bytes().all(|b| b.is_ascii_alphabetic()));
    let plain = words && !key.starts_with("sk-") || key.bytes().all(|b| b.is_ascii_digit());
    key.len() < 8 || key.len() < 16 && plain || key == FROM_VLLMS_DOCS
}

/// Whether a variable or parameter of this name is likely to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    let last_word = name.rsplit(['_', '-']).next().unwrap_or(name).to_ascii_lowercase();
    ["key", "token", "secret", "password"].iter().any(|word| last_word.ends_with(word))
}

pub fn random_hex<const BYTES: usize>() -> String {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    data_encoding::HEXLOWER.encode(&bytes)
}

/// The keys that a caller sent, as `Authorization: Bearer` or as `x-api-key`.
pub fn presented(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let bearer = headers.get(header::AUTHORIZATION).and_then(|value| {
        let (scheme, key) = value.as_bytes().split_at_checked("bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"bearer ").then(|| key.trim_ascii())
    });
    bearer.into_iter().chain(headers.get("x-api-key").map(HeaderValue::as_bytes))
}

/// What is being redacted.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Text {
    /// What an agent or a model wrote.
    Content,
    /// An error or a log line.
    Diagnostic,
}

fn find_all(bytes: &[u8], text: Text) -> Vec<Range<usize>> {
    let tokens = TOKENS.find_iter(bytes).map(|at| at..at + TOKEN_PREFIX.len() + TOKEN_DIGITS);
    let mut found: Vec<_> =
        tokens.filter(|at| bytes.get(at.clone()).is_some_and(starts_a_token)).collect();
    for (finder, _) in KNOWN.read().iter().filter(|(_, masked_in)| *masked_in <= text) {
        found.extend(finder.find_iter(bytes).map(|at| at..at + finder.needle().len()));
    }
    found.sort_by_key(|range| range.start);
    found
}

fn starts_a_token(bytes: &[u8]) -> bool {
    let (prefix, digits) = bytes.split_at(bytes.len().min(TOKEN_PREFIX.len()));
    TOKEN_PREFIX.as_bytes().starts_with(prefix) && digits.iter().all(u8::is_ascii_hexdigit)
}

pub fn redact(bytes: &[u8], text: Text) -> Cow<'_, [u8]> {
    let found = find_all(bytes, text);
    if found.is_empty() {
        return bytes.into();
    }
    let (mut clean, mut done) = (Vec::with_capacity(bytes.len()), 0);
    for range in found {
        if range.start >= done {
            clean.extend_from_slice(&bytes[done..range.start]);
            clean.extend_from_slice(MASK);
        }
        done = done.max(range.end);
    }
    clean.extend_from_slice(&bytes[done..]);
    clean.into()
}

/// Copies nothing unless there is a secret in `bytes`.
pub fn redact_bytes(bytes: Bytes, text: Text) -> Bytes {
    match redact(&bytes, text) {
        Cow::Owned(clean) => clean.into(),
        Cow::Borrowed(_) => bytes,
    }
}

pub fn redact_message(message: &str) -> String {
    String::from_utf8_lossy(&redact(message.as_bytes(), Text::Diagnostic)).into()
}

pub fn redact_headers(headers: &mut HeaderMap) {
    for value in headers.values_mut() {
        if let Cow::Owned(clean) = redact(value.as_bytes(), Text::Content) {
            *value = HeaderValue::try_from(clean).expect("the mask is valid in a header");
        }
    }
}

/// Redacts a stream. It holds back only an ending that could be the start of a secret.
pub struct Redactor {
    text: Text,
    held: Bytes,
}

impl Redactor {
    pub fn new(text: Text) -> Self {
        Self { text, held: Bytes::new() }
    }

    pub fn push(&mut self, mut chunk: Bytes) -> Bytes {
        if !self.held.is_empty() {
            let mut joined = BytesMut::from(std::mem::take(&mut self.held));
            joined.extend_from_slice(&chunk);
            chunk = joined.freeze();
        }
        if let Some(mut start) = unfinished_secret(&chunk) {
            // Secrets can overlap, and a whole one must not be cut in two.
            for whole in find_all(&chunk, self.text).iter().rev() {
                start = if whole.contains(&start) { whole.start } else { start };
            }
            self.held = chunk.split_off(start);
        }
        redact_bytes(chunk, self.text)
    }

    pub fn finish(&mut self) -> Bytes {
        redact_bytes(std::mem::take(&mut self.held), self.text)
    }
}

fn unfinished_secret(bytes: &[u8]) -> Option<usize> {
    // The usual chunk ends a line, and no secret holds a line's end.
    if bytes.ends_with(b"\n") {
        return None;
    }
    // The places where a secret of this length and first byte could begin, and not end.
    let starts = |len: usize, first: u8| {
        let from = bytes.len().saturating_sub(len - 1);
        memchr::memchr_iter(first, &bytes[from..]).map(move |at| from + at)
    };
    let token = starts(TOKEN_PREFIX.len() + TOKEN_DIGITS, TOKEN_PREFIX.as_bytes()[0])
        .find(|&at| starts_a_token(&bytes[at..]));
    let known = KNOWN.read();
    let listed = known.iter().map(|(finder, _)| finder.needle()).filter_map(|secret| {
        starts(secret.len(), secret[0]).find(|&at| secret.starts_with(&bytes[at..]))
    });
    listed.chain(token).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_wherever_the_stream_is_cut() {
        Secret::new("sk-live/0123456789");
        // As from a key file that was read while half written.
        Secret::new("sk-live/0123");
        let token = Secret::generate();
        let text = format!(r"a sk-live/0123456789 b sk-live\/0123456789 {} sk-l", token.expose());
        for size in 1..text.len() {
            let mut redactor = Redactor::new(Text::Content);
            let chunks = text.as_bytes().chunks(size).map(Bytes::copy_from_slice);
            let mut out: Vec<u8> = chunks.flat_map(|chunk| redactor.push(chunk)).collect();
            out.extend(redactor.finish());
            assert_eq!(str::from_utf8(&out).unwrap(), "a [redacted] b [redacted] [redacted] sk-l");
        }
    }

    #[test]
    fn a_dummy_key_that_is_a_word_is_masked_in_errors_and_left_in_content() {
        Secret::new("lm-studio");
        assert_eq!(*redact(b"cd lm-studio", Text::Content), *b"cd lm-studio");
        assert_eq!(redact_message("bad key lm-studio"), "bad key [redacted]");
    }
}
