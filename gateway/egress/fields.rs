//! Forces top-level fields on a JSON request. Every other field keeps its bytes and its place.

use std::fmt;

use bytes::Bytes;
use rollway_wire::{Api, Call, Error, Fields, Request, Settled};
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

/// Applies the upstream's `set`, and the session's over it.
pub(super) fn apply(request: &Request, upstream: &Fields) -> Result<Bytes, Error> {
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
    let mut parser = serde_json::Deserializer::from_slice(request.body());
    let rewritten =
        parser.deserialize_map(Rewrite { forced: &forced, capacity: request.body().len() + 256 });
    match rewritten.and_then(|body| parser.end().map(|()| body)) {
        Ok(body) => Ok(body.into()),
        // Passing it on would let an agent sample as it likes from a more lenient server.
        Err(error) if samples => Err(Error::bad_request(
            "invalid_json",
            format!("the request is not a JSON object: {error}"),
        )),
        Err(_) => Ok(request.body().clone()),
    }
}

struct Rewrite<'a> {
    forced: &'a [(&'a String, &'a Value)],
    capacity: usize,
}

impl<'de> Visitor<'de> for Rewrite<'_> {
    type Value = Vec<u8>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Vec<u8>, A::Error> {
        let mut out = Vec::with_capacity(self.capacity);
        out.push(b'{');
        let mut write = |name: &str, json: &str| {
            out.extend((out.len() > 1).then_some(b','));
            out.extend_from_slice(Value::from(name).to_string().as_bytes());
            out.push(b':');
            out.extend_from_slice(json.as_bytes());
        };
        while let Some((name, value)) = fields.next_entry::<String, &RawValue>()? {
            if !self.forced.iter().any(|(forced, _)| same_setting(forced, &name)) {
                write(&name, value.get());
            }
        }
        for (name, value) in self.forced.iter().filter(|(_, value)| !value.is_null()) {
            write(name, &value.to_string());
        }
        out.push(b'}');
        Ok(out)
    }
}

/// Engines prefer `max_completion_tokens`, so an agent's would beat a forced `max_tokens`.
fn same_setting(forced: &str, asked: &str) -> bool {
    forced == asked || forced == "max_tokens" && asked == "max_completion_tokens"
}
