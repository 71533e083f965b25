//! Sidecars that are processes: their start, their environment, their restarts and their end.

use rustix::process::Signal;
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use crate::harness::*;

/// A sidecar that runs `script` in a shell, where `$1` is its port and `mock` becomes the mock.
fn scripted(script: &str) -> Folder {
    let folder = Folder::with_config(
        "[sidecar.mine]\ncommand = [\"sh\", \"mine.sh\", \"{port}\"]\nhealth_path = \"/health\"\n\
         env = { LOG = \"info\" }\npass_env = [\"PASSED\"]\n",
    );
    folder.write(
        "mine.sh",
        format!("port=$1; mock() {{ exec {ROLLWAY} sidecar mock --port $port; }}\n{script}"),
    );
    folder
}

async fn status(gateway: &Gateway) -> Value {
    gateway.get("/status").await["sidecars"]["mine"].clone()
}

#[tokio::test]
async fn a_sidecar_gets_only_the_variables_that_it_is_given() {
    let folder = scripted("env > env.txt; mock").env("PASSED", "yes").env("PRIVATE", "no");
    let seen = Gateway::start(folder, &[]).await.folder.read("env.txt");
    assert_has(&seen, &["LOG=info", "PASSED=yes", "PATH=", "HOME="]);
    assert!(!seen.contains("PRIVATE") && !seen.contains("ROLLWAY_DATA"));
}

#[tokio::test]
async fn calls_wait_through_a_restart() {
    let gateway = Gateway::start(scripted("mock"), &[]).await;
    let session = gateway.session().await;
    let pid = status(&gateway).await["pid"].as_u64().unwrap();
    kill(pid, Signal::KILL);
    eventually(async || (!is_alive(pid)).then_some(())).await;
    assert_eq!(session.chat(HELLO).await.status(), 200);
    assert_eq!(status(&gateway).await["restarts"], 1);
    assert_eq!(gateway.calls(&session).await[0]["mode"], "mock");
}

#[tokio::test]
async fn a_crash_loop_is_reported_with_the_last_output_and_ends_when_it_is_mended() {
    let gateway =
        Gateway::start(scripted("[ -e broken ] || mock; echo out of memory >&2; exit 3"), &[])
            .await;
    let session = gateway.session().await;
    gateway.folder.write("broken", "");
    let pid = status(&gateway).await["pid"].as_u64().unwrap();
    kill(pid, Signal::KILL);
    eventually(async || (!is_alive(pid)).then_some(())).await;
    let reply = session.chat(HELLO).await;
    assert_eq!(reply.status(), 503);
    assert_has(&reply.text().await.unwrap(), &["crash loop", "exit status: 3", "out of memory"]);
    assert_eq!(status(&gateway).await["state"], "crash_loop");

    std::fs::remove_file(gateway.folder.path("broken")).unwrap();
    eventually(async || (status(&gateway).await["state"] == "running").then_some(())).await;
}

#[tokio::test]
async fn a_sidecar_that_cannot_start_stops_the_gateway_with_the_cause() {
    let serve = ["serve", "--config", "gw.toml", "--listen", "0", "--control", "0"];
    let missing =
        Folder::with_config("[sidecar.mine]\ncommand = [\"no-such-program\", \"{port}\"]\n");
    assert_has(&missing.failure(&serve).await, &["\"mine\"", "no-such-program", "install it"]);
    assert_has(
        &scripted("echo bad flag; exit 2").failure(&serve).await,
        &["exit status: 2", "bad flag"],
    );
}

#[tokio::test]
async fn a_flood_of_output_that_is_not_text_never_blocks_and_its_end_is_kept() {
    let script = "head -c 20000000 /dev/zero | tr '\\0' '\\377' >&2; printf '\\nlast \\377 words\\n' >&2; mock";
    let gateway = Gateway::start(scripted(script), &[]).await;
    let kept = async || {
        status(&gateway).await["last_output"]
            .to_string()
            .contains("last \u{fffd} words")
            .then_some(())
    };
    eventually(kept).await;
    assert!(status(&gateway).await.to_string().len() < 40_000);
}

#[tokio::test]
async fn a_stranger_that_takes_the_port_is_never_taken_for_the_sidecar() {
    // The first start says its port, and waits while the stranger answers there.
    let folder = scripted("[ -e port ] && mock; echo $port > port; sleep 600");
    let stranger = async {
        let port: u16 = eventually(async || folder.read("port").trim().parse().ok()).await;
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        loop {
            let (mut socket, _) = listener.accept().await.unwrap();
            let _ = socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").await;
        }
    };
    let gateway = tokio::select! {
        gateway = Gateway::start(folder.clone(), &[]) => gateway,
        () = stranger => unreachable!(),
    };
    assert!(!status(&gateway).await["url"].as_str().unwrap().ends_with(folder.read("port").trim()));
    assert_has(&gateway.session().await.chat(HELLO).await.text().await.unwrap(), &["hello"]);
}

#[tokio::test]
async fn however_the_gateway_ends_a_sidecars_children_end_too() {
    let script = "echo $$ > pids; sleep 600 & echo $! >> pids\n\
        (setsid sh -c 'trap \"\" TERM; echo $$ >> pids; exec sleep 600' &)\nmock";
    for signal in [Signal::KILL, Signal::TERM] {
        let gateway = Gateway::start(scripted(script), &[]).await;
        let listed = async || {
            let pids: Vec<u64> =
                gateway.folder.read("pids").lines().map(|pid| pid.parse().unwrap()).collect();
            (pids.len() == 3).then_some(pids)
        };
        let pids = eventually(listed).await;
        assert!(pids.iter().all(|&pid| is_alive(pid)));
        gateway.process.signal(signal);
        eventually(async || (!pids.iter().any(|&pid| is_alive(pid))).then_some(())).await;
    }
}

#[tokio::test]
async fn a_sidecar_reaches_the_next_hop_by_an_unguessable_url_and_holds_no_key() {
    let mut upstream = Upstream::start().await;
    let config = format!(
        "{}key_env = \"REAL\"\n[sidecar.mine]\nnext = \"engine\"\ncommand = [\"sh\", \"-c\", \
         \"echo {{next}} | tee next; exec {ROLLWAY} sidecar translate --speaks chat --next {{next}} --port {{port}}\"]\n",
        upstream.config()
    );
    let gateway =
        Gateway::start(Folder::with_config(&config).env("REAL", "sk-real-0123456789"), &[]).await;
    let session = gateway.session().await;
    let reply = session.chat(HELLO);
    let asked = upstream.asked().await;
    assert_eq!(asked.headers["authorization"], "Bearer sk-real-0123456789");
    assert_eq!(asked.headers["x-session-id"], session.id);
    asked.ok().await;
    assert_eq!(reply.await.status(), 200);
    assert_eq!(gateway.calls(&session).await[0]["attempts"][0]["upstream"], "engine");

    let next = gateway.folder.read("next");
    let (origin, token) = next.trim().rsplit_once('/').unwrap();
    assert_eq!(session.through(origin.into()).chat(HELLO).await.status(), 404);
    assert!(!status(&gateway).await.to_string().contains(token));
}

#[tokio::test]
async fn a_sidecar_that_already_runs_is_called_by_its_url() {
    let mut mock = Folder::new().start(&["sidecar", "mock"]);
    let gateway =
        Gateway::with_config(&format!("[sidecar.mine]\nurl = \"{}\"\n", mock.url().await)).await;
    assert_has(&gateway.session().await.chat(HELLO).await.text().await.unwrap(), &["hello"]);
}

#[tokio::test]
async fn a_server_that_dies_under_its_wrapper_is_restarted() {
    let gateway = Gateway::start(scripted("mock & echo $! > pid; sleep 600"), &[]).await;
    let pid = eventually(async || gateway.folder.read("pid").trim().parse().ok()).await;
    kill(pid, Signal::KILL);
    eventually(async || (!is_alive(pid)).then_some(())).await;
    assert_eq!(gateway.session().await.chat(HELLO).await.status(), 200);
    assert_eq!(status(&gateway).await["restarts"], 1);
}

#[tokio::test]
async fn a_process_under_a_wrapper_gets_time_to_shut_down() {
    let script = "(trap 'sleep 0.3; echo flushed > state; exit' TERM; echo ready > state; sleep 600 & wait) &\nmock";
    let mut gateway = Gateway::start(scripted(script), &[]).await;
    eventually(async || (gateway.folder.read("state") == "ready\n").then_some(())).await;
    gateway.process.signal(Signal::TERM);
    gateway.process.wait().await;
    assert_eq!(gateway.folder.read("state"), "flushed\n");
}

#[tokio::test]
async fn a_sidecars_last_output_has_no_colour_codes() {
    let serve = ["serve", "--config", "gw.toml", "--listen", "0", "--control", "0"];
    let folder = scripted(r"printf '\033[1;31mbad\033[0m flag\n'; exit 2");
    assert_has(&folder.failure(&serve).await, &[" bad flag"]);
}
