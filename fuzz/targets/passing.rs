//! What looks at bytes as they pass: the watch on a reply's end, the bound on gRPC messages, the
//! readers of engines' events, and the masking of an export.

#![no_main]

#[allow(dead_code)]
#[path = "../../gateway/tunnel/large.rs"]
mod large;

use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use libfuzzer_sys::fuzz_target;
use rollway_replay::Redactor;
use rollway_wire::{Api, ReplyWatch, body};
use serde_json::{Value, json};

const NAME: &str = "Ann";
static EXPORT: LazyLock<Redactor> = LazyLock::new(|| Redactor::new(vec![NAME.parse().unwrap()]));

fuzz_target!(|input: &[u8]| {
    let chunks: Vec<_> = input.chunks(1 + input.len() % 61).map(Bytes::copy_from_slice).collect();
    Api::ALL.into_iter().for_each(|api| watch(api, input, &chunks));

    let messages = large::bounded(body::stream(stream::iter(chunks.into_iter().map(Ok))));
    assert_eq!(body::collect(messages).now_or_never().unwrap().unwrap(), input);

    let events: Vec<_> = input.split(|&byte| byte == b'\n').collect();
    for (ids, logprobs) in rollway_tito::read_events(&events) {
        assert_eq!(ids, logprobs, "an id has no logprob");
    }
    export(&String::from_utf8_lossy(input));
});

/// The agent gets the upstream's bytes in their order, and all of them unless the reply ends early.
fn watch(api: Api, input: &[u8], chunks: &[Bytes]) {
    let (mut watch, mut handed) = (ReplyWatch::new(api.path()), Vec::new());
    watch.head(&http::Response::new(()).into_parts().0);
    for chunk in chunks {
        let (ready, ending) = watch.push(chunk.clone()).unwrap();
        handed.extend(ready);
        assert!(input.starts_with(&handed));
        if ending.is_some() {
            return;
        }
    }
    if let Some((rest, _)) = watch.close(&handed) {
        assert_eq!([&handed[..], &rest].concat(), input);
    }
}

fn export(text: &str) {
    let line = json!({"meta": text, "calls": [{"request": text, "response": text}]}).to_string();
    let masked: Value = serde_json::from_str(&EXPORT.trajectory(&line)).expect("it is still JSON");
    assert!(!masked["meta"].as_str().unwrap().contains(NAME), "the name is left in {masked}");
}
