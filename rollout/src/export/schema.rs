//! The columns of each view, for Arrow and Parquet alike. Their names are those of the JSON.

use arrow_array::RecordBatch;
use arrow_array::types::{Float64Type, Int32Type, UInt8Type};

use super::columns::Columns;
use crate::view::calls::Entry;
use crate::view::samples::Sample;
use crate::{Error, Trajectory, View};

/// A row is in memory whole, and Arrow's offsets end at twice this.
const MAX_ROW_BYTES: usize = 1 << 30;

/// A trajectory that fits in a table.
pub struct Row {
    trajectory: Trajectory,
    pub(super) size: usize,
}

impl Row {
    pub fn new(trajectory: Trajectory, view: View) -> Result<Self, Error> {
        let size = trajectory.size();
        if size > MAX_ROW_BYTES {
            let problem = "it is over 1 GiB, which fits in JSON and not in Arrow or Parquet".into();
            return Err(Error::Unviewable { id: trajectory.session, view, problem });
        }
        Ok(Self { trajectory, size })
    }
}

/// With no rows, it is the schema.
pub(super) fn batch(view: View, rows: &[Row]) -> RecordBatch {
    let head = Columns::of(rows.iter().map(|row| &row.trajectory))
        .text("session", |row| &row.session)
        .text("queue", |row| &row.queue)
        .maybe_text("group", |row| row.group.as_ref())
        .integer("group_size", |row| row.group_size)
        .maybe_text("meta", |row| Some(row.meta.to_string()))
        .word("state", |row| row.state)
        .maybe_text("end_reason", |row| row.end_reason.as_ref())
        .integer("agent_exit", |row| row.agent_exit)
        .integer("failed_calls", |row| Some(row.failed_calls))
        .float("reward", |row| row.reward)
        .time("started_at", |row| Some(row.started_at))
        .time("ended_at", |row| row.ended_at);
    let name = &view.to_string();
    let columns = match view {
        View::Samples => head.records(name, |row| listed(&row.samples), samples),
        View::Calls => head.records(name, |row| listed(&row.calls), calls),
        View::Conversations => with_unread_calls(head).records(
            name,
            |row| listed(&row.conversations),
            |branches| {
                branches
                    .documents("messages", |branch| &branch.messages)
                    .documents("tools", |branch| &branch.tools)
            },
        ),
        View::Atif => {
            with_unread_calls(head).maybe_text(name, |row| Some(row.atif.as_ref()?.get()))
        }
    };
    columns.into_batch()
}

fn listed<T>(list: &Option<Vec<T>>) -> &[T] {
    list.as_deref().unwrap_or_default()
}

fn with_unread_calls(head: Columns<Trajectory>) -> Columns<Trajectory> {
    head.records(
        "unread_calls",
        |row| listed(&row.unread_calls),
        |calls| calls.text("request_id", |c| &c.request_id).text("problem", |c| &c.problem),
    )
}

fn samples(samples: Columns<Sample>) -> Columns<Sample> {
    samples
        .numbers::<Int32Type, u32>("token_ids", |sample| &sample.token_ids)
        .numbers::<UInt8Type, u8>("loss_mask", |sample| &sample.loss_mask)
        .numbers::<Float64Type, f64>("logprobs", |sample| &sample.logprobs)
        .integer("prompt_length", |sample| Some(sample.prompt_length))
        .records(
            "turns",
            |sample| &sample.turns,
            |turns| {
                turns
                    .text("request_id", |turn| &turn.request_id)
                    .integer("start", |turn| Some(turn.start))
                    .integer("end", |turn| Some(turn.end))
                    .word("finish", |turn| turn.finish)
                    .text("sampling", |turn| turn.sampling.get())
            },
        )
        .flag("main", |sample| sample.main)
        .integer("parent", |sample| sample.parent)
        .maybe_text("fork_reason", |sample| sample.fork_reason.as_ref())
        .records(
            "weight_versions",
            |sample| &sample.weight_versions,
            |spans| {
                spans
                    .integer("start", |span| Some(span.start))
                    .integer("end", |span| Some(span.end))
                    .text("version", |span| &span.version)
            },
        )
        .flag("truncated", |sample| sample.truncated)
        .text("logprob_kind", |sample| &sample.model.logprob_kind)
        .text("tokenizer_sha256", |sample| &sample.model.tokenizer_sha256)
        .text("template_sha256", |sample| &sample.model.template_sha256)
}

fn calls(calls: Columns<Entry>) -> Columns<Entry> {
    calls
        .text("request_id", |call| &call.request_id)
        .text("method", |call| &call.method)
        .text("path", |call| &call.path)
        .maybe_text("query", |call| call.query.as_ref())
        .integer("status", |call| call.status)
        .word("outcome", |call| call.outcome)
        .body("request", |call| call.request.as_ref())
        .maybe_text("request_base64", |call| call.request_base64.as_ref())
        .body("response", |call| call.response.as_ref())
        .maybe_text("response_base64", |call| call.response_base64.as_ref())
        .text("content_type", |call| &call.content_type)
        .word("mode", |call| call.mode)
        .flag("retried", |call| call.retried)
        .records(
            "attempts",
            |call| &call.attempts,
            |attempts| {
                attempts
                    .text("upstream", |attempt| &attempt.upstream)
                    .integer("status", |attempt| attempt.status)
                    .maybe_text("reason", |attempt| attempt.reason.as_ref())
                    .integer("delay_ms", |attempt| Some(attempt.delay_ms))
            },
        )
        .record(
            "usage",
            |call| call.usage.is_some(),
            |usage| {
                usage
                    .integer("input_tokens", |call| Some(call.usage?.input_tokens))
                    .integer("output_tokens", |call| Some(call.usage?.output_tokens))
                    .integer("cached_tokens", |call| Some(call.usage?.cached_tokens))
                    .integer("reasoning_tokens", |call| Some(call.usage?.reasoning_tokens))
            },
        )
        .time("started_at", |call| call.started_at)
        .float("ttft_ms", |call| call.ttft_ms)
        .float("duration_ms", |call| Some(call.duration_ms))
}
