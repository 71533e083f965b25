//! What a Chat upstream is sent.

use rollway_translate::Engine;
use rollway_wire::Api::{self, Chat, Messages, Responses};
use serde_json::{Value, json};

use crate::harness::*;

async fn sent_to(engine: Engine, api: Api, fields: Value) -> Value {
    let rig = Rig::new(Chat, engine, says_ok);
    let got = rig.ask(api, hello(api, fields)).await;
    assert_eq!(got.status, 200, "{}", got.text);
    rig.sent()
}

async fn sent(api: Api, fields: Value) -> Value {
    sent_to(Engine::Generic, api, fields).await
}

fn roles(request: &Value) -> Vec<&str> {
    request["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["role"].as_str().unwrap())
        .collect()
}

#[tokio::test]
async fn system_text_keeps_its_place_and_only_the_first_message_is_system() {
    let expected = json!([said("system", "a\n\nb"), said("user", "c"), said("user", "d")]);
    let messages = [said("system", "b"), said("user", "c"), said("system", "d")];
    assert_eq!(
        sent(Messages, json!({"system": "a", "messages": messages})).await["messages"],
        expected
    );
    let input = [said("developer", "b"), said("user", "c"), said("developer", "d")];
    assert_eq!(
        sent(Responses, json!({"instructions": "a", "input": input})).await["messages"],
        expected
    );
}

#[tokio::test]
async fn nothing_comes_between_tool_calls_and_their_results() {
    let call = |id| json!({"type": "function_call", "call_id": id, "name": "f", "arguments": ""});
    let image = json!([{"type": "input_image", "image_url": "https://x.test/a.png"}]);
    let input = json!([
        said("user", "go"), call("1"), said("assistant", "and"), call("2"), said("developer", "note"),
        {"type": "function_call_output", "call_id": "1", "output": image},
        {"type": "function_call_output", "call_id": "2", "output": "two"},
    ]);
    let request = sent(Responses, json!({"input": input})).await;
    assert_eq!(roles(&request), ["user", "assistant", "tool", "tool", "user", "user"]);
    assert_eq!(request["messages"][1]["tool_calls"][1]["function"]["arguments"], "{}");
    assert_eq!(request["messages"][4]["content"][0]["image_url"]["url"], "https://x.test/a.png");
    assert_eq!(request["messages"][5]["content"], "note");
}

#[tokio::test]
async fn cache_markers_go_and_a_property_of_that_name_stays() {
    let marker = json!({"type": "ephemeral"});
    let schema = json!({"type": "object", "properties": {"cache_control": {"type": "string"}}});
    let rig = Rig::chat(says_ok);
    let request = json!({
        "messages": [{"role": "user", "content": [{"type": "text", "text": "hi", "cache_control": marker}]}],
        "tools": [{"name": "f", "input_schema": schema, "cache_control": marker}],
        "context_management": {"edits": []},
    });
    rig.ask(Messages, &request).await;
    rig.ask(Messages, &request).await;
    let tools = json!([{"type": "function", "function": {"name": "f", "parameters": schema}}]);
    assert_eq!(rig.sent(), json!({"messages": [said("user", "hi")], "tools": tools}));
    assert_eq!(
        rig.translate.status()["dropped"],
        json!({"cache_control": 2, "context_management": 2})
    );
}

#[tokio::test]
async fn the_billing_line_goes_as_a_block_or_as_the_start_of_a_string() {
    let billing = "x-anthropic-billing-header: cc_version=1; cch=2;";
    let blocks = json!([{"type": "text", "text": billing}, {"type": "text", "text": "Be brief."}]);
    for system in [blocks, json!(format!("{billing}\n\nBe brief."))] {
        assert_eq!(
            sent(Messages, json!({"system": system})).await["messages"][0],
            said("system", "Be brief.")
        );
    }
    assert_eq!(roles(&sent(Messages, json!({"system": billing})).await), ["user"]);
}

#[tokio::test]
async fn each_engine_gets_its_own_spelling() {
    let past = json!([{"type": "thinking", "thinking": "hm", "signature": "SIG"}, {"type": "text", "text": "a"}]);
    let fields = json!({
        "messages": [said("user", "q"), {"role": "assistant", "content": past}, said("user", "r")],
        "max_tokens": 9, "top_k": 3, "stream": true, "thinking": {"type": "enabled", "budget_tokens": 5000},
    });
    let mut lines = String::new();
    for engine in [
        Engine::Generic,
        Engine::OpenAi,
        Engine::OpenRouter,
        Engine::Vllm,
        Engine::Sglang,
        Engine::LlamaCpp,
    ] {
        lines += &format!("{engine:?}: {}\n", sent_to(engine, Messages, fields.clone()).await);
    }
    assert!(!lines.contains("SIG"));
    insta::assert_snapshot!(lines);
}

#[tokio::test]
async fn a_prefill_is_continued_or_refused() {
    let fields = json!({"messages": [said("user", "q"), said("assistant", "{")]});
    assert_eq!(
        sent_to(Engine::Vllm, Messages, fields.clone()).await["continue_final_message"],
        true
    );
    assert_eq!(Rig::new(Chat, Engine::OpenAi, says_ok).ask(Messages, &fields).await.status, 400);
    let unknown = Rig::chat(says_ok).ask(Messages, fields).await;
    assert!(unknown.status == 400 && unknown.text.contains("--engine"), "{}", unknown.text);
}

#[tokio::test]
async fn null_and_empty_fields_count_as_absent() {
    let fields = json!({"system": null, "tools": [], "tool_choice": {"type": "auto"}, "stop_sequences": [],
        "temperature": null, "thinking": null, "metadata": null, "stream": null, "mcp_servers": []});
    assert_eq!(
        sent(Messages, fields).await,
        json!({"model": "m", "messages": [said("user", "hi")]})
    );
}

#[tokio::test]
async fn text_and_schemas_keep_their_spelling() {
    let (text, schema) =
        (r#""\ud83e\udd80 \\ud83d \u00e9 \/ é""#, r#"{"z": 1e400, "a": 12345678901234567890123}"#);
    let rig = Rig::chat(says_ok);
    let body = format!(
        r#" {{ "tools" : [ {{"input_schema":{schema},"name":"f"}} ] ,
        "messages":[{{"content":[{{"text":{text},"type":"text"}}],"role":"user"}}] }} "#
    );
    assert_eq!(rig.ask(Messages, body).await.status, 200);
    let sent = String::from_utf8(rig.seen.lock()[0].body().to_vec()).unwrap();
    assert!(sent.contains(text) && sent.contains(schema), "{sent}");
}

#[tokio::test]
async fn ids_and_names_that_one_api_forbids_go_there_and_back() {
    let (id, long) = ("functions.ls:0", format!("mcp__{}", "server_".repeat(12)));
    let rig = Rig::chat(move |request| {
        let request: Value = serde_json::from_slice(request.body()).unwrap();
        let name = &request["tools"][0]["function"]["name"];
        assert!(name.as_str().unwrap().len() <= 64);
        says(json!({"tool_calls": [{"id": id, "function": {"name": name, "arguments": "{}"}}]}))
    });
    let tools = json!([{"name": long, "input_schema": {}}]);
    let call = rig.ask(Messages, hello(Messages, json!({"tools": tools}))).await.json()["content"]
        [0]
    .take();
    assert_eq!(call["name"], long);
    assert!(
        call["id"].as_str().unwrap().chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    );

    let result = json!({"type": "tool_result", "tool_use_id": call["id"]});
    let messages =
        json!([{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]);
    rig.ask(Messages, json!({"messages": messages, "tools": tools})).await;
    let sent = rig.sent();
    assert_eq!(sent["messages"][0]["tool_calls"][0]["id"], id);
    assert_eq!(
        sent["messages"][0]["tool_calls"][0]["function"]["name"],
        sent["tools"][0]["function"]["name"]
    );
    assert_eq!(sent["messages"][1], json!({"role": "tool", "tool_call_id": id, "content": ""}));
}

#[tokio::test]
async fn every_kind_of_responses_tool_is_a_function_and_comes_back_as_itself() {
    let call = |name, arguments: Value| json!({"id": name, "function": {"name": name, "arguments": arguments.to_string()}});
    let calls = json!([
        call("patch", json!({"input": "*** \"a\"\n"})),
        call("files__read", json!({})),
        call("shell", json!({"commands": ["ls"]})),
        call("tool_search", json!({"query": "q"})),
    ]);
    let answer = calls.clone();
    let rig = Rig::chat(move |_| says(json!({"tool_calls": answer})));
    let tools = json!([
        {"type": "custom", "name": "patch"},
        {"type": "namespace", "name": "files", "tools": [{"type": "function", "name": "read"}]},
        {"type": "shell"}, {"type": "tool_search", "execution": "client"}, {"type": "web_search"},
    ]);
    let output =
        rig.ask(Responses, hello(Responses, json!({"tools": tools}))).await.json()["output"].take();
    assert_eq!(rig.sent()["tools"].as_array().unwrap().len(), 4);
    assert_eq!(rig.sent()["tools"][0]["function"]["parameters"]["required"], json!(["input"]));
    assert_eq!([&output[0]["type"], &output[0]["input"]], ["custom_tool_call", "*** \"a\"\n"]);
    assert_eq!([&output[1]["namespace"], &output[1]["name"]], ["files", "read"]);
    assert_eq!([&output[2]["type"], &output[2]["action"]["commands"][0]], ["shell_call", "ls"]);
    assert_eq!([&output[3]["type"], &output[3]["execution"]], ["tool_search_call", "client"]);

    rig.ask(Responses, json!({"input": output})).await;
    for at in 0..4 {
        assert_eq!(rig.sent()["messages"][0]["tool_calls"][at]["function"], calls[at]["function"]);
    }
}

#[tokio::test]
async fn a_past_call_with_broken_arguments_does_not_break_the_next_turn() {
    let input =
        json!([{"type": "function_call", "call_id": "1", "name": "f", "arguments": "{\"a\":"}]);
    let request = sent(Responses, json!({"input": input})).await;
    let arguments =
        request["messages"][0]["tool_calls"][0]["function"]["arguments"].as_str().unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(arguments).unwrap(),
        json!({"INVALID_JSON": "{\"a\":"})
    );
}

#[tokio::test]
async fn a_request_in_the_upstreams_api_passes_untouched() {
    let rig = Rig::chat(|_| reply(418, "as it is"));
    let got = rig.send(post("/v1/chat/completions?x=1", "not even JSON")).await;
    assert_eq!((got.status, &*got.text), (418, "as it is"));
    let seen = rig.seen.lock();
    assert_eq!((seen[0].uri().query(), &seen[0].body()[..]), (Some("x=1"), &b"not even JSON"[..]));
}

#[tokio::test]
async fn the_callers_query_and_vendor_headers_stay_behind() {
    let rig = Rig::chat(says_ok);
    let mut request = post("/v1/messages?beta=true", hello(Messages, json!({})));
    for name in ["anthropic-beta", "content-length", "accept-encoding", "x-request-id"] {
        request.headers_mut().insert(name, "1".parse().unwrap());
    }
    rig.send(request).await;
    let seen = rig.seen.lock();
    let mut names: Vec<_> = seen[0].headers().keys().map(|name| name.as_str()).collect();
    names.sort();
    assert_eq!(
        (seen[0].uri().to_string(), names),
        (Chat.path().into(), vec!["content-type", "x-request-id"])
    );
}

#[tokio::test]
async fn tokens_are_counted_and_models_listed_for_an_anthropic_client() {
    let rig = Rig::chat(|_| reply(200, json!({"data": [{"id": "qwen", "max_model_len": 8}]})));
    let count = rig.send(post(
        "/v1/messages/count_tokens",
        json!({"messages": [said("user", &"word".repeat(100))]}),
    ));
    assert!((100..110).contains(&count.await.json()["input_tokens"].as_u64().unwrap()));
    let request = http::Request::get("/v1/models").header("anthropic-version", "2023-06-01");
    let list = rig.send(request.body(Default::default()).unwrap()).await.json();
    assert_eq!([&list["data"][0]["display_name"], &list["last_id"]], ["qwen", "qwen"]);
    assert_eq!(list["has_more"], false);
}

#[test]
fn a_hosted_service_is_known_by_its_host_alone() {
    assert_eq!(Engine::at("https://API.OpenAI.com/v1/"), Engine::OpenAi);
    assert_eq!(Engine::at("https://openrouter.ai/api/v1"), Engine::OpenRouter);
    assert_eq!(Engine::at("http://127.0.0.1:8000/openrouter.ai"), Engine::Generic);
}

#[tokio::test]
async fn half_a_character_is_replaced_and_counted() {
    let rig = Rig::chat(says_ok);
    let text = r"\udd80 \uD83E\ud83e\udd80 \ud83e";
    let body = format!("\u{FEFF}{{\"messages\":[{{\"role\":\"user\",\"content\":\"{text}\"}}]}}");
    rig.ask(Messages, body).await;
    assert_eq!(rig.sent()["messages"][0]["content"], "\u{FFFD} \u{FFFD}🦀 \u{FFFD}");
    assert_eq!(rig.translate.status()["dropped"], json!({"half a character": 1}));
}

#[tokio::test]
async fn calls_in_two_messages_are_one_turn_and_a_failed_result_says_so() {
    let call =
        |id| json!({"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": "f"}]});
    let result = |id, failed| json!({"type": "tool_result", "tool_use_id": id, "content": "42", "is_error": failed});
    let results = json!({"role": "user", "content": [result("1", true), result("2", false)]});
    let request = sent(Messages, json!({"messages": [call("1"), call("2"), results]})).await;
    assert_eq!(roles(&request), ["assistant", "tool", "tool"]);
    assert_eq!(request["messages"][1]["content"], "The tool failed.\n\n42");
    assert_eq!(request["messages"][2]["content"], "42");
}

#[tokio::test]
async fn two_messages_in_a_row_do_not_run_together() {
    let input = [said("assistant", "One."), said("assistant", "Two.")];
    let request = sent(Responses, json!({"input": input})).await;
    assert_eq!(request["messages"], json!([said("assistant", "One.\n\nTwo.")]));

    let output = ["One.", "Two."].map(|text| json!({"type": "message", "content": text}));
    let rig = Rig::new(Responses, Engine::Generic, move |_| reply(200, json!({"output": output})));
    let got = rig.ask(Messages, hello(Messages, json!({}))).await.json();
    assert_eq!(got["content"][0]["text"], "One.\n\nTwo.");
}

#[tokio::test]
async fn only_the_tools_that_may_be_called_are_offered() {
    let [a, b] = ["a", "b"].map(|name| json!({"type": "function", "name": name}));
    let allowed = json!({"type": "allowed_tools", "mode": "required", "tools": [b]});
    for (engine, choice) in [(Engine::Generic, &allowed), (Engine::LlamaCpp, &b)] {
        let request =
            sent_to(engine, Responses, json!({"tools": [a, b], "tool_choice": choice})).await;
        assert_eq!(
            [&request["tool_choice"], &request["tools"][0]["function"]["name"]],
            ["required", "b"]
        );
        assert!(request["tools"][1].is_null());
    }
}
