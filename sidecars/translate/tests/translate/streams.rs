//! What a caller gets of a Chat upstream's stream.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use rollway_translate::Config;
use rollway_wire::Api::{self, Chat, Messages, Responses};
use rollway_wire::{Hop, body};
use serde_json::{Value, json};

use crate::harness::*;

async fn streamed(api: Api, events: &[String]) -> Got {
    let events: Vec<Bytes> = events.iter().cloned().map(Bytes::from).collect();
    let tools = if api == Messages { json!([{"name": "read_file"}]) } else { json!([]) };
    let request = hello(api, json!({"stream": true, "tools": tools}));
    Rig::chat(move |_| packets(events.clone())).ask(api, request).await
}

async fn blocks(deltas: &[Value]) -> Vec<String> {
    let events: Vec<_> =
        deltas.iter().cloned().map(chunk).chain([finish("stop"), DONE.into()]).collect();
    let got = streamed(Messages, &events).await;
    assert_eq!(got.last_event()["type"], "message_stop", "{}", got.text);
    got.blocks()
}

fn call(index: impl Into<Value>, id: &str, name: &str, arguments: &str) -> Value {
    json!({"tool_calls": [{"index": index.into(), "id": id, "function": {"name": name, "arguments": arguments}}]})
}

fn text(text: &str) -> Value {
    json!({"content": text})
}

fn message_delta(got: &Got) -> Value {
    got.events().into_iter().find(|event| event["type"] == "message_delta").unwrap()
}

#[tokio::test]
async fn the_stop_reason_follows_what_the_reply_holds() {
    let matched = r#"data: {"choices":[{"delta":{},"finish_reason":"stop","stop_reason":"END"}]}"#;
    for (delta, end, reason) in [
        (call(0, "1", "f", "{}"), finish("stop"), "tool_use"),
        (call(0, "1", "f", "{\"a"), finish("length") + &finish("stop"), "max_tokens"),
        (text("a"), finish("tool_calls"), "end_turn"),
        (text("a"), finish("content_filter"), "refusal"),
        (text("a"), matched.into(), "stop_sequence"),
        (text("a"), finish("MAX_TOKENS"), "max_tokens"),
        (text("a"), finish("repetition"), "max_tokens"),
    ] {
        let got = streamed(Messages, &[chunk(delta), end]).await;
        assert_eq!(message_delta(&got)["delta"]["stop_reason"], reason);
    }
}

#[tokio::test]
async fn thinking_comes_once_under_either_name() {
    let deltas = [
        json!({"role": "assistant", "content": "", "reasoning": "a"}),
        json!({"reasoning_content": "b", "content": null, "tool_calls": []}),
        json!({"reasoning": "c", "reasoning_content": "c"}),
        json!({"reasoning": "d", "reasoning_content": "", "content": "e"}),
    ];
    assert_eq!(blocks(&deltas).await, ["thinking:abcd", "text:e"]);
}

#[tokio::test]
async fn two_calls_are_two_blocks_however_the_server_numbers_and_orders_them() {
    let (a, b) = (r#"{"a":"}\""}"#, r#"{"b":2}"#);
    let ((a1, a2), (b1, b2)) = (a.split_at(7), b.split_at(3));
    let f = "read_file";
    let both = json!({"tool_calls": [call(0, "1", f, a)["tool_calls"][0], call(1, "2", "g", b)["tool_calls"][0]]});
    let ways = [
        (
            "interleaved",
            vec![
                call(0, "1", f, ""),
                call(1, "2", "g", b1),
                call(0, "", "", a1),
                call(1, "", "", b2),
                call(0, "", "", a2),
            ],
        ),
        ("in one chunk", vec![both]),
        ("all index 0", vec![call(0, "1", f, a1), call(0, "", "", a2), call(0, "2", "g", b)]),
        ("from index 1", vec![call(1, "1", f, a), call(5, "2", "g", b)]),
        ("no index", vec![call((), "1", f, a1), call((), "2", "g", b), call((), "1", "", a2)]),
        ("no index or id", vec![call((), "", f, a1), call((), "", "", a2), call((), "", "g", b)]),
        ("one id for both", vec![call(0, "1", f, a), call(1, "1", "g", b)]),
        (
            "repeated names",
            vec![
                call(0, "1", f, a1),
                call(0, "1", f, a2),
                call(0, "1", f, ""),
                call(1, "2", "g", b),
            ],
        ),
        ("a new id a chunk", vec![call(0, "1", f, a1), call(0, "9", "", a2), call(1, "2", "g", b)]),
        (
            "a name in pieces",
            vec![call(0, "1", "read", ""), call(0, "", "_file", a), call(1, "2", "g", b)],
        ),
        ("the name last", vec![call(0, "1", "", a), call(0, "", f, ""), call(1, "2", "g", b)]),
        (
            "a placeholder first",
            vec![
                call(0, "1", f, "{}"),
                call(0, "", "", a),
                call(1, "2", "g", "{}"),
                call(1, "2", "g", b),
            ],
        ),
        (
            "sent again whole",
            vec![
                call(0, "1", f, a1),
                call(0, "", "", a2),
                call(1, "2", "g", b),
                call(0, "1", f, a),
            ],
        ),
        ("index -1", vec![call(-1, "1", f, a1), call(-1, "", "", a2), call(-1, "2", "g", b)]),
        (
            "sent again respelled",
            vec![call(0, "1", f, a), call(1, "2", "g", b), call(1, "2", "g", r#"{"b": 2}"#)],
        ),
        ("an empty third", vec![call(0, "1", f, a), call(1, "2", "g", b), call(2, "", "", "")]),
    ];
    for (way, deltas) in ways {
        assert_eq!(blocks(&deltas).await, [format!("{f}:{a}"), format!("g:{b}")], "{way}");
        let events: Vec<_> = deltas.into_iter().map(chunk).chain([finish("stop")]).collect();
        let output = streamed(Responses, &events).await.last_event()["response"]["output"].take();
        assert!(
            output[0]["call_id"] != output[1]["call_id"] && output[1]["call_id"] != "",
            "{way}"
        );
    }
}

#[tokio::test]
async fn text_inside_a_call_waits_for_it_and_a_call_without_arguments_has_an_object() {
    let deltas = [call(0, "1", "f", "{"), text("x"), call(0, "", "", "}"), call(1, "2", "g", "")];
    assert_eq!(blocks(&deltas).await, ["f:{}", "text:x", "g:{}"]);
}

#[tokio::test]
async fn a_character_cut_between_its_surrogates_arrives_whole() {
    let half =
        |half| format!("data: {{\"choices\":[{{\"delta\":{{\"content\":\"{half}\"}}}}]}}\n\n");
    let got = streamed(Messages, &[half(r"a\ud83e"), half(r"\udd80\\ud83e"), finish("stop")]).await;
    assert_eq!(got.blocks(), [r"text:a🦀\ud83e"]);
    let events =
        [half(r"a\ud83e"), chunk(call(0, "1", "f", "{}")), half(r"\ud83e"), finish("stop")];
    assert_eq!(
        streamed(Messages, &events).await.blocks(),
        ["text:a\u{FFFD}", "f:{}", "text:\u{FFFD}"]
    );
}

#[tokio::test]
async fn a_call_in_the_older_form_is_not_lost() {
    let piece = |function| json!({"function_call": function});
    let deltas = [piece(json!({"name": "f", "arguments": "{"})), piece(json!({"arguments": "}"}))];
    assert_eq!(blocks(&deltas).await, ["f:{}"]);
}

#[tokio::test]
async fn usage_is_found_wherever_it_comes() {
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 4}});
    let data = |event: Value| format!("data: {event}\n\n");
    let early =
        data(json!({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 1}}));
    for end in [
        finish("stop") + &data(json!({"choices": [], "usage": usage})),
        finish("stop")
            + &data(json!({"choices": null, "usage": usage}))
            + &data(json!({"usage": null})),
        data(json!({"choices": [{"finish_reason": "stop"}], "usage": usage})),
        data(json!({"choices": [{"finish_reason": "stop", "usage": usage}]})),
    ] {
        let got = streamed(Messages, &[early.clone(), chunk(text("a")), end, DONE.into()]).await;
        let expected = json!({"input_tokens": 6, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 4, "output_tokens": 3});
        assert_eq!(message_delta(&got)["usage"], expected);
    }
}

#[tokio::test]
async fn a_broken_stream_ends_in_an_error_event() {
    for (end, says) in [
        (format!("data: {{\"error\":{{\"message\":\"on fire\"}}}}\n\n{DONE}"), "on fire"),
        (format!("{}data: {{\"error\":\"on fire\"}}\n\n", finish("stop")), "on fire"),
        ("data: {\"object\":\"error\",\"message\":\"on fire\"}\n\n".into(), "on fire"),
        ("event: error\ndata: on fire\n\n".into(), "on fire"),
        (finish("abort") + DONE, "abort"),
        (finish("stop").replace(r#""delta""#, r#""matched_stop":"NaN happened","delta""#), "NaN"),
        (format!("data: {{nonsense\n\n{}", finish("stop")), "malformed"),
        (chunk(call(0, "1", "f", "{\"a")) + DONE, "broke off"),
        ("data: {\"choices\":[{\"del".into(), "broke off"),
        (finish(""), "broke off"),
        (DONE.into(), "broke off"),
        (format!("error: {{\"message\":\"on fire\"}}\n\n{DONE}"), "broke off"),
        (String::new(), "broke off"),
    ] {
        let events = [chunk(text("a")), end];
        for (api, last) in [(Messages, "error"), (Responses, "response.failed")] {
            let got = streamed(api, &events).await;
            assert_eq!(got.last_event()["type"], last, "{}", got.text);
            assert!(
                got.last_event()["error"]["message"].as_str().unwrap().contains(says),
                "{}",
                got.text
            );
            assert!(
                !got.text.contains("message_delta") && !got.text.contains("response.completed")
            );
        }
    }
}

#[tokio::test]
async fn the_reply_takes_the_form_that_the_caller_asked_for() {
    let request = |stream| hello(Messages, json!({"stream": stream}));
    assert_eq!(Rig::chat(says_ok).ask(Messages, request(true)).await.blocks(), ["text:ok"]);
    let rig = Rig::chat(|_| packets(vec![(chunk(text("ok")) + &finish("stop")).into()]));
    assert_eq!(rig.ask(Messages, request(false)).await.json()["content"][0]["text"], "ok");
}

#[tokio::test(start_paused = true)]
async fn each_delta_goes_out_as_it_comes_and_silence_is_kept_alive() {
    for (api, keep_alive) in [(Messages, "event: ping"), (Responses, "event: response.in_progress")]
    {
        let rig = Rig::chat(|_| {
            let events = chunk(call(0, "1", "f", "{}")) + &chunk(call(1, "2", "g", "{\"early"));
            event_stream(body::stream(stream::iter([Ok(events.into())]).chain(stream::pending())))
        });
        let request = post(api.path(), hello(api, json!({"stream": true})));
        let mut body = rig.translate.send(request).await.unwrap().into_body();
        let mut next = async || {
            String::from_utf8(body.frame().await.unwrap().unwrap().into_data().unwrap().into())
                .unwrap()
        };
        assert!(next().await.contains("early"));
        let since = tokio::time::Instant::now();
        assert!(next().await.starts_with(keep_alive));
        assert!(since.elapsed() <= Duration::from_secs(11));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_starts_while_the_upstream_is_silent_and_hanging_up_cancels_it() {
    let (alive, mut cancelled) = tokio::sync::mpsc::channel::<()>(1);
    let alive = parking_lot::Mutex::new(Some(alive));
    let upstream = Hop::from_fn(move |_| {
        let alive = alive.lock().take();
        async move {
            let _alive = alive;
            std::future::pending().await
        }
    });
    let translate =
        rollway_translate::new(Config { speaks: Chat, engine: Default::default() }, upstream);
    let request = post(Messages.path(), hello(Messages, json!({"stream": true})));
    let mut body = translate.send(request).await.unwrap().into_body();
    assert!(
        body.frame()
            .await
            .unwrap()
            .unwrap()
            .into_data()
            .unwrap()
            .starts_with(b"event: message_start")
    );
    drop(body);
    assert_eq!(cancelled.try_recv(), Err(tokio::sync::mpsc::error::TryRecvError::Disconnected));
}
