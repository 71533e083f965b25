//! The `conversations` view of sessions that branch, retry and echo replies unfaithfully.

use bytes::Bytes;
use serde_json::{Value, json};

use super::Tree;
use crate::{Call, Outcome, Reply};

pub fn call(path: &str, request: Value, outcome: Outcome, reply: Value) -> Call {
    Call {
        request_id: String::new(),
        method: "POST".into(),
        path: path.into(),
        started_at: 0,
        request: Bytes::from(request.to_string()).into(),
        reply: Reply { body: reply.to_string().into(), ..Reply::empty(outcome) },
    }
}

pub fn chat(messages: &[&Value], reply: &Value) -> Call {
    let reply = json!({"choices": [{"message": reply}]});
    call("/v1/chat/completions", json!({"messages": messages}), Outcome::Ok, reply)
}

pub fn said(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

pub fn calls_tool(id: &str, arguments: &str) -> Value {
    let call =
        json!({"id": id, "type": "function", "function": {"name": "f", "arguments": arguments}});
    json!({"role": "assistant", "content": null, "tool_calls": [call]})
}

fn branches(calls: &[Call]) -> Value {
    let view: Vec<Value> =
        serde_json::from_str(&serde_json::to_string(&Tree::of(calls).branches().unwrap()).unwrap())
            .unwrap();
    view.into_iter().map(|mut branch| branch["messages"].take()).collect()
}

#[test]
fn a_reply_stays_as_the_model_gave_it_however_it_is_echoed() {
    let (task, result) =
        (said("user", "go"), json!({"role": "tool", "tool_call_id": "1", "content": "r"}));
    let (called, edited) = (calls_tool("1", r#"{"a":1}"#), calls_tool("1", r#"{"a": 1, "b": 0}"#));
    let answer = json!({"role": "assistant", "content": "done\n", "reasoning_content": "hm"});
    let (more, bye) = (said("user", "more"), said("assistant", "bye"));
    let calls = [
        chat(&[&task], &called),
        chat(&[&task, &edited, &result], &answer),
        chat(&[&task, &edited, &result, &said("assistant", "done"), &more], &bye),
    ];
    assert_eq!(branches(&calls), json!([[task, called, result, answer, more, bye]]));
}

#[test]
fn side_calls_and_edited_history_are_branches() {
    let [task, title, next, other] =
        ["go", "title?", "next", "other"].map(|text| said("user", text));
    let ok = said("assistant", "ok");
    let calls = [
        chat(&[&task], &ok),
        chat(&[&title], &ok),
        chat(&[&task, &ok, &next], &ok),
        chat(&[&task, &ok, &other], &ok),
    ];
    assert_eq!(branches(&calls), json!([[title, ok], [task, ok, next, ok], [task, ok, other, ok]]));
}

#[test]
fn a_retry_does_not_double_a_branch_and_a_failed_call_gives_no_reply() {
    let (task, next, ok) = (said("user", "go"), said("user", "next"), said("assistant", "ok"));
    let mut cut = chat(&[&task], &ok);
    cut.reply.outcome = Outcome::Cut;
    assert_eq!(branches(&[cut.clone()]), json!([[task]]));
    let again =
        [cut, chat(&[&task], &calls_tool("1", "{}")), chat(&[&task], &calls_tool("2", "{}"))];
    assert_eq!(branches(&again), json!([[task, calls_tool("2", "{}")]]));
    let went_on = [chat(&[&task], &ok), chat(&[&task], &ok), chat(&[&task, &ok, &next], &ok)];
    assert_eq!(branches(&went_on), json!([[task, ok, next, ok]]));
}

#[test]
fn a_previous_response_brings_its_history_and_not_its_instructions() {
    let respond = |request, id: &str| {
        let output = json!([{"type": "message", "content": [{"type": "output_text", "text": id}]}]);
        call("/v1/responses", request, Outcome::Ok, json!({"id": id, "output": output}))
    };
    let calls = [
        respond(json!({"instructions": "rules", "input": "1"}), "a"),
        respond(json!({"instructions": "rules", "input": "2", "previous_response_id": "a"}), "b"),
    ];
    let turns =
        [("system", "rules"), ("user", "1"), ("assistant", "a"), ("user", "2"), ("assistant", "b")];
    assert_eq!(branches(&calls), json!([turns.map(|(role, text)| said(role, text))]));
}

#[test]
fn another_reply_to_the_same_request_is_a_branch() {
    let [task, next] = ["go", "next"].map(|text| said("user", text));
    let [short, ok] = ["short", "ok"].map(|text| said("assistant", text));
    let calls = [chat(&[&task], &short), chat(&[&task], &ok), chat(&[&task, &ok, &next], &ok)];
    assert_eq!(branches(&calls), json!([[task, short], [task, ok, next, ok]]));
}

#[test]
fn a_reply_that_is_changed_after_its_first_echo_is_a_branch() {
    let [task, next] = ["go", "next"].map(|text| said("user", text));
    let (called, trimmed) = (calls_tool("1", r#"{"text":"long"}"#), calls_tool("1", "{}"));
    let ok = said("assistant", "ok");
    let calls = [
        chat(&[&task], &called),
        chat(&[&task, &called, &next], &ok),
        chat(&[&task, &trimmed, &next], &ok),
    ];
    assert_eq!(branches(&calls), json!([[task, called, next, ok], [task, trimmed, next, ok]]));
}

#[test]
fn a_result_with_no_call_id_does_not_hide_its_call() {
    let ok = said("assistant", "ok");
    let result = json!({"role": "tool", "tool_call_id": "", "content": "r"});
    for role in ["tool", "function"] {
        assert_eq!(branches(&[chat(&[&said(role, "r")], &ok)]), json!([[result, ok]]));
    }
}

#[test]
fn a_reference_stands_for_its_item() {
    let digits = "0".repeat(24);
    let reply =
        json!({"id": format!("resp_{digits}"), "output": [{"type": "message", "content": "ok"}]});
    let respond =
        |input| call("/v1/responses", json!({"input": input}), Outcome::Ok, reply.clone());
    let (task, ok) = (said("user", "go"), said("assistant", "ok"));
    let calls =
        [respond(json!([task])), respond(json!([task, {"id": format!("msg_{digits}0")}, task]))];
    assert_eq!(branches(&calls), json!([[task, ok, task, ok]]));
}

#[test]
fn a_call_that_cannot_be_read_in_whole_or_in_part_is_listed() {
    let (task, ok) = (said("user", "go"), said("assistant", "ok"));
    let sound = json!({"role": "user", "content": [{"type": "input_audio", "input_audio": {}}]});
    let answered = |path, request, reply| call(path, request, Outcome::Ok, reply);
    let calls = [
        chat(&[&task], &ok),
        answered("/v1/embeddings", json!({"input": "go"}), json!({})),
        answered("/v1/completions", json!({"prompt": "go"}), json!({})),
        answered("/v1/messages", json!({"messages": 1}), json!({})),
        answered("/v1/chat/completions", json!({"messages": [task]}), json!("ok")),
        chat(&[&sound], &ok),
        answered("/v1/responses", json!({"previous_response_id": "x"}), json!({"output": []})),
    ];
    let unread = Tree::of(&calls).unread;
    assert_eq!(unread.len(), 5);
    let parts = ["completions", "request", "reply", "input_audio", "continues"];
    for (unread, part) in unread.iter().zip(parts) {
        assert!(unread.problem.contains(part), "{}", unread.problem);
    }
}
