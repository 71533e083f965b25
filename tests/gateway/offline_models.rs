//! Rollouts with no model: a scripted mock, a replay and a fork, through the gateway.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::harness::*;

const SCRIPT: &str = "[[rule]]\nwhen = { user = 'cut' }\ntext = 'one two'\ncut_after = 1\n\
                      [[rule]]\nwhen = { user = 'say' }\ntext = 'Write to Ann Lee today.'";
const SCRIPTED: &str = "[sidecar.model]\nkind = 'mock'\nscript = 'script.toml'\n";

fn saying(text: &str) -> String {
    json!({"stream": true, "messages": [{"role": "user", "content": text}]}).to_string()
}

fn field(calls: &[Value], name: &str) -> Vec<Value> {
    calls.iter().map(|call| call[name].clone()).collect()
}

/// Records a call for each text, and exports them to `calls.jsonl` in the folder.
async fn record(texts: &[&str], export_flags: &[&str]) -> (Folder, Vec<Value>) {
    let folder = Folder::with_config(SCRIPTED);
    folder.write("script.toml", SCRIPT);
    let gateway = Gateway::start(folder.clone(), &[]).await;
    let session = gateway.session().await;
    for text in texts {
        let request = session.post(CHAT, saying(text)).header("cookie", "id=crumb");
        let _ = request.send().await.unwrap().text().await;
    }
    gateway.finish(&session, json!({})).await;
    let export = [&["trace", "--view", "calls", "--out", "calls.jsonl"], export_flags].concat();
    folder.lines(&export).await;
    let snapshot = folder.read("calls.jsonl");
    assert!(!snapshot.contains(&session.key) && !snapshot.contains("crumb"));
    let fresh = Folder::new();
    fresh.write("calls.jsonl", snapshot);
    (fresh, gateway.calls(&session).await)
}

#[tokio::test]
async fn a_replay_gives_the_recorded_bytes_and_outcomes() {
    let (folder, recorded) = record(&["say", "cut", "unknown"], &[]).await;
    assert_eq!(field(&recorded, "outcome"), ["ok", "cut", "error"]);
    folder.write("gw.toml", "[sidecar.old]\nkind = 'replay'\nfrom = 'calls.jsonl'");
    let gateway = Gateway::start(folder, &[]).await;
    let session = gateway.session().await;
    for text in ["say", "cut", "unknown"] {
        let _ = session.chat(saying(text)).await.text().await;
    }
    let replayed = gateway.calls(&session).await;
    for name in ["status", "response", "outcome"] {
        assert_eq!(field(&replayed, name), field(&recorded, name));
    }
    assert_eq!(field(&replayed, "mode"), ["replay"; 3]);
    assert_eq!(gateway.get("/status").await["sidecars"]["old"]["mode"], "replay");
}

#[tokio::test]
async fn under_mock_or_replay_nothing_connects_to_an_upstream_even_on_a_miss() {
    // It accepts nothing, so a connection that was ever made is still in its queue.
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    upstream.set_nonblocking(true).unwrap();
    let url = format!("http://{}", upstream.local_addr().unwrap());
    let (folder, _) = record(&["say"], &[]).await;
    folder.write("script.toml", SCRIPT);
    folder.write(
        "gw.toml",
        format!("{SCRIPTED}[upstream.real]\nurl = '{url}'\n[[route]]\nto = 'model'"),
    );
    let replay = ["--replay", "calls.jsonl", "--upstream", &url];
    let fork = [&replay[..], &["--fork-after", "1"]].concat();

    for (flags, miss) in [
        (&["--config", "gw.toml"][..], "no_rule"),
        (&replay, "replay_miss"),
        (&fork, "replay_miss"),
    ] {
        let mut run = folder.start(&[&["run", "--listen", "127.0.0.1:0"], flags].concat());
        let chat = format!("{}{CHAT}", run.url().await);
        let ask = |text| client().post(&chat).body(saying(text)).send();
        assert_eq!(ask("other").await.unwrap().headers()["x-rollway-error"], miss);
        assert_has(&ask("say").await.unwrap().text().await.unwrap(), &["today.", "[DONE]"]);
        assert!(upstream.accept().is_err(), "{flags:?} connected");
        // The same check does see the first live call of a fork.
        if flags == fork {
            let _live = tokio::spawn(ask("other"));
            eventually(async || upstream.accept().ok()).await;
        }
    }
}

#[tokio::test]
async fn a_fork_keeps_its_place_through_a_restart() {
    let (folder, recorded) = record(&["say 1", "say 2", "say 3"], &[]).await;
    let mut upstream = Upstream::start().await;
    let fork = "[sidecar.old]\nkind = 'replay'\nfrom = 'calls.jsonl'\nmatch = 'order'\n\
                fork_after = 2\nnext = 'engine'\n";
    folder.write("gw.toml", upstream.config() + fork);
    let mut gateway = Gateway::start(folder, &[]).await;
    let session = gateway.session().await;
    for call in &recorded[..2] {
        assert_eq!(session.chat(saying("new")).await.text().await.unwrap(), call["response"]);
        gateway.kill().await;
        gateway.restart().await;
    }
    assert!(!upstream.was_asked());
    let live = session.chat(saying("new"));
    upstream.asked().await.stream(DONE).await.end().await;
    live.await.text().await.unwrap();
    assert_eq!(field(&gateway.calls(&session).await, "mode"), ["replay", "replay", "live"]);
}

/// A gateway that replays calls with these statuses and replies, by order.
async fn replaying(replies: &[(u16, &str)]) -> Gateway {
    let folder = Folder::with_config(
        "[sidecar.old]\nkind = 'replay'\nfrom = 'calls.jsonl'\nmatch = 'order'\n",
    );
    folder.write("calls.jsonl", snapshot(replies));
    Gateway::start(folder, &[]).await
}

fn snapshot(replies: &[(u16, &str)]) -> String {
    let calls = replies.iter().map(|(status, text)| {
        let reply = json!({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]});
        json!({"method": "POST", "path": CHAT, "status": status, "request": HELLO, "response": reply.to_string()})
    });
    json!({"session": "old", "calls": calls.collect::<Vec<_>>()}).to_string()
}

#[tokio::test]
async fn a_recorded_error_is_not_served_again_after_a_restart() {
    let mut gateway = replaying(&[(429, "busy"), (200, "fine")]).await;
    let session = gateway.session().await;
    assert_eq!(session.chat(HELLO).await.status(), 429);
    gateway.kill().await;
    gateway.restart().await;
    assert_eq!(session.chat(HELLO).await.status(), 200);
}

#[tokio::test]
async fn an_open_session_refuses_another_snapshot_until_its_own_is_back() {
    let own = [(200, "one"), (200, "two")];
    let mut gateway = replaying(&own).await;
    let session = gateway.session().await;
    assert_eq!(session.chat(HELLO).await.status(), 200);
    for (replies, says) in [([(200, "uno"), (200, "dos")], "another snapshot"), (own, "two")] {
        gateway.kill().await;
        gateway.folder.write("calls.jsonl", snapshot(&replies));
        gateway.restart().await;
        assert_has(&session.chat(HELLO).await.text().await.unwrap(), &[says]);
    }
}

#[tokio::test]
async fn a_redacted_export_replays_from_a_sidecar_that_stands_alone() {
    let (folder, _) = record(&["say it to Ann Lee"], &["--redact", "Ann Lee"]).await;
    let snapshot = folder.read("calls.jsonl");
    assert!(!snapshot.contains("Ann") && !snapshot.contains("Lee"), "{snapshot}");
    let mut sidecar =
        folder.start(&["sidecar", "replay", "--from", "calls.jsonl", "--redact", "Ann Lee"]);
    let request = client().post(sidecar.url().await + CHAT).body(saying("say it to Ann Lee"));
    let reply = request.send().await.unwrap();
    assert_eq!(reply.headers()["x-rollway-mode"], "replay");
    assert_has(&reply.text().await.unwrap(), &["Write ", "[DONE]"]);
}

#[tokio::test]
async fn wrong_flags_and_keys_say_what_is_missing() {
    let folder = Folder::with_config(&format!(
        "{MOCK}[sidecar.old]\nkind = 'replay'\nfrom = 'x'\nnext = 'model'"
    ));
    for (args, expected) in [
        (
            &["check", "--config", "gw.toml"][..],
            "gw.toml:6: \"old\" calls `next` only with a `fork_after`",
        ),
        (&["run", "--replay", "x", "--fork-after", "1"], "give --upstream or --config"),
        (&["run", "--upstream", "http://127.0.0.1:1", "--match", "order"], "--replay"),
        (&["run", "--replay", "absent.jsonl"], "cannot read the snapshot absent.jsonl"),
    ] {
        assert_has(&folder.failure(args).await, &[expected]);
    }
}
