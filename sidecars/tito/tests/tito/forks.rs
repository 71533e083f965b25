//! How a session becomes several samples, and what each says of why.

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn sub_agents_and_a_title_at_once_are_three_branches() {
    let mut rig = Rig::new();
    let starts = [
        json!({"messages": [user("A title?")]}),
        json!({"messages": [says("system", "helper"), user("one")], "tools": tools()}),
        json!({"messages": [says("system", "helper"), user("two")], "tools": tools()}),
    ];
    rig.queue(["title", "1", "2"].map(Draw::says));
    let mut answered = Vec::new();
    for request in &starts {
        answered.push(rig.answer(CHAT, request, 0).await);
    }
    answered.iter().for_each(|answered| rig.record(answered));
    rig.work(&[says("system", "helper"), user("one"), answered[1].message(), user("on")], "3")
        .await;

    assert_eq!(rig.trained(), ["1$3$", "2$", "title$"]);
    assert_eq!(rig.each("main"), json!([true, true, false]));
    assert_eq!(rig.each("fork_reason"), json!([null, "new conversation", "new conversation"]));
    assert_eq!(rig.each("parent"), json!([null, null, null]));
}

#[tokio::test]
async fn an_edit_forks_at_the_last_turn_before_it() {
    let mut rig = Rig::new();
    let mut messages = vec![user("go")];
    for text in ["1", "2", "3"] {
        let reply = rig.chat(&messages, text).await;
        messages.extend([reply, user("long result")]);
    }
    messages[4] = user("trimmed");
    rig.chat(&messages, "4").await;

    assert_eq!(rig.trained(), ["1$2$3$", "4$"]);
    assert_eq!(rig.each("fork_reason"), json!([null, "history edited at message 4"]));
    assert_eq!((rig.each("parent"), rig.each("main")), (json!([null, 0]), json!([true, true])));
    let samples = rig.samples();
    let shared = samples[0]["turns"][1]["end"].as_u64().unwrap() as usize;
    assert_eq!(ids(&samples[0]["token_ids"])[..shared], ids(&samples[1]["token_ids"])[..shared]);
    assert_eq!(samples[1]["prompt_length"], samples[1]["turns"][0]["start"]);
    assert_eq!(rig.tito.status()["forks"], json!({"history edited": 1}));
}

#[tokio::test]
async fn the_first_echo_is_remembered_across_a_restart_and_a_later_change_forks() {
    let mut rig = Rig::new();
    let mut call = rig.work(&[user("go")], CALL).await;
    let mut messages = vec![user("go"), call.clone(), result(&call, "r")];
    let second = rig.work(&messages, "2").await;
    rig.restart().unwrap();
    call["tool_calls"][0]["function"]["arguments"] = json!(r#"{"a":"elided"}"#);
    messages[1] = call;
    messages.extend([second, user("on")]);
    rig.work(&messages, "3").await;

    assert!(tokenizer::decode(&rig.last_prompt()).contains("elided"));
    assert_eq!(rig.each("fork_reason"), json!([null, "history edited at message 1"]));
}

#[tokio::test]
async fn other_tools_arguments_or_templates_fork_and_say_so() {
    let mut rig = Rig::new();
    let mut messages = vec![user("go")];
    messages.extend([rig.chat(&messages, "1").await, user("on")]);
    messages.extend([rig.work(&messages, "2").await, user("on")]);
    rig.set(json!({"chat_template_kwargs": {"enable_thinking": false}}));
    messages.extend([rig.work(&messages, "3").await, user("on")]);
    rig.set(json!({"chat_template_kwargs": {"enable_thinking": false, "unread": 1}}));
    messages.extend([rig.work(&messages, "4").await, user("on")]);
    let template = format!("New.{}", tokenizer::TEMPLATE);
    std::fs::write(rig.folder.path().join("chat_template.jinja"), template).unwrap();
    rig.restart().unwrap();
    rig.work(&messages, "5").await;

    assert_eq!(rig.trained(), ["1$", "2$", "3$4$", "5$"]);
    assert_eq!(
        rig.each("fork_reason"),
        json!([
            null,
            "tools changed",
            "template arguments changed",
            "tokenizer or template changed"
        ])
    );
    assert_eq!(rig.each("parent"), json!([null, 0, 1, 2]));
    assert_eq!(rig.each("main"), json!([true, true, true, true]));
}

#[tokio::test]
async fn a_reply_asked_for_again_is_a_side_call_whichever_is_continued() {
    for kept in [0, 1] {
        let mut rig = Rig::new();
        let mut messages = vec![user("go")];
        messages.extend([rig.chat(&messages, "1").await, user("on")]);
        let replies = [rig.chat(&messages, "a").await, rig.chat(&messages, "b").await];
        messages.extend([replies[kept].clone(), user("on")]);
        rig.chat(&messages, "3").await;

        assert_eq!(rig.trained(), [["1$a$3$", "b$"], ["1$b$3$", "a$"]][kept]);
        assert_eq!(rig.each("main"), json!([true, false]));
        assert_eq!(rig.each("fork_reason"), json!([null, "asked again"]));
    }
}

#[tokio::test]
async fn a_marked_retry_replaces_the_try_before_it_and_no_other() {
    let request = json!({"messages": [user("go")]});
    let lost = [(Draw::says("lost"), 0), (Draw::says("lost too"), 1), (Draw::says("got"), 2)];
    let failed = [(Draw::says("kept"), 0), (Draw::new(vec![], "cut"), 0), (Draw::says("got"), 1)];
    let overtaken =
        [(Draw::new(vec![], "cut"), 0), (Draw::says("kept"), 0), (Draw::says("got"), 1)];
    let both = &["got$", "kept$"][..];
    for (tries, trained) in [(lost, &["got$"][..]), (failed, both), (overtaken, both)] {
        let mut rig = Rig::new();
        for (draw, retries) in tries {
            rig.queue([draw]);
            let answered = rig.answer(CHAT, &request, retries).await;
            rig.record(&answered);
        }
        assert_eq!(rig.trained(), trained);
    }
}

#[tokio::test]
async fn after_compaction_the_last_answer_is_still_main() {
    let mut rig = Rig::new();
    let mut messages = vec![says("system", "s"), user("go")];
    messages.extend([rig.chat(&messages, "1").await, user("Sum up.")]);
    rig.chat(&messages, "summary").await;
    rig.chat(&[says("system", "s"), user("So far: summary")], "end").await;
    assert_eq!(rig.trained(), ["1$summary$", "end$"]);
    assert_eq!(rig.each("main"), json!([true, true]));
}

#[tokio::test]
async fn history_that_the_session_did_not_sample_is_prompt() {
    let mut rig = Rig::new();
    let mut messages = vec![user("a"), says("assistant", "hello"), user("b")];
    messages.extend([
        rig.chat(&messages, "1").await,
        user("c"),
        says("assistant", "given"),
        user("d"),
    ]);
    rig.chat(&messages, "2").await;
    assert_eq!(rig.trained(), ["1$2$"]);
    assert!(tokenizer::decode(&rig.last_prompt()).contains("assistant\ngiven<|im_end|>"));
}

#[tokio::test]
async fn a_reply_that_was_lost_is_not_trained_though_its_retry_fails() {
    let cut = || Draw::new(vec![], "cut");
    let lost = vec![(Draw::says("lost"), 0), (cut(), 1)];
    let later = vec![(Draw::says("kept"), 0), (cut(), 0), (cut(), 1), (cut(), 2)];
    for (tries, trained) in [(lost, &[][..]), (later, &["kept$"])] {
        let mut rig = Rig::new();
        for (draw, retries) in tries {
            rig.queue([draw]);
            let answered = rig.answer(CHAT, &json!({"messages": [user("go")]}), retries).await;
            rig.record(&answered);
        }
        assert_eq!(rig.trained(), trained);
    }
}

#[tokio::test]
async fn an_empty_responses_reply_is_a_turn_like_any_other() {
    for stream in [false, true] {
        let mut rig = Rig::new();
        rig.queue(["", "2"].map(Draw::says));
        let mut input = vec![user("go")];
        let first = rig.post("/v1/responses", json!({"input": input, "stream": stream})).await;
        if stream {
            let done = |event: &serde_json::Value| event["type"] == "response.output_item.done";
            input
                .extend(first.events().into_iter().filter(done).map(|event| event["item"].clone()));
        } else {
            input.extend(first.json()["output"].as_array().unwrap().clone());
        }
        input.push(user("on"));
        rig.post("/v1/responses", json!({"input": input})).await;
        assert_eq!(rig.trained(), ["$2$"]);
    }
}

#[tokio::test]
async fn words_on_both_sides_of_a_call_stay_apart_and_are_continued() {
    let mut rig = Rig::new();
    let reply = rig.work(&[user("go")], &format!("Look.\n{CALL}\nDone.")).await;
    assert_eq!(reply["content"], "Look.\n\nDone.");
    rig.work(&[user("go"), reply.clone(), result(&reply, "r")], "2").await;
    assert_eq!(rig.samples().len(), 1);
}
