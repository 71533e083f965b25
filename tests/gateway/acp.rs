//! The `acp` sidecar and `run --acp`, with an agent that misbehaves on request.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

const AGENT: &str = include_str!("acp_agent.py");

/// `more` follows the agent's command in its list, and may go on with further keys.
async fn start(more: &str) -> (Gateway, Session) {
    let config = format!("[sidecar.agent]\nkind = 'acp'\ncommand = ['python3', 'agent.py'{more}");
    let folder = Folder::with_config(&config).env("PASSED", "1").env("PRIVATE", "1");
    folder.write("agent.py", AGENT);
    let gateway = Gateway::start(folder, &[]).await;
    let session = gateway.session().await;
    (gateway, session)
}

fn chat(turns: &[&str]) -> Value {
    let roles = ["user", "assistant"].into_iter().cycle();
    let messages = roles.zip(turns).map(|(role, text)| json!({"role": role, "content": text}));
    json!({"model": "/bin/false", "messages": messages.collect::<Vec<_>>()})
}

/// The text with its finish reason, or an error's message with its cause.
async fn ask(session: &Session, turns: &[&str]) -> (String, String) {
    let reply = json_of(session.chat(chat(turns).to_string()).await).await;
    let (choice, error) = (&reply["choices"][0], &reply["error"]);
    let either = |one: &Value, other: &Value| one.as_str().or(other.as_str()).unwrap().to_owned();
    (
        either(&choice["message"]["content"], &error["message"]),
        either(&choice["finish_reason"], &error["code"]),
    )
}

#[tokio::test]
async fn a_conversation_keeps_its_session_and_no_other_caller_gets_it() {
    let (gateway, session) = start("]").await;
    assert_eq!(ask(&session, &["one"]).await.0, "s1 heard one");
    let next = ["one", "s1 heard one", "two"];
    let (strangers, _) = ask(&gateway.session().await, &next).await;
    assert_has(&strangers, &["s2 heard", "<user>\none\n</user>", "<user>\ntwo\n</user>"]);
    assert_eq!(ask(&session, &next).await.0, "s1 heard two");
    assert_has(&ask(&session, &["/logout"]).await.0, &["<user>\n/logout"]);
    let status = &gateway.get("/status").await["sidecars"]["agent"];
    assert_eq!([&status["kind"], &status["state"]], ["acp", "running"]);
}

#[tokio::test]
async fn permission_is_denied_by_kind_and_files_are_not_offered() {
    let (gateway, session) = start("]").await;
    assert_has(&ask(&session, &["ask"]).await.0, &[r#""optionId": "allow""#]);
    assert_has(&ask(&session, &["insist"]).await.0, &[r#""outcome": "cancelled""#]);
    assert_eq!(ask(&session, &["read"]).await.0, "-32601");
    let sent = gateway.folder.read("agent.log");
    assert_has(
        &sent,
        &[r#""writeTextFile":false"#, r#""terminal":false"#, r#""modeId":"default""#],
    );

    let (_gateway, session) = start("]\npermissions = 'allow'").await;
    assert_has(&ask(&session, &["ask"]).await.0, &[r#""optionId": "reject""#]);
}

#[tokio::test]
async fn each_way_for_a_turn_to_end_reaches_the_caller_and_the_next_call_works() {
    let (_gateway, session) = start("]\nfirst_byte_timeout_s = 2").await;
    for (word, ending, said) in [
        ("max_tokens", "length", "So"),
        ("refusal", "content_filter", "So"),
        ("cancelled", "acp_cancelled", "`cancelled`"),
        ("silent", "acp_no_answer", "no answer"),
        ("fail", "acp_agent_error", "Log in first"),
        ("bored", "acp_protocol_error", "bored"),
        ("babble", "acp_protocol_error", "Welcome!"),
        ("hang", "acp_timeout", "within 2s"),
        (
            "die",
            "acp_agent_died",
            "mid-turn: it ended with exit status: 1. Its last output:\n  out of memory",
        ),
        ("again", "stop", "s1 heard again"),
    ] {
        let (text, how) = ask(&session, &[word]).await;
        assert!(how == ending && text.contains(said), "{word}: {how}: {text}");
    }
}

#[tokio::test]
async fn a_caller_that_hangs_up_cancels_the_turn() {
    let (gateway, session) = start("]").await;
    let mut request = chat(&["hang"]);
    request["stream"] = true.into();
    drop(session.chat(request.to_string()).await);
    eventually(async || gateway.folder.read("agent.log").contains("session/cancel").then_some(()))
        .await;
}

#[tokio::test]
async fn room_is_made_by_closing_a_session_or_else_by_a_new_process() {
    for (flag, starts, closes) in [(", 'closes'", 1, 3), ("", 3, 0)] {
        let (gateway, session) = start(&format!("{flag}]\nmax_sessions = 2")).await;
        let asked = ["a", "b", "c", "d", "e"].map(async |word| ask(&session, &[word]).await);
        let answers = futures_util::future::join_all(asked).await;
        assert!(answers.iter().all(|(_, how)| how == "stop"), "{answers:?}");
        let sent = gateway.folder.read("agent.log");
        assert_eq!(
            ["initialize", "session/close"].map(|name| sent.matches(name).count()),
            [starts, closes]
        );
    }
}

#[tokio::test]
async fn the_agent_gets_a_clean_environment_and_ends_with_a_killed_gateway() {
    let (gateway, session) = start("]\nenv = { GIVEN = '1' }\npass_env = ['PASSED']").await;
    let (names, _) = ask(&session, &["env"]).await;
    assert_has(&names, &["GIVEN", "PASSED", "HOME"]);
    assert!(!names.contains("PRIVATE") && !names.contains("ROLLWAY"), "{names}");
    let (pids, _) = ask(&session, &["spawn"]).await;
    let alive = || pids.split(' ').filter(|pid| is_alive(pid.parse().unwrap())).count();
    assert_eq!(alive(), 2);
    gateway.process.signal(Signal::KILL);
    eventually(async || (alive() == 0).then_some(())).await;
}

#[tokio::test]
async fn only_a_known_name_or_a_command_that_starts_is_taken() {
    for (keys, expected) in [
        ("agent = 'bash'", "gw.toml:3: `agent`: unknown variant `bash`"),
        ("", "give either `agent`"),
        ("agent = 'claude'\ncommand = ['x']", "give either `agent`"),
        ("command = ['./absent']", "cannot start the agent \"./absent\""),
        ("command = ['sh', '-c', 'echo no licence >&2']", "no licence"),
    ] {
        let folder = Folder::with_config(&format!("[sidecar.agent]\nkind = 'acp'\n{keys}"));
        assert_has(&folder.failure(&["check", "--config", "gw.toml"]).await, &[expected]);
    }
}

#[tokio::test]
async fn run_prints_the_answer_and_exits_with_how_the_turn_ended() {
    let folder = Folder::with_config(MOCK);
    folder.write("agent.py", AGENT);
    for (prompt, code, printed) in
        [("hi", 0, "s1 heard hi\n"), ("max_tokens", 1, "So\n"), ("die", 1, "")]
    {
        let run = [
            "run", "--config", "gw.toml", "--acp", "--prompt", prompt, "--", "python3", "agent.py",
        ];
        let output = folder.run(&run).await;
        assert_eq!(
            (output.status.code(), &*stdout(&output)),
            (Some(code), printed),
            "{}",
            stderr(&output)
        );
        assert_eq!(folder.lines(&["trace"]).await.pop().unwrap()["agent_exit"], code);
    }
}
