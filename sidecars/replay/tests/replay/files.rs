//! Snapshots as users save them, and broken ones.

use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn line_ends_a_bom_and_indentation_change_nothing() {
    // Longer than the window in which the file is read.
    let long = chat("", &[&"\\\"水".repeat(100_000)]);
    let clean = line("a", &[call("{}", "A\\")]) + &line("b", &[call(&long, "B")]);
    let indented = |line| format!("{:#}\n", serde_json::from_str::<Value>(line).unwrap());
    for saved in [
        format!("\u{feff}\r\n{}", clean.replace('\n', "\r\n\r\n")),
        clean.trim_end().replace('水', "\\u6c34"),
        clean.lines().map(indented).collect(),
    ] {
        let replay = Replay::open(saved, json!({})).unwrap();
        assert_eq!([replay.ask("{}").await, replay.ask(&long).await], ["A\\", "B"]);
    }
}

#[test]
fn a_broken_snapshot_names_its_file_and_line() {
    let good = line("a", &[call(chat("", &["hi"]), "A")]);
    let half = &good[..good.find("system").unwrap()];
    for (broken, expected) in [
        (format!("{good}\n{half}"), ":3: the file ends in the middle"),
        (format!("{good}{half}\n{good}"), ":2: "),
        (format!("{good}{}\n", &good[..good.len() - 2]), ":2: the file ends in the middle"),
        (format!("{good}{{\"conversations\":[]}}\n"), ":2: missing field `calls`"),
        (format!("{good}\r\n{}", good.replace(":200", ":20")), ":3: 20 is not the status"),
        (good.replace("\"A\"", "0"), ":1: a call's `request` and `response` must be strings"),
        ("\n".into(), " holds no call"),
    ] {
        let error = Replay::open(broken, json!({})).err().unwrap();
        assert_has(&error, &[&format!("calls.jsonl{expected}")]);
    }
}

#[tokio::test]
async fn a_snapshot_that_is_written_over_is_not_misread() {
    let replay = Replay::of(&[call("{}", "A")], json!({}));
    let other = line("recorded", &[call("{}", "BB")]);
    std::fs::write(replay.folder.path().join("calls.jsonl"), other).unwrap();
    assert_has(&replay.ask("{}").await, &["snapshot_unreadable", "has changed"]);
}
