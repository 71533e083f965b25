//! `/pause` and `/resume`, and a session's budgets and idle clock.

use std::time::{Duration, Instant};

use http::Method;
use serde_json::json;

use crate::harness::*;

const STREAMED: &str = r#"{"model":"m","stream":true}"#;

async fn until_waiting(gateway: &Gateway, count: usize) {
    gateway.status_until(|status| status["upstreams"]["engine"]["waiting"] == count).await;
}

#[tokio::test]
async fn a_pause_answers_once_the_engine_is_idle_and_holds_new_calls() {
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream).await;
    let session = gateway.session().await;
    let _first = session.chat(HELLO);
    let mut under_way = upstream.asked().await.stream(TOKEN_EVENT).await;
    // Only tito can continue a generation, so even `abort` lets this one end.
    let pause = gateway.control(Method::POST, "/pause").body(r#"{"mode":"abort"}"#);
    let pause = tokio::spawn(pause.send());
    gateway.status_until(|status| status["paused"] == true).await;
    let held = session.chat(HELLO);
    until_waiting(&gateway, 1).await;
    assert!(!pause.is_finished());

    under_way.chunk(DONE).await;
    assert_eq!(pause.await.unwrap().unwrap().status(), 200);
    assert_eq!(gateway.call(&session, 0).await["outcome"], "ok");
    assert!(!upstream.was_asked());
    gateway.post("/resume", json!({})).await;
    upstream.asked().await.ok().await;
    assert_eq!(held.await.status(), 200);
}

#[tokio::test]
async fn a_pause_of_one_upstream_and_its_version_outlive_a_restart() {
    let upstream = Upstream::start().await;
    let routes = "[[route]]\npaths = [\"/v1/messages\"]\nto = \"model\"\n\
        [[route]]\npaths = [\"/v1/chat/completions\"]\nto = \"engine\"\n";
    let mut gateway = Gateway::with_config(&[&upstream.config(), MOCK, routes].concat()).await;
    let session = gateway.session().await;
    gateway.post("/resume", json!({"weight_version": 7})).await;
    gateway.post("/pause", json!({"upstream": "engine"})).await;
    assert_eq!(gateway.ask(Method::POST, "/pause", json!({"upstream": "x"})).await.0, 404);
    gateway.kill().await;
    gateway.restart().await;

    let _held = session.chat(HELLO);
    until_waiting(&gateway, 1).await;
    assert_eq!(session.post("/v1/messages", HELLO).send().await.unwrap().status(), 200);
    let status = gateway.get("/status").await;
    assert_eq!(status["upstreams"]["engine"]["weight_version"], "7");
    assert_eq!(status["sidecars"]["model"]["mode"], "mock");
    assert!(!upstream.was_asked());
}

#[tokio::test]
async fn a_held_stream_is_kept_alive_and_any_other_call_is_left_as_it_is() {
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream).await;
    let session = gateway.session().await;
    let slow = session.chat(STREAMED);
    let under_way = upstream.asked().await;
    let _pause = tokio::spawn(gateway.control(Method::POST, "/pause").send());
    gateway.status_until(|status| status["paused"] == true).await;
    let whole = session.chat(HELLO);
    let refused = tokio::spawn(session.post("/v1/messages", STREAMED).send());
    let held = session.chat(STREAMED).await;
    let refused = refused.await.unwrap().unwrap();

    under_way.stream(DONE).await;
    assert_eq!(slow.await.text().await.unwrap(), DONE);
    gateway.post("/resume", json!({})).await;
    for _ in 0..3 {
        let asked = upstream.asked().await;
        if asked.line.ends_with(CHAT) && asked.body == STREAMED.as_bytes() {
            asked.stream(&[TOKEN_EVENT, DONE].concat()).await;
        } else {
            asked.reply(400, "", r#"{"error":{"message":"no such model"}}"#).await;
        }
    }
    assert_eq!(whole.await.status(), 400);
    let held = held.text().await.unwrap();
    assert_eq!(held.trim_start_matches(": keep-alive\n\n"), [TOKEN_EVENT, DONE].concat());
    let refused = refused.text().await.unwrap();
    assert_has(&refused, &["event: ping\n", "event: error\n", "no such model"]);
    let calls = gateway.calls(&session).await;
    for (response, outcome) in [(held, "ok"), (refused, "error")] {
        let call = calls.iter().find(|call| call["response"] == response).unwrap();
        assert_eq!(call["outcome"], outcome);
    }
}

#[tokio::test]
async fn a_spent_budget_refuses_calls_for_good_and_becomes_the_end_reason() {
    let mut gateway = Gateway::with_config(MOCK).await;
    // The mock's reply is three tokens.
    for (budget, limit) in [("max_calls", 2), ("max_tokens", 6)] {
        let session = gateway.session_with(json!({budget: limit})).await;
        assert_eq!(session.chat(HELLO).await.status(), 200);
        gateway.kill().await;
        gateway.restart().await;
        assert_eq!(session.chat(HELLO).await.status(), 200);
        let refusal = session.chat(HELLO).await;
        let headers = refusal.headers();
        assert_eq!([&headers["x-rollway-error"], &headers["x-should-retry"]], [budget, "false"]);
        assert_eq!(gateway.finish(&session, json!({"reward": 0})).await["end_reason"], budget);
    }
    let session = gateway.session_with(json!({"max_calls": 5})).await;
    let replies = futures_util::future::join_all((0..40).map(|_| session.chat(HELLO))).await;
    assert_eq!(replies.iter().filter(|reply| reply.status() == 200).count(), 5);
}

#[tokio::test]
async fn an_abandoned_session_expires_and_a_busy_or_closed_one_does_not() {
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream).await;
    let brief = async || gateway.session_with(json!({"idle_timeout_s": 1})).await;
    let closed = brief().await;
    gateway.post(&format!("/sessions/{}/close", closed.id), json!({})).await;
    let _reply = brief().await.chat(HELLO);
    let _under_way = upstream.asked().await;
    let abandoned = brief().await;

    let page = gateway.get("/trace?wait=50").await;
    let [expired] = &page["trajectories"].as_array().unwrap()[..] else { panic!("{page}") };
    let fields = ["session", "state", "end_reason", "reward"].map(|name| &expired[name]);
    assert_eq!(json!(fields), json!([abandoned.id, "expired", "idle_timeout", null]));
    assert_eq!(abandoned.chat(HELLO).await.status(), 401);
}

#[tokio::test]
async fn a_pause_stops_the_idle_clock_and_does_not_reset_it() {
    let gateway = Gateway::with_config(MOCK).await;
    let ended = async |wait: f64| {
        gateway.get(&format!("/trace?wait={wait}")).await["trajectories"] != json!([])
    };
    let started = Instant::now();
    gateway.session_with(json!({"idle_timeout_s": 2})).await;
    gateway.post("/pause", json!({})).await;
    assert!(!ended(3.0).await);
    // As a trainer does, at steps that are shorter than the timeout.
    soon(async {
        loop {
            gateway.post("/resume", json!({})).await;
            if ended(1.0).await {
                break;
            }
            gateway.post("/pause", json!({})).await;
        }
    })
    .await;
    assert!(started.elapsed() >= Duration::from_secs(5));
}
