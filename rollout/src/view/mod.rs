//! The views of a trajectory. Each is computed from the calls when it is read.

pub mod atif;
pub(crate) mod calls;
pub(crate) mod conversations;
pub(crate) mod samples;
mod usage;

use std::io::Write;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use self::conversations::{Branch, Tree, Unread};
pub use self::samples::samples;
use self::samples::{Forest, Sample};
pub use self::usage::usage;
use crate::{Call, Error, Session, State, Store};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum View {
    #[default]
    Conversations,
    Calls,
    Samples,
    Atif,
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

/// A session in one view: a line of JSON, or a row of a table.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub struct Trajectory {
    pub session: String,
    pub(crate) queue: String,
    pub(crate) group: Option<String>,
    pub(crate) group_size: Option<u32>,
    pub(crate) meta: Value,
    pub(crate) state: State,
    pub(crate) end_reason: Option<String>,
    pub(crate) agent_exit: Option<i32>,
    pub(crate) failed_calls: u32,
    pub(crate) reward: Option<f64>,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub(crate) started_at: Timestamp,
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub(crate) ended_at: Option<Timestamp>,
    /// With the views that are made of messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) unread_calls: Option<Vec<Unread>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) conversations: Option<Vec<Branch>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) calls: Option<Vec<calls::Entry>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) samples: Option<Vec<Sample>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub atif: Option<Box<RawValue>>,
}

impl Trajectory {
    /// Reads no more of the session's log than the view needs.
    pub fn read(store: &Store, session: &Session, view: View) -> Result<Self, Error> {
        if view == View::Samples {
            let calls = store.calls_without_bodies(session)?;
            let forest = Forest::of(&calls).map_err(unviewable(session, view))?;
            // Only the requests tell which reply a retry replaced.
            if !forest.has_retries() {
                let samples = samples::of_forest(&forest).map_err(unviewable(session, view))?;
                return Ok(Self { samples: Some(samples), ..Self::head(session, &calls) });
            }
        }
        Self::of(session, &store.calls(session)?, view)
    }

    /// `calls` are in the order they ended.
    pub fn of(session: &Session, calls: &[Call], view: View) -> Result<Self, Error> {
        let mut trajectory = Self::head(session, calls);
        match view {
            View::Calls => trajectory.calls = Some(calls.iter().map(calls::Entry::of).collect()),
            View::Samples => {
                trajectory.samples = Some(samples(calls).map_err(unviewable(session, view))?);
            }
            View::Conversations => {
                let tree = Tree::of(calls);
                trajectory.conversations =
                    Some(tree.branches().map_err(unviewable(session, view))?);
                trajectory.unread_calls = Some(tree.unread);
            }
            View::Atif => {
                let forest = Forest::of(calls).map_err(unviewable(session, view))?;
                let tree = Tree::of(calls);
                let atif = atif::document(&trajectory, &tree, &forest);
                trajectory.atif = Some(atif.map_err(unviewable(session, view))?);
                trajectory.unread_calls = Some(tree.unread);
            }
        }
        Ok(trajectory)
    }

    fn head(session: &Session, calls: &[Call]) -> Self {
        let failed = calls.iter().filter(|call| call.reply.outcome.is_failure());
        Self {
            session: session.id.clone(),
            queue: session.queue.clone(),
            group: session.group.clone(),
            group_size: session.group_size,
            meta: session.meta.clone(),
            state: session.state,
            end_reason: session.end_reason.clone(),
            agent_exit: session.agent_exit,
            failed_calls: failed.count() as u32,
            reward: session.reward,
            started_at: session.started_at,
            ended_at: session.ended_at,
            unread_calls: None,
            conversations: None,
            calls: None,
            samples: None,
            atif: None,
        }
    }

    /// About how many bytes it takes as a row of a table.
    pub fn size(&self) -> usize {
        const HEAD: usize = 256;
        HEAD + self.meta.to_string().len()
            + self.conversations.iter().flatten().map(Branch::size).sum::<usize>()
            + self.calls.iter().flatten().map(calls::Entry::size).sum::<usize>()
            + self.samples.iter().flatten().map(Sample::size).sum::<usize>()
            + self.atif.as_ref().map_or(0, |atif| atif.get().len())
    }

    /// Whether its messages leave out a call, or a part of one.
    pub fn has_unread_calls(&self) -> bool {
        self.unread_calls.as_ref().is_some_and(|unread| !unread.is_empty())
    }

    /// Writes one line of JSON, without the line's end.
    pub fn write_json(&self, out: impl Write) -> serde_json::Result<()> {
        self.serialize(&mut serde_json::Serializer::with_formatter(out, OneLine))
    }
}

fn unviewable<E: ToString>(session: &Session, view: View) -> impl FnOnce(E) -> Error {
    move |damage| Error::Unviewable { id: session.id.clone(), view, problem: damage.to_string() }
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
