use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rollway_wire::form::Tool;
use serde_json::json;

use super::Family::{self, *};
use super::{Piece, Reader};

/// The reply in a line: `(thinking)`, text, and `[id name arguments]`.
fn read<'a>(family: Family, pieces: impl IntoIterator<Item = &'a str>, whole: bool) -> String {
    let schema = json!({
        "properties": {
            "text": {"type": "string"},
            "count": {"type": "integer"},
            "maybe": {"anyOf": [{"$ref": "#/$defs/word"}, {"type": "null"}]},
        },
        "$defs": {"word": {"enum": ["1", "2"]}},
    });
    let tool = Tool { name: "f".into(), parameters: Some((&schema).into()), ..Tool::default() };
    let mut reader = Reader::new(Some(family), vec![Arc::new(tool)], true, false);
    let mut out = Vec::new();
    pieces.into_iter().for_each(|piece| reader.push(piece, &mut out));
    reader.finish(whole, &mut out);
    let shown = out.into_iter().map(|piece| match piece {
        Piece::Thinking(text) => format!("({text})"),
        Piece::Text(text) => text,
        Piece::Call(call) => {
            let id = call.id.map(|id| id + " ").unwrap_or_default();
            format!("[{id}{} {}]", call.name, call.arguments)
        }
    });
    shown.collect::<String>().replace(")(", "")
}

fn characters(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(|_| true)
}

const SAME: &str = "";

const CASES: &[(Family, &str, &str)] = &[
    (Hermes, "  plain <b> text \n", SAME),
    (Hermes, "\n<think>\nhm\n\nso\n</think>\n\n  yes", "(hm\n\nso)  yes"),
    (Hermes, "<think>\n\n</think>\n\nyes", "yes"),
    (Hermes, "no <think>thought</think>", SAME),
    (
        Hermes,
        "Look.\n<tool_call>\n{\"arguments\": {\"a\":1.50}, \"name\": \"f\"}\n</tool_call>\n\
         <tool_call>{\"name\": \"g\"}</tool_call>\n",
        "Look.[f {\"a\":1.50}][g {}]",
    ),
    (
        Hermes,
        r#"<tool_call>{"name": "f", "arguments": {"a": "</tool_call>"}}</tool_call>"#,
        r#"[f {"a": "</tool_call>"}]"#,
    ),
    (
        Hermes,
        r#"<tool_call>{"name": "f</tool_call> <tool_call>{"name": "g"}</tool_call>"#,
        r#"<tool_call>{"name": "f</tool_call>[g {}]"#,
    ),
    (Hermes, r#"<tool_call>{"name": "f", "arguments": [1]}</tool_call>"#, SAME),
    (Hermes, r#"<tool_call>{"name": "f", "arguments": {}}"#, SAME),
    (
        QwenXml,
        "<tool_call>\n<function=f>\n<parameter=text>\n 12\n\n</parameter>\n<parameter=count>\n12\n\
         </parameter>\n<parameter=maybe>\n1\n</parameter>\n<parameter=other>\nTrue\n</parameter>\n\
         </function>\n</tool_call>",
        r#"[f {"text": " 12\n", "count": 12, "maybe": "1", "other": true}]"#,
    ),
    (
        QwenXml,
        "<tool_call><function=f><parameter=text></parameter>x</tool_call></parameter></function>\
         </tool_call>",
        r#"[f {"text": "</parameter>x</tool_call>"}]"#,
    ),
    (QwenXml, "<tool_call><function=f><parameter=text>x</function></tool_call>", SAME),
    (
        Glm,
        "\n<think>hm</think>\n<tool_call>f\n<arg_key>text</arg_key>\n<arg_value>[1]</arg_value>\n\
         <arg_key>maybe</arg_key><arg_value>null</arg_value></tool_call><tool_call>g</tool_call>",
        r#"(hm)[f {"text": "[1]", "maybe": null}][g {}]"#,
    ),
    (Glm, "<tool_call>not a name</tool_call>", SAME),
    (Llama3, r#" {"name": "f", "parameters": {"a": 1}}"#, r#"[f {"a": 1}]"#),
    (Llama3, r#"So<|python_tag|>{"name": "f", "parameters": {}}"#, "So[f {}]"),
    (Llama3, r#"{"name": "Ada", "born": 1815}"#, SAME),
    (Llama3, r#"Try {"name": "f", "parameters": {}}"#, SAME),
    (
        Deepseek,
        "Ok<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n{\"a\": 1}\n```\
         <｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>g<｜tool▁sep｜>{\"b\": \"```json\"}<｜tool▁call▁end｜>\
         <｜tool▁calls▁end｜>",
        "Ok[f {\"a\": 1}][g {\"b\": \"```json\"}]",
    ),
    (
        Kimi,
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:3<|tool_call_argument_begin|>{}\
         <|tool_call_end|><|tool_calls_section_end|>",
        "[functions.f:3 f {}]",
    ),
    (Kimi, "<|tool_calls_section_begin|>f()<|tool_calls_section_end|>", SAME),
    (
        Harmony,
        "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>yes",
        "(hm)yes",
    ),
    (
        Harmony,
        "<|channel|>commentary<|message|>Look.<|end|><|start|>assistant<|channel|>commentary \
         to=functions.f <|constrain|>json<|message|>{\"a\":1}",
        "Look.[f {\"a\":1}]",
    ),
    (
        Harmony,
        "<|channel|>commentary<|message|>Look.<|end|><|start|>assistant<|channel|>final<|message|>yes",
        "Look.\n\nyes",
    ),
    (Harmony, " to=functions.f<|channel|>commentary json<|message|>{}", "[f {}]"),
    (Harmony, "<|channel|>commentary to=functions.f<|message|>{oops", SAME),
];

#[test]
fn each_family_is_read_alike_whole_and_by_the_character() {
    for &(family, text, expected) in CASES {
        let expected = if expected == SAME { text } else { expected };
        assert_eq!(read(family, [text], true), expected);
        assert_eq!(read(family, characters(text), true), expected);
    }
}

#[test]
fn a_reply_that_was_cut_invents_no_call() {
    let unclosed = [
        (Llama3, r#"{"name": "f", "parameters": {}}"#),
        (Harmony, "<|channel|>commentary to=functions.f<|message|>{}"),
    ];
    for (family, text) in unclosed {
        assert_eq!(read(family, [text], false), text);
    }
}

#[test]
fn words_are_passed_on_as_they_arrive() {
    let mut reader = Reader::new(Some(QwenXml), vec![Arc::default()], true, true);
    let mut out = Vec::new();
    reader.push("hm </th", &mut out);
    reader.push("ink>\n\nso <tool", &mut out);
    assert_eq!(out, [Piece::Thinking("hm".into()), Piece::Text("so".into())]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Config::default() })]

    #[test]
    fn how_a_jumble_of_replies_is_cut_never_matters(
        family in 0..Family::ALL.len(),
        scraps in prop::collection::vec((0..CASES.len(), 0..60_usize, 0..400_usize), 1..4),
        whole: bool,
    ) {
        let scraps = scraps.into_iter().flat_map(|(case, skip, take)| {
            CASES[case].1.chars().skip(skip.saturating_sub(30)).take(take)
        });
        let (family, text) = (Family::ALL[family], scraps.collect::<String>());
        prop_assert_eq!(read(family, [&*text], whole), read(family, characters(&text), whole));
    }
}
