//! A tokenizer by its name on the hub.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rollway_tito::Hub;
use rollway_wire::{Hop, Request, body};

/// The hub has one model, whose large file is on another host. The log says who got the token.
fn hub(cache: &Path, log: Arc<Mutex<Vec<(String, bool)>>>) -> Hub {
    let http = Hop::from_fn(move |request: Request| {
        let url = request.uri().to_string();
        log.lock().push((url.clone(), request.headers().contains_key("authorization")));
        let (status, to) = match url.trim_start_matches("https://hub.test/a/b/resolve/main/") {
            "tokenizer.json" => (302, "https://files.test/big"),
            "tokenizer_config.json" => (307, "/cached"),
            "https://files.test/big" | "https://hub.test/cached" => (200, ""),
            _ => (404, ""),
        };
        let response = http::Response::builder().status(status).header("location", to);
        std::future::ready(Ok(response.body(body::full(url)).unwrap()))
    });
    let (endpoint, token) = ("https://hub.test/".into(), Some("token".into()));
    Hub { http, cache: cache.into(), endpoint, token, offline: None }
}

#[tokio::test]
async fn a_name_is_downloaded_once_and_the_token_stays_with_the_hub() {
    let (cache, log) = (tempfile::tempdir().unwrap(), Arc::<Mutex<Vec<_>>>::default());
    let hub = hub(cache.path(), log.clone());
    let folder = hub.locate("a/b", cache.path()).await.unwrap();
    let read = |name| std::fs::read_to_string(folder.join(name)).unwrap();
    assert_eq!(read("tokenizer.json"), "https://files.test/big");
    assert_eq!(read("tokenizer_config.json"), "https://hub.test/cached");
    assert!(log.lock().drain(..).all(|(url, token)| token == url.starts_with("https://hub.test")));

    assert_eq!(hub.locate("a/b/", cache.path()).await.unwrap(), folder);
    assert!(log.lock().is_empty());
}

#[tokio::test]
async fn a_wrong_name_leaves_nothing_and_a_path_is_never_looked_up() {
    let (cache, log) = (tempfile::tempdir().unwrap(), Arc::<Mutex<Vec<_>>>::default());
    let hub = hub(cache.path(), log.clone());
    for path in ["./a/b", "/a/b", "../b", "a", "a/b@../c"] {
        let error = hub.locate(path, cache.path()).await.unwrap_err();
        assert!(error.to_string().contains("is not a folder"), "{error}");
    }
    assert!(log.lock().is_empty());
    let error = hub.locate("a/typo", cache.path()).await.unwrap_err().to_string();
    assert!(error.contains("404") && error.contains("HF_TOKEN"), "{error}");
    assert_eq!(std::fs::read_dir(cache.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn offline_it_reads_hugging_faces_own_cache() {
    let (cache, log) = (tempfile::tempdir().unwrap(), Arc::<Mutex<Vec<_>>>::default());
    let hub = Hub { offline: Some(cache.path().into()), ..hub(cache.path(), log.clone()) };
    assert!(hub.locate("a/b", cache.path()).await.is_err());
    let repository = cache.path().join("models--a--b");
    std::fs::create_dir_all(repository.join("snapshots/c0ffee")).unwrap();
    std::fs::create_dir(repository.join("refs")).unwrap();
    std::fs::write(repository.join("refs/main"), "c0ffee").unwrap();
    assert_eq!(hub.locate("a/b", cache.path()).await.unwrap(), repository.join("snapshots/c0ffee"));
    assert!(log.lock().is_empty());
}
