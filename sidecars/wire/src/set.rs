//! Forces top-level fields on a JSON request. Every other field keeps its bytes and its place.

use std::collections::HashMap;

use bytes::Bytes;
use serde_json::Value;

use crate::json::{Cursor, Doc, Invalid, Parsed};
use crate::{Api, Call, Error, Fields, Request, SessionState, Settled};

/// Applies the upstream's `set`, and the session's over it.
pub fn apply(request: &Request, upstream: &Fields) -> Result<Bytes, Error> {
    let session = Call::of(request).map(|call| call.session().set());
    let path = request.uri().path();
    let samples = Api::of_path(path).is_some() || path == "/v1/completions";
    // These refuse sampling fields, but must still reach the same model.
    let model_only = matches!(path, "/v1/messages/count_tokens" | "/v1/embeddings");
    let overridden = |name: &String| session.is_some_and(|session| session.contains_key(name));
    let forced: Vec<_> = (upstream.iter().filter(|(name, _)| !overridden(name)))
        .chain(session.into_iter().flatten())
        .filter(|(name, _)| !model_only || *name == "model")
        .collect();
    if forced.is_empty() || request.extensions().get::<Settled>().is_some() {
        return Ok(request.body().clone());
    }
    let rewrite = |last: &mut LastRequest| last.rewrite(request.body(), &forced);
    let rewritten = match Call::of(request) {
        Some(call) => call.with_state(rewrite),
        None => rewrite(&mut LastRequest::default()),
    };
    match rewritten {
        Ok(body) => Ok(body.into()),
        // Passing it on would let an agent choose as it likes at a more lenient server.
        Err(invalid) if samples || model_only => {
            let Invalid(why) = Doc::parse(request.body().clone()).err().unwrap_or(invalid);
            Err(Error::bad_request(
                "invalid_json",
                format!("the request is not a JSON object: {why}"),
            ))
        }
        Err(_) => Ok(request.body().clone()),
    }
}

/// Items smaller than this are parsed again, so that what is kept stays smaller than the request.
const MIN_KEPT: usize = 64;

/// By a field's name, its value or each item of it, with the item's place. A session's next
/// request repeats most of them, and comparing costs a twentieth of parsing.
#[derive(Default)]
struct LastRequest(HashMap<String, Items>);

impl SessionState for LastRequest {
    const TOPIC: &'static str = "set";

    fn apply(&mut self, _: Bytes) {}
}

impl LastRequest {
    fn rewrite(&mut self, body: &Bytes, forced: &[(&String, &Value)]) -> Parsed<Vec<u8>> {
        let mut last = std::mem::take(&mut self.0);
        let mut out = Vec::with_capacity(body.len() + 256);
        out.push(b'{');
        let mut write = |key: &[u8], json: &[u8]| {
            out.extend((out.len() > 1).then_some(b','));
            [key, b":", json].iter().for_each(|bytes| out.extend_from_slice(bytes));
        };
        Cursor(body).members(|key, cursor| {
            let name: String =
                serde_json::from_slice(key).map_err(|error| Invalid(error.to_string()))?;
            let (json, items) = value(cursor, body, last.remove(&name).unwrap_or_default())?;
            if !forced.iter().any(|(forced, _)| same_setting(forced, &name)) {
                write(key, json);
            }
            self.0.extend(Some((name, items)).filter(|(_, items)| !items.is_empty()));
            Ok(())
        })?;
        for (name, value) in forced.iter().filter(|(_, value)| !value.is_null()) {
            write(Value::from(name.as_str()).to_string().as_bytes(), value.to_string().as_bytes());
        }
        out.push(b'}');
        Ok(out)
    }
}

type Items = Vec<(usize, Bytes)>;

/// Reads a field's value, and steps over the items that are `known` in their places.
fn value<'a>(cursor: &mut Cursor<'a>, body: &Bytes, known: Items) -> Parsed<(&'a [u8], Items)> {
    let read_since = |from: &'a [u8], cursor: &Cursor| &from[..from.len() - cursor.0.len()];
    let (mut known, mut items, mut place) = (known.into_iter().peekable(), Items::new(), 0);
    let mut item = |cursor: &mut Cursor<'a>| {
        // A number is left out: it could be the start of a longer one.
        let ends_itself = matches!(cursor.peek(), Some(b'{' | b'[' | b'"'));
        let from = cursor.0;
        if !known.next_if(|(at, _)| *at == place).is_some_and(|(_, json)| cursor.skip(&json)) {
            cursor.value()?;
        }
        let json = read_since(from, cursor);
        items
            .extend((ends_itself && json.len() >= MIN_KEPT).then(|| (place, body.slice_ref(json))));
        place += 1;
        Ok(())
    };
    let (is_list, from) = (cursor.peek() == Some(b'['), cursor.0);
    if is_list { cursor.each(b'[', b']', item) } else { item(cursor) }?;
    Ok((read_since(from, cursor), items))
}

/// Engines prefer `max_completion_tokens`, so an agent's would beat a forced `max_tokens`.
/// Servers in Go, such as Ollama, ignore the case of a name.
fn same_setting(forced: &str, asked: &str) -> bool {
    let is_asked = |name: &str| name.eq_ignore_ascii_case(asked);
    is_asked(forced) || forced == "max_tokens" && is_asked("max_completion_tokens")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_last_request_held_changes_nothing_in_the_next() {
        let (long, digits) = (format!("\"{}\"", "x".repeat(99)), "1".repeat(99));
        let bodies = [
            format!(r#"{{"a":[{long}, {digits}],"b":{long},"model":"m"}}"#),
            format!(r#"{{"a":[{long}, {digits}2],"mod\u0065l":1,"b":[{long}]}}"#),
            format!(r#"{{"a":[{long}{long}]}}"#),
            format!(r#"{{"a":{long},"a":[[{long}]],"b":{long}"#),
            format!(r#" {{ "a" : [ 1 , {long} ] , "b" : {{"model":{long}}} }} "#),
        ];
        let (name, forced) = ("model".to_owned(), Value::from("ours"));
        for (first, second) in bodies.iter().flat_map(|a| bodies.iter().map(move |b| (a, b))) {
            let mut last = LastRequest::default();
            let _ = last.rewrite(&first.clone().into(), &[(&name, &forced)]);
            let rewritten = last.rewrite(&second.clone().into(), &[(&name, &forced)]).ok();
            let wanted = serde_json::from_str::<Fields>(second).ok().map(|mut fields| {
                fields.insert(name.clone(), forced.clone());
                fields
            });
            assert_eq!(rewritten.map(|body| serde_json::from_slice(&body).unwrap()), wanted);
        }
    }
}
