//! The views of a trajectory. Each is computed from the calls when it is read.

mod calls;
mod conversations;
mod samples;
mod usage;

use std::io::Write;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::samples::samples;
use crate::{Call, Error, Session, State};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum View {
    #[default]
    Conversations,
    Calls,
    Samples,
}

impl FromStr for View {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        serde_json::from_value(name.to_ascii_lowercase().into())
            .map_err(|error| Error::Invalid(format!("no such view: {error}")))
    }
}

impl std::fmt::Display for View {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A session with its calls, in the order they ended.
pub struct Trajectory {
    pub session: Session,
    pub calls: Vec<Call>,
}

#[derive(Serialize)]
struct Document<'a, V> {
    session: &'a str,
    queue: &'a str,
    group: Option<&'a str>,
    group_size: Option<u32>,
    meta: &'a Value,
    state: State,
    end_reason: Option<&'a str>,
    agent_exit: Option<i32>,
    failed_calls: usize,
    reward: Option<f64>,
    started_at: Timestamp,
    ended_at: Option<Timestamp>,
    #[serde(flatten)]
    view: std::collections::HashMap<View, V>,
}

impl Trajectory {
    /// Writes the trajectory in `view` as one line of JSON, without the line's end.
    pub fn write_json(&self, view: View, out: impl Write) -> serde_json::Result<()> {
        match view {
            View::Conversations => self.write(view, conversations::conversations(&self.calls), out),
            View::Calls => self.write(view, calls::calls(&self.calls), out),
            View::Samples => {
                let samples = samples(&self.calls).map_err(|error| {
                    serde::ser::Error::custom(format!("in session {}, {error}", self.session.id))
                })?;
                self.write(view, samples, out)
            }
        }
    }

    fn write(
        &self,
        view: View,
        content: impl Serialize,
        out: impl Write,
    ) -> serde_json::Result<()> {
        let Self { session, calls } = self;
        let document = Document {
            session: &session.id,
            queue: &session.queue,
            group: session.group.as_deref(),
            group_size: session.group_size,
            meta: &session.meta,
            state: session.state,
            end_reason: session.end_reason.as_deref(),
            agent_exit: session.agent_exit,
            failed_calls: calls.iter().filter(|call| call.reply.outcome.is_failure()).count(),
            reward: session.reward,
            started_at: session.started_at,
            ended_at: session.ended_at,
            view: [(view, content)].into(),
        };
        document.serialize(&mut serde_json::Serializer::with_formatter(out, OneLine))
    }
}

/// JSON taken over verbatim from a request may be indented. A raw line end is never inside a string.
struct OneLine;

impl serde_json::ser::Formatter for OneLine {
    fn write_raw_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        json: &str,
    ) -> std::io::Result<()> {
        let (json, mut start) = (json.as_bytes(), 0);
        for end in memchr::memchr2_iter(b'\n', b'\r', json) {
            out.write_all(&json[start..end])?;
            start = end + 1;
        }
        out.write_all(&json[start..])
    }
}
