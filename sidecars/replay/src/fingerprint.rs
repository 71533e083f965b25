//! A hash of a request as JSON: the order of keys, spacing and spelling do not count.
//!
//! It reads a body as a snapshot holds it, escaped inside a string, so nothing is copied. Each
//! message and tool that the last request had in the same place costs only a comparison.

use std::collections::HashMap;

use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use crate::ignore::{Ignore, Scope};
use crate::strings::{backslashes_before, escape, respell_twice, unescape};

const MAX_DEPTH: usize = 256;
const QUOTE: &[u8] = b"\\\"";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fingerprint {
    pub whole: u128,
    /// Of `messages` or `input` alone, to find the nearest call to a request that misses.
    pub conversation: Option<u128>,
}

/// Remembers the last value of each top-level field, or of each of its items if it is a list.
#[derive(Default)]
pub struct Fingerprinter {
    last: HashMap<u128, Vec<Known>>,
}

#[derive(Clone, Default)]
struct Known {
    escaped: Vec<u8>,
    hash: u128,
}

#[derive(Clone, Copy)]
enum Kind {
    String,
    Word,
    List,
    Object,
    NotJson,
}

impl Fingerprinter {
    pub fn of_escaped(&mut self, escaped: &[u8], ignore: &Ignore) -> Fingerprint {
        self.of_json(escaped, ignore).unwrap_or_else(|| {
            // Some writers escape even quotes as \u0022.
            let usual = unescape(escaped).map_or(escaped.into(), |text| escape(&text));
            let as_text = || Fingerprint { whole: hash(Kind::NotJson, &usual), conversation: None };
            self.of_json(&usual, ignore).unwrap_or_else(as_text)
        })
    }

    pub fn of_body(&mut self, body: &[u8], ignore: &Ignore) -> Fingerprint {
        let escaped = match str::from_utf8(body) {
            Ok(text) => escape(text),
            Err(_) => data_encoding::BASE64.encode(body).into(),
        };
        self.of_escaped(&escaped, ignore)
    }

    fn of_json(&mut self, escaped: &[u8], ignore: &Ignore) -> Option<Fingerprint> {
        let mut walk = Walk { rest: escaped, ignore };
        let mut conversation = None;
        let whole = walk.object(ignore.root(), |walk, key, scope| {
            let known = self.last.entry(xxh3_128(key)).or_default();
            let value = match walk.starts_with(b"[") {
                true => walk.list(scope, |walk, at, scope| walk.recall(known, at + 1, scope)),
                false => walk.recall(known, 0, scope),
            }?;
            if matches!(key, b"messages" | b"input") {
                conversation = Some(value);
            }
            Some(value)
        });
        // Keys come from the request, so their number is bounded here.
        if self.last.len() > 1024 {
            self.last.clear();
        }
        walk.skip_space();
        walk.rest.is_empty().then_some(Fingerprint { whole: whole?, conversation })
    }
}

fn hash(kind: Kind, bytes: &[u8]) -> u128 {
    xxh3_128_with_seed(bytes, kind as u64)
}

fn pair(kind: Kind, first: u128, second: u128) -> u128 {
    hash(kind, [first.to_le_bytes(), second.to_le_bytes()].as_flattened())
}

/// Each method gives None if the text is not JSON.
struct Walk<'a> {
    rest: &'a [u8],
    ignore: &'a Ignore,
}

impl<'a> Walk<'a> {
    fn recall(&mut self, known: &mut Vec<Known>, place: usize, scope: Scope) -> Option<u128> {
        if known.len() <= place {
            known.resize(place + 1, Known::default());
        }
        let (known, start) = (&mut known[place], self.skip_space());
        // A number that starts with the last one is not the same number.
        let is_closed = matches!(known.escaped.last(), Some(b'}' | b']' | b'"'));
        if is_closed && self.eat(&known.escaped) {
            return Some(known.hash);
        }
        known.hash = self.value(scope)?;
        known.escaped.clear();
        known.escaped.extend_from_slice(&start[..start.len() - self.rest.len()]);
        Some(known.hash)
    }

    fn value(&mut self, scope: Scope) -> Option<u128> {
        match self.skip_space().first().filter(|_| scope.depth <= MAX_DEPTH)? {
            b'{' => self.object(scope, |walk, _, scope| walk.value(scope)),
            b'[' => self.list(scope, |walk, _, scope| walk.value(scope)),
            b'\\' => Some(hash(Kind::String, &respell_twice(self.string()?))),
            _ => self.word(),
        }
    }

    fn object(
        &mut self,
        scope: Scope,
        mut value: impl FnMut(&mut Self, &[u8], Scope) -> Option<u128>,
    ) -> Option<u128> {
        let mut sum = 0_u128;
        self.members(b"{", b"}", |walk, _| {
            let key = respell_twice(walk.string()?);
            walk.eat(b":").then_some(())?;
            match walk.ignore.field(scope, &key) {
                Some(inner) => {
                    let field = pair(Kind::Object, xxh3_128(&key), value(walk, &key, inner)?);
                    sum = sum.wrapping_add(field);
                }
                None => walk.pass_over(scope)?,
            }
            Some(())
        })?;
        Some(pair(Kind::Object, sum, 0))
    }

    fn list(
        &mut self,
        scope: Scope,
        mut value: impl FnMut(&mut Self, usize, Scope) -> Option<u128>,
    ) -> Option<u128> {
        let mut chain = hash(Kind::List, b"");
        self.members(b"[", b"]", |walk, index| {
            match walk.ignore.item(scope, index) {
                Some(inner) => chain = pair(Kind::List, chain, value(walk, index, inner)?),
                None => walk.pass_over(scope)?,
            }
            Some(())
        })?;
        Some(chain)
    }

    fn pass_over(&mut self, scope: Scope) -> Option<()> {
        self.value(scope.below_every_path()).map(drop)
    }

    fn members(
        &mut self,
        open: &[u8],
        close: &[u8],
        mut member: impl FnMut(&mut Self, usize) -> Option<()>,
    ) -> Option<()> {
        self.eat(open).then_some(())?;
        let mut index = 0;
        while !self.eat(close) {
            (index == 0 || self.eat(b",")).then_some(())?;
            member(self, index)?;
            index += 1;
        }
        Some(())
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        self.eat(QUOTE).then_some(())?;
        // One backslash is the snapshot's own, and each of the body's takes two more.
        let mut quotes = memchr::memchr_iter(b'"', self.rest);
        let end = quotes.find(|&at| backslashes_before(self.rest, at) % 4 == 1)?;
        let inside = &self.rest[..end - 1];
        self.rest = &self.rest[end + 1..];
        Some(inside)
    }

    fn word(&mut self) -> Option<u128> {
        let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let (word, rest) = self.rest.split_at(self.rest.iter().take_while(is_part).count());
        self.rest = rest;
        Some(match word {
            b"true" | b"false" | b"null" => hash(Kind::Word, word),
            _ => hash(Kind::Word, usual_number(str::from_utf8(word).ok()?)?.as_bytes()),
        })
    }

    fn starts_with(&mut self, start: &[u8]) -> bool {
        self.skip_space().starts_with(start)
    }

    fn eat(&mut self, start: &[u8]) -> bool {
        self.skip_space().strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn skip_space(&mut self) -> &'a [u8] {
        while let [b' ', rest @ ..] | [b'\\', b'n' | b'r' | b't', rest @ ..] = self.rest {
            self.rest = rest;
        }
        self.rest
    }
}

/// One spelling for `1`, `1.0` and `1e0`, which keeps every digit of a long seed.
pub fn usual_number(spelled: &str) -> Option<String> {
    let whole = spelled.parse::<i128>().map(|number| number.to_string());
    whole.or_else(|_| spelled.parse::<f64>().map(|number| (number + 0.0).to_string())).ok()
}
