//! `match = "exact"`, and how a reply is played.

use std::time::Duration;

use http_body_util::BodyExt;
use proptest::prelude::*;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::harness::*;

#[tokio::test]
async fn requests_are_compared_as_json_less_the_volatile_fields() {
    let recorded = r#"{"t":1,"seed":1,"user":"a","messages":[{"name":"x","content":"水/\ud83d"}]}"#;
    let replay =
        Replay::of(&[call(recorded, "A")], json!({"ignore": ["seed", "messages[*].name"]}));
    let respelled = "{ \"messages\": [\r\n\t{\"content\": \"水/\\ud83d\", \"name\": \"y\"}], \"\\u0074\": 1.0 }";
    assert_eq!(replay.ask(respelled).await, "A");
    assert_has(&replay.ask(recorded.replace("\"t\":1", "\"t\":12")).await, &["replay_miss"]);
}

#[tokio::test]
async fn a_miss_shows_the_first_difference_from_the_nearest_call() {
    let said = |day| format!("{} Today is {day}.", "Some words.".repeat(50));
    let second = |day| chat("Be brief.", &["hi", "A", &said(day)]);
    let replay = Replay::of(
        &[call(chat("Be brief.", &["hi"]), "A"), call(second("Monday"), "B")],
        json!({}),
    );
    let miss = replay.ask(second("Friday")).await;
    assert_has(
        &miss,
        &["call 2 ", "calls.jsonl:1", "`messages.3.content`", "is Monday", "is Friday"],
    );
    assert!(miss.len() < 600, "{miss}");
}

#[tokio::test]
async fn equal_requests_get_their_replies_in_turn_from_the_sessions_own_recording() {
    let mut limited = call("{}", "wait");
    (limited["status"], limited["outcome"]) = (json!(429), json!("error"));
    let mut given_up = call("{}", "half");
    given_up["outcome"] = json!("cancelled");
    let snapshot =
        line("a", &[limited, given_up, call("{}", "A")]) + &line("b", &[call("{}", "B")]);
    let replay = Replay::open(snapshot, json!({})).unwrap();
    assert_eq!(replay.send("new", "{}").await.status(), 429);
    assert_eq!([replay.ask_as("new", "{}").await, replay.ask_as("new", "{}").await], ["A", "A"]);
    assert_eq!(replay.ask_as("b", "{}").await, "B");
}

#[tokio::test]
async fn a_fork_goes_live_after_its_calls_and_never_on_a_miss_before() {
    let calls = ["1", "2", "3"].map(|number| call(chat("", &[number]), number));
    let replay = Replay::of(&calls, json!({"fork_after": 2}));
    assert_has(&replay.ask(chat("", &["other"])).await, &["replay_miss"]);
    for (asked, answer) in [("1", "1"), ("2", "2"), ("3", "live"), ("1", "live"), ("4", "live")] {
        assert_eq!(replay.ask(chat("", &[asked])).await, answer);
    }
    assert_eq!(Replay::of(&calls, json!({"fork_after": 0})).ask(chat("", &["1"])).await, "live");
    let too_far = Replay::open(line("a", &calls), json!({"fork_after": 4})).err().unwrap();
    assert_has(&too_far, &["after call 4", "more than 3"]);
}

#[tokio::test(start_paused = true)]
async fn the_recorded_pace_spreads_the_same_events_and_a_hang_up_loses_no_reply() {
    let events = ["data: 1\r\n\r\n", "data: 2\n\n", "data: [DONE]\n\n"];
    let mut streamed = call("{}", &events.concat());
    streamed["content_type"] = json!("text/event-stream");
    (streamed["ttft_ms"], streamed["duration_ms"]) = (json!(300), json!(500));
    let replay = Replay::of(&[streamed, call("{}", "next")], json!({"pace": "recorded"}));
    replay.send("one", "{}").await.into_body().frame().await;

    let start = Instant::now();
    let mut body = replay.send("one", "{}").await.into_body();
    for (event, at) in events.into_iter().zip([300, 400, 500]) {
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), event);
        assert_eq!(start.elapsed(), Duration::from_millis(at));
    }
    drop(body);
    assert_eq!(replay.ask("{}").await, "next");
}

fn values() -> impl Strategy<Value = Value> {
    let text = || "[a\"\\\\/u\n水🦀{},: ]{0,40}";
    let leaf = prop_oneof![text().prop_map(Value::from), (0..20).prop_map(Value::from)];
    leaf.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::btree_map(text(), inner, 0..3).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: prop::test_runner::RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_request_finds_the_first_call_that_equals_it(values in prop::collection::vec(values(), 1..6)) {
        let requests: Vec<_> = values.iter().map(|value| json!({"messages": value, "n": 1})).collect();
        let calls: Vec<_> = requests.iter().zip(0..).map(|(asked, n)| call(asked, &n.to_string())).collect();
        let replay = Replay::of(&calls, json!({}));
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        for (session, value) in values.iter().enumerate() {
            let respelled = format!("{:#}", json!({"n": 1.0, "messages": value}))
                .replace('水', "\\u6c34")
                .replace('/', "\\/");
            let first = values.iter().position(|other| other == value).unwrap();
            prop_assert_eq!(runtime.block_on(replay.ask_as(&session.to_string(), respelled)), first.to_string());
        }
    }
}

#[tokio::test]
async fn a_side_call_that_went_live_does_not_take_a_miss_before_the_fork_live() {
    let [first, second, title] =
        [&["go"][..], &["go", "1", "on"], &["title"]].map(|turns| chat("", turns));
    let replay = Replay::of(
        &[call(first, "1"), call(second, "2"), call(&title, "3")],
        json!({"fork_after": 2}),
    );
    assert_eq!(replay.ask(title).await, "live");
    assert_has(&replay.ask(chat("", &["changed"])).await, &["replay_miss"]);
}

#[tokio::test]
async fn a_named_session_keeps_to_its_recording_after_borrowing_a_call() {
    let a = line("A", &[call("1", "only A"), call("2", "A")]);
    let replay = Replay::open(a + &line("B", &[call("2", "B")]), json!({})).unwrap();
    assert_eq!([replay.ask_as("B", "1").await, replay.ask_as("B", "2").await], ["only A", "B"]);
}

#[tokio::test]
async fn the_query_counts_and_the_order_of_its_parameters_does_not() {
    let mut recorded = call(chat("", &["go"]), "reply");
    recorded["query"] = json!("a=[redacted]&b=2");
    for matching in ["exact", "order"] {
        let replay = Replay::of(&[recorded.clone()], json!({"match": matching, "redact": ["Ann"]}));
        for (query, answered) in [("", false), ("?a=Ann&b=3", false), ("?b=2&a=Ann", true)] {
            let request = http::Request::post(format!("/v1/chat/completions{query}"));
            let request = request.body(chat("", &["go"]).to_string().into()).unwrap();
            assert_eq!(replay.hop.send(request).await.is_ok(), answered, "{matching} {query}");
        }
    }
}
