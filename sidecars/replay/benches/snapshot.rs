//! Times the start of a replay and its lookups, on snapshots shaped like a coding agent's.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use rollway_replay::{Config, Match};
use serde_json::{Value, json};

const TURNS: usize = 40;
/// Source code, for its quotes, backslashes and line ends.
const CODE: &str = concat!(include_str!("../src/redact.rs"), include_str!("../src/snapshot.rs"));

fn code(seed: usize, len: usize) -> &'static str {
    let start = CODE.floor_char_boundary(seed * 7919 % (CODE.len() - len));
    &CODE[start..CODE.floor_char_boundary(start + len)]
}

/// Each repeats the history, the system prompt and the tools, and `cache_control` moves along.
fn requests(session: usize) -> Vec<String> {
    let tool =
        |n| json!({"name": format!("t{n}"), "description": code(n, 1500), "input_schema": {}});
    let tools: Vec<_> = (0..20).map(tool).collect();
    let mut request =
        json!({"messages": [], "system": code(0, 12_000), "tools": tools, "stream": true});
    let mut block = json!({"type": "text", "text": format!("Task {session}")});
    let turn = |turn: usize| {
        let (id, seed) = (format!("call_{session}_{turn}"), session * TURNS + turn);
        let mut marked = block.clone();
        marked["cache_control"] = json!({"type": "ephemeral"});
        let messages = request["messages"].as_array_mut().unwrap();
        messages.push(json!({"role": "user", "content": [marked]}));
        let body = request.to_string();
        let messages = request["messages"].as_array_mut().unwrap();
        messages[2 * turn]["content"][0] = block.take();
        let call =
            json!({"type": "tool_use", "id": id, "name": "t1", "input": {"a": code(seed, 150)}});
        messages.push(json!({"role": "assistant", "content": [call]}));
        block = json!({"type": "tool_result", "tool_use_id": id, "content": code(seed, 1200)});
        body
    };
    (0..TURNS).map(turn).collect()
}

fn write(path: &Path, sessions: usize) {
    let event = |n| {
        format!(
            "event: delta\ndata: {}\n\n",
            json!({"type": "delta", "delta": {"text": code(n, 8)}})
        )
    };
    let reply: String = (0..50).map(event).collect();
    let call = |request| json!({"method": "POST", "path": "/v1/messages", "status": 200, "request": request, "response": reply});
    let mut file = BufWriter::new(std::fs::File::create(path).unwrap());
    for session in 0..sessions {
        let calls: Value = requests(session).into_iter().map(call).collect();
        writeln!(file, "{}", json!({"session": session.to_string(), "calls": calls})).unwrap();
    }
    file.into_inner().unwrap().sync_all().unwrap();
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let folder = tempfile::tempdir().unwrap();
    let from = folder.path().join("calls.jsonl");
    for sessions in [1, 250] {
        write(&from, sessions);
        let megabytes = from.metadata().unwrap().len() / 1_000_000;
        for matching in [Match::Exact, Match::Order] {
            let start = Instant::now();
            let config = Config { from: from.clone(), matching, ..Config::default() };
            let replay = rollway_replay::new(config, None).unwrap();
            let (started, mut lookups) = (start.elapsed(), Vec::new());
            for body in requests(sessions - 1) {
                let request = http::Request::post("/v1/messages").body(body.into()).unwrap();
                let start = Instant::now();
                replay.send(request).await.unwrap();
                lookups.push(start.elapsed());
            }
            let first = lookups[0];
            lookups.sort();
            let (calls, median) = (sessions * TURNS, lookups[TURNS / 2]);
            println!(
                "{calls} calls, {megabytes} MB, {matching:?}: start {started:.2?}, \
                 first lookup {first:.2?}, median {median:.2?}"
            );
        }
    }
}
