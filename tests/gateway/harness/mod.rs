//! What every test shares: the binary, a running gateway, and an upstream that does as it is told.

mod gateway;
mod parquet;
mod process;
mod upstream;

use std::time::Duration;

pub use self::parquet::column;
pub use gateway::{Gateway, Session, client, json_of};
pub use process::{Folder, Process, ROLLWAY, is_alive, kill, stderr, stdout};
pub use upstream::{Upstream, dead_port};

pub const CHAT: &str = "/v1/chat/completions";
pub const HELLO: &str = r#"{"model":"m","messages":[{"role":"user","content":"hello"}]}"#;
pub const MOCK: &str = "[sidecar.model]\nkind = \"mock\"\n";
pub const TOKEN_EVENT: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n";
pub const DONE: &str = "data: [DONE]\n\n";

/// Fails a test that would otherwise hang.
pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("it never happened")
}

/// Polls for a state that no event announces.
pub async fn eventually<T>(mut look: impl AsyncFnMut() -> Option<T>) -> T {
    soon(async {
        loop {
            if let Some(found) = look().await {
                return found;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
