//! Strings and values in their JSON spelling. Each is a slice of the body that it came in.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use serde::de::{Error as _, IgnoredAny, Visitor};
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::mend::{Half, half_at};

/// A JSON string, less its quotes and still escaped, so that even a lone surrogate survives.
///
/// Two spellings of one text are equal. A clone copies nothing, and compares at no cost.
#[derive(Clone, Default, Eq)]
pub struct Text(Bytes);

impl Text {
    /// `escaped` must be valid between the quotes of a JSON string.
    pub(crate) fn from_escaped(escaped: impl Into<Bytes>) -> Self {
        Self(escaped.into())
    }

    pub fn escaped(&self) -> &[u8] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn is_blank(&self) -> bool {
        let starts_filled =
            self.0.first().is_some_and(|byte| byte.is_ascii_graphic() && *byte != b'\\');
        !starts_filled && self.to_str().trim().is_empty()
    }

    /// The text itself. A lone surrogate becomes U+FFFD.
    pub fn to_str(&self) -> Cow<'_, str> {
        if memchr::memchr(b'\\', &self.0).is_none() {
            return String::from_utf8_lossy(&self.0);
        }
        let quoted = [b"\"", &self.0[..], b"\""].concat();
        let unescaped = serde_json::Deserializer::from_slice(&quoted).deserialize_bytes(Lossy);
        unescaped.unwrap_or_default().into()
    }

    pub fn join<'a>(texts: impl IntoIterator<Item = &'a Text>, separator: &str) -> Self {
        match texts.into_iter().collect::<Vec<_>>()[..] {
            [only] => only.clone(),
            ref texts => {
                let texts: Vec<_> = texts.iter().map(|text| text.escaped()).collect();
                Self::from_escaped(texts.join(Self::from(separator).escaped()))
            }
        }
    }

    /// What follows `prefix`, which must need no escapes.
    pub(crate) fn after(&self, prefix: &str) -> Option<Self> {
        self.0.starts_with(prefix.as_bytes()).then(|| Self(self.0.slice(prefix.len()..)))
    }

    /// The text on each side of the first `marker`, which must start with punctuation.
    pub(crate) fn split_once(&self, marker: &str) -> Option<(Self, Self)> {
        let at = memchr::memmem::find(&self.0, marker.as_bytes())?;
        Some((Self(self.0.slice(..at)), Self(self.0.slice(at + marker.len()..))))
    }

    /// Cuts off a last `\uD8xx`, whose other half is yet to come.
    pub(crate) fn split_off_open_surrogate(&mut self) -> Option<Self> {
        let at = self.0.len().checked_sub(6)?;
        (half_at(&self.0, at) == Some(Half::First)).then(|| Self(self.0.split_off(at)))
    }
}

/// Reads a string as bytes, where serde_json spells a lone surrogate in three of them.
struct Lossy;

impl Visitor<'_> for Lossy {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            if chunk.invalid() == [0xED] {
                text.push(char::REPLACEMENT_CHARACTER);
            }
        }
        Ok(text)
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        let quoted = Bytes::from(serde_json::to_vec(text).expect("a string serialises"));
        Self(quoted.slice(1..quoted.len() - 1))
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        same_bytes(&self.0, &other.0) || self.to_str() == other.to_str()
    }
}

impl PartialEq<str> for Text {
    fn eq(&self, other: &str) -> bool {
        self.to_str() == other
    }
}

impl fmt::Display for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.to_str())
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "\"{}\"", String::from_utf8_lossy(&self.0))
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Json([b"\"", &self.0[..], b"\""].concat().into()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let inside = raw.get().strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let inside = inside.ok_or_else(|| D::Error::custom("expected a string"))?;
        Ok(Self(Bytes::copy_from_slice(inside.as_bytes())))
    }
}

/// Any valid JSON value, as it was spelled.
#[derive(Clone, Eq)]
pub struct Json(Bytes);

impl Json {
    /// `valid` must be one JSON value.
    pub(crate) fn from_valid(valid: impl Into<Bytes>) -> Self {
        Self(valid.into())
    }

    /// The object that `text` spells, if it spells one.
    pub fn object_in(text: &Text) -> Option<Self> {
        let text = text.to_str();
        let text = text.trim_ascii();
        (text.starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok())
            .then(|| Self(Bytes::copy_from_slice(text.as_bytes())))
    }

    pub(crate) fn into_bytes(self) -> Bytes {
        self.0
    }

    /// The same value, fit for an event or a line of JSONL. A raw line end is only ever spacing.
    #[must_use]
    pub fn on_one_line(self) -> Self {
        if memchr::memchr2(b'\n', b'\r', &self.0).is_none() {
            return self;
        }
        Self(self.0.iter().copied().filter(|byte| !b"\r\n".contains(byte)).collect())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_slice(&self.0)
    }

    /// A string that spells this value.
    pub fn to_text(&self) -> Text {
        Text::from(&*String::from_utf8_lossy(&self.0))
    }
}

impl From<&serde_json::Value> for Json {
    fn from(value: &serde_json::Value) -> Self {
        Self(value.to_string().into())
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        same_bytes(&self.0, &other.0)
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&String::from_utf8_lossy(&self.0))
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.parse::<&RawValue>().map_err(S::Error::custom)?.serialize(serializer)
    }
}

fn same_bytes(one: &[u8], other: &[u8]) -> bool {
    std::ptr::eq(one, other) || one == other
}
