//! How each family of models ends its turn and writes its tool calls.

mod harmony;
mod json;
mod reader;
#[cfg(test)]
mod tests;
mod xml;

use std::sync::Arc;

use rollway_wire::form::Tool;
use serde::{Deserialize, Serialize};

pub use self::reader::{Piece, Reader};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Family {
    Hermes,
    QwenXml,
    Glm,
    Llama3,
    Deepseek,
    Kimi,
    Harmony,
}

#[derive(Clone, Copy)]
pub struct Tags {
    pub open: &'static str,
    pub close: &'static str,
}

pub const THINK: Tags = Tags { open: "<think>", close: "</think>" };
const TOOL_CALL: Tags = Tags { open: "<tool_call>", close: "</tool_call>" };

pub struct Row {
    /// A template that holds all of these is of the family.
    signs: &'static [&'static str],
    /// The tokens that end a turn, beside the tokenizer's own.
    pub stops: &'static [&'static str],
    /// Stop tokens that do the job of the one that the template would write.
    pub close_alike: &'static [&'static str],
    calls: Calls,
}

#[derive(Clone, Copy)]
enum Calls {
    Between(Tags, Parse),
    /// All of a reply that starts with a brace, or the rest of one after this tag.
    ToTheEnd(&'static str, Parse),
    InChannels,
}

/// Reads the text of one or more tool calls.
type Parse = fn(&str, &[Arc<Tool>]) -> Result<Vec<ToolCall>, Flaw>;

#[derive(Debug, PartialEq)]
enum Flaw {
    /// It stops inside a value, so the closing tag was part of that value.
    Unfinished,
    Malformed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    /// Only where the model samples its own.
    pub id: Option<String>,
    pub name: String,
    /// A JSON object.
    pub arguments: String,
}

impl Family {
    /// Those whose signs include another's come first.
    const ALL: [Self; 7] = [
        Self::Glm,
        Self::QwenXml,
        Self::Hermes,
        Self::Llama3,
        Self::Deepseek,
        Self::Kimi,
        Self::Harmony,
    ];

    pub fn of_template(source: &str) -> Option<Self> {
        let fits = |family: &Self| family.row().signs.iter().all(|sign| source.contains(sign));
        Self::ALL.into_iter().find(fits)
    }

    /// Every family's name in the config.
    pub fn names() -> String {
        Self::ALL.map(|family| serde_json::json!(family).to_string()).join(", ")
    }

    pub fn row(self) -> Row {
        let row = |signs, stops, calls| Row { signs, stops, close_alike: &[], calls };
        match self {
            Self::Hermes => {
                row(&["<tool_call>", "arguments"], &[], Calls::Between(TOOL_CALL, json::hermes))
            }
            Self::QwenXml => {
                row(&["<tool_call>", "<function="], &[], Calls::Between(TOOL_CALL, xml::qwen))
            }
            Self::Glm => row(
                &["<tool_call>", "<arg_key>"],
                &["<|user|>", "<|observation|>", "<|system|>", "<|assistant|>"],
                Calls::Between(TOOL_CALL, xml::glm),
            ),
            Self::Llama3 => Row {
                signs: &["<|start_header_id|>", "ipython"],
                stops: &["<|eot_id|>", "<|eom_id|>"],
                close_alike: &["<|eom_id|>"],
                calls: Calls::ToTheEnd("<|python_tag|>", json::llama),
            },
            Self::Deepseek => row(
                &[json::DEEPSEEK.open],
                &["<｜end▁of▁sentence｜>"],
                Calls::Between(json::DEEPSEEK, json::deepseek),
            ),
            Self::Kimi => {
                row(&["<|im_middle|>"], &["<|im_end|>"], Calls::Between(json::KIMI, json::kimi))
            }
            Self::Harmony => Row {
                signs: &["<|channel|>", "<|message|>"],
                stops: &["<|return|>", "<|call|>"],
                close_alike: &["<|return|>", "<|call|>"],
                calls: Calls::InChannels,
            },
        }
    }
}

impl ToolCall {
    fn new(name: &str, arguments: String) -> Result<Self, Flaw> {
        let name = name.trim();
        if name.is_empty() || name.contains(|one: char| one.is_whitespace() || "<>{}".contains(one))
        {
            return Err(Flaw::Malformed);
        }
        Ok(Self { id: None, name: name.into(), arguments })
    }
}

/// What stands between `tags` at the start of `text`, which moves past them.
fn take<'a>(text: &mut &'a str, tags: Tags) -> Result<&'a str, Flaw> {
    let opened = text.trim_start().strip_prefix(tags.open).ok_or(Flaw::Malformed)?;
    let (inside, rest) = opened.split_once(tags.close).ok_or(Flaw::Unfinished)?;
    *text = rest;
    Ok(inside)
}
