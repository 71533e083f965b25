//! Writes trajectories in the format that was asked for, as fast as they are read.

use std::io::{self, Write};

use axum::response::{IntoResponse, Response};
use bytes::{Bytes, BytesMut};
use http::{HeaderMap, header};
use rollway_rollout::export::{Row, arrow_stream};
use rollway_rollout::{self as rollout, Cursor, Trajectory, View};
use tokio::sync::mpsc;

use crate::background;
use crate::control::operation::{Operation, Output};

/// Asked for in `Accept`, it gives a trajectory a line, and the cursor in [`NEXT_CURSOR`] alone.
pub const JSON_LINES: &str = "application/x-ndjson";
pub const NEXT_CURSOR: &str = "x-rollway-next";
const ARROW: &str = "application/vnd.apache.arrow.stream";
const JSON: &str = "application/json";
const CHUNK_BYTES: usize = 128 << 10;

/// The trajectories of an answer. Whatever can fail does so here, before its first byte.
pub enum Gathered {
    Json(Vec<Trajectory>),
    Lines(Vec<Trajectory>),
    Arrow(Vec<Row>),
}

impl Gathered {
    pub fn accepted_by(headers: &HeaderMap) -> Self {
        let lists = headers.get_all(header::ACCEPT).iter().filter_map(|list| list.to_str().ok());
        let types: Vec<_> = lists.flat_map(|list| list.split([',', ';'])).collect();
        let holds = |wanted| types.iter().any(|kind| kind.trim().eq_ignore_ascii_case(wanted));
        match (holds(ARROW), holds(JSON_LINES)) {
            (true, _) => Self::Arrow(Vec::new()),
            (_, true) => Self::Lines(Vec::new()),
            _ => Self::Json(Vec::new()),
        }
    }

    pub fn push(&mut self, trajectory: Trajectory, view: View) -> Result<(), rollout::Error> {
        match self {
            Self::Json(all) | Self::Lines(all) => all.push(trajectory),
            Self::Arrow(rows) => rows.push(Row::new(trajectory, view)?),
        }
        Ok(())
    }

    /// A page has a `next`, and a single trajectory has none.
    pub fn respond(self, view: View, next: Option<Cursor>) -> Response {
        let header = next.as_ref().map(|next| [(NEXT_CURSOR, next.to_string())]);
        let response = match (self, next) {
            (Self::Arrow(rows), _) => {
                streamed(ARROW, move |out| arrow_stream(view, rows, |piece| out.share(piece)))
            }
            (Self::Json(page), Some(next)) => streamed(JSON, move |out| {
                out.write_all(br#"{"trajectories":["#)?;
                for (nth, trajectory) in page.into_iter().enumerate() {
                    out.write_all(if nth > 0 { b"," } else { b"" })?;
                    trajectory.write_json(&mut *out)?;
                }
                writeln!(out, r#"],"next":"{next}"}}"#)
            }),
            (Self::Lines(page), Some(_)) => streamed(JSON_LINES, |out| write_lines(page, out)),
            (Self::Json(one) | Self::Lines(one), None) => {
                streamed(JSON, |out| write_lines(one, out))
            }
        };
        (header, response).into_response()
    }
}

/// What [`Gathered::respond`] writes of a page.
#[derive(schemars::JsonSchema)]
#[schemars(
    rename = "TrajectoryPage",
    description = "Only an empty page means that there are no more."
)]
#[expect(dead_code, reason = "it is written as it is read, with no value of this type")]
pub struct PageAnswer {
    trajectories: Vec<Trajectory>,
    /// The cursor to pass as `after`, and to acknowledge with.
    next: String,
}

impl Output for PageAnswer {
    fn describe(operation: &mut Operation) {
        operation.answers::<Self>("200", "A page, in the form that `Accept` asks for.");
        operation.answers_in(JSON_LINES, "A trajectory a line.");
        operation.answers_in(ARROW, "An Arrow IPC stream.");
        operation.answers_with_header(NEXT_CURSOR, "The cursor after this page.");
        operation.answers_with_header(super::POSITIONS, "With `positions`: each trajectory's.");
    }
}

pub struct OneAnswer;

impl Output for OneAnswer {
    fn describe(operation: &mut Operation) {
        operation.answers::<Trajectory>("200", "In the form that `Accept` asks for.");
        operation.answers_in(ARROW, "An Arrow IPC stream.");
    }
}

fn write_lines(trajectories: Vec<Trajectory>, out: &mut Chunks) -> io::Result<()> {
    trajectories.into_iter().try_for_each(|trajectory| {
        trajectory.write_json(&mut *out)?;
        out.write_all(b"\n")
    })
}

struct Chunks {
    sender: mpsc::Sender<io::Result<Bytes>>,
    gathered: BytesMut,
}

impl Chunks {
    /// A large piece goes on with no copy.
    fn share(&mut self, piece: Bytes) -> io::Result<()> {
        if piece.len() < CHUNK_BYTES / 2 {
            return self.write_all(&piece);
        }
        self.flush()?;
        self.send(piece)
    }

    fn send(&self, chunk: Bytes) -> io::Result<()> {
        self.sender.blocking_send(Ok(chunk)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.gathered.extend_from_slice(bytes);
        if self.gathered.len() >= CHUNK_BYTES {
            self.flush()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let chunk = self.gathered.split().freeze();
        if chunk.is_empty() { Ok(()) } else { self.send(chunk) }
    }
}

/// A body that `write` makes on another thread. If that fails, it breaks off.
fn streamed(
    content_type: &'static str,
    write: impl FnOnce(&mut Chunks) -> io::Result<()> + Send + 'static,
) -> Response {
    let (sender, mut chunks) = mpsc::channel(4);
    let failures = sender.clone();
    let writing = background::spawn(move || {
        let mut out = Chunks { sender, gathered: BytesMut::new() };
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
    ([(header::CONTENT_TYPE, content_type)], body).into_response()
}
