//! `/trace`: trajectories for the trainer, streamed, and its acknowledgement of them.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use axum::Json;
use axum::response::Response;
use bytes::Bytes;
use http::{HeaderMap, header};
use rollway_rollout::{self as rollout, Cursor, DEFAULT_QUEUE, Page, Store, Trajectory, View};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::extract::{Name, Query, page_size};
use super::{Answer, Control, State, bad_request};
use crate::sessions::store_error;

/// Asked for in `Accept`, it gives a trajectory a line, and the cursor in [`NEXT_CURSOR`] alone.
pub const JSON_LINES: &str = "application/x-ndjson";
pub const NEXT_CURSOR: &str = "x-rollway-next";
const JSON: &str = "application/json";

/// A page ends early once it holds this much of the logs, so that it fits in memory.
const MAX_PAGE_BYTES: u64 = 32 << 20;
const MAX_WAIT_S: f64 = 3600.0;
/// Other processes publish to the same store, and cannot wake a long poll.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pull {
    queue: Option<String>,
    #[serde(default)]
    view: View,
    after: Option<String>,
    limit: Option<usize>,
    #[serde(default)]
    wait: f64,
}

/// A cursor names its queue. One that is asked for too must be the same.
fn cursor_in(text: &str, queue: Option<&str>) -> Answer<Cursor> {
    let cursor: Cursor = text.parse().map_err(store_error)?;
    if queue.is_some_and(|queue| queue != cursor.queue()) {
        return Err(bad_request(format!(
            "this cursor is of the queue {:?}; use each queue's own",
            cursor.queue()
        )));
    }
    Ok(cursor)
}

pub async fn page(
    control: State,
    headers: HeaderMap,
    Query(pull): Query<Pull>,
) -> Answer<Response> {
    let Pull { queue, view, after, limit, wait } = pull;
    let after = match after {
        Some(cursor) => cursor_in(&cursor, queue.as_deref())?,
        None => control.sessions.store.start_of(queue.as_deref().unwrap_or(DEFAULT_QUEUE)),
    };
    let wait = Duration::try_from_secs_f64(wait.clamp(f64::MIN, MAX_WAIT_S))
        .map_err(|_| bad_request("`wait` is a number of seconds from 0 up"))?;
    let page = wait_for_page(&control, after, page_size(limit, 100, 10_000)?, wait).await?;
    let (trajectories, next) =
        control.sessions.blocking(|sessions| load(&sessions.store, page)).await?;

    let as_lines = headers.get(header::ACCEPT).is_some_and(|accept| accept == JSON_LINES);
    let cursor = next.to_string();
    let mut response = streamed(if as_lines { JSON_LINES } else { JSON }, move |out| {
        if as_lines {
            return trajectories
                .into_iter()
                .try_for_each(|trajectory| write_line(&trajectory, view, out));
        }
        out.write_all(br#"{"trajectories":["#)?;
        for (nth, trajectory) in trajectories.into_iter().enumerate() {
            out.write_all(if nth > 0 { b"," } else { b"" })?;
            trajectory.write_json(view, &mut *out)?;
        }
        writeln!(out, r#"],"next":"{next}"}}"#)
    });
    response.headers_mut().insert(NEXT_CURSOR, cursor.parse().expect("a cursor is ASCII"));
    Ok(response)
}

async fn wait_for_page(
    control: &Control,
    after: Cursor,
    limit: usize,
    wait: Duration,
) -> Answer<Page> {
    let deadline = Instant::now() + wait;
    loop {
        let published = control.sessions.published.notified();
        let after = after.clone();
        let page = control
            .sessions
            .blocking(move |sessions| sessions.store.ended_after(&after, limit))
            .await?;
        let left = deadline.saturating_duration_since(Instant::now());
        if !page.sessions.is_empty() || left.is_zero() || control.draining.is_cancelled() {
            return Ok(page);
        }
        tokio::select! {
            () = published => {}
            () = sleep(left.min(LOOK_AGAIN)) => {}
        }
    }
}

/// Reads the logs before the first byte of the answer, so that a damaged one is a clear error.
fn load(store: &Store, mut page: Page) -> Result<(Vec<Trajectory>, Cursor), rollout::Error> {
    let (mut trajectories, mut bytes, mut taken) = (Vec::new(), 0, 0);
    for session in &page.sessions {
        bytes += session.stored_bytes().unwrap_or(0);
        if taken > 0 && bytes > MAX_PAGE_BYTES {
            break;
        }
        match store.calls(session) {
            Ok(calls) => trajectories.push(Trajectory { session: session.clone(), calls }),
            Err(rollout::Error::NotFound(_)) => {}
            Err(error) if taken == 0 => return Err(error),
            Err(_) => break,
        }
        taken += 1;
    }
    page.sessions.truncate(taken);
    Ok((trajectories, page.next()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Look {
    #[serde(default)]
    view: View,
}

pub async fn one(
    control: State,
    Name(id): Name,
    Query(Look { view }): Query<Look>,
) -> Answer<Response> {
    let trajectory = control.sessions.blocking(move |sessions| {
        let session = sessions.store.get(&id)?;
        Ok(Trajectory { calls: sessions.store.calls(&session)?, session })
    });
    let trajectory = trajectory.await?;
    Ok(streamed(JSON, move |out| write_line(&trajectory, view, out)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acknowledgement {
    through: String,
    queue: Option<String>,
}

pub async fn acknowledge(control: State, Query(asked): Query<Acknowledgement>) -> Answer {
    let through = cursor_in(&asked.through, asked.queue.as_deref())?;
    let deleted =
        control.sessions.blocking(move |sessions| sessions.store.acknowledge(&through)).await?;
    Ok(Json(json!({"deleted": deleted})))
}

fn write_line(trajectory: &Trajectory, view: View, out: &mut BufWriter<Chunks>) -> io::Result<()> {
    trajectory.write_json(view, &mut *out)?;
    out.write_all(b"\n")
}

struct Chunks(mpsc::Sender<io::Result<Bytes>>);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes)));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A body that `write` makes on another thread, as fast as it is read. If that fails, it breaks off.
fn streamed(
    content_type: &'static str,
    write: impl FnOnce(&mut BufWriter<Chunks>) -> io::Result<()> + Send + 'static,
) -> Response {
    let (sender, mut chunks) = mpsc::channel(2);
    let failures = sender.clone();
    let writing = tokio::task::spawn_blocking(move || {
        let mut out = BufWriter::with_capacity(128 << 10, Chunks(sender));
        write(&mut out).and_then(|()| out.flush())
    });
    tokio::spawn(async move {
        if let Err(error) = writing.await.unwrap_or_else(|panic| Err(panic.into()))
            && !failures.is_closed()
        {
            tracing::error!("cannot write a trajectory: {error}");
            let _ = failures.send(Err(error)).await;
        }
    });
    let body = axum::body::Body::from_stream(futures_util::stream::poll_fn(move |cx| {
        chunks.poll_recv(cx)
    }));
    axum::response::IntoResponse::into_response(([(header::CONTENT_TYPE, content_type)], body))
}
