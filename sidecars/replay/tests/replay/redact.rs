//! `--redact`: what it masks, and that the result still replays.

use rollway_replay::{Pattern, Redactor};
use rollway_wire::{Api, form};
use serde_json::{Value, json};

use crate::harness::*;

const EMAIL: &str = r"\S+@\S+";

fn masked(pattern: &str, line: &str) -> String {
    Redactor::new(vec![pattern.parse().unwrap()]).trajectory(line).into()
}

#[test]
fn a_match_that_spans_deltas_is_masked_and_the_events_stay() {
    let text = |piece| json!({"content": piece});
    let arguments = |piece| json!({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]});
    let opening = json!({"tool_calls": [{"index": 0, "id": "c", "function": {"name": "mail"}}]});
    let deltas = [
        text("Ask ann"),
        text("@exa"),
        text("mple.org now"),
        opening,
        arguments("{\"to\":\"bob"),
        arguments("\\u0040example.org\",\"n\":1}"),
    ];
    let event = |delta: &Value| {
        let choice = json!({"index": 0, "delta": delta, "logprobs": {"content": [{"token": delta.to_string()}]}});
        format!("data: {}\n\n", json!({"choices": [choice]}))
    };
    let end = "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n";
    let stream = deltas.iter().map(event).collect::<String>() + end;

    let line = masked(EMAIL, &line("a", &[call("{}", &stream)]));
    assert!(!["ann", "bob", "exa", ".org"].iter().any(|piece| line.contains(piece)), "{line}");
    let line: Value = serde_json::from_str(&line).unwrap();
    let stream = line["calls"][0]["response"].as_str().unwrap().to_owned();
    assert_eq!(stream.matches("data:").count(), 8);
    let message = form::decode_reply(Api::Chat, &stream.into(), true).unwrap().answer.message;
    assert_eq!(message.text().to_str(), "Ask [redacted] now");
    assert_eq!(
        message.tool_calls().next().unwrap().arguments.to_str(),
        r#"{"to":"[redacted]","n":1}"#
    );
}

#[tokio::test]
async fn a_masked_snapshot_replays_exactly_under_the_same_pattern() {
    let request = chat("", &["Line one\nann@example.org"]);
    let snapshot = masked(EMAIL, &line("a", &[call(&request, "A")]));
    assert_has(&snapshot, &[r"Line one\\n[redacted]"]);
    let replay = Replay::open(&snapshot, json!({"redact": [EMAIL]})).unwrap();
    assert_eq!(replay.ask(&request).await, "A");
}

#[test]
fn only_text_changes() {
    let line = r#"{"meta":{"path":"/home/u42"},"started_at":"2027-01-02T08:00:00Z","calls":[{"path":"/v1/x","status":200,"request":"{ \"n\": 42, \"q\": \"call 555\" }"}]}"#;
    assert_eq!(
        masked(r"\d+", line),
        line.replace("u42", "u[redacted]").replace("555", "[redacted]")
    );
    assert_eq!(masked("nothing", line), line);
    assert!("a*".parse::<Pattern>().is_err() && "(".parse::<Pattern>().is_err());
}

#[test]
fn a_masked_prompt_survives_neither_as_tokens_nor_behind_escapes() {
    let request = chat("", &[r#"result: {"name": "Jos\u00e9 Ruiz"}"#]);
    let reply = json!({"choices": [], "prompt_token_ids": [4242], "prompt_logprobs": ["Ru", "iz"]});
    let line = masked("José Ruiz", &line("a", &[call(request, &reply.to_string())]));
    assert!(
        line.contains("[redacted]") && !line.contains("Ru") && !line.contains("4242"),
        "{line}"
    );
}
