//! A running `rollway serve`, with a client for each of its ports.

use std::time::Duration;

use http::Method;
use reqwest::{RequestBuilder, Response};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{CHAT, Folder, Process, Upstream, eventually};

/// Trusts no certificate, and uses no proxy.
pub fn client() -> reqwest::Client {
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder
        .redirect(reqwest::redirect::Policy::none())
        .timeout(Duration::from_secs(60))
        .build()
        .unwrap()
}

pub async fn json_of(response: Response) -> Value {
    serde_json::from_slice(&response.bytes().await.unwrap()).unwrap()
}

pub struct Gateway {
    pub folder: Folder,
    pub process: Process,
    pub url: String,
    pub control_url: String,
    pub token: String,
    client: reqwest::Client,
}

/// A session, and where its calls go.
#[derive(Clone)]
pub struct Session {
    pub id: String,
    pub key: String,
    pub url: String,
    client: reqwest::Client,
}

impl Session {
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).bearer_auth(&self.key)
    }

    pub fn post(&self, path: &str, body: impl Into<reqwest::Body>) -> RequestBuilder {
        self.request(Method::POST, path).header("content-type", "application/json").body(body)
    }

    /// Sent at once, so that a test can play the upstream meanwhile.
    pub fn chat(&self, body: impl Into<reqwest::Body>) -> impl Future<Output = Response> + 'static {
        let sent = tokio::spawn(self.post(CHAT, body).send());
        async { sent.await.unwrap().unwrap() }
    }

    /// The same session, called through a tunnel at `url`.
    pub fn through(&self, url: String) -> Self {
        Self { url, key: "placeholder".into(), ..self.clone() }
    }
}

impl Gateway {
    pub async fn with_config(config: &str) -> Self {
        Self::start(Folder::with_config(config), &[]).await
    }

    pub async fn before(upstream: &Upstream) -> Self {
        Self::with_config(&upstream.config()).await
    }

    /// Serves the folder's `gw.toml`, on free ports unless `args` names others.
    pub async fn start(folder: Folder, args: &[&str]) -> Self {
        let mut args = [&["serve", "--config", "gw.toml"], args].concat();
        for flag in ["--listen", "--control"] {
            if !args.contains(&flag) {
                args.extend([flag, "127.0.0.1:0"]);
            }
        }
        let mut process = folder.start(&args);
        let ready = process.json_line().await;
        let [url, control_url] =
            ["listen", "control"].map(|name| ready[name].as_str().unwrap().into());
        Self {
            token: folder.read("data/admin-token"),
            folder,
            process,
            url,
            control_url,
            client: client(),
        }
    }

    pub async fn kill(&mut self) {
        self.process.signal(Signal::KILL);
        self.process.wait().await;
    }

    /// A new gateway on the folder and address of this one, which has ended.
    pub async fn restart(&mut self) {
        *self = Self::start(self.folder.clone(), &["--listen", &self.url]).await;
    }

    pub fn control(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.control_url)).bearer_auth(&self.token)
    }

    /// The status and JSON of a control request.
    pub async fn ask(&self, method: Method, path: &str, body: Value) -> (u16, Value) {
        let response = self.control(method, path).body(body.to_string()).send().await.unwrap();
        (response.status().as_u16(), json_of(response).await)
    }

    pub async fn get(&self, path: &str) -> Value {
        let (status, answer) = self.ask(Method::GET, path, json!({})).await;
        assert_eq!(status, 200, "{answer}");
        answer
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        let (status, answer) = self.ask(Method::POST, path, body).await;
        assert!(matches!(status, 200 | 201), "{status}: {answer}");
        answer
    }

    /// Waits until `/status` is as wanted.
    pub async fn status_until(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(async || Some(self.get("/status").await).filter(&wanted)).await
    }

    pub async fn session(&self) -> Session {
        self.session_with(json!({})).await
    }

    pub async fn session_with(&self, fields: Value) -> Session {
        let made = self.post("/sessions", fields).await;
        let [id, key, url] = ["id", "key", "url"].map(|name| made[name].as_str().unwrap().into());
        Session { id, key, url, client: client() }
    }

    pub async fn finish(&self, session: &Session, fields: Value) -> Value {
        self.post(&format!("/sessions/{}/finish", session.id), fields).await
    }

    /// The calls that are stored at this moment.
    pub async fn calls(&self, session: &Session) -> Vec<Value> {
        self.get(&format!("/trace/{}?view=calls", session.id)).await["calls"]
            .as_array()
            .unwrap()
            .clone()
    }

    /// Waits until the session's call of this index is stored.
    pub async fn call(&self, session: &Session, index: usize) -> Value {
        eventually(async || self.calls(session).await.get(index).cloned()).await
    }

    /// Starts a tunnel for the session, and gives the session as an agent behind it sees it.
    pub async fn tunnel(&self, session: &Session) -> (Process, Session) {
        let folder = self.folder.env("ROLLWAY_SESSION_KEY", &session.key);
        let mut tunnel =
            folder.start(&["tunnel", "--gateway", &session.url, "--listen", "127.0.0.1:0"]);
        let url = tunnel.url().await;
        (tunnel, session.through(url))
    }
}
