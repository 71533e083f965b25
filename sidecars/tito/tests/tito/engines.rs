//! What vLLM and SGLang are asked, and what becomes of their aborts, overflows and faults.

use serde_json::{Value, json};

use crate::harness::tokenizer::{END, bytes};
use crate::harness::*;

fn parameters(request: &Value) -> &Value {
    request.get("sampling_params").unwrap_or(request)
}

fn length(request: &Value) -> &Value {
    request.get("max_tokens").unwrap_or(&request["sampling_params"]["max_new_tokens"])
}

#[tokio::test]
async fn the_session_wins_then_the_upstream_then_the_request_and_never_the_engine() {
    for protocol in PROTOCOLS {
        let mut rig = Rig::on(protocol);
        rig.upstream_set = json!({"temperature": 0.5, "top_k": 20, "max_completion_tokens": 50});
        rig.restart().unwrap();
        rig.set(json!({"temperature": 0.9, "top_p": null}));
        rig.queue([Draw::says("ok")]);
        let request = json!({
            "messages": [user("go")], "max_tokens": 9,
            "temperature": 0, "top_k": 1, "top_p": 0.1, "presence_penalty": 1.5,
        });
        rig.post(CHAT, request).await.message();

        let sent = rig.last_request();
        let names = ["temperature", "top_k", "top_p", "min_p", "presence_penalty"];
        assert_eq!(
            json!(names.map(|name| &parameters(&sent)[name])),
            json!([0.9, 20, 1.0, 0.0, 1.5])
        );
        assert_eq!(length(&sent), 50);
        let recorded = rig.samples()[0]["turns"][0]["sampling"].as_object().unwrap().clone();
        assert!(names.iter().all(|name| recorded.contains_key(*name)));
        assert!(recorded.iter().all(|(name, value)| parameters(&sent)[name] == *value));
    }
}

#[tokio::test]
async fn an_abort_is_continued_and_each_span_has_its_version() {
    for protocol in PROTOCOLS {
        let mut rig = Rig::on(protocol);
        let crab = bytes("🦀");
        rig.queue([
            Draw { version: "7", ..Draw::new(crab[..1].into(), "abort") },
            Draw::new(vec![], "abort"),
            Draw { trainers_version: Some("8"), ..Draw::new(crab[1..3].into(), "paused") },
            Draw {
                version: "9",
                trainers_version: Some("x"),
                ..Draw::new(vec![crab[3], END], "stop")
            },
        ]);
        let reply = rig.post(CHAT, json!({"messages": [user("go")], "max_tokens": 10})).await;
        assert_eq!(reply.message()["content"], "🦀");
        assert_eq!(reply.json()["usage"]["completion_tokens"], 5);
        assert!(rig.last_prompt().ends_with(&crab[..3]));
        assert_eq!(length(&rig.last_request()), 7);

        let sample = &rig.samples()[0];
        let at = sample["prompt_length"].as_u64().unwrap();
        let span =
            |start, end, version| json!({"start": at + start, "end": at + end, "version": version});
        assert_eq!(
            sample["weight_versions"],
            json!([span(0, 1, "7"), span(1, 3, "8"), span(3, 5, "9")])
        );
        assert_eq!(rig.trained(), ["🦀$"]);
    }
}

#[tokio::test]
async fn a_length_that_does_not_fit_is_cut_to_the_context() {
    for protocol in PROTOCOLS {
        for max_tokens in [json!(32000), json!(null)] {
            let mut rig = Rig::on(protocol);
            rig.engine.lock().context = Some(100);
            rig.queue([Draw::says("ok")]);
            let request = json!({"messages": [user("go")], "max_tokens": max_tokens});
            assert_eq!(rig.post(CHAT, request).await.message()["content"], "ok");
            let rest = (protocol == Protocol::Vllm).then(|| 100 - rig.last_prompt().len());
            assert_eq!(*length(&rig.last_request()), json!(rest));
        }
    }
}

#[tokio::test]
async fn a_prompt_that_does_not_fit_is_answered_so_that_agents_compact() {
    for protocol in PROTOCOLS {
        let mut rig = Rig::on(protocol);
        rig.engine.lock().context = Some(10);
        let request = json!({"messages": [user("go")], "max_tokens": 5, "stream": true});
        let reply = rig.post("/v1/messages", request.clone()).await;
        let words = format!("prompt is too long: {} tokens > 10 maximum", rig.last_prompt().len());
        assert!(reply.status == 400 && reply.body.contains(&words), "{}", reply.body);
        let reply = rig.post(CHAT, request).await;
        assert!(reply.status == 400 && reply.body.contains("context_length_exceeded"));
        let reply = rig.post("/v1/responses", json!({"input": "go", "stream": true})).await;
        let last = reply.events().pop().unwrap();
        assert_eq!(last["response"]["error"]["code"], "context_length_exceeded");
        assert!(rig.samples().is_empty());
    }
}

#[tokio::test]
async fn a_prompt_that_fills_vllms_context_exactly_is_an_overflow() {
    let mut rig = Rig::new();
    rig.chat(&[user("go")], "ok").await;
    let filled = rig.last_prompt().len();
    rig.engine.lock().context = Some(filled);
    let reply = rig.post(CHAT, json!({"messages": [user("go")], "max_tokens": 5})).await;
    assert!(reply.body.contains("context_length_exceeded"), "{}", reply.body);
}

#[tokio::test]
async fn a_reply_that_cannot_be_exact_fails_and_says_why() {
    use Protocol::*;
    type Spoil = fn(&mut Value);
    let cases: [(Protocol, Spoil, &str); 10] = [
        (
            SglangIncremental,
            |event| {
                let reason = &mut event["meta_info"]["finish_reason"];
                if !reason.is_null() {
                    reason["matched"] = json!("NaN happened");
                }
            },
            "gave NaN",
        ),
        (Vllm, |event| event["choices"][0]["token_ids"] = json!(null), "no token ids"),
        (Vllm, |event| event["choices"][0]["logprobs"] = json!(null), "0 logprobs for 1"),
        (
            Vllm,
            |event| event["choices"][0]["logprobs"]["token_logprobs"] = json!([null]),
            "0 logprobs",
        ),
        (Vllm, |event| event["choices"][0]["prompt_token_ids"] = json!([1]), "another prompt"),
        (Vllm, |event| event["choices"][0]["finish_reason"] = json!(null), "broke off"),
        (Vllm, |event| *event = json!({"error": {"message": "out of memory"}}), "out of memory"),
        (
            SglangCumulative,
            |event| event["meta_info"]["output_token_logprobs"] = json!([]),
            "0 ids",
        ),
        (
            SglangIncremental,
            |event| event["meta_info"]["prompt_tokens"] = json!(3),
            "another prompt",
        ),
        (
            SglangIncremental,
            |event| {
                let reason = json!({"type": "abort", "status_code": 503, "message": "queue full"});
                event["meta_info"]["finish_reason"] = reason;
            },
            "queue full",
        ),
    ];
    for (protocol, spoil, words) in cases {
        for stream in [false, true] {
            let mut rig = Rig::on(protocol);
            rig.queue([Draw { spoil, ..Draw::says("ok") }]);
            let reply = rig.post(CHAT, json!({"messages": [user("go")], "stream": stream})).await;
            assert!(reply.body.contains(words), "{words}: {}", reply.body);
            assert!(rig.samples().is_empty() && reply.call.reply.notes.is_empty());
        }
    }
}

#[tokio::test]
async fn what_is_recorded_is_what_the_engine_applies() {
    use Protocol::*;
    for (protocol, set, applied) in [
        (Vllm, json!({"temperature": 0.001}), json!({"temperature": 0.01, "watermarking": false})),
        (
            Vllm,
            json!({"temperature": 0, "repeat_penalty": 1.5}),
            json!({"temperature": 0, "repetition_penalty": 1.5}),
        ),
        (SglangIncremental, json!({"temperature": 0}), json!({"temperature": 1.0, "top_k": 1})),
    ] {
        let mut rig = Rig::on(protocol);
        rig.set(set);
        rig.chat(&[user("go")], "ok").await;
        let (sent, recorded) = (rig.last_request(), &rig.samples()[0]["turns"][0]["sampling"]);
        for (name, value) in applied.as_object().unwrap() {
            assert_eq!([&parameters(&sent)[name], &recorded[name]], [value; 2], "{name}");
        }
    }
}

#[tokio::test]
async fn sglang_is_never_left_to_its_fixed_seed() {
    let mut rig = Rig::on(Protocol::SglangIncremental);
    let mut seeds = std::collections::BTreeSet::new();
    for seed in [json!(null), json!(null), json!(-1), json!(-1), json!(7)] {
        rig.set(json!({"seed": seed}));
        rig.chat(&[user("go")], "ok").await;
        seeds.insert(parameters(&rig.last_request())["sampling_seed"].as_u64().unwrap());
    }
    assert_eq!((seeds.len(), seeds.first()), (5, Some(&7)));
}
