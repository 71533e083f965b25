//! Walks a request, so that what is already known can be stepped over and not parsed.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Invalid, Parsed};
use crate::nesting;

fn not_an_object() -> Invalid {
    Invalid("the body must be a JSON object".into())
}

/// The rest of a body that is not yet known to be valid.
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn peek(&mut self) -> Option<u8> {
        while let [b' ' | b'\t' | b'\n' | b'\r', rest @ ..] = self.0 {
            self.0 = rest;
        }
        self.0.first().copied()
    }

    pub fn skip(&mut self, expected: &[u8]) -> bool {
        self.peek();
        self.0.strip_prefix(expected).map(|rest| self.0 = rest).is_some()
    }

    fn eat(&mut self, byte: u8) -> bool {
        self.skip(&[byte])
    }

    pub fn value(&mut self) -> Parsed<&'a [u8]> {
        self.peek();
        let raw = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_slice(self.0));
        let (value, rest) = self.0.split_at(raw.map_err(|_| not_an_object())?.get().len());
        self.0 = rest;
        // Forward's check can be crept past, over several requests.
        nesting::check(value, value).map_err(|error| Invalid(error.message))?;
        Ok(value)
    }

    /// Calls `read` with the key of each member of the object that is all of the body.
    pub fn members(
        mut self,
        mut read: impl FnMut(&'a [u8], &mut Self) -> Parsed<()>,
    ) -> Parsed<()> {
        self.each(b'{', b'}', |cursor| match cursor.value()? {
            key @ [b'"', ..] if cursor.eat(b':') => read(key, cursor),
            _ => Err(not_an_object()),
        })?;
        self.peek().map_or(Ok(()), |_| Err(not_an_object()))
    }

    /// Calls `read` at each member of a list or an object.
    pub fn each(
        &mut self,
        open: u8,
        close: u8,
        mut read: impl FnMut(&mut Self) -> Parsed<()>,
    ) -> Parsed<()> {
        let mut before = open;
        while self.eat(before) {
            if before == open && self.eat(close) {
                return Ok(());
            }
            read(self)?;
            if self.eat(close) {
                return Ok(());
            }
            before = b',';
        }
        Err(not_an_object())
    }
}
