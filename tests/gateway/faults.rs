//! Calls under faults: processes killed and connections cut, in an order that a seed picks.
//!
//! ```text
//! agents → tunnels → ✂ → gateway → translate (a process) → ✂ → two engines
//! ```
//!
//! `FAULT_CALLS` and `FAULT_SEED` set a longer run, or another.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::harness::*;

const AGENTS: usize = 12;

/// Carries TCP to `target`, until it is cut.
#[derive(Clone, Default)]
struct Cable {
    url: String,
    target: Arc<Mutex<String>>,
    connections: Arc<Mutex<JoinSet<()>>>,
}

impl Cable {
    async fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let cable = Self { url, ..Self::default() };
        cable.plug(target);
        let Self { target, connections, .. } = cable.clone();
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let target = target.lock().clone();
                connections.lock().spawn(async move {
                    let Ok(mut far) = TcpStream::connect(target).await else { return };
                    let _ = (near.set_nodelay(true), far.set_nodelay(true));
                    let _ = tokio::io::copy_bidirectional(&mut near, &mut far).await;
                });
            }
        });
        cable
    }

    fn plug(&self, url: &str) {
        *self.target.lock() = url.trim_start_matches("http://").into();
    }

    fn cut(&self) {
        *self.connections.lock() = JoinSet::new();
    }
}

/// What the model said, if the reply is whole. Chat and Messages, streamed or not.
fn said(reply: &str) -> Option<String> {
    let text = |json: &str| {
        let json: Value = serde_json::from_str(json).ok()?;
        let places = [
            "/choices/0/delta/content",
            "/delta/text",
            "/choices/0/message/content",
            "/content/0/text",
        ];
        places.iter().find_map(|place| json.pointer(place)?.as_str().map(String::from))
    };
    if reply.starts_with('{') {
        return text(reply);
    }
    let ended = reply.ends_with(DONE) || reply.ends_with("\"message_stop\"}\n\n");
    let events = reply.lines().filter_map(|line| line.strip_prefix("data: "));
    (ended && !reply.contains("\"error\"")).then(|| events.filter_map(text).collect())
}

fn right_answer(request: &str) -> Option<String> {
    let request: Value = serde_json::from_str(request).unwrap();
    Some(format!("You said: {}", request["messages"].as_array()?.last()?["content"].as_str()?))
}

/// Makes calls, each unlike any other. Gives those that it got whole, with their replies.
async fn agent(
    door: Arc<Mutex<Session>>,
    made: Arc<AtomicU64>,
    total: u64,
) -> Vec<(String, String)> {
    let (mut acknowledged, mut messages) = (Vec::new(), Vec::new());
    while let number = made.fetch_add(1, Relaxed)
        && number < total
    {
        messages.truncate(messages.len() % 40);
        messages.push(json!({"role": "user", "content": format!("{number} ").repeat(12)}));
        let request = json!({"model": "m", "messages": messages, "stream": number % 3 > 0});
        let path = [CHAT, "/v1/messages"][number as usize % 2];
        let sent = door.lock().post(path, request.to_string()).send();
        let mut received = Vec::new();
        if let Ok(mut reply) = sent.await {
            while let Ok(Some(chunk)) = reply.chunk().await {
                received.extend(chunk);
            }
        }
        let (request, reply) = (request.to_string(), String::from_utf8(received).unwrap());
        match said(&reply) {
            // As an SDK does, so that an outage does not use up the run.
            None => tokio::time::sleep(Duration::from_millis(100)).await,
            whole => {
                assert_eq!(whole, right_answer(&request), "a broken reply looks whole: {reply}");
                acknowledged.push((request, reply));
            }
        }
    }
    acknowledged
}

async fn engine(folder: &Folder) -> (Process, String) {
    let mut engine = folder.start(&["sidecar", "mock", "--token-gap-ms", "1"]);
    let url = engine.url().await;
    (engine, url)
}

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |value| value.parse().unwrap())
}

#[tokio::test]
async fn under_faults_no_call_is_lost_or_doubled_and_no_broken_reply_is_ok() {
    let total = setting("FAULT_CALLS", 1000);
    let mut random = fastrand::Rng::with_seed(setting("FAULT_SEED", 1));
    let (folder, mut engines) = (Folder::new(), Vec::new());
    for _ in 0..2 {
        let (process, url) = engine(&folder).await;
        engines.push((process, Cable::to(&url).await));
    }
    let command = [
        ROLLWAY,
        "sidecar",
        "translate",
        "--speaks",
        "chat",
        "--port",
        "{port}",
        "--next",
        "{next}",
    ];
    let urls: Vec<_> = engines.iter().map(|(_, cable)| &cable.url).collect();
    let mut gateway = Gateway::with_config(&format!(
        "[upstream.engine]\nurl = {urls:?}\n[sidecar.mine]\ncommand = {command:?}\nnext = \"engine\"\n"
    ))
    .await;
    let uplink = Cable::to(&gateway.url).await;

    let (made, mut rollouts, mut agents) = (Arc::<AtomicU64>::default(), Vec::new(), Vec::new());
    for _ in 0..AGENTS {
        let mut session = gateway.session().await;
        session.url = uplink.url.clone();
        let (tunnel, door) = gateway.tunnel(&session).await;
        rollouts.push((session, tunnel, Arc::new(Mutex::new(door))));
    }
    for (.., door) in &rollouts {
        agents.push(tokio::spawn(agent(door.clone(), made.clone(), total)));
    }

    let (mut faults, mut kinds) = (0, Vec::new());
    loop {
        let due = total.min(made.load(Relaxed) + random.u64(10..90));
        eventually(async || (made.load(Relaxed) >= due).then_some(())).await;
        if due == total {
            break;
        }
        // Every kind comes once in each round.
        if kinds.is_empty() {
            kinds.extend(["gateway", "sidecar", "tunnel", "engine", "uplink", "downlink"]);
            random.shuffle(&mut kinds);
        }
        faults += 1;
        match kinds.pop().unwrap() {
            "gateway" => {
                gateway.kill().await;
                gateway = Gateway::start(gateway.folder.clone(), &[]).await;
                uplink.plug(&gateway.url);
            }
            "sidecar" => {
                let status = gateway.status_until(|now| now["sidecars"]["mine"]["pid"].is_u64());
                let pid = status.await["sidecars"]["mine"]["pid"].as_i64().unwrap();
                kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
            }
            "tunnel" => {
                let (session, tunnel, door) = &mut rollouts[random.usize(..AGENTS)];
                tunnel.signal(Signal::KILL);
                let (new_tunnel, new_door) = gateway.tunnel(session).await;
                (*tunnel, *door.lock()) = (new_tunnel, new_door);
            }
            "engine" => {
                let (process, cable) = &mut engines[random.usize(..2)];
                process.signal(Signal::KILL);
                let (successor, url) = engine(&folder).await;
                *process = successor;
                cable.plug(&url);
            }
            "uplink" => uplink.cut(),
            _ => engines[random.usize(..2)].1.cut(),
        }
    }

    let (mut outcomes, mut ids, mut whole) = (HashMap::new(), HashSet::new(), 0);
    for ((session, ..), agent) in rollouts.iter().zip(agents) {
        let acknowledged = agent.await.unwrap();
        gateway.finish(session, json!({})).await;
        let mut stored = HashMap::new();
        for call in gateway.calls(session).await {
            let [id, request, reply, outcome] = ["request_id", "request", "response", "outcome"]
                .map(|name| call[name].as_str().unwrap().to_owned());
            *outcomes.entry(outcome.clone()).or_insert(0) += 1;
            let ok = outcome == "ok";
            assert!(!ok || said(&reply) == right_answer(&request), "broken, and ok: {call}");
            assert!(
                ids.insert(id) && stored.insert(request, (reply, ok)).is_none(),
                "doubled: {call}"
            );
        }
        whole += acknowledged.len() as u64;
        for (request, reply) in acknowledged {
            assert_eq!(stored.remove(&request), Some((reply, true)), "lost: {request}");
        }
    }
    println!("{total} calls, {faults} faults, {whole} acknowledged; stored: {outcomes:?}");
    assert!(faults >= 6 && whole > total / 3 && outcomes.contains_key("cut"), "it proved little");
}
