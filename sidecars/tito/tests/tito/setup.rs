//! Folders and templates as users have them, and the errors for those that cannot work.

use rollway_tito::{Family, History};
use serde_json::json;

use crate::harness::tokenizer::{TEMPLATE, decode};
use crate::harness::*;

const PLAIN: &str = "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}>";

fn with_file(name: &str, text: &str) -> (Rig, Result<(), String>) {
    let mut rig = Rig::new();
    std::fs::write(rig.folder.path().join(name), text).unwrap();
    let started = rig.restart();
    (rig, started)
}

#[test]
fn a_folder_that_cannot_work_fails_at_the_start_with_the_fix() {
    let numbered = "{% for m in messages %}{{ loop.index }}{{ m.content }}<|im_end|>{% endfor %}";
    let cases = [
        ("tokenizer_config.json", "{}", "has no chat template"),
        ("tokenizer_config.json", "{", "tokenizer_config.json is not JSON"),
        ("tokenizer.json", "{}", "cannot load tokenizer.json"),
        ("chat_template.jinja", "{% for %}", "does not compile"),
        ("chat_template.jinja", numbered, "history = \"rerender\""),
    ];
    for (name, text, words) in cases {
        let error = with_file(name, text).1.unwrap_err();
        assert!(error.contains(words), "{error}");
    }
    let (mut rig, _) = with_file("chat_template.jinja", numbered);
    rig.config.history = History::Rerender;
    rig.restart().unwrap();
    rig.upstream_set = json!({"n": 4});
    assert!(rig.restart().unwrap_err().contains("`n`"));
}

#[tokio::test]
async fn a_template_saved_on_windows_gives_the_same_prompt() {
    let mut clean = Rig::new();
    let saved = format!("\u{feff}{}", TEMPLATE.replace('\n', "\r\n"));
    let (mut windows, _) = with_file("chat_template.jinja", &saved);
    clean.work(&[user("go")], "ok").await;
    windows.work(&[user("go")], "ok").await;
    assert_eq!(clean.last_prompt(), windows.last_prompt());
}

#[tokio::test]
async fn tools_need_a_family_and_a_prompt_that_shows_them() {
    let (mut rig, _) = with_file("chat_template.jinja", PLAIN);
    let refused = rig.post(CHAT, json!({"messages": [user("go")], "tools": tools()})).await;
    assert!(refused.status == 400 && refused.body.contains("set `family`"), "{}", refused.body);

    rig.config.family = Some(Family::Hermes);
    rig.restart().unwrap();
    let refused = rig.post(CHAT, json!({"messages": [user("go")], "tools": tools()})).await;
    assert!(refused.status == 400 && refused.body.contains("does not show"), "{}", refused.body);

    let system = says("system", "You can call run.");
    let reply = rig.work(&[system.clone(), user("go")], CALL).await;
    rig.work(&[system, user("go"), reply.clone(), result(&reply, "r")], "done").await;
    assert_eq!(rig.trained(), [format!("{CALL}$done$")]);
}

#[tokio::test]
async fn a_late_system_message_keeps_its_place_in_a_template_that_would_drop_it() {
    let dropping = "{% for m in messages %}{% if m.role != 'system' or loop.first %}\
                    {{ m.role }}:{{ m.content }}<|im_end|>{% endif %}{% endfor %}";
    let (mut rig, _) = with_file("chat_template.jinja", dropping);
    let reply = rig.chat(&[user("go")], "1").await;
    rig.chat(&[user("go"), reply, says("system", "late")], "2").await;
    assert_eq!(decode(&rig.last_prompt()), "user:go<|im_end|>1<|im_end|>user:late<|im_end|>");
}

#[tokio::test]
async fn a_request_with_no_call_is_refused() {
    let request = http::Request::post(CHAT).body(json!({"messages": []}).to_string().into());
    let error = Rig::new().tito.send(request.unwrap()).await.err().unwrap();
    assert!(error.message.contains("x-request-id"));
}
