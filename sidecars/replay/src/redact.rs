//! Masks what matches a pattern in an exported trajectory, and leaves it a snapshot that replays.
//!
//! A pattern sees text as a person would: with JSON's escapes undone at every depth, and with the
//! deltas of a stream joined, since a model spells a name over several of them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::str::FromStr;

use regex::Regex;
use rollway_wire::Request;
use rollway_wire::form::Text;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::strings::{closing_quote, escape};

const MASK: &str = "[redacted]";
/// JSON in a string in JSON: a tool's result, say. Below this depth it is searched as plain text.
const MAX_NESTING: usize = 8;
/// Fields of a trajectory that hold rollway's own words and times.
const OWN_FIELDS: [&str; 8] =
    ["state", "method", "path", "outcome", "mode", "content_type", "started_at", "ended_at"];
/// Fields of a reply that spell its text or its prompt again, a token at a time.
const TOKEN_FIELDS: [&str; 4] = ["logprobs", "token_ids", "prompt_token_ids", "prompt_logprobs"];

/// A regular expression.
#[derive(Clone, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Pattern(Regex);

impl FromStr for Pattern {
    type Err = String;

    fn from_str(pattern: &str) -> Result<Self, String> {
        let regex = Regex::new(pattern).map_err(|error| error.to_string())?;
        match regex.is_match("") {
            true => Err("the pattern matches even an empty text; use + in place of *".into()),
            false => Ok(Self(regex)),
        }
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        pattern.parse()
    }
}

pub struct Redactor(Vec<Pattern>);

impl Redactor {
    pub fn new(patterns: Vec<Pattern>) -> Self {
        Self(patterns)
    }

    /// One line of `rollway trace`.
    pub fn trajectory<'a>(&self, line: &'a str) -> Cow<'a, str> {
        let mut prompt_was_masked = false;
        let masked = map_strings(line, |key, text| match key? {
            key if OWN_FIELDS.contains(&key) && is_own_word(key, text) => None,
            "request" => {
                let masked = self.body(text);
                prompt_was_masked = masked.is_some();
                masked
            }
            "response" => self.reply(text, prompt_was_masked),
            "request_base64" | "response_base64" => {
                let bytes = data_encoding::BASE64.decode(text.as_bytes()).ok()?;
                let masked = self.plain(&String::from_utf8_lossy(&bytes))?;
                Some(data_encoding::BASE64.encode(masked.as_bytes()))
            }
            _ => self.text(text, 0),
        });
        masked.map_or(line.into(), Cow::Owned)
    }

    /// The request as it would stand in a snapshot with the same patterns.
    pub(crate) fn request<'a>(&self, request: &'a Request) -> Cow<'a, Request> {
        let text = str::from_utf8(request.body()).ok().filter(|_| !self.0.is_empty());
        let mut masked = Cow::Borrowed(request);
        if let Some(body) = text.and_then(|text| self.body(text)) {
            *masked.to_mut().body_mut() = body.into();
        }
        let query = request.uri().query().and_then(|query| self.text(query, 0));
        let path = request.uri().path();
        if let Some(uri) = query.and_then(|query| format!("{path}?{query}").parse().ok()) {
            *masked.to_mut().uri_mut() = uri;
        }
        masked
    }

    /// This and the methods below give None when nothing matches.
    fn body(&self, body: &str) -> Option<String> {
        match is_json(body) {
            true => map_strings(body, |key, text| key.and_then(|_| self.text(text, 0))),
            false => self.plain(body),
        }
    }

    fn reply(&self, reply: &str, prompt_was_masked: bool) -> Option<String> {
        if is_json(reply) {
            let masked = self.body(reply).or_else(|| prompt_was_masked.then(|| reply.into()))?;
            let Ok(mut whole) = serde_json::from_str(&masked) else { return Some(masked) };
            return Some(if drop_tokens(&mut whole) { whole.to_string() } else { masked });
        }
        let lines: Vec<_> = reply.split_inclusive('\n').collect();
        let event_in = |line: &&str| serde_json::from_str(line.strip_prefix("data:")?).ok();
        let recorded: Vec<Option<Value>> = lines.iter().map(event_in).collect();
        let mut events = recorded.clone();
        self.mask_deltas(events.iter_mut().flatten());

        let spell = |events: &[Option<Value>]| -> String {
            let spell_line = |((line, event), recorded): ((&&str, &Option<Value>), _)| {
                let end = &line[line.trim_end().len()..];
                match event {
                    Some(changed) if event != recorded => {
                        let data = changed.to_string();
                        format!("data: {}{end}", self.body(&data).unwrap_or(data))
                    }
                    Some(_) => self
                        .body(&line["data:".len()..])
                        .map_or(line.to_string(), |data| format!("data:{data}")),
                    None => self.plain(line).unwrap_or(line.to_string()),
                }
            };
            lines.iter().zip(events).zip(&recorded).map(spell_line).collect()
        };
        (prompt_was_masked || spell(&events) != reply).then(|| {
            events.iter_mut().flatten().for_each(|event| _ = drop_tokens(event));
            spell(&events)
        })
    }

    /// Masks each run of deltas as one text, and deals the result out to the same events.
    fn mask_deltas<'a>(&self, events: impl Iterator<Item = &'a mut Value>) {
        let mut runs = HashMap::new();
        events.for_each(|event| gather_deltas(event, String::new(), false, &mut runs));
        for pieces in runs.into_values() {
            let joined: String = pieces.iter().map(|piece| piece.as_str()).collect();
            let Some(masked) = self.text(&joined, 0) else { continue };
            let (mut rest, last) = (masked.as_str(), pieces.len() - 1);
            for (number, piece) in pieces.into_iter().enumerate() {
                let len = if number == last { rest.len() } else { piece.len() };
                let (taken, left) = rest.split_at(rest.floor_char_boundary(len));
                (*piece, rest) = (taken.into(), left);
            }
        }
    }

    fn text(&self, text: &str, nesting: usize) -> Option<String> {
        // String by string first, so that a greedy pattern does not eat a tool call's syntax.
        let nested = (nesting < MAX_NESTING && (is_json(text) || text.contains("\\u")))
            .then(|| map_strings(text, |_, inner| self.text(inner, nesting + 1)))
            .flatten();
        self.plain(nested.as_deref().unwrap_or(text)).or(nested)
    }

    fn plain(&self, text: &str) -> Option<String> {
        let masks: Vec<_> = text.match_indices(MASK).map(|(at, _)| at..at + MASK.len()).collect();
        let is_new = |found: &Range<usize>| {
            let mask = masks.get(masks.partition_point(|mask| mask.end < found.end));
            !found.is_empty() && mask.is_none_or(|mask| found.start < mask.start)
        };
        let found = self.0.iter().flat_map(|pattern| pattern.0.find_iter(text));
        let mut found: Vec<_> = found.map(|found| found.range()).filter(is_new).collect();
        found.sort_by_key(|range| range.start);
        let (mut masked, mut done) = (String::new(), 0);
        for range in found {
            if range.start >= done {
                masked.extend([&text[done..range.start], MASK]);
            }
            done = done.max(range.end);
        }
        (done > 0).then(|| masked + &text[done..])
    }
}

/// A session's `meta` may have a field of the same name, with a user's text in it.
fn is_own_word(key: &str, text: &str) -> bool {
    match key {
        "path" => text.starts_with("/v1/"),
        "content_type" => text.starts_with("application/json") || text.starts_with("text/event-"),
        "started_at" | "ended_at" => text.bytes().all(|byte| b"0123456789-:.TZ".contains(&byte)),
        _ => "GET POST ok error cut cancelled live proxy socks mock replay blocked open finished \
              aborted expired"
            .split(' ')
            .any(|word| word == text),
    }
}

fn is_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Replaces strings in `json`, and keeps every other byte. `change` gets None with a key, and with
/// a value the key before it.
fn map_strings(
    json: &str,
    mut change: impl FnMut(Option<&str>, &str) -> Option<String>,
) -> Option<String> {
    let (mut changed, mut done, mut at, mut last_key) = (String::new(), 0, 0, "");
    while let Some(start) = json[at..].find('"').map(|quote| at + quote + 1) {
        let Some(len) = closing_quote(&json.as_bytes()[start..]) else { break };
        at = start + len + 1;
        let is_key = json[at..].trim_start().starts_with(':');
        if is_key {
            last_key = &json[start..at - 1];
        }
        // `Text` takes a lone surrogate too.
        let Ok(text) = serde_json::from_str::<Text>(&json[start - 1..at]) else { continue };
        if let Some(text) = change((!is_key).then_some(last_key), &text.to_str()) {
            changed.extend([&json[done..start], &String::from_utf8_lossy(&escape(&text))]);
            done = at - 1;
        }
    }
    (done > 0).then(|| changed + &json[done..])
}

/// Files each string under a `delta` by its path, with the indexes that tell parts apart.
fn gather_deltas<'a>(
    value: &'a mut Value,
    mut path: String,
    is_delta: bool,
    runs: &mut HashMap<String, Vec<&'a mut String>>,
) {
    match value {
        Value::String(piece) if is_delta => runs.entry(path).or_default().push(piece),
        Value::Array(items) => {
            items.iter_mut().for_each(|item| gather_deltas(item, path.clone(), is_delta, runs));
        }
        Value::Object(fields) => {
            let indexes = fields.iter().filter(|(key, _)| key.ends_with("index"));
            path.extend(indexes.map(|(key, index)| format!("[{key}={index}]")));
            for (key, inner) in
                fields.iter_mut().filter(|(key, _)| !matches!(key.as_str(), "type" | "role"))
            {
                // A legacy completion's pieces are its choices' `text`.
                let is_piece = key == "delta" || key == "text" && path.starts_with(".choices");
                gather_deltas(inner, format!("{path}.{key}"), is_delta || is_piece, runs);
            }
        }
        _ => {}
    }
}

/// Says whether there were any.
fn drop_tokens(value: &mut Value) -> bool {
    let drop_in_field = |(key, inner): (&String, &mut Value)| match inner {
        _ if !TOKEN_FIELDS.contains(&key.as_str()) => drop_tokens(inner),
        Value::Array(tokens) => !std::mem::take(tokens).is_empty(),
        _ => !inner.take().is_null(),
    };
    match value {
        Value::Array(items) => items.iter_mut().map(drop_tokens).filter(|&had| had).count() > 0,
        Value::Object(fields) => {
            fields.iter_mut().map(drop_in_field).filter(|&had| had).count() > 0
        }
        _ => false,
    }
}
