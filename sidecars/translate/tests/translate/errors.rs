//! Bad requests, refusals, and an upstream's errors.

use rollway_translate::Engine;
use rollway_wire::Api::{Chat, Messages, Responses};
use serde_json::{Value, json};

use crate::harness::*;

fn user(content: Value) -> Value {
    json!([{"role": "user", "content": "hi"}, {"role": "user", "content": [content]}])
}

fn failing(status: u16, message: &'static str) -> Rig {
    Rig::chat(move |_| reply(status, json!({"error": {"message": message}})))
}

#[tokio::test]
async fn a_wrong_or_untranslatable_field_is_a_400_that_names_it() {
    let twins = json!([{"type": "function", "name": "a__b"},
        {"type": "namespace", "name": "a", "tools": [{"type": "function", "name": "b"}]}]);
    let pdf = json!({"type": "document", "source": {"type": "url", "url": "https://x.test"}});
    for (api, fields, names) in [
        (Messages, json!({"messages": null}), "`messages` is required"),
        (Messages, json!({"messages": []}), "`messages` holds no message"),
        (Messages, json!({"messages": "hi"}), "`messages` must be a list"),
        (
            Messages,
            json!({"messages": [{"role": "robot", "content": ""}]}),
            "`messages[0].role` is `robot`",
        ),
        (
            Messages,
            json!({"messages": user(json!({"type": "text", "text": 5}))}),
            "`messages[1].content[0].text` must be a string",
        ),
        (
            Messages,
            json!({"messages": user(json!({"type": "tool_result"}))}),
            "`messages[1].content[0].tool_use_id` is required",
        ),
        (Messages, json!({"max_tokens": -1}), "`max_tokens` must be a whole number"),
        (Messages, json!({"stream": "yes"}), "`stream` must be true or false"),
        (Messages, json!({"tools": [{"name": "f", "input_schema": 1}]}), "`tools[0].input_schema`"),
        (Messages, json!({"messages": user(json!({"type": "hologram"}))}), "`hologram`"),
        (Messages, json!({"messages": user(pdf)}), "a document by its URL"),
        (
            Messages,
            json!({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
            "`web_search_20250305`",
        ),
        (Messages, json!({"tool_choice": {"type": "tool", "name": "absent"}}), "`absent`"),
        (Responses, json!({"input": 5}), "`input` must be a string or a list"),
        (
            Responses,
            json!({"input": user(json!({"type": "input_image", "file_id": "f"}))}),
            "`file_id`",
        ),
        (Responses, json!({"input": [{"type": "item_reference", "id": "x"}]}), "`item_reference`"),
        (Messages, json!({"tool_choice": {"type": "any"}}), "demands a call"),
        (Chat, json!({"messages": [{"role": "tool"}]}), "`messages[0].tool_call_id` is required"),
        (Responses, json!({"tools": twins}), "two tools named `a__b`"),
        (Responses, json!({"background": true}), "`background`"),
        (Responses, json!({"previous_response_id": "resp_x"}), "`resp_x`"),
        (Chat, json!({"n": 2}), "`n`"),
        (Chat, json!({"stop": "END"}), "stop sequences"),
    ] {
        let rig = Rig::new(if api == Chat { Responses } else { Chat }, Engine::Generic, says_ok);
        let got = rig.ask(api, hello(api, fields)).await;
        assert_eq!(
            (got.status, &got.json()["error"]["type"]),
            (400, &json!("invalid_request_error")),
            "{names}"
        );
        assert!(got.json()["error"]["message"].as_str().unwrap().contains(names), "{}", got.text);
        assert!(rig.seen.lock().is_empty());
    }
}

#[tokio::test]
async fn malformed_json_is_a_400_that_says_where() {
    let good = r#"{"role":"user","content":"hi"}"#;
    let deep = format!(r#"{{"messages":{}"#, "[".repeat(200_000));
    for body in [
        "".into(),
        format!(r#"{{"messages":[{good},]}}"#),
        format!(r#"{{"messages":[{good}]}} x"#),
        deep,
    ] {
        let got = Rig::chat(says_ok).ask(Messages, body).await;
        assert!(got.status == 400 && got.text.contains("line 1 column"), "{}", got.text);
    }
    assert!(Rig::chat(says_ok).ask(Messages, "[]").await.text.contains("must be a JSON object"));
}

#[tokio::test]
async fn an_overflow_in_any_servers_words_makes_the_agent_compact() {
    for (message, tokens) in [
        (
            "This model's maximum context length is 4096 tokens. However, you requested 5100 tokens (5000 in the messages, 100 in the completion).",
            5100,
        ),
        (
            "This model's maximum context length is 4096 tokens. However, your messages resulted in 5000 tokens.",
            5000,
        ),
        (
            "This model's maximum context length is 4096 tokens. However, you requested 100 output tokens and your prompt contains at least 5000 input tokens, for a total of at least 5100 tokens.",
            5100,
        ),
        ("The input (5000 tokens) is longer than the model's context length (4096 tokens).", 5000),
        (
            "request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it",
            5000,
        ),
        (
            "This endpoint's maximum context length is 4,096 tokens. However, you requested about 5,000 tokens",
            5000,
        ),
        (
            "Input tokens exceed the configured limit of 4096 tokens. Your messages resulted in 5000 tokens.",
            5000,
        ),
        ("The input token count (5000) exceeds the maximum number of tokens allowed (4096).", 5000),
        ("maximum context length is 4096 tokens", 4097),
    ] {
        let got = failing(400, message)
            .ask(Messages, hello(Messages, json!({"stream": true, "max_tokens": 100})))
            .await;
        assert_eq!(got.status, 400);
        assert_eq!(
            got.json()["error"]["message"],
            format!("prompt is too long: {tokens} tokens > 4096 maximum")
        );

        let ask = async |stream| {
            failing(400, message).ask(Responses, hello(Responses, json!({"stream": stream}))).await
        };
        let failed = ask(true).await.last_event();
        assert_eq!(
            [&failed["type"], &failed["response"]["error"]["code"]],
            ["response.failed", "context_length_exceeded"]
        );
        assert_eq!(ask(false).await.json()["error"]["code"], "context_length_exceeded");
    }
}

#[tokio::test]
async fn an_overflow_under_a_200_is_still_a_400() {
    let event = r#"data: {"error":{"message":"The input (9 tokens) is longer than the model's context length (8 tokens).","code":400}}"#;
    let rig = Rig::chat(move |_| packets(vec![format!("{event}\n\n{DONE}").into()]));
    let got = rig.ask(Messages, hello(Messages, json!({"stream": true}))).await;
    assert!(got.status == 400 && got.text.contains("9 tokens > 8 maximum"), "{}", got.text);
}

#[tokio::test]
async fn a_token_limit_above_the_models_is_left_to_the_server() {
    for message in [
        "This model's maximum context length is 4096 tokens. However, you requested 64010 tokens (10 in the messages, 64000 in the completion).",
        "max_tokens is too large: 64000. This model supports at most 16384 completion tokens",
    ] {
        let rig = Rig::chat(move |request| {
            match String::from_utf8_lossy(request.body()).contains("max_tokens") {
                true => reply(400, json!({"error": {"message": message}})),
                false => says_ok(request),
            }
        });
        assert_eq!(
            rig.ask(Messages, hello(Messages, json!({"max_tokens": 64000}))).await.status,
            200
        );
        assert_eq!(
            rig.translate.status()["dropped"],
            json!({"a token limit above the model's": 1})
        );

        let stubborn = failing(400, message);
        assert_eq!(
            stubborn.ask(Messages, hello(Messages, json!({"max_tokens": 64000}))).await.status,
            400
        );
        assert_eq!(stubborn.seen.lock().len(), 2);
        assert_eq!(stubborn.translate.status()["dropped"], json!({}));
    }
}

#[tokio::test]
async fn an_upstreams_error_keeps_its_status_message_and_advice() {
    for (status, body, kind, message) in [
        (429, r#"{"error":{"message":"slow down"}}"#, "rate_limit_error", "slow down"),
        (401, r#"{"detail":"bad key"}"#, "authentication_error", "bad key"),
        (400, r#"{"object":"error","message":"no"}"#, "invalid_request_error", "no"),
        (502, "<h1>Bad Gateway</h1>", "api_error", "<h1>Bad Gateway</h1>"),
        (503, "", "api_error", "the upstream answered 503 Service Unavailable"),
    ] {
        let rig = Rig::chat(move |_| {
            let mut response = reply(status, body);
            response.headers_mut().insert("retry-after", "7".parse().unwrap());
            response
        });
        let got = rig.ask(Messages, hello(Messages, json!({"stream": true}))).await;
        assert_eq!(
            (got.status, got.json()),
            (status, json!({"type": "error", "error": {"type": kind, "message": message}}))
        );
        assert_eq!(got.headers["retry-after"], "7");
        assert_eq!(got.headers["x-should-retry"] == "true", status >= 429);
    }
}

#[tokio::test]
async fn a_200_that_is_no_reply_is_a_502() {
    for body in ["", "<html>", "{}", r#"{"choices":[]}"#, r#"{"error":{"message":"on fire"}}"#] {
        let got =
            Rig::chat(move |_| reply(200, body)).ask(Messages, hello(Messages, json!({}))).await;
        assert_eq!(got.status, 502, "{body}");
    }
}
