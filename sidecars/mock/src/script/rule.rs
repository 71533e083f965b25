//! One rule of a script, and the response that it gives.

use std::num::NonZeroU64;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::{StatusCode, header};
use rollway_wire::form::{Conversation, Event, Part, Responder, ToolCall, mint_id};
use rollway_wire::{Error, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::fault::{self, Fault};
use super::when::When;
use crate::pace;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    #[serde(default)]
    pub when: When,
    pub times: Option<NonZeroU64>,

    thinking: Option<String>,
    text: Option<String>,
    #[serde(default)]
    tool_calls: Vec<ScriptedCall>,

    #[serde(default)]
    delay_ms: u32,
    token_gap_ms: Option<u32>,

    status: Option<u16>,
    message: Option<String>,
    retry_after_s: Option<u32>,
    error_after: Option<usize>,
    cut_after: Option<usize>,
    stall_after: Option<usize>,
    stall_ms: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScriptedCall {
    name: String,
    /// A table, or a string to give as it is, so that a script can hold broken JSON.
    arguments: Option<toml::Value>,
    id: Option<String>,
}

impl Rule {
    pub fn check(&self) -> Result<(), &'static str> {
        let speaks = self.thinking.is_some() || self.text.is_some() || !self.tool_calls.is_empty();
        let breaks = [self.error_after, self.cut_after, self.stall_after].iter().flatten().count();
        let details =
            self.message.is_some() || self.retry_after_s.is_some() || self.error_after.is_some();
        let arguments = || self.tool_calls.iter().filter_map(|call| call.arguments.as_ref());
        Err(match self.status {
            Some(..400 | 600..) => "`status` is an error's, from 400 to 599",
            Some(_) if (speaks || breaks > 0) && self.error_after.is_none() => {
                "a rule with `status` says nothing else; to fail in mid-reply, add `error_after`"
            }
            None if details => "`message`, `retry_after_s` and `error_after` need a `status`",
            None if !speaks && breaks == 0 => {
                "this rule gives no reply; add `text`, `thinking`, `tool_calls` or `status`"
            }
            _ if breaks > 1 => "give only one of `error_after`, `cut_after` and `stall_after`",
            _ if self.stall_ms.is_some() && self.stall_after.is_none() => {
                "`stall_ms` needs `stall_after`"
            }
            _ if arguments().any(|given| !given.is_table() && !given.is_str()) => {
                "a tool call's `arguments` are a table or a string"
            }
            _ if arguments().any(|given| to_json(given).is_none()) => {
                "JSON has no `nan` or `inf`; give `arguments` as a string to send one"
            }
            _ => return Ok(()),
        })
    }

    pub async fn answer(
        &self,
        conversation: &Conversation,
        responder: Responder,
        usual_gap: Duration,
    ) -> Response {
        if self.delay_ms > 0 {
            tokio::time::sleep(milliseconds(self.delay_ms)).await;
        }
        if let Some(error) = self.error().filter(|_| self.error_after.is_none()) {
            let mut response = responder.refuse(error);
            let wait = self.retry_after_s.map(|seconds| (header::RETRY_AFTER, seconds.into()));
            response.headers_mut().extend(wait);
            return response;
        }
        let gap = self.token_gap_ms.map_or(usual_gap, milliseconds);
        let events = pace::tokens(self.parts(), conversation);
        // What comes before the fault: the start, and at most every token.
        let before = |tokens: usize| 1 + tokens.min(events.len() - 1);
        let stall = Fault::Stall(self.stall_ms.map(milliseconds));
        let fault = (self.cut_after.map(|tokens| (before(tokens), Fault::Cut)))
            .or(self.stall_after.map(|tokens| (before(tokens), stall)));
        let failure = self.error_after.map(before).zip(self.error());
        let events = pace::spaced(events, gap);
        match (fault, failure) {
            (Some((at, fault)), _) => {
                fault::respond(responder, events, conversation.stream, at, fault).await
            }
            (_, Some((at, error))) => {
                responder
                    .respond(events.take(at).chain(stream::iter([Err::<Event, _>(error)])))
                    .await
            }
            _ => responder.respond(events).await,
        }
    }

    fn error(&self) -> Option<Error> {
        let status = StatusCode::from_u16(self.status?).ok()?;
        let usual = || format!("the mock's script answers {}", status.as_u16());
        let body = json!({"message": self.message.clone().unwrap_or_else(usual)}).to_string();
        // Read as an upstream's would be, so that an overflow's words make an agent compact.
        Some(rollway_wire::form::upstream_error(Some(status), body.as_bytes()))
    }

    fn parts(&self) -> Vec<Part> {
        let thinking =
            self.thinking.as_deref().map(|text| Part::Thinking { text: text.into(), seal: None });
        let text = self.text.as_deref().map(|text| Part::Text(text.into()));
        let calls = self.tool_calls.iter().map(|call| {
            Part::ToolCall(ToolCall {
                id: call.id.as_deref().map_or_else(|| mint_id("call_"), Into::into),
                name: call.name.as_str().into(),
                arguments: match call.arguments.as_ref().and_then(to_json) {
                    Some(Value::String(spelled)) => spelled.as_str().into(),
                    Some(table) => table.to_string().into(),
                    None => "{}".into(),
                },
            })
        });
        thinking.into_iter().chain(text).chain(calls).collect()
    }
}

/// A date or a time becomes a string. None if it holds a number that JSON lacks.
fn to_json(value: &toml::Value) -> Option<Value> {
    match value {
        toml::Value::Datetime(date) => Some(date.to_string().into()),
        toml::Value::Float(number) => serde_json::Number::from_f64(*number).map(Value::Number),
        toml::Value::Array(items) => items.iter().map(to_json).collect(),
        toml::Value::Table(fields) => {
            fields.iter().map(|(name, value)| Some((name.clone(), to_json(value)?))).collect()
        }
        plain => serde_json::to_value(plain).ok(),
    }
}

fn milliseconds(count: u32) -> Duration {
    Duration::from_millis(count.into())
}
