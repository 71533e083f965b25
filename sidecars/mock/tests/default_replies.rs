//! What the mock says when it has no script.

use std::time::Duration;

use rollway_mock::Config;
use rollway_wire::{Api, Error, body};
use serde_json::{Value, json};

async fn send(config: Value, method: &str, path: &str, request: Value) -> (u16, String) {
    let request =
        http::Request::builder().method(method).uri(path).body(request.to_string().into());
    let mock = rollway_mock::new(serde_json::from_value::<Config>(config).unwrap()).unwrap();
    let response = mock.send(request.unwrap()).await.unwrap_or_else(Error::into_response);
    let status = response.status().as_u16();
    (status, String::from_utf8(body::collect(response.into_body()).await.unwrap().into()).unwrap())
}

async fn ask(api: Api, request: Value) -> Value {
    serde_json::from_str(&send(json!({}), "POST", api.path(), request).await.1).unwrap()
}

#[tokio::test]
async fn it_calls_the_first_tool_and_then_quotes_the_result() {
    let properties = json!({"unit": {"enum": ["C"]}, "days": {"type": "array", "items": {"$ref": "#/$defs/day"}}});
    let schema = json!({"properties": properties, "required": ["unit", "days"], "$defs": {"day": {"type": "integer"}}});
    let mut request = json!({"messages": [{"role": "user", "content": "Weather?"}], "tools": [{"name": "look", "input_schema": schema}]});
    let call = ask(Api::Messages, request.clone()).await["content"][0].take();
    assert_eq!(
        (&call["name"], &call["input"]),
        (&json!("look"), &json!({"unit": "C", "days": [1]}))
    );

    request["messages"].as_array_mut().unwrap().extend([
        json!({"role": "assistant", "content": [call]}),
        json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": call["id"], "content": "sunny"}]}),
        json!({"role": "system", "content": "A reminder."}),
    ]);
    assert_eq!(ask(Api::Messages, request).await["content"][0]["text"], "The tool returned: sunny");
}

#[tokio::test]
async fn it_quotes_the_user_up_to_the_token_limit() {
    let reply = ask(Api::Responses, json!({"input": "hi there"})).await;
    assert_eq!(reply["output"][0]["content"][0]["text"], "You said: hi there");
    let reply =
        ask(Api::Chat, json!({"messages": [{"role": "user", "content": "hi"}], "max_tokens": 2}))
            .await;
    let choice = &reply["choices"][0];
    assert_eq!([&choice["message"]["content"], &choice["finish_reason"]], ["You said: ", "length"]);
}

#[tokio::test(start_paused = true)]
async fn it_waits_before_each_token() {
    let start = tokio::time::Instant::now();
    let request = json!({"messages": [{"role": "user", "content": "hi"}], "stream": true});
    let (_, stream) = send(json!({"token_gap_ms": 100}), "POST", Api::Chat.path(), request).await;
    assert_eq!(
        (stream.matches("\"content\"").count(), start.elapsed()),
        (3, Duration::from_millis(300))
    );
}

#[tokio::test]
async fn it_serves_the_paths_around_a_reply_and_no_other() {
    for (method, path, status, holds) in [
        ("GET", "/health", 200, "{}"),
        ("GET", "/v1/models", 200, "\"id\":\"mock\""),
        ("POST", "/v1/messages/count_tokens", 200, "input_tokens"),
        ("POST", "/v1/embeddings", 404, "does not serve POST /v1/embeddings"),
    ] {
        let got = send(json!({}), method, path, json!({"messages": []})).await;
        assert!(got.0 == status && got.1.contains(holds), "{got:?}");
    }
}
