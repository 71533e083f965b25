//! The tunnel: its transports, its flow control, and its life across a gateway's restart.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn a_tunnel_runs_over_a_unix_socket_and_waits_through_restarts() {
    let mut gateway =
        Gateway::start(Folder::with_config(MOCK), &["--listen", "unix:gw.sock"]).await;
    let (_tunnel, session) = gateway.tunnel(&gateway.session().await).await;
    for signal in [Signal::KILL, Signal::TERM] {
        assert_eq!(session.chat(HELLO).await.status(), 200);
        gateway.process.signal(signal);
        gateway.process.wait().await;
        let meanwhile = session.chat(HELLO);
        gateway.restart().await;
        assert_eq!(meanwhile.await.status(), 200);
    }
    assert_eq!(gateway.calls(&session).await.len(), 4);
}

#[tokio::test]
async fn a_reader_that_stalls_holds_back_its_upstream_and_no_other_call() {
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream).await;
    let (_tunnel, session) = gateway.tunnel(&gateway.session().await).await;
    let stalled = session.chat(HELLO);
    let mut flood = upstream.asked().await.stream(TOKEN_EVENT).await;
    let _unread = stalled.await;
    let event = format!("data: {}\n\n", "a".repeat(1 << 20));
    let mut megabytes = 0;
    while tokio::time::timeout(Duration::from_secs(1), flood.chunk(&event)).await.is_ok() {
        megabytes += 1;
        assert!(megabytes < 60, "nothing pushes back");
    }
    let other = session.chat(HELLO);
    upstream.asked().await.ok().await;
    assert_eq!(other.await.status(), 200);
}

#[tokio::test]
async fn a_tunnel_that_cannot_work_says_why_at_its_start() {
    let gateway = Gateway::with_config(MOCK).await;
    let (_held, dead) = dead_port();
    let with_key = gateway.folder.env("ROLLWAY_SESSION_KEY", "not-the-key-1");
    for (folder, url, advice) in [
        (&gateway.folder, &*gateway.url, "set ROLLWAY_SESSION_KEY"),
        (&with_key, &gateway.url, "refuses the session key"),
        (&with_key, &gateway.control_url, "not its control address"),
        (&with_key, &dead, "check that `rollway serve` runs"),
        (&with_key, "127.0.0.1:7420", "http://HOST:PORT"),
    ] {
        assert_has(&folder.failure(&["tunnel", "--gateway", url, "--", "true"]).await, &[advice]);
    }
}

#[tokio::test]
async fn a_key_file_works_as_editors_save_it() {
    let gateway = Gateway::with_config(MOCK).await;
    gateway.folder.write("key", format!("\u{feff}{}\r\n\r\n", gateway.session().await.key));
    let url = format!("{}/", gateway.url);
    let agent = ["tunnel", "--gateway", &url, "--key-file", "key", "--", ROLLWAY, "demo-agent"];
    assert_has(&stdout(&gateway.folder.run(&agent).await), &["The tool returned"]);
}

#[tokio::test]
async fn attach_carries_calls_over_stdio_to_its_own_gateway_or_a_running_one() {
    let gateway = Gateway::with_config(MOCK).await;
    for (id, source) in
        [("own", ["--config", "gw.toml"]), ("joined", ["--connect", &gateway.control_url])]
    {
        let sandbox =
            ["--", "env", "-i", ROLLWAY, "tunnel", "--stdio", "--", ROLLWAY, "demo-agent"];
        let args =
            [&["attach", "--session", id, "--reward", "echo 1"][..], &source, &sandbox].concat();
        let output = gateway.folder.run(&args).await;
        assert_has(&stderr(&output), &["The tool returned"]);
        assert!(output.status.success() && output.stdout.is_empty());
        let trajectory = gateway.get(&format!("/trace/{id}")).await;
        let length = trajectory["conversations"][0]["messages"].as_array().unwrap().len();
        assert_eq!(json!([trajectory["reward"], length]), json!([1.0, 4]));
    }
}

#[tokio::test]
async fn a_sandbox_that_fails_its_agent_gets_no_reward() {
    for (script, cause) in [
        ("echo no such container", "never opened a tunnel"),
        ("$0 tunnel --stdio -- no-such-agent", "not graded"),
        ("true | $0 tunnel --stdio -- sleep 600", "keep stdin open"),
        ("$0 tunnel --stdio -- sh -c 'kill -9 $PPID'", "not graded"),
    ] {
        let folder = Folder::with_config(MOCK);
        let args = [
            "attach", "--config", "gw.toml", "--reward", "echo 0", "--", "sh", "-c", script,
            ROLLWAY,
        ];
        assert_has(&folder.failure(&args).await, &[cause]);
        let trajectory = &folder.lines(&["trace"]).await[0];
        assert_eq!(
            json!([trajectory["state"], trajectory["reward"]]),
            json!(["aborted", null]),
            "{script}"
        );
    }
}
