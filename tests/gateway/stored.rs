//! A store that a release wrote opens whole. `tests/stores` has one for each format version.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::harness::*;

fn copy(from: &Path, to: &Path) {
    if from.is_file() {
        fs::copy(from, to).unwrap();
        return;
    }
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        copy(&entry.path(), &to.join(entry.file_name()));
    }
}

fn version_1() -> (PathBuf, Folder) {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stores/v1");
    let folder = Folder::with_config(MOCK);
    copy(&stored.join("data"), &folder.path("data"));
    (stored, folder)
}

/// A later release may add fields, and nothing else.
fn assert_holds(now: &Value, then: &Value, at: &str) {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            for (name, then) in then {
                let at = format!("{at}.{name}");
                assert_holds(now.get(name).expect(&at), then, &at);
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_holds(now, then, at));
        }
        _ => assert_eq!(now, then, "{at}"),
    }
}

#[tokio::test]
async fn every_view_of_a_version_1_store_reads_back_whole() {
    let (stored, folder) = version_1();
    for view in ["conversations", "calls", "samples", "atif"] {
        let then = fs::read_to_string(stored.join(format!("{view}.jsonl"))).unwrap();
        let then: Value = then.lines().map(|line| line.parse::<Value>().unwrap()).collect();
        let mut now = folder.lines(&["trace", "--view", view]).await;
        now.extend(folder.lines(&["trace", "open", "--view", view]).await);
        assert_eq!(now.len(), 4);
        assert_holds(&now.into(), &then, view);
    }
}

#[tokio::test]
async fn an_open_session_of_a_version_1_store_goes_on_with_its_key() {
    let (stored, folder) = version_1();
    let gateway = Gateway::start(folder, &[]).await;
    let key = fs::read_to_string(stored.join("open-key")).unwrap();
    let mut session = gateway.session().await;
    (session.id, session.key) = ("open".into(), key);
    assert_eq!(session.chat(HELLO).await.status(), 200);
    assert_eq!(gateway.finish(&session, json!({"reward": 1})).await["calls"], 2);
    let page = gateway.get("/trace").await;
    let ended = page["trajectories"].as_array().unwrap().iter().map(|each| &each["session"]);
    assert_eq!(ended.collect::<Vec<_>>(), ["chat", "streams", "open"]);
}
