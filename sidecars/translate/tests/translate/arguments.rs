//! Tool calls that a model or its server got wrong.

use rollway_wire::Api::Messages;
use serde_json::{Value, json};

use crate::harness::*;

async fn called(id: &str, arguments: &str, reason: &str, fields: Value) -> Got {
    let call = json!({"index": 0, "id": id, "function": {"name": "f", "arguments": arguments}});
    let events = chunk(json!({"tool_calls": [call]})) + &finish(reason);
    Rig::chat(move |_| packets(vec![events.clone().into()]))
        .ask(Messages, hello(Messages, fields))
        .await
}

#[tokio::test]
async fn arguments_that_are_no_object_give_one_object_streamed_or_not() {
    for arguments in [" ", "null", "[1]", "ls -l", r#""{}""#, r#"{"a":1,}"#, r#"{"a":1}{"a":2}"#] {
        let input = if arguments == " " { json!({}) } else { json!({"INVALID_JSON": arguments}) };
        let whole = called("1", arguments, "stop", json!({})).await;
        assert_eq!(whole.json()["content"][0]["input"], input);
        let streamed = called("1", arguments, "stop", json!({"stream": true})).await;
        assert_eq!(streamed.blocks(), [format!("f:{input}")]);
    }
}

#[tokio::test]
async fn a_call_cut_by_the_token_limit_holds_what_an_sdk_makes_of_its_stream() {
    for (arguments, input) in [
        ("{", json!({})),
        (r#"{"a":1,"b":"x,}\""#, json!({"a": 1})),
        (r#"{"a":[1,{"b":2"#, json!({"a": [1, {"b": 2}]})),
        (r#"{"a":{"b":[]},"c":tr"#, json!({"a": {"b": []}})),
    ] {
        let got = called("1", arguments, "length", json!({})).await.json();
        assert_eq!(
            (&got["content"][0]["input"], &got["stop_reason"]),
            (&input, &json!("max_tokens"))
        );
        let uncut = called("1", arguments, "stop", json!({})).await.json();
        assert_eq!(uncut["content"][0]["input"], json!({"INVALID_JSON": arguments}));
    }
}

#[tokio::test]
async fn an_id_that_an_earlier_turn_used_is_replaced() {
    let past = json!({"role": "assistant", "content": [{"type": "tool_use", "id": "call_0", "name": "f"}]});
    for (id, kept) in [("call_0", false), ("call_1", true)] {
        let got = called(id, "{}", "stop", json!({"messages": [past]})).await.json();
        assert_eq!(got["content"][0]["id"].as_str().unwrap() == id, kept);
    }
}

#[tokio::test]
async fn arguments_that_break_after_their_start_was_sent_never_make_a_finished_call() {
    for rest in ["", ",}", r#"}"b":2}"#] {
        let pieces = [json!({"name": "f", "arguments": r#"{"a":1"#}), json!({"arguments": rest})];
        let pieces =
            pieces.map(|piece| chunk(json!({"tool_calls": [{"index": 0, "function": piece}]})));
        let events = pieces.concat() + &finish("tool_calls");
        let rig = Rig::chat(move |_| packets(vec![events.clone().into()]));
        let got = rig.ask(Messages, hello(Messages, json!({"stream": true}))).await;
        assert!(got.last_event()["error"]["message"].as_str().unwrap().contains("not JSON"));
        assert!(!got.text.contains("content_block_stop"), "{}", got.text);
    }
}
