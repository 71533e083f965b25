//! What Anthropic's and OpenAI's own servers refuse is not sent to them.

use rollway_translate::Engine;
use rollway_wire::Api::{Chat, Messages, Responses};
use rollway_wire::{Request, Response};
use serde_json::{Value, json};

use crate::harness::*;

fn ends_turn(_: &Request) -> Response {
    reply(200, json!({"content": [], "stop_reason": "end_turn"}))
}

async fn sent(fields: Value) -> Value {
    let rig = Rig::new(Messages, Engine::Generic, ends_turn);
    assert_eq!(rig.ask(Chat, hello(Chat, fields)).await.status, 200);
    rig.sent()
}

#[tokio::test]
async fn a_blank_turn_of_the_users_is_still_a_turn() {
    let request =
        sent(json!({"messages": [said("user", "q"), said("assistant", "a"), said("user", " ")]}))
            .await;
    assert_eq!(request["messages"][2]["content"], json!([{"type": "text", "text": "(empty)"}]));
}

#[tokio::test]
async fn sampling_is_left_out_only_while_the_model_thinks() {
    for effort in ["none", "low"] {
        let request =
            sent(json!({"reasoning_effort": effort, "temperature": 0, "top_p": 0.5, "top_k": 3}))
                .await;
        for name in ["temperature", "top_p", "top_k"] {
            assert_eq!(request[name].is_null(), effort == "low");
        }
    }
}

#[tokio::test]
async fn a_media_type_has_no_parameters_and_an_id_or_a_failed_result_is_never_empty() {
    let image =
        json!({"type": "input_image", "image_url": "data:image/png;charset=utf-8;base64,AA"});
    let failed = json!({"type": "function_call_output", "call_id": "", "status": "failed"});
    let rig = Rig::new(Messages, Engine::Generic, ends_turn);
    rig.ask(Responses, json!({"input": [failed, {"role": "user", "content": [image]}]})).await;
    let blocks = rig.sent()["messages"][0]["content"].take();
    assert_eq!(
        [&blocks[0]["tool_use_id"], &blocks[0]["content"][0]["text"]],
        ["rollway-", "The tool failed."]
    );
    assert_eq!(blocks[1]["source"]["media_type"], "image/png");
}

#[tokio::test]
async fn a_chat_agents_tool_gets_a_plain_name_and_a_typed_schema_and_comes_back_as_itself() {
    let tool = json!({"type": "function", "function": {"name": "fs.read", "parameters": {"properties": {}}}});
    for (speaks, schema) in [(Messages, "input_schema"), (Responses, "parameters")] {
        let rig = Rig::new(speaks, Engine::Generic, |request| {
            let name =
                &serde_json::from_slice::<Value>(request.body()).unwrap()["tools"][0]["name"];
            let content = json!([{"type": "tool_use", "id": "1", "name": name}]);
            let output = json!([{"type": "function_call", "call_id": "1", "name": name}]);
            reply(200, json!({"content": content, "output": output}))
        });
        let got =
            rig.ask(Chat, hello(Chat, json!({"tools": [tool], "tool_choice": tool}))).await.json();
        let message = &got["choices"][0]["message"];
        assert_eq!(message["tool_calls"][0]["function"]["name"], "fs.read");
        assert_eq!(rig.sent()["tools"][0][schema], json!({"type": "object", "properties": {}}));
        assert!(!rig.sent().to_string().contains("fs.read"));
        rig.ask(Chat, json!({"messages": [message], "tools": [tool]})).await;
        assert!(!rig.sent().to_string().contains("fs.read"));
    }
}

#[tokio::test]
async fn a_token_limit_is_lowered_to_the_models_and_never_raised() {
    let complaint =
        "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens for m";
    for (asked, sent) in [(json!(null), &[32000, 8192][..]), (json!(100), &[100])] {
        let rig = Rig::new(Messages, Engine::Generic, move |_| {
            reply(400, json!({"error": {"message": complaint}}))
        });
        rig.ask(Chat, hello(Chat, json!({"max_tokens": asked}))).await;
        let limit = |request: &Request| {
            serde_json::from_slice::<Value>(request.body()).unwrap()["max_tokens"].take()
        };
        assert_eq!(rig.seen.lock().iter().map(limit).collect::<Vec<_>>(), sent);
    }
}
