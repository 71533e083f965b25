//! The `calls` view: each call with the agent's exact bodies.

use bytes::Bytes;
use jiff::Timestamp;
use rollway_wire::form::Usage;
use rollway_wire::{Attempt, Mode};
use serde::{Deserialize, Serialize, Serializer};

use super::usage::usage;
use crate::{Call, Outcome, Rope};

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[schemars(rename = "Call")]
pub struct Entry {
    pub request_id: String,
    pub method: String,
    pub path: String,
    pub query: Option<String>,
    pub status: Option<u16>,
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Body>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<Body>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_base64: Option<String>,
    pub content_type: String,
    pub mode: Option<Mode>,
    pub retried: bool,
    pub attempts: Vec<Attempt>,
    pub usage: Option<Usage>,
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub started_at: Option<Timestamp>,
    pub ttft_ms: Option<f64>,
    pub duration_ms: f64,
}

/// UTF-8 that is put together only while it is written, since requests share most of their bytes.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(from = "String")]
#[schemars(with = "String", inline, description = "The exact body.")]
pub struct Body(Rope);

impl Entry {
    pub fn of(call: &Call) -> Self {
        let reply = &call.reply;
        let milliseconds = |microseconds: u64| microseconds as f64 / 1e3;
        let (request, request_base64) = text_or_base64(call.request.clone());
        let (response, response_base64) = text_or_base64(reply.body.clone().into());
        Self {
            request_id: call.request_id.clone(),
            method: call.method.clone(),
            path: call.path_without_query().into(),
            query: call.path.split_once('?').map(|(_, query)| query.into()),
            status: reply.status,
            outcome: reply.outcome,
            request,
            request_base64,
            response,
            response_base64,
            content_type: reply.content_type.clone(),
            mode: reply.mode,
            retried: reply.attempts.iter().rev().skip(1).any(|attempt| attempt.reason.is_some()),
            attempts: reply.attempts.clone(),
            usage: usage(call),
            started_at: call.start_time(),
            ttft_ms: reply.first_byte_us.map(milliseconds),
            duration_ms: milliseconds(reply.duration_us),
        }
    }

    pub fn size(&self) -> usize {
        let texts = self.request.iter().chain(&self.response).map(Body::size);
        let encoded = self.request_base64.iter().chain(&self.response_base64).map(String::len);
        size_of::<Self>() + texts.chain(encoded).sum::<usize>()
    }
}

fn text_or_base64(body: Rope) -> (Option<Body>, Option<String>) {
    let whole = body.to_bytes();
    match str::from_utf8(&whole) {
        Ok(_) => (Some(Body(body)), None),
        Err(_) => (None, Some(data_encoding::BASE64.encode(&whole))),
    }
}

impl Body {
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn text(&self) -> String {
        String::from_utf8(self.0.to_bytes().into()).expect("a body is made only of UTF-8")
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Self(Bytes::from(text).into())
    }
}

impl Serialize for Body {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text())
    }
}
