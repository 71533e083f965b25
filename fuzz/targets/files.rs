//! The readers of a mock's script and of a snapshot. They run in the `gateway` target.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use rollway_wire::{Api, Hop, body};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

const HELLO: &str = r#"{"stream":true,"messages":[{"role":"user","content":"run the tests"}]}"#;

/// Writes `content` to the one file that every run uses.
fn file(content: &[u8]) -> PathBuf {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());
    let path = FOLDER.path().join("input");
    std::fs::write(&path, content).unwrap();
    path
}

/// The reply to one call, unless it fails or takes too long.
fn ask(hop: &Hop, request: &str, patience_ms: u64) -> Option<Bytes> {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());
    let request = http::Request::post(Api::Chat.path()).body(request.to_owned().into()).unwrap();
    let reply = async { body::collect(hop.send(request).await?.into_body()).await };
    RUNTIME.block_on(async { timeout(Duration::from_millis(patience_ms), reply).await.ok()?.ok() })
}

pub fn script(input: &[u8]) {
    let config = rollway_mock::Config { script: Some(file(input)), ..Default::default() };
    match rollway_mock::new(config) {
        // A script may ask for any delay.
        Ok(mock) => _ = ask(&mock, HELLO, 1),
        Err(error) => assert!(error.to_string().contains("/input"), "it names no file: {error}"),
    }
}

/// Any file is read or refused by name, and any bodies that are written in one come back.
pub fn snapshot(input: &[u8]) {
    let open = |content: &[u8]| {
        let config = rollway_replay::Config { from: file(content), ..Default::default() };
        rollway_replay::new(config, None)
    };
    match open(input) {
        Ok(replay) => _ = ask(&replay, HELLO, 60_000),
        Err(error) => assert!(error.to_string().contains("/input"), "it names no file: {error}"),
    }
    let text = String::from_utf8_lossy(input);
    let call = serde_json::json!({
        "method": "POST", "path": Api::Chat.path(), "status": 200, "request": text, "response": text,
    });
    let replay = open(serde_json::json!({"calls": [call]}).to_string().as_bytes()).unwrap();
    assert_eq!(
        ask(&replay, &text, 60_000).as_deref(),
        Some(text.as_bytes()),
        "a call did not replay"
    );
}
