//! The `atif` view of sessions with sub-agents, branches and odd tool calls.

use serde_json::{Value, json};

use crate::view::conversations::tests::{calls_tool, chat, said};
use crate::{Call, NewSession, Session, Trajectory, View};

fn line(calls: impl IntoIterator<Item = Call>) -> String {
    let calls = calls.into_iter().zip(0..).map(|(call, started_at)| Call { started_at, ..call });
    let session = Session::new(NewSession::default(), "s".into()).unwrap();
    let trajectory = Trajectory::of(&session, &calls.collect::<Vec<_>>(), View::Atif).unwrap();
    serde_json::to_string(&trajectory).unwrap()
}

fn document(line: &str) -> Value {
    serde_json::from_str::<Value>(line).unwrap()["atif"].take()
}

fn each(document: &Value, field: &str) -> Value {
    document["steps"].as_array().unwrap().iter().map(|step| step[field].clone()).collect()
}

fn result(id: &str) -> Value {
    json!({"role": "tool", "tool_call_id": id, "content": "found"})
}

#[test]
fn a_sub_agent_is_embedded_under_the_call_that_started_it_even_if_it_is_longer() {
    let [task, title, errand, more] = ["go", "title?", "look", "more"].map(|t| said("user", t));
    let (delegates, ok) = (calls_tool("1", r#"{"prompt":"look"}"#), said("assistant", "ok"));
    let plain = line([
        chat(&[&title], &ok),
        chat(&[&task], &delegates),
        chat(&[&errand], &ok),
        chat(&[&errand, &ok, &more], &ok),
        chat(&[&errand, &ok, &more, &ok, &more], &ok),
        chat(&[&task, &delegates, &result("1")], &ok),
    ]);
    let main = document(&plain);
    assert_eq!(
        document(&super::redacted(&plain, |line| line.replace("branch", "X")).unwrap()),
        main
    );
    assert_eq!(each(&main, "message"), json!(["go", "", "ok"]));
    let [side, sub] = &main["subagent_trajectories"].as_array().unwrap()[..] else { panic!() };
    assert_eq!([&side["steps"][0]["message"], &sub["steps"][0]["message"]], ["title?", "look"]);
    let reference = json!([{"trajectory_id": sub["trajectory_id"]}]);
    assert_eq!(
        main["steps"][1]["observation"]["results"],
        json!([{"source_call_id": "1", "content": "found", "subagent_trajectory_ref": reference}])
    );
}

#[test]
fn a_reply_is_trained_in_one_branch_and_given_history_in_none() {
    let [task, next, other] = ["go", "next", "other"].map(|text| said("user", text));
    let [given, ok] = ["given", "ok"].map(|text| said("assistant", text));
    let main = document(&line([
        chat(&[&given, &task], &ok),
        chat(&[&given, &task, &ok, &next], &ok),
        chat(&[&given, &task, &ok, &other], &ok),
    ]));
    assert_eq!(each(&main, "is_copied_context"), json!([true, null, null, null, null]));
    let branch = &main["subagent_trajectories"][0];
    assert_eq!(each(branch, "is_copied_context"), json!([true, true, true, null, null]));
    assert!(branch["steps"][2]["metrics"].is_null() && main["steps"][2]["metrics"].is_object());
}

#[test]
fn broken_arguments_and_a_result_of_no_call_are_kept() {
    let main = document(&line([chat(&[&result("gone")], &calls_tool("1", "{\"a\":"))]));
    let results = json!([{"source_call_id": null, "content": "found"}]);
    assert_eq!(main["steps"][0]["observation"]["results"], results);
    let call = &main["steps"][1]["tool_calls"][0];
    assert_eq!(call["arguments"], json!({}));
    assert_eq!(call["extra"]["raw_arguments"], "{\"a\":");
}

#[test]
fn masking_reaches_a_number_among_the_arguments_and_spares_the_formats_words() {
    let plain = line([chat(&[&said("user", "user 555")], &calls_tool("1", r#"{"to":555}"#))]);
    let mask = |line: &str| line.replace(":555}", ":X}").replace("user", "X").replace(" 555", " X");
    let masked = document(&super::redacted(&plain, mask).unwrap());
    assert_eq!(each(&masked, "source"), json!(["user", "agent"]));
    assert_eq!(masked["steps"][0]["message"], "X X");
    assert_eq!(masked["steps"][1]["tool_calls"][0]["extra"]["raw_arguments"], r#"{"to":X}"#);
}
