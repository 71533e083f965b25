//! What survives the gateway's end, whether it is killed or asked to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

/// Makes calls with a growing history until one fails. Gives each request with its whole reply.
async fn converse(session: Session, finished: Arc<AtomicUsize>) -> Vec<(String, String)> {
    let (mut acknowledged, mut messages) = (Vec::new(), Vec::new());
    loop {
        messages
            .push(json!({"role": "user", "content": format!("{} ", fastrand::u64(..)).repeat(20)}));
        let streams = messages.len() % 2 == 0;
        let request = json!({"model": "m", "messages": messages, "stream": streams}).to_string();
        let Ok(mut reply) = session.post(CHAT, request.clone()).send().await else {
            return acknowledged;
        };
        assert_eq!(reply.status(), 200);
        let mut text = String::new();
        // An agent stops reading at the last event.
        while !text.ends_with(DONE) {
            match reply.chunk().await {
                Ok(Some(chunk)) => text += str::from_utf8(&chunk).unwrap(),
                Ok(None) => break,
                Err(_) => return acknowledged,
            }
        }
        acknowledged.push((request, text));
        finished.fetch_add(1, Relaxed);
    }
}

#[tokio::test]
async fn after_kill_9_under_load_every_finished_call_is_there_and_old_keys_work() {
    let mut gateway = Gateway::with_config(MOCK).await;
    let mut sessions = Vec::new();
    for _ in 0..16 {
        sessions.push((gateway.session().await, Vec::new()));
    }
    for _ in 0..3 {
        let finished = Arc::new(AtomicUsize::new(0));
        let start =
            |(session, _): &(Session, _)| tokio::spawn(converse(session.clone(), finished.clone()));
        let agents: Vec<_> = sessions.iter().map(start).collect();
        eventually(async || (finished.load(Relaxed) > 300).then_some(())).await;
        gateway.kill().await;
        for (agent, (_, acknowledged)) in agents.into_iter().zip(&mut sessions) {
            acknowledged.extend(agent.await.unwrap());
        }
        gateway.restart().await;
    }
    for (session, acknowledged) in sessions {
        assert_eq!(session.chat(HELLO).await.status(), 200);
        gateway.finish(&session, json!({})).await;
        let calls = gateway.calls(&session).await;
        for (request, response) in acknowledged {
            let stored: Vec<_> = calls.iter().filter(|call| call["request"] == request).collect();
            assert_eq!(stored.len(), 1);
            assert_eq!([&stored[0]["outcome"], &stored[0]["response"]], ["ok", &response]);
        }
    }
}

#[tokio::test]
async fn a_call_in_flight_at_kill_9_is_recorded_as_cut() {
    let mut upstream = Upstream::start().await;
    let mut gateway = Gateway::before(&upstream).await;
    let session = gateway.session().await;
    let _reply = tokio::spawn(session.post(CHAT, HELLO).send());
    let _asked = upstream.asked().await;
    gateway.kill().await;
    gateway.restart().await;
    assert_eq!(gateway.finish(&session, json!({})).await["failed_calls"], 1);
    assert_eq!(gateway.calls(&session).await[0]["outcome"], "cut");
}

#[tokio::test]
async fn sigterm_lets_calls_end_and_keeps_sessions_open() {
    let mut upstream = Upstream::start().await;
    let mut gateway = Gateway::before(&upstream).await;
    let (_tunnel, session) = gateway.tunnel(&gateway.session().await).await;
    let reply = session.chat(HELLO);
    let mut stream = upstream.asked().await.stream(TOKEN_EVENT).await;
    let reply = reply.await;

    gateway.process.signal(Signal::TERM);
    let unready = async || {
        let answer = gateway.control(http::Method::GET, "/readyz").send().await.unwrap();
        (answer.status() == 503).then_some(())
    };
    eventually(unready).await;
    stream.chunk(DONE).await;
    assert_eq!(reply.text().await.unwrap(), [TOKEN_EVENT, DONE].concat());
    assert!(gateway.process.wait().await.success());
    let listed = gateway.folder.lines(&["session", "list"]).await;
    assert_eq!(json!([listed[0]["state"], listed[0]["calls"]]), json!(["open", 1]));
}

#[tokio::test]
async fn a_call_that_outlasts_the_drain_is_cut_and_may_be_tried_again() {
    let mut upstream = Upstream::start().await;
    let mut gateway =
        Gateway::start(Folder::with_config(&upstream.config()), &["--drain-timeout", "0"]).await;
    let session = gateway.session().await;
    let reply = session.chat(HELLO);
    let _asked = upstream.asked().await;
    gateway.process.signal(Signal::TERM);
    assert_eq!(reply.await.headers()["x-should-retry"], "true");
    assert!(gateway.process.wait().await.success());
    let trajectory = gateway.folder.lines(&["trace", &session.id, "--view", "calls"]).await;
    assert_eq!(trajectory[0]["calls"][0]["outcome"], "cut");
}
