//! `previous_response_id`, answered from the session's notes.

use std::sync::Arc;

use rollway_wire::Api::Responses;
use rollway_wire::{Call, Fields};
use serde_json::{Value, json};

use crate::harness::*;
use crate::session::Stored;

async fn ask(rig: &Rig, session: &Arc<Stored>, body: Value) -> Got {
    let call = Call::new("request".into(), session.clone());
    let mut request = post(Responses.path(), body);
    request.extensions_mut().insert(call.clone());
    let got = rig.send(request).await;
    session.keep(&call.remarks().notes, true);
    got
}

fn contents(request: Value) -> Vec<Value> {
    request["messages"].as_array().unwrap().iter().map(|one| one["content"].clone()).collect()
}

#[tokio::test]
async fn a_chain_outlives_a_restart_and_can_branch_and_takes_new_instructions() {
    let (rig, session) = (Rig::chat(says_ok), Arc::<Stored>::default());
    let first = ask(&rig, &session, json!({"instructions": "old", "input": "one"})).await.json();
    let second = json!({"previous_response_id": first["id"], "input": "two", "stream": true});
    let second = ask(&rig, &session, second).await.last_event()["response"].take();

    let restarted = session.restarted(Fields::new());
    ask(
        &rig,
        &restarted,
        json!({"previous_response_id": second["id"], "instructions": "new", "input": "three"}),
    )
    .await;
    assert_eq!(contents(rig.sent()), ["new", "one", "ok", "two", "ok", "three"]);
    ask(&rig, &restarted, json!({"previous_response_id": first["id"], "input": "other"})).await;
    assert_eq!(contents(rig.sent()), ["one", "ok", "other"]);
}

#[tokio::test]
async fn only_its_own_session_finds_a_response_and_only_if_it_was_stored() {
    let (rig, session) = (Rig::chat(says_ok), Arc::default());
    for (store, asker) in [(false, &session), (true, &Arc::default())] {
        let id =
            ask(&rig, &session, json!({"input": "one", "store": store})).await.json()["id"].take();
        let got = ask(&rig, asker, json!({"previous_response_id": id, "input": "two"})).await;
        assert_eq!(got.headers["x-rollway-error"], "previous_response_not_found");
    }
}

#[tokio::test]
async fn a_history_that_is_sent_again_is_stored_once() {
    let (rig, session) = (Rig::chat(says_ok), Arc::<Stored>::default());
    let mut input = Vec::new();
    for turn in 0..20 {
        input.push(json!({"role": "user", "content": format!("{turn}{}", "x".repeat(1000))}));
        input.push(ask(&rig, &session, json!({"input": input})).await.json()["output"][0].take());
    }
    let stored: usize = session.notes.lock().unwrap().iter().map(|note| note.data.len()).sum();
    assert!((20_000..30_000).contains(&stored), "{stored}");
}

#[tokio::test]
async fn a_reply_reads_the_same_sent_whole_by_its_id_or_by_its_items_ids() {
    let call = json!({"id": "1", "function": {"name": "f", "arguments": "{\"a\":"}});
    let answer = json!({"reasoning": "hm", "content": "ok", "tool_calls": [call]});
    let (rig, session) = (Rig::chat(move |_| says(answer.clone())), Arc::default());
    let task = said("user", "go");
    let first = ask(&rig, &session, json!({"input": [task]})).await.json();
    let items = &first["output"];
    ask(&rig, &session, json!({"input": [task, items[0], items[1], items[2]]})).await;
    let whole = rig.sent();
    let typed = |at: usize| json!({"type": "item_reference", "id": items[at]["id"]});
    let referring =
        json!({"store": false, "input": [task, typed(0), {"id": items[1]["id"]}, typed(2)]});
    for request in [json!({"previous_response_id": first["id"]}), referring.clone()] {
        assert_eq!(ask(&rig, &session, request).await.status, 200);
        assert_eq!(rig.sent(), whole);
    }
    assert_eq!(
        ask(&rig, &Arc::default(), referring).await.headers["x-rollway-error"],
        "item_not_found"
    );
}
