//! The control API: sessions from making to acknowledgement.

use http::Method;
use serde_json::{Value, json};

use crate::harness::*;

fn ids(page: &Value) -> Vec<&str> {
    page["trajectories"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["session"].as_str().unwrap())
        .collect()
}

fn next(page: &Value) -> &str {
    page["next"].as_str().unwrap()
}

#[tokio::test]
async fn only_the_admin_token_opens_the_control_api_and_only_for_our_hosts() {
    let gateway = Gateway::with_config(MOCK).await;
    let session = gateway.session().await;
    let status = async |request: reqwest::RequestBuilder| request.send().await.unwrap().status();
    let get = |path: &str| client().get(format!("{}{path}", gateway.control_url));
    for path in ["/status", "/trace", "/sessions", "/nothing"] {
        assert_eq!(status(get(path)).await, 401);
        assert_eq!(status(get(path).bearer_auth(&session.key)).await, 401);
    }
    assert_eq!([status(get("/healthz")).await, status(get("/readyz")).await], [200, 200]);
    assert_eq!(
        status(client().get(format!("{}/v1/models", session.url)).bearer_auth(&gateway.token))
            .await,
        401
    );
    for request in [get("/healthz"), session.request(Method::GET, "/v1/models")] {
        assert_eq!(status(request.try_clone().unwrap().header("host", "evil.test")).await, 421);
        assert_eq!(status(request.header("origin", "http://evil.test")).await, 403);
    }
    let file = std::fs::metadata(gateway.folder.path("data/admin-token")).unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file) & 0o777, 0o600);
}

#[tokio::test]
async fn a_wrong_request_names_its_field() {
    let gateway = Gateway::with_config(MOCK).await;
    gateway.session_with(json!({"id": "taken"})).await;
    for (method, path, body, status, named) in [
        (Method::POST, "/sessions", json!({"id": "taken"}), 409, "taken"),
        (Method::POST, "/sessions", json!({"id": "a\nb"}), 400, "`id`"),
        (Method::POST, "/sessions", json!({"grup": "g"}), 400, "grup"),
        (Method::POST, "/sessions", json!({"max_calls": -1}), 400, "max_calls"),
        (Method::POST, "/sessions/taken/finish", json!({"reward": "NaN"}), 400, "reward"),
        (Method::POST, "/sessions/gone/finish", json!({}), 404, "gone"),
        (Method::GET, "/trace?view=tokens", json!({}), 400, "conversations"),
        (Method::GET, "/trace?after=7", json!({}), 400, "cursor"),
        (Method::GET, "/trace?wait=-1", json!({}), 400, "wait"),
        (Method::DELETE, "/trace", json!({}), 400, "through"),
    ] {
        let (got, answer) = gateway.ask(method, path, body).await;
        assert_eq!(got, status, "{path}: {answer}");
        assert_has(answer["error"]["message"].as_str().unwrap(), &[named]);
    }
}

#[tokio::test]
async fn finish_ends_calls_in_flight_revokes_the_key_and_fixes_the_reward() {
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream).await;
    let session = gateway.session_with(json!({"group": "g", "meta": {"a": 1}})).await;
    let reply = session.chat(HELLO);
    let stream = upstream.asked().await.stream(TOKEN_EVENT).await;
    let mut reply = reply.await;
    reply.chunk().await.unwrap();

    gateway.finish(&session, json!({"reward": 0.1, "meta": {"b": 2}})).await;
    stream.closed().await;
    assert!(reply.bytes().await.is_err());
    assert_eq!(session.chat(HELLO).await.status(), 401);
    gateway.finish(&session, json!({"reward": 0.1})).await;
    let path = format!("/sessions/{}/finish", session.id);
    assert_eq!(gateway.ask(Method::POST, &path, json!({"reward": 1})).await.0, 409);

    let page = gateway.get("/trace?view=calls").await;
    let [trajectory] = &page["trajectories"].as_array().unwrap()[..] else { panic!("{page}") };
    let fields = ["state", "group", "reward", "meta"].map(|name| &trajectory[name]);
    assert_eq!(json!(fields), json!(["finished", "g", 0.1, {"a": 1, "b": 2}]));
    assert_eq!(trajectory["calls"][0]["outcome"], "cancelled");
}

#[tokio::test]
async fn close_revokes_the_key_and_publishes_nothing() {
    let gateway = Gateway::with_config(MOCK).await;
    let session = gateway.session().await;
    assert_eq!(session.chat(HELLO).await.status(), 200);
    gateway.post(&format!("/sessions/{}/close", session.id), json!({})).await;
    assert_eq!(session.chat(HELLO).await.status(), 401);
    assert!(ids(&gateway.get("/trace").await).is_empty());
    assert_eq!(gateway.finish(&session, json!({"reward": 1})).await["calls"], 1);
}

#[tokio::test]
async fn a_queue_gives_each_trajectory_once_in_the_order_of_ending_until_it_is_acknowledged() {
    let gateway = Gateway::with_config(MOCK).await;
    let mut sessions = Vec::new();
    for (id, queue) in [("c", "default"), ("b", "default"), ("x", "other"), ("a", "default")] {
        sessions.push(gateway.session_with(json!({"id": id, "queue": queue})).await);
    }
    for session in sessions.iter().rev() {
        gateway.finish(session, json!({})).await;
    }
    let first = gateway.get("/trace?limit=2&after=").await;
    let second = gateway.get(&format!("/trace?after={}", next(&first))).await;
    let third = gateway.get(&format!("/trace?after={}", next(&second))).await;
    assert_eq!([ids(&first), ids(&second), ids(&third)], [vec!["a", "b"], vec!["c"], vec![]]);
    assert_eq!(next(&third), next(&second));
    let crossed = format!("/trace?queue=other&after={}", next(&first));
    assert_eq!(gateway.ask(Method::GET, &crossed, json!({})).await.0, 400);

    let acknowledged =
        gateway.ask(Method::DELETE, &format!("/trace?through={}", next(&first)), json!({})).await;
    assert_eq!(acknowledged, (200, json!({"deleted": 2})));
    assert_eq!(ids(&gateway.get("/trace").await), ["c"]);
    assert_eq!(ids(&gateway.get("/trace?queue=other").await), ["x"]);
}

#[tokio::test]
async fn a_long_poll_sees_a_rollout_that_another_process_publishes() {
    let gateway = Gateway::with_config(MOCK).await;
    let run = ["run", "--config", "gw.toml", "--session", "r", "--", "true"];
    let (page, _) =
        tokio::join!(gateway.get("/trace?queue=runs&wait=50"), gateway.folder.lines(&run));
    assert_eq!(ids(&page), ["r"]);
}

#[tokio::test]
async fn sessions_are_listed_in_pages_and_deleted_with_their_calls() {
    let gateway = Gateway::with_config(MOCK).await;
    let doomed = gateway.session_with(json!({"id": "task/1?", "group": "g"})).await;
    for group in ["h", "g", "g"] {
        gateway.session_with(json!({"group": group})).await;
    }
    doomed.chat(HELLO).await;
    let first = gateway.get("/sessions?group=g&limit=2").await;
    let second = gateway.get(&format!("/sessions?group=g&limit=2&after={}", next(&first))).await;
    assert_eq!([&first, &second].map(|page| page["sessions"].as_array().unwrap().len()), [2, 1]);
    assert_eq!([&first["sessions"][0]["calls"], &second["next"]], [&json!(1), &Value::Null]);

    let has_call = || String::from_utf8_lossy(&gateway.folder.stored()).contains("hello");
    assert!(has_call());
    gateway.folder.lines(&["session", "delete", "task/1?"]).await;
    assert!(!has_call());
    assert_eq!(doomed.chat(HELLO).await.status(), 401);
}
