//! A rollout in portions: its calls without their bodies, one call's bodies, and its tokens' text.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::header;
use rollway_rollout::{Call, Outcome, view};
use rollway_wire::form::Usage;
use rollway_wire::{Attempt, Mode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::control::extract::{Name, Query};
use crate::control::{Answer, Control, State, in_background, not_found};

#[derive(Serialize, JsonSchema)]
pub struct CallSummaries {
    /// In the order they ended.
    calls: Vec<CallSummary>,
}

#[derive(Serialize, JsonSchema)]
struct CallSummary {
    request_id: String,
    method: String,
    /// With its query.
    path: String,
    status: Option<u16>,
    outcome: Outcome,
    mode: Option<Mode>,
    attempts: Vec<Attempt>,
    usage: Option<Usage>,
    /// Since the Unix epoch.
    started_at_ms: f64,
    ttft_ms: Option<f64>,
    duration_ms: f64,
    request_bytes: usize,
    response_bytes: usize,
}

impl From<Call> for CallSummary {
    fn from(call: Call) -> Self {
        let milliseconds = |microseconds: u64| microseconds as f64 / 1e3;
        Self {
            usage: view::usage(&call),
            request_id: call.request_id,
            method: call.method,
            path: call.path,
            status: call.reply.status,
            outcome: call.reply.outcome,
            mode: call.reply.mode,
            attempts: call.reply.attempts,
            started_at_ms: milliseconds(call.started_at),
            ttft_ms: call.reply.first_byte_us.map(milliseconds),
            duration_ms: milliseconds(call.reply.duration_us),
            request_bytes: call.request.len(),
            response_bytes: call.reply.body.len(),
        }
    }
}

pub async fn summaries(control: State, Name(id): Name) -> Answer<Json<CallSummaries>> {
    let calls = read(&control, id, |calls| calls.into_iter().map(CallSummary::from).collect());
    Ok(Json(CallSummaries { calls: calls.await? }))
}

async fn read<T: Send + 'static>(
    control: &Control,
    id: String,
    take: impl FnOnce(Vec<Call>) -> T + Send + 'static,
) -> Answer<T> {
    let session = control.sessions.blocking(move |sessions| sessions.store.get(&id)).await?;
    Ok(in_background(control, move |store| store.calls(&session).map(take)).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WhichCall {
    request_id: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Bodies {
    request: RawBody,
    response: RawBody,
}

/// In base64 when it is not UTF-8.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum RawBody {
    Text(String),
    Base64(String),
}

impl RawBody {
    fn of(body: &[u8]) -> Self {
        match str::from_utf8(body) {
            Ok(text) => Self::Text(text.into()),
            Err(_) => Self::Base64(data_encoding::BASE64.encode(body)),
        }
    }
}

pub async fn bodies(
    control: State,
    Name(id): Name,
    Query(which): Query<WhichCall>,
) -> Answer<Json<Bodies>> {
    let bodies = read(&control, id, move |calls| {
        calls.iter().find(|call| call.request_id == which.request_id).map(|call| Bodies {
            request: RawBody::of(&call.request.to_bytes()),
            response: RawBody::of(&call.reply.body),
        })
    });
    bodies.await?.map(Json).ok_or_else(|| not_found("the session has no call with this id"))
}

/// A JSON list of each id's bytes, in base64.
pub async fn vocabulary(control: State, Name(sha256): Name) -> Answer<Response> {
    let json =
        control.sessions.blocking(move |sessions| sessions.store.vocabulary(&sha256)).await?;
    let json = json.ok_or_else(|| {
        not_found(
            "the data folder does not hold this tokenizer's vocabulary; it is kept once a gateway \
             starts on the folder with that tokenizer",
        )
    })?;
    Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
}
