//! Pools of engines, and the cap on concurrency.

use http::Method;
use serde_json::json;

use crate::harness::*;

async fn pool_of_two() -> (Gateway, Upstream, Upstream) {
    let (one, two) = (Upstream::start().await, Upstream::start().await);
    let config = format!("[upstream.engine]\nurl = {:?}\n", [&one.url, &two.url]);
    (Gateway::with_config(&config).await, one, two)
}

async fn is_served_by(session: &Session, member: &mut Upstream) {
    let reply = session.chat(HELLO);
    member.asked().await.ok().await;
    assert_eq!(reply.await.status(), 200);
}

#[tokio::test]
async fn a_session_keeps_to_its_member_and_a_new_one_gets_the_least_loaded() {
    let (gateway, mut one, mut two) = pool_of_two().await;
    let busy = gateway.session().await;
    let _reply = busy.chat(HELLO);
    let _under_way = one.asked().await;
    for _ in 0..3 {
        is_served_by(&gateway.session().await, &mut two).await;
        is_served_by(&busy, &mut one).await;
    }
}

#[tokio::test]
async fn a_member_that_fails_is_passed_over_at_once_and_returns_later() {
    let (gateway, mut one, mut two) = pool_of_two().await;
    let session = gateway.session().await;
    let reply = session.chat(HELLO);
    one.asked().await.reply(503, "retry-after: 50\r\n", "{}").await;
    two.asked().await.ok().await;
    assert_eq!(reply.await.status(), 200);
    assert_eq!(gateway.call(&session, 0).await["attempts"][1]["delay_ms"], 0);
    let state = "/upstreams/engine/members/0/state";
    assert_eq!(gateway.get("/status").await.pointer(state).unwrap(), "ejected");
    is_served_by(&gateway.session().await, &mut two).await;

    gateway.status_until(|status| status.pointer(state).unwrap() == "up").await;
    is_served_by(&session, &mut two).await;
    is_served_by(&gateway.session().await, &mut one).await;
}

#[tokio::test]
async fn members_come_and_go_within_the_cap_on_origins() {
    let (mut old, mut new) = (Upstream::start().await, Upstream::start().await);
    let gateway = Gateway::with_config(&(old.config() + "[egress]\nmax_origins = 2\n")).await;
    let (session, members) = (gateway.session().await, "/upstreams/engine/members");
    let remove = async |url: &str| {
        gateway.ask(Method::DELETE, &format!("{members}?url={url}/v1/"), json!({})).await.0
    };
    let reply = session.chat(HELLO);
    let under_way = old.asked().await;
    gateway.post(members, json!({"url": new.url})).await;
    let (_held, third) = dead_port();
    let third = json!({"url": third});
    let (status, refusal) = gateway.ask(Method::POST, members, third).await;
    assert_eq!(status, 400);
    assert_has(&refusal.to_string(), &["max_origins"]);

    assert_eq!([remove(&old.url).await, remove(&old.url).await], [200, 404]);
    is_served_by(&session, &mut new).await;
    under_way.ok().await;
    assert_eq!(reply.await.status(), 200);
    assert_eq!(remove(&new.url).await, 200);
    assert_eq!(session.chat(HELLO).await.status(), 503);
}

#[tokio::test]
async fn over_the_cap_sessions_take_turns() {
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::with_config(&(upstream.config() + "concurrency = \"cautious\"\n")).await;
    let (greedy, modest) = (gateway.session().await, gateway.session().await);
    let _first = greedy.chat(HELLO);
    let mut under_way = upstream.asked().await.stream(TOKEN_EVENT).await;
    let mut replies = Vec::new();
    for session in [&greedy, &greedy, &greedy, &modest] {
        replies.push(session.chat(HELLO));
        gateway
            .status_until(|status| status["upstreams"]["engine"]["waiting"] == replies.len())
            .await;
    }
    for expected in [&greedy, &modest, &greedy, &greedy] {
        assert!(!upstream.was_asked());
        under_way.chunk(DONE).await;
        under_way = upstream.asked().await.stream(TOKEN_EVENT).await;
        assert_eq!(under_way.headers["x-session-id"], expected.id);
    }
}

#[tokio::test]
async fn a_member_that_was_removed_stays_out_after_a_restart_until_it_is_added() {
    let (mut gateway, one, _two) = pool_of_two().await;
    let members = "/upstreams/engine/members";
    for (method, path, body, left) in [
        (Method::DELETE, format!("{members}?url={}", one.url), json!({}), 1),
        (Method::POST, members.into(), json!({"url": one.url}), 2),
    ] {
        assert_eq!(gateway.ask(method, &path, body).await.0, 200);
        gateway.post("/resume", json!({"weight_version": 7})).await;
        gateway.kill().await;
        gateway.restart().await;
        let pool = gateway.get("/status").await.pointer(members).unwrap().clone();
        assert_eq!(pool.as_array().unwrap().len(), left);
        assert_eq!(pool.to_string().contains(&one.url), left == 2);
    }
}
