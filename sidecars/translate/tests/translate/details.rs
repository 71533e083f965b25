//! OpenRouter's `reasoning_details`, on their way through an agent and back.

use rollway_wire::Api::{Messages, Responses};
use serde_json::{Value, json};

use crate::harness::*;

fn streaming(deltas: Vec<Value>) -> Rig {
    let events = deltas.into_iter().map(chunk).collect::<String>() + &finish("stop");
    Rig::chat(move |_| packets(vec![events.clone().into()]))
}

fn thought(text: &str, signature: Option<&str>) -> Value {
    json!({"type": "reasoning.text", "index": 0, "text": text, "signature": signature})
}

fn thinks(text: &str, signature: Option<&str>) -> Value {
    json!({"reasoning": text, "reasoning_details": [thought(text, signature)]})
}

fn encrypted() -> Value {
    json!({"type": "reasoning.encrypted", "index": 0, "id": "1", "data": "SECRET"})
}

#[tokio::test]
async fn signed_and_encrypted_thinking_returns_with_the_tool_results() {
    let calls = json!({"tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}]});
    let late = json!({"reasoning_details": [encrypted()]});
    let signed = vec![thinks("a", None), thinks("b", None), thinks("", Some("SIG")), calls.clone()];
    for (deltas, details) in [
        (signed, json!([thought("ab", Some("SIG"))])),
        (vec![thinks("ab", None), calls.clone(), late], json!([encrypted()])),
        (vec![thinks("ab", None), calls], Value::Null),
    ] {
        let rig = streaming(deltas);
        let content = rig.ask(Messages, hello(Messages, json!({}))).await.json()["content"].take();
        let result =
            json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1"}]});
        let messages =
            json!([said("user", "go"), {"role": "assistant", "content": content}, result]);
        rig.ask(Messages, json!({"messages": messages})).await;
        assert_eq!(rig.sent()["messages"][1]["reasoning_details"], details);

        let mut input = rig.ask(Responses, json!({"input": "go"})).await.json()["output"].take();
        let result = json!({"type": "function_call_output", "call_id": "1", "output": ""});
        input.as_array_mut().unwrap().push(result);
        rig.ask(Responses, json!({"input": input})).await;
        assert_eq!(rig.sent()["messages"][0]["reasoning_details"], details);
    }
}

#[tokio::test]
async fn an_answer_stays_the_last_block() {
    let rig =
        streaming(vec![json!({"content": "ok"}), json!({"reasoning_details": [encrypted()]})]);
    let got = rig.ask(Messages, hello(Messages, json!({"stream": true}))).await;
    assert_eq!(got.blocks(), ["text:ok"]);
}
