//! The viewer's side of the control API, and `rollway view`. tests/real has it in a browser.

use http::Method;
use serde_json::{Value, json};

use crate::harness::*;

async fn status_of(method: Method, url: String, key: &str) -> u16 {
    client().request(method, url).bearer_auth(key).send().await.unwrap().status().as_u16()
}

/// Trades a link's ticket for a pass, and gives the link's origin too.
async fn follow(link: &str) -> (String, String) {
    let (origin, ticket) =
        (link.split_once("/#").unwrap().0, link.split_once("ticket=").unwrap().1);
    let passes = format!("{origin}/viewer/passes");
    assert_eq!(status_of(Method::GET, format!("{origin}/sessions"), ticket).await, 401);
    let pass = json_of(client().post(&passes).bearer_auth(ticket).send().await.unwrap()).await;
    assert_eq!(status_of(Method::POST, passes, ticket).await, 401, "a ticket works once");
    (origin.into(), pass["key"].as_str().unwrap().into())
}

async fn ids(gateway: &Gateway, query: &str) -> String {
    let found = gateway.get(&format!("/viewer/sessions?{query}")).await;
    found["sessions"].as_array().unwrap().iter().map(|one| one["id"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_link_buys_one_pass_which_only_reads() {
    let gateway = Gateway::with_config(MOCK).await;
    let session = gateway.session_with(json!({"id": "a"})).await;
    let link = stdout(&gateway.folder.run(&["view", "a"]).await);
    let (origin, pass) = follow(link.trim()).await;
    assert_eq!(origin, gateway.control_url);

    for path in ["/viewer/sessions", "/viewer/sessions/a/calls", "/viewer/history", "/trace/a"] {
        for (key, expected) in [(&*pass, 200), ("", 401), (&session.key, 401)] {
            assert_eq!(status_of(Method::GET, format!("{origin}{path}"), key).await, expected);
        }
    }
    for (method, path) in [
        (Method::DELETE, "/sessions/a"),
        (Method::POST, "/sessions/a/key"),
        (Method::POST, "/viewer/tickets"),
        (Method::POST, "/viewer/passes"),
    ] {
        assert_eq!(status_of(method, format!("{origin}{path}"), &pass).await, 401);
    }
    let page = client().get(&origin).send().await.unwrap();
    assert_has(
        page.headers()["content-security-policy"].to_str().unwrap(),
        &["default-src 'none'"],
    );
    let elsewhere = client().get(&origin).header("host", "evil.test").send().await.unwrap();
    assert_eq!(elsewhere.status(), 421);

    let log = gateway.folder.read("log");
    assert_has(&log, &["rollway view"]);
    assert!(!log.contains(&gateway.token) && !link.contains(&gateway.token));
    assert_has(&gateway.folder.failure(&["view", "b"]).await, &["no session \"b\""]);
}

#[tokio::test]
async fn sessions_are_filtered_sorted_searched_and_summed_up() {
    let gateway = Gateway::with_config(MOCK).await;
    for (id, group, said, reward) in [
        ("a", "one", "hello", json!(1)),
        ("b", "one", "a long \"Größe\" of many words", json!(1)),
        ("c", "two", "hello", json!(0.1)),
        ("d", "two", "hello", json!(-1)),
        ("e", "two", "hello", Value::Null),
    ] {
        let meta = json!({"note": format!("100% {id}\"s")});
        let session = gateway.session_with(json!({"id": id, "group": group, "meta": meta})).await;
        let request = json!({"model": "m", "messages": [{"role": "user", "content": said}]});
        session.chat(request.to_string()).await.bytes().await.unwrap();
        if !reward.is_null() {
            gateway
                .finish(&session, json!({"reward": reward, "end_reason": format!("why-{id}")}))
                .await;
        }
    }
    for (query, expected) in [
        ("", "edcba"),
        ("ascending=true&offset=1&limit=2", "bc"),
        ("sort=reward", "bacde"),
        ("sort=reward&ascending=true", "dcbae"),
        ("sort=tokens&limit=1", "b"),
        ("sort=group&ascending=true", "baedc"),
        ("group=two&state=finished", "dc"),
        ("min_reward=0.1&max_reward=0.1", "c"),
        ("max_reward=0", "d"),
        ("min_tokens=5", "b"),
        ("within_s=3600&queue=default", "edcba"),
        ("within_s=-1", ""),
        ("failed=true", ""),
        ("text=ONE", "ba"),
        ("text=why-d", "d"),
        ("text=0%25+c%22", "c"),
        ("text=1%25c", ""),
        ("text=reward", ""),
        ("said=LONG+%22Gr%C3%B6", "b"),
        ("said=hello&limit=2&offset=2", "ca"),
        ("offset=4000000000", ""),
    ] {
        assert_eq!(ids(&gateway, query).await, expected, "{query}");
    }
    let found = gateway.get("/viewer/sessions?limit=2").await;
    let summary = &found["summary"];
    assert_eq!(
        (&found["next"], &summary["states"]),
        (&json!(2), &json!({"finished": 4, "open": 1}))
    );
    assert_eq!([&summary["groups"], &summary["flat_groups"]], [2, 1]);
    assert_eq!(summary["histogram"][19], json!({"min": 1.0, "max": 1.0, "count": 2}));
    assert_eq!(summary["trend"][3]["mean_reward"], -1.0);

    let long = format!("/viewer/sessions?text={}", "a".repeat(1001));
    let unknown = format!("/viewer/vocabularies/{}", "0".repeat(64));
    for (path, expected) in [
        ("/viewer/sessions?sort=luck", 400),
        (&long, 400),
        ("/viewer/sessions/a/bodies?request_id=none", 404),
        ("/viewer/vocabularies/..%2Fadmin-token", 400),
        (&unknown, 404),
    ] {
        assert_eq!(gateway.ask(Method::GET, path, json!({})).await.0, expected, "{path}");
    }
}

#[tokio::test]
async fn a_call_is_summed_up_without_its_bodies_which_are_exact() {
    let gateway = Gateway::with_config(MOCK).await;
    let session = gateway.session_with(json!({"id": "a"})).await;
    let reply = session.chat(HELLO).await.text().await.unwrap();
    let call = &gateway.get("/viewer/sessions/a/calls").await["calls"][0];
    assert_eq!((&call["mode"], &call["request_bytes"]), (&json!("mock"), &json!(HELLO.len())));
    assert!(!call.to_string().contains("hello"));
    let id = call["request_id"].as_str().unwrap();
    assert_eq!(
        gateway.get(&format!("/viewer/sessions/a/bodies?request_id={id}")).await,
        json!({"request": {"text": HELLO}, "response": {"text": reply}})
    );
    let history = gateway.get("/viewer/history").await;
    let readings = history["readings"].as_array().unwrap();
    assert_eq!([&readings[0]["calls"]["ok"], &readings.last().unwrap()["calls"]["ok"]], [0, 1]);
}
