//! `demo`, `run`, `session`, `trace` and `serve` from a shell.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

fn run<'a>(rest: &[&'a str]) -> Vec<&'a str> {
    [&["run", "--config", "gw.toml"], rest].concat()
}

async fn fields(folder: &Folder, id: &str, names: &[&str]) -> Value {
    let trajectory = folder.lines(&["trace", id]).await.remove(0);
    names.iter().map(|name| trajectory[name].clone()).collect()
}

#[tokio::test]
async fn the_demo_prints_a_trajectory_with_a_tool_call() {
    let output = Folder::new().run(&["demo"]).await;
    assert!(output.status.success(), "{}", stderr(&output));
    let trajectory: Value = serde_json::from_slice(&output.stdout).unwrap();
    let messages = trajectory["conversations"][0]["messages"].as_array().unwrap();
    let roles: Vec<_> = messages.iter().map(|message| &message["role"]).collect();
    assert_eq!(roles, ["user", "assistant", "tool", "assistant"]);
}

#[tokio::test]
async fn an_agent_gets_urls_and_a_placeholder_and_no_secret() {
    let (_held, dead) = dead_port();
    let secrets = [
        ("REAL", "sk-real-0123456789"),
        ("A_COPY", "Bearer sk-real-0123456789"),
        ("ANTHROPIC_AUTH_TOKEN", "sk-ant-0123456789"),
        ("HF_TOKEN", "hf_0123456789"),
        ("ROLLWAY_ADMIN_TOKEN", "admin-0123456789"),
        ("https_proxy", "http://me:0123456789@proxy.test:3128"),
    ];
    let folder =
        secrets.iter().fold(Folder::new(), |folder, (name, value)| folder.env(name, value));
    let args =
        ["run", "--upstream", &dead, "--key-env", "REAL", "--", "sh", "-c", "echo {url}; env"];
    let seen = stdout(&folder.env("NO_PROXY", "corp.test").run(&args).await);
    let url = seen.lines().next().unwrap();
    assert!(!seen.contains("0123456789"), "{seen}");
    assert_has(
        &seen,
        &[
            &format!("OPENAI_BASE_URL={url}/v1\n"),
            &format!("ANTHROPIC_BASE_URL={url}\n"),
            &format!("ROLLWAY_URL={url}\n"),
            "ANTHROPIC_API_KEY=sk-rollway-placeholder-",
            "NO_PROXY=corp.test,127.0.0.1,",
            "https_proxy=http://proxy.test:3128",
        ],
    );
}

#[tokio::test]
async fn a_common_mistake_is_told_its_fix() {
    let folder = Folder::with_config(MOCK);
    let short_token = folder.env("ROLLWAY_ADMIN_TOKEN", "hunter2");
    assert_has(
        &stderr(&short_token.run(&run(&["--control", "0", "--", "true"])).await),
        &["guessed"],
    );
    assert_has(&folder.failure(&run(&["--", "python agent.py"])).await, &["separate words"]);
    assert_has(&stderr(&folder.run(&run(&["--", "true"])).await), &["no call was recorded"]);
    assert_has(&folder.failure(&run(&["--set", "seed=1"])).await, &["write a JSON object"]);
    assert_has(&folder.failure(&["trace", "--out", "all.csv"]).await, &["name a .jsonl"]);
    let (_held, dead) = dead_port();
    let key = "hf_0123456789abcdefghijklmnop";
    let told = folder.failure(&["check", "--upstream", &dead, "--key-env", key]).await;
    assert!(told.contains("not the key") && !told.contains(key), "{told}");
}

#[tokio::test]
async fn the_placeholder_is_required() {
    let agent = ["--", "env", "OPENAI_API_KEY=another-key-1", ROLLWAY, "demo-agent"];
    assert_has(&Folder::with_config(MOCK).failure(&run(&agent)).await, &["wrong key"]);
}

#[tokio::test]
async fn run_exits_as_its_agent_did_and_takes_the_graders_last_line() {
    let folder = Folder::with_config(MOCK);
    let grader = r#"printf "checking $ROLLWAY_SESSION\n-0.$ROLLWAY_AGENT_EXIT\r\n\n""#;
    let output =
        folder.run(&run(&["--session", "s", "--reward", grader, "--", "sh", "-c", "exit 7"])).await;
    assert_eq!(output.status.code(), Some(7));
    let names = ["state", "queue", "agent_exit", "reward"];
    assert_eq!(fields(&folder, "s", &names).await, json!(["finished", "runs", 7, -0.7]));
    assert_has(&folder.failure(&run(&["--session", "s", "--", "true"])).await, &["no longer open"]);
}

#[tokio::test]
async fn a_grader_that_fails_gives_an_error_and_no_reward() {
    let folder = Folder::with_config(MOCK);
    for (id, grader) in
        [("a", "echo 1; exit 1"), ("b", "echo nan"), ("c", "true"), ("d", "echo 1; echo done")]
    {
        let message =
            folder.failure(&run(&["--session", id, "--reward", grader, "--", "true"])).await;
        assert_has(&message, &["has no reward"]);
        assert_eq!(
            fields(&folder, id, &["reward", "end_reason"]).await,
            json!([null, "reward_failed"])
        );
    }
}

#[tokio::test]
async fn a_run_that_is_stopped_or_has_no_such_agent_is_aborted() {
    let folder = Folder::with_config(MOCK);
    let missing = run(&["--session", "missing", "--reward", "echo 0", "--", "no-such-agent"]);
    assert_has(&folder.failure(&missing).await, &["no-such-agent", "install it"]);
    let mut stopped = folder.start(&run(&[
        "--session",
        "stopped",
        "--reward",
        "echo 0",
        "--",
        "sh",
        "-c",
        "sleep 600 & echo $!; wait",
    ]));
    let agent = stopped.json_line().await.as_u64().unwrap();
    stopped.signal(Signal::TERM);
    assert_eq!(stopped.wait().await.code(), Some(143));
    eventually(async || (!is_alive(agent)).then_some(())).await;
    for id in ["missing", "stopped"] {
        assert_eq!(fields(&folder, id, &["state", "reward"]).await, json!(["aborted", null]));
    }
}

#[tokio::test]
async fn a_killed_run_is_resumed_by_its_session_and_a_living_one_is_not() {
    let folder = Folder::with_config(MOCK);
    let mut first = folder.start(&run(&["--session", "s", "--listen", "127.0.0.1:0"]));
    let url = first.url().await;
    assert_eq!(client().post(url + CHAT).body(HELLO).send().await.unwrap().status(), 200);
    let again = run(&["--session", "s", "--", ROLLWAY, "demo-agent"]);
    assert_has(&folder.failure(&again).await, &["in use by another rollway process"]);
    first.signal(Signal::KILL);
    first.wait().await;
    assert!(folder.run(&again).await.status.success());
    let trajectory = folder.lines(&["trace", "--view", "calls"]).await.remove(0);
    assert_eq!(trajectory["calls"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn many_runs_share_a_new_data_folder() {
    let folder = Folder::with_config(MOCK);
    let args = run(&["--", ROLLWAY, "demo-agent"]);
    for output in futures_util::future::join_all((0..12).map(|_| folder.run(&args))).await {
        assert!(output.status.success(), "{}", stderr(&output));
    }
    folder.lines(&["trace", "--out", "all.jsonl"]).await;
    assert_eq!(folder.read("all.jsonl").matches("The tool returned").count(), 12);
}

#[tokio::test]
async fn sessions_are_made_finished_and_followed_from_a_shell() {
    let gateway = Gateway::with_config(MOCK).await;
    let (folder, connect) = (&gateway.folder, &*gateway.control_url);
    let mut follower = folder.start(&["trace", "--follow", "--connect", connect]);
    let made =
        folder.lines(&["session", "new", "--id", "s", "--group", "g", "--connect", connect]).await;
    assert_eq!(made[0]["url"], gateway.url);
    assert_eq!(folder.lines(&["session", "list", "--state", "open"]).await[0]["group"], "g");
    folder.lines(&["session", "finish", "s", "--reward", "-1"]).await;
    assert_eq!(follower.json_line().await["reward"], -1.0);

    assert_has(&folder.failure(&["trace", "nobody"]).await, &["no session \"nobody\""]);
    assert_has(
        &folder.failure(&["trace", "--connect", &gateway.url]).await,
        &["its control address"],
    );
    assert_has(&folder.failure(&["trace", "--data", "elsewhere"]).await, &["no rollway store"]);
    let wrong_token = folder.env("ROLLWAY_ADMIN_TOKEN", "not-the-token-1");
    assert_has(
        &wrong_token.failure(&["session", "list", "--connect", connect]).await,
        &["admin token"],
    );
}

#[tokio::test]
async fn serve_refuses_a_folder_or_a_port_that_is_in_use() {
    let gateway = Gateway::with_config(MOCK).await;
    let serve = ["serve", "--config", "gw.toml", "--control", "0", "--listen", &gateway.url];
    assert_has(&gateway.folder.failure(&serve).await, &["another `rollway serve`", "--data"]);
    assert_has(
        &Folder::with_config(MOCK).failure(&serve).await,
        &["--listen", "already in use", "port 0"],
    );
}

#[tokio::test]
async fn a_signal_that_ends_the_agent_first_or_comes_while_grading_still_aborts() {
    let folder = Folder::with_config(MOCK);
    for (id, grader, agent) in [
        ("both", "echo 0", "kill $PPID; exit 143"),
        ("grading", "kill $PPID; exec sleep 600", "true"),
    ] {
        folder.failure(&run(&["--session", id, "--reward", grader, "--", "sh", "-c", agent])).await;
        assert_eq!(fields(&folder, id, &["state", "reward"]).await, json!(["aborted", null]));
    }
}

#[tokio::test]
async fn a_process_that_the_grader_leaves_running_does_not_hold_the_run() {
    let folder = Folder::with_config(MOCK);
    let grader = "sleep 600 2>/dev/null & echo $! > pid; echo 1";
    folder.lines(&run(&["--session", "s", "--reward", grader, "--", "true"])).await;
    kill(folder.read("pid").trim().parse().unwrap(), Signal::KILL);
    assert_eq!(fields(&folder, "s", &["reward"]).await, json!([1.0]));
}

#[tokio::test]
async fn a_run_whose_session_was_taken_over_publishes_nothing() {
    let gateway = Gateway::with_config(MOCK).await;
    let joined = ["run", "--connect", &gateway.control_url, "--session", "s", "--listen", "0"];
    let mut first = gateway.folder.start(&[&joined[..], &["--reward", "echo 1"]].concat());
    first.url().await;
    let mut second = gateway.folder.start(&joined);
    second.url().await;
    first.signal(Signal::TERM);
    assert!(!first.wait().await.success());
    assert_has(&gateway.folder.read("log"), &["taken over by another run"]);
    assert_eq!(gateway.get("/sessions/s").await["closed"], false);
}

#[tokio::test]
async fn claude_code_is_not_started_with_settings_that_would_take_it_past_rollway() {
    let folder = Folder::with_config(MOCK);
    folder.write("mine.json", r#"{"env": {"ANTHROPIC_BASE_URL": "http://elsewhere.test"}}"#);
    let args = run(&["--", "./claude", "-p", "hi", "--settings", "mine.json"]);
    assert_has(&folder.failure(&args).await, &["mine.json", "would miss rollway"]);
    folder.write("mine.json", "{}");
    assert_has(&folder.failure(&args).await, &["no such program"]);
}
