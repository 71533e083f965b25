//! `match = "order"`, for agents that never repeat a request.

use serde_json::{Value, json};

use crate::harness::*;

const TITLE: &str = "Write a short title for this chat.";

/// A turn of the main conversation, in a run of this number.
fn main_turn(run: u32, turn: usize) -> Value {
    let [task, result] = ["Fix it", "done"].map(|text| format!("{text} in /tmp/{run}"));
    let turns = [&task, "A", &result, "B", &result];
    chat(&format!("You are a coding agent. The time is {run}."), &turns[..2 * turn - 1])
}

fn recorded() -> Vec<Value> {
    vec![
        call(main_turn(1, 1), "A"),
        call(main_turn(1, 2), "B"),
        call(chat(TITLE, &["Fix it in /tmp/1"]), "title"),
        call(main_turn(1, 3), "C"),
    ]
}

#[tokio::test]
async fn each_session_gets_the_replies_in_turn_and_then_an_error() {
    let replay = Replay::of(&recorded(), json!({"match": "order"}));
    for (turn, reply) in (1..).zip(["A", "B", "C"]) {
        for session in ["x", "y"] {
            assert_eq!(replay.ask_as(session, main_turn(2, turn)).await, reply);
        }
    }
    assert_has(
        &replay.ask_as("x", main_turn(2, 3)).await,
        &["replay_miss", "call 4 ", "already replayed"],
    );
}

#[tokio::test]
async fn side_calls_that_come_early_or_were_never_recorded_do_not_derail_it() {
    let replay = Replay::of(&recorded(), json!({"match": "order"}));
    let mut probe = chat("", &["quota"]);
    probe["model"] = json!("small");
    assert_has(&replay.ask(probe).await, &["replay_miss"]);
    assert_eq!(replay.ask(chat(TITLE, &["Fix it in /tmp/2"])).await, "title");
    assert_has(&replay.ask(chat(TITLE, &["Again"])).await, &["replay_miss"]);
    assert_eq!(replay.ask(main_turn(2, 1)).await, "A");
    assert_eq!(replay.ask(main_turn(2, 2)).await, "B");
    assert_has(&replay.ask(main_turn(3, 2)).await, &["replay_miss"]);
    assert_eq!(replay.ask(main_turn(2, 3)).await, "C");
}

#[tokio::test]
async fn sub_agents_that_overtake_each_other_keep_their_own_replies() {
    let turn = |run, turns: &[&str]| chat(&format!("You are a helper of run {run}."), turns);
    let calls = [
        call(turn(1, &["Read file 1"]), "a"),
        call(turn(1, &["Read file 2"]), "b"),
        call(turn(1, &["Read file 1", "a", "1 s"]), "aa"),
        call(turn(1, &["Read file 2", "b", "2 s"]), "bb"),
    ];
    let replay = Replay::of(&calls, json!({"match": "order"}));
    assert_eq!(replay.ask(turn(2, &["Read file 2"])).await, "b");
    assert_eq!(replay.ask(turn(2, &["Read file 2", "b", "3 s"])).await, "bb");
    assert_eq!(replay.ask(turn(2, &["Read file 1"])).await, "a");
    assert_eq!(replay.ask(turn(2, &["Read file 1", "a", "4 s"])).await, "aa");
}

#[tokio::test]
async fn a_side_call_from_beyond_the_fork_does_not_start_it_early() {
    let replay = Replay::of(&recorded(), json!({"match": "order", "fork_after": 2}));
    assert_eq!(replay.ask(chat(TITLE, &["Fix it in /tmp/2"])).await, "live");
    for (turn, reply) in (1..).zip(["A", "B", "live"]) {
        assert_eq!(replay.ask(main_turn(2, turn)).await, reply);
    }
}

#[tokio::test]
async fn a_long_session_is_followed_to_its_end() {
    let calls: Vec<_> =
        (0..300).map(|n| call(chat("", &[&format!("old {n}")]), &n.to_string())).collect();
    let replay = Replay::of(&calls, json!({"match": "order"}));
    for n in 0..300 {
        assert_eq!(replay.ask(chat("", &["new"])).await, n.to_string());
    }
}

#[tokio::test]
async fn among_several_recordings_a_session_gets_the_one_with_its_id_or_its_task() {
    let snapshot = [("a", "Fix"), ("b", "Test"), ("c", "Test")]
        .map(|(session, task)| line(session, &[call(chat("", &[task]), session)]))
        .concat();
    let replay = Replay::open(&snapshot, json!({"match": "order"})).unwrap();
    for (session, task, reply) in [("x", "Test", "b"), ("y", "Test", "c"), ("a", "Other", "a")] {
        assert_eq!(replay.ask_as(session, chat("", &[task])).await, reply);
    }
    assert_has(&replay.ask(chat("", &["Other"])).await, &["replay_miss", "--from-session"]);
    let named = Replay::open(&snapshot, json!({"match": "order", "session": "c"})).unwrap();
    assert_eq!(named.ask(chat("", &["Other"])).await, "c");
}

#[tokio::test]
async fn a_probe_that_opens_every_recording_does_not_choose_among_them() {
    let probe = chat("Probe", &["quota"]);
    let recording = |task| line(task, &[call(&probe, "fine"), call(chat("Work", &[task]), task)]);
    let replay = Replay::open(recording("A") + &recording("B"), json!({"match": "order"})).unwrap();
    assert_eq!([replay.ask(&probe).await, replay.ask(chat("Work", &["B"])).await], ["fine", "B"]);
}

#[tokio::test]
async fn of_calls_that_are_otherwise_alike_the_identical_one_answers() {
    let judge = |number| chat(&format!("Answer {number}"), &["Judge"]);
    let replay =
        Replay::of(&[call(judge(1), "one"), call(judge(2), "two")], json!({"match": "order"}));
    assert_eq!([replay.ask(judge(2)).await, replay.ask(judge(1)).await], ["two", "one"]);
}

#[tokio::test]
async fn a_task_in_no_recording_does_not_follow_the_one_that_answered_its_probe() {
    let probe = chat("Probe", &["quota"]);
    let recording = |task| line(task, &[call(&probe, "fine"), call(chat("Work", &[task]), task)]);
    let replay = Replay::open(recording("A") + &recording("B"), json!({"match": "order"})).unwrap();
    assert_eq!(replay.ask(&probe).await, "fine");
    assert_has(&replay.ask(chat("Work", &["C"])).await, &["replay_miss", "--from-session"]);
}

#[tokio::test]
async fn a_fork_at_the_last_call_goes_live_though_a_side_call_never_comes() {
    let replay = Replay::of(&recorded()[..3], json!({"match": "order", "fork_after": 3}));
    for (turn, reply) in (1..).zip(["A", "B"]) {
        assert_eq!(replay.ask(main_turn(2, turn)).await, reply);
    }
    assert_has(&replay.ask(main_turn(2, 2)).await, &["replay_miss"]);
    assert_eq!(replay.ask(main_turn(2, 3)).await, "live");
}
