//! The way out: what is tried again, the timeouts, a key that changes, and what is told of it all.

use http::Method;
use serde_json::{Value, json};

use crate::harness::*;

/// Each try's status and reason.
fn tries(call: &Value) -> Value {
    let attempts = call["attempts"].as_array().unwrap();
    attempts.iter().map(|attempt| json!([attempt["status"], attempt["reason"]])).collect()
}

#[tokio::test]
async fn a_post_that_did_not_run_is_tried_again_after_the_wait_that_was_asked() {
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream).await;
    let session = gateway.session().await;
    let reply = session.chat(HELLO);
    upstream.asked().await.reply(429, "retry-after: 1\r\n", "{}").await;
    upstream.asked().await.reply(503, "", "{}").await;
    let asked = upstream.asked().await;
    assert_eq!(asked.body, HELLO.as_bytes());
    asked.ok().await;
    assert_eq!(reply.await.status(), 200);

    let call = gateway.call(&session, 0).await;
    assert_eq!(tries(&call), json!([[429, "rate_limited"], [503, "unavailable"], [200, null]]));
    let delay = |nth: usize| call["attempts"][nth]["delay_ms"].as_u64().unwrap();
    assert!(delay(0) == 0 && delay(1) == 1000 && (375..=626).contains(&delay(2)), "{call}");
    assert_eq!(json!([call["mode"], call["retried"]]), json!(["live", true]));
    let status = gateway.get("/status").await;
    assert_eq!(status["upstreams"]["engine"]["mode"], "live");
    let counts = json!({"requests": 3, "failures": 2, "retries": 2});
    assert_eq!(status["egress"]["origins"][&upstream.url], counts);
}

#[tokio::test]
async fn a_post_that_may_have_run_is_never_tried_again_and_a_get_is() {
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream).await;
    let session = gateway.session().await;
    let reply = session.chat(HELLO);
    drop(upstream.asked().await);
    assert_eq!(reply.await.headers()["x-rollway-error"], "upstream_broke");
    for status in [400, 408, 500, 502, 504] {
        let reply = session.chat(HELLO);
        upstream.asked().await.reply(status, "", "{}").await;
        assert_eq!(reply.await.status(), status);
    }
    let reply = session.chat(HELLO);
    drop(upstream.asked().await.stream(TOKEN_EVENT).await);
    assert!(reply.await.text().await.is_err());
    let calls = gateway.calls(&session).await;
    assert!(calls.len() == 7 && calls.iter().all(|call| call["retried"] == false));
    assert!(!upstream.was_asked());

    let reply = tokio::spawn(session.request(Method::GET, "/v1/models").send());
    drop(upstream.asked().await);
    upstream.asked().await.reply(502, "", "{}").await;
    upstream.asked().await.ok().await;
    assert_eq!(reply.await.unwrap().unwrap().status(), 200);
}

#[tokio::test]
async fn retries_end_at_their_count_their_budget_or_the_upstreams_word() {
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::with_config(&(upstream.config() + "retries = 1\n")).await;
    let session = gateway.session().await;
    let in_an_hour = std::time::SystemTime::now() + std::time::Duration::from_secs(3600);
    let dated = format!("retry-after: {}\r\n", httpdate::fmt_http_date(in_an_hour));
    for (headers, count) in
        [("", 2), ("retry-after: 61\r\n", 1), (&dated, 1), ("x-should-retry: false\r\n", 1)]
    {
        let reply = session.chat(HELLO);
        for _ in 0..count {
            upstream.asked().await.reply(429, headers, "\"busy\"").await;
        }
        let reply = reply.await;
        assert_eq!(reply.headers().contains_key("retry-after"), headers.starts_with("retry"));
        assert_eq!((reply.status().as_u16(), json_of(reply).await), (429, json!("busy")));
    }
}

#[tokio::test]
async fn a_call_waits_for_an_engine_that_is_restarting() {
    let folder = Folder::new();
    let mut engine = folder.start(&["sidecar", "mock"]);
    let url = engine.url().await;
    let gateway = Gateway::with_config(&format!("[upstream.engine]\nurl = \"{url}\"\n")).await;
    let session = gateway.session().await;
    assert_eq!(session.chat(HELLO).await.status(), 200);
    engine.signal(rustix::process::Signal::KILL);
    engine.wait().await;

    let reply = session.chat(HELLO);
    gateway
        .status_until(|status| status["egress"]["origins"][&url]["retries"].as_u64() > Some(1))
        .await;
    let _engine = folder.start(&["sidecar", "mock", "--listen", &url]);
    assert_eq!(reply.await.status(), 200);
    let call = gateway.call(&session, 1).await;
    assert_eq!([&call["attempts"][1]["reason"], &call["mode"]], ["connect_failed", "mock"]);
}

#[tokio::test]
async fn an_upstream_that_is_silent_before_or_within_its_reply_is_hung_up_on() {
    let mut upstream = Upstream::start().await;
    let limits = "first_byte_timeout_s = 1\nsilence_timeout_s = 0.2\n";
    let gateway = Gateway::with_config(&(upstream.config() + limits)).await;
    let session = gateway.session().await;
    let reply = session.chat(HELLO);
    upstream.asked().await.closed().await;
    assert_eq!(reply.await.status(), 504);
    assert_eq!(tries(&gateway.call(&session, 0).await), json!([[null, "first_byte_timeout"]]));

    let reply = session.chat(HELLO);
    upstream.asked().await.stream(TOKEN_EVENT).await.closed().await;
    assert!(reply.await.text().await.is_err());
    let call = gateway.call(&session, 1).await;
    assert_eq!(call["outcome"], "cut");
    assert_has(call["response"].as_str().unwrap(), &["silence_timeout_s"]);
}

#[tokio::test]
async fn a_redirect_does_not_carry_the_key_elsewhere() {
    let (mut upstream, elsewhere) = (Upstream::start().await, Upstream::start().await);
    let gateway = Gateway::before(&upstream).await;
    let reply = gateway.session().await.chat(HELLO);
    upstream.asked().await.reply(307, &format!("location: {}\r\n", elsewhere.url), "{}").await;
    assert_eq!(reply.await.status(), 307);
    assert!(!elsewhere.was_asked());
}

#[tokio::test]
async fn a_key_file_that_changes_is_used_by_the_next_call_and_old_keys_stay_masked() {
    let mut upstream = Upstream::start().await;
    let folder = Folder::with_config(&(upstream.config() + "key_file = \"key\"\n"));
    folder.write("key", "sk-first-0123456789\n");
    let gateway = Gateway::start(folder.clone(), &[]).await;
    let session = gateway.session().await;
    for (written, sent) in [
        ("sk-first-0123456789", "sk-first-0123456789"),
        ("\u{feff}sk-second-0123456789\r\n", "sk-second-0123456789"),
        ("", "sk-second-0123456789"),
    ] {
        folder.write("key", written);
        let reply = session.chat(HELLO);
        let asked = upstream.asked().await;
        assert_eq!(asked.headers["authorization"], format!("Bearer {sent}"));
        asked.reply(401, "", format!("sk-first-0123456789 {sent}")).await;
        assert_eq!(reply.await.text().await.unwrap(), "[redacted] [redacted]");
    }
    assert_has(&folder.read("log"), &["the last key is kept"]);
}

#[tokio::test]
async fn no_credential_is_in_a_reply_a_record_a_log_or_the_status() {
    const KEY: &str = "sk-real-0123456789";
    // The test plays the proxy, and a sidecar prints a key that it came by.
    let mut proxy = Upstream::start().await;
    let config = format!(
        "[upstream.engine]\nurl = \"http://127.0.0.1:1\"\nkey_env = \"REAL_KEY\"\n\
         [sidecar.loud]\n\
         command = [\"sh\", \"-c\", \"echo key {KEY}; exec {ROLLWAY} sidecar mock --port {{port}}\"]\n\
         [[route]]\npaths = [\"{CHAT}\"]\nto = \"engine\"\n\
         [[route]]\npaths = [\"/v1/messages\"]\nto = \"loud\"\n\
         [egress]\nproxy = \"{}\"\n",
        proxy.url.replace("//", "//me:p%40ss-w0rd@")
    );
    let folder = Folder::with_config(&config).env("REAL_KEY", KEY).env("ROLLWAY_LOG", "trace");
    let gateway = Gateway::start(folder, &[]).await;
    let session = gateway.session_with(json!({"meta": {"error": format!("bad {KEY}")}})).await;
    let login = data_encoding::BASE64.encode(b"me:p@ss-w0rd");
    let known = [KEY, "p@ss-w0rd", "p%40ss-w0rd", &login, &session.key, &gateway.token];

    let request = session.post(&format!("{CHAT}?k={}", session.key), json!(known).to_string());
    let request =
        request.header("cookie", "agent-cookie").header("proxy-authorization", "agent-login");
    let reply = tokio::spawn(request.send());
    let asked = proxy.asked().await;
    assert_eq!(asked.headers["proxy-authorization"], format!("Basic {login}"));
    let echo = json!([known, asked.headers]).to_string();
    asked.reply(401, &format!("set-cookie: their-cookie\r\nx-echo: {login}\r\n"), echo).await;
    let reply = reply.await.unwrap().unwrap();
    let reply = format!("{:?} {}", reply.headers().clone(), reply.text().await.unwrap());

    let said = |status: &Value| status["sidecars"]["loud"]["last_output"][0] == "key [redacted]";
    let status = gateway.status_until(said).await;
    assert_eq!(status["egress"]["proxy"]["http"], proxy.url);
    gateway.finish(&session, json!({})).await;
    let trace = gateway.get("/trace?view=calls").await.to_string();
    std::fs::remove_file(gateway.folder.path("data/admin-token")).unwrap();
    let stored = String::from_utf8_lossy(&gateway.folder.stored()).into_owned();
    assert_has(&stored, &["[redacted]", &proxy.url]);
    for text in [reply, status.to_string(), trace, stored, gateway.folder.read("log")] {
        for secret in known.into_iter().chain(["agent-cookie", "agent-login", "their-cookie"]) {
            assert!(!text.contains(secret), "{secret} is in {text}");
        }
    }
}
