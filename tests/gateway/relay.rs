//! Forward: what reaches the upstream, what reaches the agent, and what is recorded of both.

use http::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;

const KEY: &str = "sk-real-0123456789abcdef";

async fn with_key(upstream: &Upstream) -> Gateway {
    let config = upstream.config() + "key_env = \"REAL\"\n";
    Gateway::start(Folder::with_config(&config).env("REAL", KEY), &[]).await
}

/// One session for each door.
async fn both_doors(gateway: &Gateway) -> (Process, [Session; 2]) {
    let (tunnel, tunnelled) = gateway.tunnel(&gateway.session().await).await;
    (tunnel, [gateway.session().await, tunnelled])
}

/// Sends a request line as it is, which an HTTP client would tidy.
async fn send_raw(session: &Session, line: &str) -> TcpStream {
    let mut socket = TcpStream::connect(session.url.trim_start_matches("http://")).await.unwrap();
    let request = format!(
        "{line} HTTP/1.1\r\nhost: localhost\r\nx-api-key: {}\r\ncontent-length: 2\r\n\r\n{{}}",
        session.key
    );
    socket.write_all(request.as_bytes()).await.unwrap();
    socket
}

/// Reads until the reply ends or breaks, and says which.
async fn read_all(mut reply: reqwest::Response) -> (String, bool) {
    let mut text = String::new();
    loop {
        match reply.chunk().await {
            Ok(Some(chunk)) => text += str::from_utf8(&chunk).unwrap(),
            end => return (text, end.is_ok()),
        }
    }
}

#[tokio::test]
async fn the_upstream_gets_our_ids_and_the_real_key_and_none_of_the_agents_credentials() {
    let mut upstream = Upstream::start().await;
    let gateway = with_key(&upstream).await;
    let (_tunnel, sessions) = both_doors(&gateway).await;
    for session in sessions {
        let mut request = session.post("/v1/messages?beta=true", HELLO);
        for (name, value) in [
            ("x-session-id", "forged"),
            ("x-request-id", "forged"),
            ("x-api-key", "mine"),
            ("cookie", "a=b"),
            ("connection", "x-private"),
            ("x-private", "1"),
            ("anthropic-version", "2023-06-01"),
        ] {
            request = request.header(name, value);
        }
        let reply = tokio::spawn(request.send());
        let asked = upstream.asked().await;
        let headers = asked.headers.clone();
        assert_eq!((&*asked.line, &*asked.body), ("POST /v1/messages?beta=true", HELLO.as_bytes()));
        asked.reply(200, "set-cookie: c=d\r\nx-request-id: theirs\r\nx-kept: 1\r\n", "{}").await;
        let reply = reply.await.unwrap().unwrap();

        assert_eq!([&headers["x-session-id"], &headers["x-api-key"]], [&session.id, KEY]);
        assert_eq!(headers["anthropic-version"], "2023-06-01");
        assert!(!headers.contains_key("cookie") && !headers.contains_key("x-private"));
        assert_eq!(reply.headers()["x-request-id"], headers["x-request-id"]);
        assert!(
            reply.headers().contains_key("x-kept") && !reply.headers().contains_key("set-cookie")
        );
        assert_eq!(gateway.calls(&session).await[0]["request_id"], headers["x-request-id"]);
    }
}

#[tokio::test]
async fn only_declared_paths_reach_the_upstream() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream).await;
    let (_tunnel, sessions) = both_doors(&gateway).await;
    for session in sessions {
        for line in [
            "POST /v1/chat/completions/../../admin",
            "POST /admin/../v1/chat/completions",
            "POST /v1/chat/completions/%2e%2e/x",
            "POST //v1/chat/completions",
            "POST /v1//chat/completions",
            "POST /V1/chat/completions",
            "POST http://localhost/v1/chat/completions",
            "DELETE /v1/models",
            "POST /sessions",
        ] {
            let mut status = [0; 12];
            send_raw(&session, line).await.read_exact(&mut status).await.unwrap();
            assert_eq!(&status, b"HTTP/1.1 404", "{line}");
        }
    }
    assert!(!upstream.was_asked());
}

#[tokio::test]
async fn any_body_passes_and_is_recorded_byte_for_byte() {
    let mut upstream = Upstream::start().await;
    let config = upstream.config() + "[[route]]\npaths = [\"/files/\"]\nto = \"engine\"\n";
    let gateway = Gateway::with_config(&config).await;
    let (_tunnel, sessions) = both_doors(&gateway).await;
    let mut random = fastrand::Rng::with_seed(1);
    let body: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(5 << 20).collect();
    for session in sessions {
        let reply = tokio::spawn(session.request(Method::PUT, "/files").body(body.clone()).send());
        let asked = upstream.asked().await;
        assert!(asked.body == body);
        tokio::spawn(asked.reply(200, "", body.clone()));
        assert!(reply.await.unwrap().unwrap().bytes().await.unwrap() == body);
        let (call, expected) =
            (gateway.call(&session, 0).await, data_encoding::BASE64.encode(&body));
        assert!(call["request_base64"] == expected && call["response_base64"] == expected);
    }
}

#[tokio::test]
async fn compressed_bodies_are_passed_on_and_recorded_decoded() {
    use async_compression::tokio::bufread::{GzipEncoder, ZstdEncoder};
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream).await;
    let session = gateway.session().await;
    let (mut zstd, mut gzip) = (Vec::new(), Vec::new());
    ZstdEncoder::new(HELLO.as_bytes()).read_to_end(&mut zstd).await.unwrap();
    GzipEncoder::new(&b"[1]"[..]).read_to_end(&mut gzip).await.unwrap();
    let reply = tokio::spawn(session.post(CHAT, zstd).header("content-encoding", "ZSTD").send());
    let asked = upstream.asked().await;
    assert!(asked.body == HELLO.as_bytes() && !asked.headers.contains_key("content-encoding"));
    asked.reply(200, "content-encoding: gzip\r\n", gzip).await;
    assert_eq!(reply.await.unwrap().unwrap().text().await.unwrap(), "[1]");
    let call = gateway.call(&session, 0).await;
    assert_eq!([&call["request"], &call["response"]], [HELLO, "[1]"]);
}

#[tokio::test]
async fn a_stream_is_live_and_is_stored_before_its_last_event_arrives() {
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream).await;
    let (_tunnel, sessions) = both_doors(&gateway).await;
    for session in sessions {
        let reply = session.chat(HELLO);
        let mut stream = upstream.asked().await.stream(TOKEN_EVENT).await;
        let mut reply = reply.await;
        assert_eq!(reply.chunk().await.unwrap().unwrap(), TOKEN_EVENT);
        stream.chunk("data: [DO").await;
        stream.chunk("NE]\n\n").await;
        assert_eq!(reply.chunk().await.unwrap().unwrap(), DONE);
        drop(reply);
        let calls = gateway.calls(&session).await;
        assert_eq!(
            [&calls[0]["outcome"], &calls[0]["response"]],
            ["ok", &[TOKEN_EVENT, DONE].concat()]
        );
    }
}

#[tokio::test]
async fn a_reply_that_breaks_off_never_looks_complete() {
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream).await;
    let (_tunnel, sessions) = both_doors(&gateway).await;
    for session in sessions {
        for (nth, cleanly) in [true, false].into_iter().enumerate() {
            let reply = session.chat(HELLO);
            let mut stream = upstream.asked().await.stream(TOKEN_EVENT).await;
            stream.chunk("data: {\"cho").await;
            if cleanly {
                stream.end().await
            } else {
                drop(stream)
            }
            let (text, complete) = read_all(reply.await).await;
            assert!(
                !complete && text.starts_with(&format!("{TOKEN_EVENT}data: {{\"type\":\"error\"")),
                "{text}"
            );
            let call = gateway.call(&session, nth).await;
            assert_eq!([&call["outcome"], &call["response"]], ["cut", &text]);
        }
        let reply = session.chat(HELLO);
        let head =
            "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: 99\r\n\r\n{";
        upstream.asked().await.write(head).await;
        assert_eq!(reply.await.status(), 502);
        assert_eq!(gateway.call(&session, 2).await["outcome"], "cut");
        assert_eq!(gateway.finish(&session, json!({})).await["failed_calls"], 3);
    }
}

#[tokio::test]
async fn an_error_event_makes_the_call_an_error_and_done_in_a_text_ends_nothing() {
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream).await;
    let session = gateway.session().await;
    let reply = session.chat(HELLO);
    let quoting = "data: {\"choices\":[{\"delta\":{\"content\":\"data: [DONE]\"}}]}\n\n";
    let mut stream = upstream.asked().await.stream(quoting).await;
    let mut reply = reply.await;
    assert_eq!(reply.chunk().await.unwrap().unwrap(), quoting);
    stream.chunk(&format!("data: {{\"error\":{{\"message\":\"no\"}}}}\n\n{DONE}")).await;
    assert_has(&reply.text().await.unwrap(), &["\"no\""]);
    assert_eq!(gateway.call(&session, 0).await["outcome"], "error");
}

#[tokio::test]
async fn an_unstreamed_reply_is_judged_by_more_than_its_status() {
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream).await;
    let session = gateway.session().await;
    let ends_at_close =
        |json: &str| format!("HTTP/1.0 200 OK\r\ncontent-type: application/json\r\n\r\n{json}");
    for (nth, (sent, outcome)) in [
        (ends_at_close(r#"{"choices":[]}"#), "ok"),
        (ends_at_close(r#"{"choices":["#), "cut"),
        (ends_at_close(r#"  {"error":{"code":502}}"#), "error"),
        (ends_at_close(r#"{"error":null}"#), "ok"),
        (ends_at_close(r#"{"object":"error","message":"no"}"#), "error"),
        (ends_at_close(r#"{"choices":[{"finish_reason":"abort"}]}"#), "error"),
        (ends_at_close(r#"{"choices":[{"message":{}"#), "cut"),
        (format!("HTTP/1.0 200 OK\r\n\r\n{TOKEN_EVENT}"), "cut"),
        (format!("HTTP/1.0 200 OK\r\n\r\n{TOKEN_EVENT}{DONE}"), "ok"),
        ("HTTP/1.0 200 OK\r\ncontent-type: text/html\r\n\r\n<p>Log in".into(), "error"),
        ("HTTP/1.0 204 No Content\r\n\r\n".into(), "error"),
    ]
    .into_iter()
    .enumerate()
    {
        let reply = session.chat(HELLO);
        upstream.asked().await.write(&sent).await;
        assert_eq!(reply.await.bytes().await.is_err(), outcome == "cut", "{sent}");
        assert_eq!(gateway.call(&session, nth).await["outcome"], outcome, "{sent}");
    }
}

#[tokio::test]
async fn the_end_of_a_chunked_document_waits_until_the_call_is_stored() {
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream).await;
    let session = gateway.session().await;
    let reply = session.chat(HELLO);
    let mut asked = upstream.asked().await;
    asked.write("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n").await;
    asked.chunk("{\"choices\":[]}\n").await;
    let mut reply = reply.await;
    assert_eq!(reply.chunk().await.unwrap().unwrap(), "{\"choices\":[]");
    asked.end().await;
    assert_eq!(reply.chunk().await.unwrap().unwrap(), "}\n");
    assert_eq!(gateway.calls(&session).await[0]["outcome"], "ok");
}

#[tokio::test]
async fn an_agent_that_hangs_up_cancels_the_upstream_call() {
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream).await;
    let (_tunnel, sessions) = both_doors(&gateway).await;
    for session in sessions {
        for (nth, in_mid_stream) in [false, true].into_iter().enumerate() {
            let mut agent = send_raw(&session, "POST /v1/chat/completions").await;
            let mut asked = upstream.asked().await;
            if in_mid_stream {
                asked = asked.stream(TOKEN_EVENT).await;
                agent.read_exact(&mut [0]).await.unwrap();
            }
            drop(agent);
            asked.closed().await;
            assert_eq!(gateway.call(&session, nth).await["outcome"], "cancelled");
        }
    }
}

#[tokio::test]
async fn a_kept_connection_that_dies_as_it_is_reused_is_tried_once_more() {
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream).await;
    let session = gateway.session().await;
    let first = session.chat(HELLO);
    upstream.asked().await.ok().await;
    first.await.bytes().await.unwrap();

    let second = session.chat(HELLO);
    assert_eq!(upstream.asked().await.connection, 0);
    upstream.asked().await.ok().await;
    assert_eq!(json_of(second.await).await, json!({}));
    let attempts = gateway.call(&session, 1).await["attempts"].clone();
    assert_eq!(
        [&attempts[0]["reason"], &attempts[1]["status"]],
        [&json!("stale_connection"), &json!(200)]
    );

    // With a byte of reply, the request has run.
    let third = session.chat(HELLO);
    upstream.asked().await.write("HTT").await;
    assert_eq!(third.await.status(), 502);
    assert!(!upstream.was_asked());
}

#[tokio::test]
async fn no_key_is_in_a_reply_or_on_disk_even_when_it_is_echoed() {
    let mut upstream = Upstream::start().await;
    let gateway = with_key(&upstream).await;
    let session = gateway.session().await;
    let reply = session.chat(format!(r#"{{"env":"{} {}"}}"#, session.key, gateway.token));
    let asked = upstream.asked().await;
    assert_eq!(asked.headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(asked.body, br#"{"env":"[redacted] [redacted]"}"#);
    asked
        .reply(401, &format!("x-echo: {KEY}\r\n"), format!(r#"{{"error":"bad key {KEY}"}}"#))
        .await;
    let reply = reply.await;
    assert_eq!(reply.headers()["x-echo"], "[redacted]");
    assert_eq!(reply.text().await.unwrap(), r#"{"error":"bad key [redacted]"}"#);

    let stored = String::from_utf8_lossy(&gateway.folder.stored()).into_owned();
    assert!(
        stored.contains("bad key [redacted]")
            && !stored.contains(KEY)
            && !stored.contains(&session.key)
    );
}

#[tokio::test]
async fn a_body_that_only_a_lenient_server_reads_does_not_escape_a_forced_model() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::with_config(&(upstream.config() + "set = { model = \"ours\" }\n")).await;
    let session = gateway.session().await;
    for path in [CHAT, "/v1/embeddings", "/v1/messages/count_tokens"] {
        let reply = soon(session.post(path, r#"{"model":"theirs","a":NaN}"#).send()).await.unwrap();
        assert_eq!(reply.headers()["x-rollway-error"], "invalid_json", "{path}");
    }
    assert!(!upstream.was_asked());
}

#[tokio::test]
async fn the_sessions_set_wins_over_the_upstreams_and_the_agents() {
    let mut upstream = Upstream::start().await;
    let config = upstream.config() + "set = { temperature = 1.0, top_p = 0.5 }\n";
    let gateway = Gateway::with_config(&config).await;
    let session = gateway.session_with(json!({"set": {"temperature": 0.25, "seed": null}})).await;
    let sent =
        r#"{"temperature":2,"messages":[ "\ud83e" ],"seed":1,"Seed":1,"temperatur\u0065":3}"#;
    let reply = session.chat(sent);
    let asked = upstream.asked().await;
    assert_eq!(
        str::from_utf8(&asked.body).unwrap(),
        r#"{"messages":[ "\ud83e" ],"top_p":0.5,"temperature":0.25}"#
    );
    asked.ok().await;
    reply.await;
    assert_eq!(gateway.calls(&session).await[0]["request"], sent);
}

#[tokio::test]
async fn a_wrong_key_and_an_unreachable_upstream_each_say_what_to_do() {
    let (_held, dead) = dead_port();
    let gateway = Gateway::with_config(&format!("[upstream.engine]\nurl = \"{dead}\"\n")).await;
    let session = gateway.session().await;
    let wrong = session.through(session.url.clone());
    for (session, status, cause, retry, advice) in [
        (&wrong, 401, "wrong_key", "false", "rollway session new"),
        (&session, 502, "upstream_unreachable", "true", "check that it runs"),
    ] {
        let reply = session.chat(HELLO).await;
        assert_eq!(reply.status(), status);
        assert_eq!(
            [&reply.headers()["x-rollway-error"], &reply.headers()["x-should-retry"]],
            [cause, retry]
        );
        assert_has(json_of(reply).await["error"]["message"].as_str().unwrap(), &[advice]);
    }
}
