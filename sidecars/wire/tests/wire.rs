//! Properties of the splitters, and of the decoder's memory.

use std::sync::Arc;

use bytes::Bytes;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use rollway_wire::form::{Decoder, Text, Usage, usage_of};
use rollway_wire::{Api, Ending, StreamWatch, sse};
use serde_json::json;

fn line_end() -> impl Strategy<Value = &'static str> {
    select(&["\n", "\r\n", "\r"][..])
}

fn cuts() -> impl Strategy<Value = Vec<Index>> {
    prop::collection::vec(any::<Index>(), 0..40)
}

/// The batches that a framer makes of `stream` when it comes in packets.
fn batches(stream: &str, cuts: &[Index]) -> Vec<Bytes> {
    let stream = Bytes::from(stream.to_owned());
    let mut ends: Vec<_> =
        cuts.iter().map(|cut| cut.index(stream.len() + 1)).chain([0, stream.len()]).collect();
    ends.sort();
    let mut framer = sse::Framer::default();
    let mut batches: Vec<_> =
        ends.windows(2).map(|at| framer.push(stream.slice(at[0]..at[1])).unwrap()).collect();
    batches.push(framer.finish());
    batches
}

/// The last events of each API.
const ENDINGS: [(Api, &str, Ending); 7] = [
    (Api::Chat, "data: [DONE]", Ending::Complete),
    (Api::Chat, "data: {\"error\":{}}\n\ndata: [DONE]", Ending::Failed),
    (Api::Messages, "event: message_stop\ndata: {\"type\":\"message_stop\"}", Ending::Complete),
    (Api::Messages, "event: error\ndata: overloaded", Ending::Failed),
    (
        Api::Responses,
        "data: {\"type\":\"response.completed\",\"response\":{\"error\":null}}",
        Ending::Complete,
    ),
    (Api::Responses, "data: {\"type\":\"response.incomplete\"}", Ending::Complete),
    (Api::Responses, "data: {\"type\":\"response.failed\"}", Ending::Failed),
];
/// An event that only mentions them.
const DECOY: &str =
    "data: {\"error\":null,\"delta\":\"[DONE] message_stop response.completed \\\"error\\\"\"}\n\n";

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_cut_keeps_every_byte_and_every_event(
        events in prop::collection::vec(("[a-z]{0,3}", "[a-z: é\n]{0,9}"), 0..6),
        line_end in line_end(),
        cuts in cuts(),
    ) {
        let spell = |(name, data): &(String, String)| {
            format!(": note\nevent: {name}\ndata: {}\n\n", data.replace('\n', "\ndata: "))
        };
        let stream = events.iter().map(spell).collect::<String>().replace('\n', line_end);
        let batches = batches(&stream, &cuts);
        prop_assert_eq!(batches.concat(), stream.as_bytes());
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
        let read: Vec<_> = batches.iter().flat_map(|batch| sse::events(batch)).map(|event| (text(event.name), text(&event.data))).collect();
        prop_assert_eq!(read, events);
    }

    #[test]
    fn a_stream_ends_at_its_last_event_and_at_no_mention_of_one(
        (api, last, ending) in select(&ENDINGS[..]),
        line_end in line_end(),
        cuts in cuts(),
    ) {
        let endings = |stream: String| {
            let mut watch = StreamWatch::of_path(api.path()).unwrap();
            let batches = batches(&stream.replace('\n', line_end), &cuts);
            batches.iter().filter_map(|batch| watch.see(batch)).collect::<Vec<_>>()
        };
        prop_assert_eq!(endings(DECOY.repeat(3)), []);
        prop_assert_eq!(endings(format!("{DECOY}{DECOY}{last}\n\n")), [ending]);
    }

    #[test]
    fn a_decoder_with_a_memory_reads_as_one_without(
        requests in prop::collection::vec((prop::collection::vec(select(&["a", "ab", "a\"", ""][..]), 0..5), any::<Index>()), 1..12),
    ) {
        let mut decoder = Decoder::default();
        for (texts, cut) in requests {
            let messages: Vec<_> = texts.iter().map(|text| json!({"role": "user", "content": text})).collect();
            let whole = Bytes::from(json!({"system": texts.first(), "messages": messages}).to_string());
            for body in [whole.slice(..cut.index(whole.len())), whole] {
                let read = |decoder: &mut Decoder| decoder.decode(Api::Messages, &body).map_err(|error| error.message);
                prop_assert_eq!(read(&mut decoder), read(&mut Decoder::default()));
            }
        }
    }

    #[test]
    fn text_is_kept_through_its_json_spelling(text in any::<String>()) {
        prop_assert_eq!(Text::from(&*text).to_string(), text);
    }
}

#[test]
fn a_chat_stream_without_done_is_complete_only_if_each_choice_finished() {
    let chunk = |index, reason: Option<&str>| {
        format!("data: {}\n\n", json!({"choices": [{"index": index, "finish_reason": reason}]}))
    };
    let at_close = |stream: String| {
        StreamWatch::of_path(Api::Chat.path()).unwrap().at_close(stream.as_bytes())
    };
    assert_eq!(at_close(chunk(0, None) + &chunk(0, Some("stop"))), Some(Ending::Complete));
    assert_eq!(
        at_close(chunk(0, Some("stop")) + "data: {\"usage\":{}}\n\n"),
        Some(Ending::Complete)
    );
    assert_eq!(at_close(chunk(1, None) + &chunk(0, Some("stop"))), None);
    assert_eq!(at_close(String::new()), None);
}

#[test]
fn only_the_pieces_that_changed_are_read_again() {
    let request = |billing: &str, marked: usize| {
        let message = |at| json!({"role": "user", "content": [{"type": "text", "text": "t", "cache_control": (at == marked).then_some(1)}]});
        let system = [billing, "rules"].map(|text| json!({"type": "text", "text": text}));
        let messages: Vec<_> = (0..=marked).map(message).collect();
        Bytes::from(
            json!({"system": system, "messages": messages, "tools": [{"name": "f"}]}).to_string(),
        )
    };
    let mut decoder = Decoder::default();
    let first =
        decoder.decode(Api::Messages, &request("x-anthropic-billing-header: 1", 2)).unwrap();
    decoder
        .decode(Api::Messages, &Bytes::from(r#"{"messages":[{"role":"user","content":"aside"}]}"#))
        .unwrap();
    let second =
        decoder.decode(Api::Messages, &request("x-anthropic-billing-header: 2", 3)).unwrap();
    let shared: Vec<_> = first
        .messages
        .iter()
        .zip(&second.messages)
        .map(|(one, other)| Arc::ptr_eq(one, other))
        .collect();
    assert_eq!(shared, [true, true, true, false]);
    assert_eq!(first.messages[3], second.messages[3]);
    assert!(Arc::ptr_eq(&first.tools[0], &second.tools[0]));
}

#[test]
fn a_lone_surrogate_survives_and_reads_as_one_replacement() {
    let text: Text = serde_json::from_str(r#""a\ud83d\u00e9""#).unwrap();
    assert_eq!(text, Text::from("a\u{fffd}é"));
    assert_eq!(serde_json::to_string(&text).unwrap(), r#""a\ud83d\u00e9""#);
}

#[test]
fn usage_is_found_in_each_api_and_not_in_the_models_text() {
    let decoy = r#"data: {"usage":null,"text":"\"usage\":{\"prompt_tokens\":99}"}"#;
    let chat = r#"{"usage":{"prompt_tokens":10,"completion_tokens":3,"prompt_tokens_details":{"cached_tokens":4}}}"#;
    let start = r#"{"message":{"usage":{"input_tokens":5,"cache_creation_input_tokens":1,"cache_read_input_tokens":4,"output_tokens":1}}}"#;
    let completed = r#"{"response":{"usage":{"input_tokens":10,"output_tokens":3,"input_tokens_details":{"cached_tokens":4}}}}"#;
    let expected =
        Some(Usage { input_tokens: 10, output_tokens: 3, cached_tokens: 4, reasoning_tokens: 0 });
    assert_eq!(usage_of(Api::Chat, chat.as_bytes(), false), expected);
    let nested = r#","content":[{"input":{"a":1,"usage":{"prompt_tokens":99}}}]}"#;
    let in_a_tool_call = format!("{}{nested}", &chat[..chat.len() - 1]);
    assert_eq!(usage_of(Api::Chat, in_a_tool_call.as_bytes(), false), expected);
    assert_eq!(
        usage_of(Api::Chat, chat.replacen('{', r#"{"id":1,"#, 1).as_bytes(), false),
        expected
    );
    for (api, events) in [
        (Api::Chat, format!("data: {chat}")),
        (Api::Chat, format!("data: {chat}\n\ndata: {{\"usage\":{{\"prompt_tokens\":0}}}}")),
        (Api::Messages, format!("data: {start}\n\ndata: {{\"usage\":{{\"output_tokens\":3}}}}")),
        (Api::Responses, format!("data: {completed}")),
    ] {
        assert_eq!(
            usage_of(api, format!("{decoy}\n\n{events}\n\n{decoy}\n\n").as_bytes(), true),
            expected
        );
        assert_eq!(usage_of(api, decoy.as_bytes(), true), None);
    }
}

#[test]
fn an_event_that_names_usage_very_often_is_read_once() {
    let names = r#""max_tokens","usage","#.repeat(100_000);
    let event = format!("data: {{\"response\":{{\"tools\":[{names}1],\"usage\":null}}}}\n\n");
    for api in [Api::Responses, Api::Messages] {
        assert_eq!(usage_of(api, event.as_bytes(), true), None);
    }
}

#[test]
fn a_form_feed_is_not_white_space_in_a_request() {
    for (body, valid) in [
        ("{\t\"messages\":[]} ", true),
        ("{\x0c\"messages\":[]}", false),
        ("{\"messages\":[]}\x0c", false),
    ] {
        let read = rollway_wire::form::Decoder::default().decode(Api::Chat, &body.into());
        assert_eq!(read.is_ok(), valid, "{body:?}");
    }
}

#[test]
fn a_byte_order_mark_reads_the_same_wherever_a_batch_starts() {
    let [first, second] = ["\u{feff}data: 1\n\n", "\u{feff}data: 2\n\n"].map(str::as_bytes);
    let whole = [first, second].concat();
    assert_eq!(sse::events(&whole).count(), 2);
    assert!(sse::events(&whole).eq(sse::events(first).chain(sse::events(second))));
}
