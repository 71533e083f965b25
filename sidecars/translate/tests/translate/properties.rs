//! What holds for any stream and any conversation.

use bytes::Bytes;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use rollway_translate::Engine;
use rollway_wire::Api;
use serde_json::{Value, json};

use crate::golden::{directions, input};
use crate::harness::*;

fn run<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(work)
}

fn translated((caller, upstream): (Api, Api), cut: Vec<Bytes>) -> String {
    let rig = Rig::new(upstream, Engine::Generic, move |_| packets(cut.clone()));
    steady(&run(rig.ask(caller, hello(caller, json!({"stream": true})))).text)
}

fn sent(caller: Api, upstream: Api, request: &Value) -> Value {
    let rig = Rig::new(upstream, Engine::Generic, says_ok);
    run(rig.ask(caller, request));
    rig.sent()
}

fn text() -> impl Strategy<Value = String> {
    "[a-z][a-z \"\\\\\n\t{}é水🦀]{0,12}"
}

/// A Chat conversation in the form that translate writes, with only what all three APIs can hold.
fn conversation() -> impl Strategy<Value = Value> {
    let calls = prop::collection::vec((text(), text()), 0..3);
    let turn = (text(), any::<bool>(), text(), calls);
    (text(), prop::collection::vec(turn, 1..4), select(&["auto", "none", "required"][..]), 16..9999).prop_map(
        |(system, turns, choice, limit)| {
            let mut messages = vec![json!({"role": "system", "content": system})];
            for (turn, (question, has_image, answer, calls)) in turns.into_iter().enumerate() {
                let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
                let content = if has_image { json!([{"type": "text", "text": question}, image]) } else { json!(question) };
                messages.push(json!({"role": "user", "content": content}));
                let (mut assistant, mut results) = (json!({"role": "assistant", "content": answer}), Vec::new());
                for (at, (argument, result)) in calls.into_iter().enumerate() {
                    let (id, arguments) = (format!("functions.f:{turn}{at}"), json!({"a": argument}).to_string());
                    let call = json!({"id": id, "type": "function", "function": {"name": "f", "arguments": arguments}});
                    assistant.as_object_mut().unwrap().entry("tool_calls").or_insert(json!([])).as_array_mut().unwrap().push(call);
                    results.push(json!({"role": "tool", "tool_call_id": id, "content": result}));
                }
                messages.extend([assistant].into_iter().chain(results));
            }
            messages.push(json!({"role": "user", "content": "And now?"}));
            let function = json!({"name": "f", "description": "d", "parameters": {"type": "object"}});
            // Messages takes only one of the two.
            let (setting, value) =
                if limit % 2 == 0 { ("temperature", json!(0.5)) } else { ("reasoning_effort", json!("low")) };
            json!({"model": "m", "messages": messages, "tools": [{"type": "function", "function": function}],
                "tool_choice": choice, "max_tokens": limit, setting: value})
        },
    )
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_spelling_and_any_cut_of_a_stream_gives_the_same_events(
        direction in select(directions().collect::<Vec<_>>()),
        line_end in select(&["\n", "\r\n", "\r"][..]),
        field in select(&["data: ", "data:", ": comment\nid: 7\nretry: 1\ndata: "][..]),
        start in select(&["", "\u{feff}", "\n\n: hello\n\n"][..]),
        brace in select(&["{", "{\ndata: "][..]),
        cuts in prop::collection::vec(any::<Index>(), 0..200),
    ) {
        let plain = input(direction.1, "sse");
        let spelled = plain.replace("data: {", &format!("{field}{brace}"));
        let mut rest = Bytes::from(format!("{start}{spelled}").replace('\n', line_end));
        let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(rest.len())).collect();
        cuts.sort();
        let mut cut: Vec<_> = cuts.into_iter().rev().map(|at| rest.split_off(at)).collect();
        cut.push(rest);
        cut.reverse();
        prop_assert_eq!(translated(direction, cut), translated(direction, vec![plain.into()]));
    }

    #[test]
    fn a_stream_cut_short_never_looks_complete(direction in select(directions().collect::<Vec<_>>()), end: Index) {
        let whole = input(direction.1, "sse");
        let last = ["\"finish_reason\":\"tool_calls\"", "message_stop", "response.completed"][direction.1 as usize];
        let short = Bytes::from(whole.clone()).slice(..end.index(whole.find(last).unwrap()));
        let got = translated(direction, vec![short]);
        prop_assert!(got.contains("\"error\""));
        prop_assert!(!["[DONE]", "message_stop", "response.completed"].iter().any(|end| got.contains(end)));
    }

    #[test]
    fn there_and_back_keeps_a_conversation(request in conversation(), via in select(&[Api::Messages, Api::Responses][..])) {
        let back = sent(via, Api::Chat, &sent(Api::Chat, via, &request));
        // Responses demands a level of detail, and `auto` is what Chat assumes.
        let back: Value = serde_json::from_str(&back.to_string().replace(",\"detail\":\"auto\"", "")).unwrap();
        prop_assert_eq!(back, request);
    }
}
