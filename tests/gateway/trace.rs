//! Filters on `/trace`, sessions that cannot be viewed, and the files of `rollway trace`.

use http::Method;
use rollway_rollout::{End, KeyHash, NewSession, Outcome, Reply, State, Store};
use rollway_wire::Note;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

async fn roll(gateway: &Gateway, id: &str, group: &str, end: Value) {
    let session = gateway.session_with(json!({"id": id, "group": group})).await;
    session.chat(HELLO).await.bytes().await.unwrap();
    gateway.finish(&session, end).await;
}

/// `a`, `b`, `c` and `d`, with the rewards 1, none, -0.1 and 0.5.
async fn four_rollouts() -> Gateway {
    let gateway = Gateway::with_config(MOCK).await;
    roll(&gateway, "a", "x", json!({"reward": 1})).await;
    roll(&gateway, "b", "x", json!({"state": "aborted"})).await;
    roll(&gateway, "c", "y & z", json!({"reward": -0.1})).await;
    roll(&gateway, "d", "x", json!({"reward": 0.5})).await;
    gateway
}

fn ids(trajectories: &[Value]) -> String {
    trajectories.iter().map(|trajectory| trajectory["session"].as_str().unwrap()).collect()
}

async fn pull(gateway: &Gateway, query: &str) -> (String, String) {
    let page = gateway.get(&format!("/trace?{query}")).await;
    (ids(page["trajectories"].as_array().unwrap()), page["next"].as_str().unwrap().into())
}

/// Ends a session whose one call has a turn that cannot be decoded.
pub fn publish_damaged_turn(folder: &Folder, id: &str) {
    let store = Store::open(&folder.path("data")).unwrap();
    let asked = NewSession { id: Some(id.into()), ..NewSession::default() };
    let (session, mut log) =
        store.open_log(&store.create(asked, KeyHash([0; 32])).unwrap()).unwrap();
    let call = log.draft(HELLO.into()).begin("r1", "POST", CHAT).unwrap();
    let notes = vec![Note { topic: rollway_wire::turn::TOPIC.into(), data: vec![0xff].into() }];
    log.end(call, Reply { notes, ..Reply::empty(Outcome::Ok) }, [0, 0]).unwrap();
    store.end(&session, &mut log, End::without_reward(State::Finished, "finished")).unwrap();
}

#[tokio::test]
async fn filters_pick_by_group_state_and_reward() {
    let gateway = four_rollouts().await;
    for (query, flags, expected) in [
        ("group=y+%26+z", &["--group", "y & z"][..], "c"),
        ("state=aborted", &["--state", "aborted"], "b"),
        ("min_reward=-0.1", &["--min-reward", "-0.1"], "acd"),
        ("max_reward=0.5&group=x", &["--max-reward", "0.5", "--group", "x"], "d"),
        ("min_reward=2", &["--min-reward", "2"], ""),
    ] {
        assert_eq!(pull(&gateway, query).await.0, expected);
        assert_eq!(ids(&gateway.folder.lines(&[&["trace"], flags].concat()).await), expected);
    }
    for query in ["state=open", "min_reward=NaN", "min_reward=1&max_reward=0"] {
        assert_eq!(gateway.ask(Method::GET, &format!("/trace?{query}"), json!({})).await.0, 400);
    }
}

#[tokio::test]
async fn a_cursor_that_skipped_rollouts_deletes_them_only_when_told_to() {
    let gateway = four_rollouts().await;
    let (first, cursor) = pull(&gateway, "max_reward=0&limit=1").await;
    let (rest, cursor) = pull(&gateway, &format!("limit=1&after={cursor}")).await;
    assert_eq!([first, rest], ["c", "d"]);
    let acknowledge = format!("/trace?through={cursor}");
    let (status, refusal) = gateway.ask(Method::DELETE, &acknowledge, json!({})).await;
    assert_eq!(status, 400);
    assert_has(&refusal.to_string(), &["filter", "discard_skipped"]);
    assert_eq!(pull(&gateway, "").await.0, "abcd");
    let discard = format!("{acknowledge}&discard_skipped=true");
    assert_eq!(gateway.ask(Method::DELETE, &discard, json!({})).await.1["deleted"], 4);
}

#[tokio::test]
async fn a_damaged_turn_ends_the_page_before_it_and_is_a_clear_error_in_the_next() {
    let gateway = four_rollouts().await;
    publish_damaged_turn(&gateway.folder, "broken");
    roll(&gateway, "e", "x", json!({})).await;
    let (before, cursor) = pull(&gateway, "view=samples").await;
    assert_eq!(before, "abcd");
    let next = format!("view=samples&after={cursor}");
    let (status, error) = gateway.ask(Method::GET, &format!("/trace?{next}"), json!({})).await;
    assert_eq!(status, 500);
    assert_has(&error.to_string(), &["broken", "r1", "damaged"]);

    // An export that fails half way leaves the earlier one, and nothing else.
    std::fs::create_dir(gateway.folder.path("out")).unwrap();
    for name in ["out/x.parquet", "out/x.jsonl"] {
        gateway.folder.write(name, "earlier");
        let failure = gateway.folder.failure(&["trace", "--view", "samples", "--out", name]).await;
        assert_has(&failure, &["broken"]);
        assert_eq!(gateway.folder.read(name), "earlier");
    }
    assert_eq!(std::fs::read_dir(gateway.folder.path("out")).unwrap().count(), 2);

    gateway.ask(Method::DELETE, "/sessions/broken", json!({})).await;
    assert_eq!(pull(&gateway, &next).await.0, "e");
}

#[tokio::test]
async fn redaction_holds_in_parquet() {
    let folder = four_rollouts().await.folder;
    for view in ["conversations", "calls", "atif"] {
        folder.lines(&["trace", "--view", view, "--redact", "hel+o", "--out", "x.parquet"]).await;
        let cells = column(&folder.path("x.parquet"), view);
        assert_eq!(cells.len(), 4);
        assert!(cells.iter().all(|cell| cell.contains("[redacted]") && !cell.contains("hello")));
    }
}

#[tokio::test]
async fn following_into_parquet_ends_with_a_whole_file() {
    let folder = four_rollouts().await.folder;
    std::fs::create_dir(folder.path("out")).unwrap();
    let mut follower = folder.start(&["trace", "--follow", "--out", "out/x.parquet"]);
    eventually(async || std::fs::read_dir(folder.path("out")).unwrap().next()).await.unwrap();
    assert!(!folder.path("out/x.parquet").exists());
    follower.signal(Signal::INT);
    assert!(follower.wait().await.success());
    assert!("abcd".starts_with(&column(&folder.path("out"), "session").concat()));
}

#[tokio::test]
async fn any_session_id_is_one_folder_of_atif() {
    let gateway = Gateway::with_config(MOCK).await;
    let ids = ["../up".into(), "/".repeat(255) + "a", "/".repeat(255) + "b"];
    for id in &ids {
        gateway.session_with(json!({"id": id})).await;
        gateway.post(&format!("/sessions/{}/finish", id.replace('/', "%2F")), json!({})).await;
    }
    gateway.folder.lines(&["trace", "--view", "atif", "--out", "job/"]).await;
    let read = |trial: std::fs::DirEntry| {
        let file = std::fs::read(trial.path().join("agent/trajectory.json")).unwrap();
        serde_json::from_slice::<Value>(&file).unwrap()["session_id"].as_str().unwrap().to_owned()
    };
    let trials = std::fs::read_dir(gateway.folder.path("job")).unwrap();
    let mut found: Vec<_> = trials.flatten().map(read).collect();
    found.sort();
    assert_eq!(found, ids);
}
