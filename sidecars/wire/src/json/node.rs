//! Walks JSON that serde_json has validated. A wrong field is reported by its path.

use std::fmt::Display;
use std::str::FromStr;

use bytes::Bytes;
use serde_json::value::RawValue;

use super::{Json, Text};

/// Why a body could not be read. It names the field.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

pub type Parsed<T> = Result<T, Invalid>;

/// One valid JSON value.
pub struct Doc {
    bytes: Bytes,
    /// The path of the value in its body.
    name: String,
}

impl Doc {
    pub fn parse(bytes: Bytes) -> Parsed<Self> {
        let raw = serde_json::from_slice::<&RawValue>(&bytes);
        let raw = raw.map_err(|error| Invalid(format!("the JSON is malformed: {error}")))?;
        Ok(Self::named(bytes.slice_ref(raw.get().as_bytes()), String::new()))
    }

    /// `valid` must be one JSON value, with no space around it.
    pub fn named(valid: Bytes, name: String) -> Self {
        Self { bytes: valid, name }
    }

    pub fn root(&self) -> Node<'_> {
        Node { doc: self, raw: &self.bytes }
    }
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    doc: &'a Doc,
    raw: &'a [u8],
}

impl<'a> Node<'a> {
    pub fn is_null(self) -> bool {
        self.raw == b"null"
    }

    pub fn is_string(self) -> bool {
        self.raw.starts_with(b"\"")
    }

    pub fn is_list(self) -> bool {
        self.raw.starts_with(b"[")
    }

    pub fn is_object(self) -> bool {
        self.raw.starts_with(b"{")
    }

    /// Whether this says no more than leaving it out would: false, zero or empty.
    pub fn is_blank(self) -> bool {
        matches!(self.raw, b"null" | b"false" | b"0" | b"0.0" | b"\"\"" | b"[]" | b"{}")
    }

    pub fn json(self) -> Json {
        Json::from_valid(self.doc.bytes.slice_ref(self.raw))
    }

    pub fn text(self) -> Parsed<Text> {
        Ok(Text::from_escaped(self.doc.bytes.slice_ref(self.inside()?)))
    }

    /// A string that is one of an API's own words, and so holds no escapes.
    pub fn word(self) -> Parsed<&'a str> {
        Ok(str::from_utf8(self.inside()?).unwrap_or_default())
    }

    fn inside(self) -> Parsed<&'a [u8]> {
        match self.raw {
            [b'"', inside @ .., b'"'] => Ok(inside),
            _ => Err(self.invalid("must be a string")),
        }
    }

    pub fn flag(self) -> Parsed<bool> {
        self.scalar().ok_or_else(|| self.invalid("must be true or false"))
    }

    pub fn number(self) -> Parsed<f64> {
        let finite = self.scalar().filter(|number: &f64| number.is_finite());
        finite.ok_or_else(|| self.invalid("must be a number"))
    }

    pub fn count(self) -> Parsed<u64> {
        let whole = |number: &f64| *number >= 0.0 && number.fract() == 0.0;
        let count = self.scalar().or_else(|| Some(self.scalar().filter(whole)? as u64));
        count.ok_or_else(|| self.invalid("must be a whole number, 0 or more"))
    }

    fn scalar<T: FromStr>(self) -> Option<T> {
        str::from_utf8(self.raw).ok()?.parse().ok()
    }

    pub fn list(self) -> Parsed<impl Iterator<Item = Node<'a>>> {
        if self.is_list() { Ok(self.children()) } else { Err(self.invalid("must be a list")) }
    }

    pub fn object(self) -> Parsed<Object<'a>> {
        if !self.is_object() {
            return Err(self.invalid("must be an object"));
        }
        let mut fields = Vec::with_capacity(8);
        let mut children = self.children();
        while let (Some(key), Some(value)) = (children.next(), children.next()) {
            fields.push((key.inside()?, value));
        }
        Ok(Object { node: self, fields })
    }

    /// A list's items, or an object's keys and values in turn.
    fn children(self) -> impl Iterator<Item = Node<'a>> {
        let mut rest = &self.raw[1..self.raw.len() - 1];
        std::iter::from_fn(move || {
            let start = rest.iter().position(|byte| !is_separator(*byte))?;
            let (raw, after) = rest[start..].split_at(length_of_value(&rest[start..]));
            rest = after;
            Some(Node { doc: self.doc, raw })
        })
    }

    pub fn invalid(self, problem: impl Display) -> Invalid {
        match self.path() {
            path if path.is_empty() => Invalid(format!("the body {problem}")),
            path => Invalid(format!("`{path}` {problem}")),
        }
    }

    /// Found by descending from the root, so that only an error pays for it.
    fn path(self) -> String {
        let holds = |node: &Node| node.raw.as_ptr_range().contains(&self.raw.as_ptr());
        let (mut at, mut path) = (self.doc.root(), self.doc.name.clone());
        while !std::ptr::eq(at.raw, self.raw) {
            let children: Vec<_> = at.children().collect();
            let Some(index) = children.iter().position(holds) else { break };
            path = match at.is_list() {
                true => format!("{path}[{index}]"),
                false => member(&path, children[index & !1].word().unwrap_or_default()),
            };
            at = children[index];
        }
        path
    }
}

fn member(path: &str, key: &str) -> String {
    if path.is_empty() { key.into() } else { format!("{path}.{key}") }
}

/// An object in which a null field counts as absent.
pub struct Object<'a> {
    pub node: Node<'a>,
    fields: Vec<(&'a [u8], Node<'a>)>,
}

impl<'a> Object<'a> {
    pub fn get(&self, key: &str) -> Option<Node<'a>> {
        let (_, value) = self.fields.iter().rfind(|(name, _)| *name == key.as_bytes())?;
        (!value.is_null()).then_some(*value)
    }

    /// The field, unless it is false, zero or empty.
    pub fn filled(&self, key: &str) -> Option<Node<'a>> {
        self.get(key).filter(|value| !value.is_blank())
    }

    pub fn need(&self, key: &str) -> Parsed<Node<'a>> {
        let missing = || Invalid(format!("`{}` is required", member(&self.node.path(), key)));
        self.get(key).ok_or_else(missing)
    }

    pub fn maybe<T>(&self, key: &str, read: fn(Node<'a>) -> Parsed<T>) -> Parsed<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub fn text(&self, key: &str) -> Parsed<Text> {
        self.need(key)?.text()
    }

    pub fn text_or_empty(&self, key: &str) -> Parsed<Text> {
        Ok(self.maybe(key, Node::text)?.unwrap_or_default())
    }

    /// The items of a list that may be absent.
    pub fn items(&self, key: &str) -> Parsed<impl Iterator<Item = Node<'a>> + use<'a>> {
        Ok(self.get(key).map(Node::list).transpose()?.into_iter().flatten())
    }

    /// The fields that are not null, less those named in `known`.
    pub fn others(&self, known: &[&str]) -> impl Iterator<Item = (&'a str, Node<'a>)> {
        let named = self
            .fields
            .iter()
            .map(|(key, value)| (str::from_utf8(key).unwrap_or_default(), *value));
        named.filter(|(key, value)| !value.is_null() && !known.contains(key))
    }

    pub fn kind(&self) -> Parsed<&'a str> {
        self.need("type")?.word()
    }
}

fn is_separator(byte: u8) -> bool {
    matches!(byte, b',' | b':' | b' ' | b'\n' | b'\r' | b'\t')
}

/// The length of the valid value that `json` starts with.
fn length_of_value(json: &[u8]) -> usize {
    let (mut at, mut depth) = (0, 0_usize);
    while let Some(&byte) = json.get(at) {
        at += 1;
        match byte {
            b'"' => at = end_of_string(json, at),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ if depth > 0 => {}
            _ => return json.iter().position(|byte| is_separator(*byte)).unwrap_or(json.len()),
        }
        if depth == 0 {
            break;
        }
    }
    at
}

/// Where the string ends whose inside starts at `from`.
fn end_of_string(json: &[u8], from: usize) -> usize {
    let is_closing = |&at: &usize| {
        json[from..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0
    };
    let quotes = memchr::memchr_iter(b'"', &json[from..]);
    quotes.map(|at| from + at).find(is_closing).map_or(json.len(), |at| at + 1)
}
