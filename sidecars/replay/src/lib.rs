//! Answers calls from a snapshot: a file that `rollway trace --view calls` wrote.

mod choose;
mod difference;
mod fingerprint;
mod ignore;
mod place;
mod play;
mod redact;
mod shape;
mod skim;
mod snapshot;
mod strings;

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::StatusCode;
use rollway_wire::{Call, Error, Handler, Hop, Mode, PerSession, Reply, Request, Response};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::choose::{Choice, Chooser};
use self::ignore::Ignore;
use self::place::{Note, Place};
use self::play::Played;
pub use self::redact::{Pattern, Redactor};
use self::snapshot::Snapshot;

#[derive(Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The snapshot.
    pub from: PathBuf,
    /// Use only this recorded session.
    pub session: Option<String>,
    #[serde(default, rename = "match")]
    pub matching: Match,
    /// More fields that `exact` leaves out, as dotted paths.
    #[serde(default)]
    pub ignore: Vec<String>,
    /// The patterns that the snapshot was exported with, to mask requests in the same way.
    #[serde(default)]
    pub redact: Vec<Pattern>,
    #[serde(default)]
    pub pace: Pace,
    /// Replay this many calls of a session, and send the rest to the next hop.
    pub fork_after: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Match {
    #[default]
    Exact,
    Order,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Pace {
    #[default]
    Fast,
    Recorded,
}

/// It names the snapshot, and the line if one is at fault.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

/// `next` takes the live calls of a fork. Without `fork_after` it is never called.
pub fn new(config: Config, next: Option<Hop>) -> Result<Hop, SetupError> {
    let Config { from, session, matching, ignore, redact, pace, fork_after } = config;
    if fork_after.is_some() != next.is_some() {
        return Err(SetupError("a fork needs both `fork_after` and a hop to go live on".into()));
    }
    let ignore = Ignore::new(&ignore)?;
    let indexed = (matching == Match::Exact).then_some(&ignore);
    let snapshot = Snapshot::open(&from, session.as_deref(), indexed)?;
    let longest = snapshot.recordings.iter().map(|recording| recording.length).max().unwrap_or(0);
    if let Some(calls) = fork_after.filter(|&calls| calls > longest) {
        return Err(SetupError(format!(
            "cannot fork after call {calls}: no session in {} has more than {longest}",
            snapshot.name
        )));
    }
    let chooser = Chooser::new(snapshot, matching, ignore, fork_after);
    let redactor = Redactor::new(redact);
    Ok(Hop::new(Replay { chooser, redactor, pace, next, places: PerSession::default() }))
}

struct Replay {
    chooser: Chooser,
    redactor: Redactor,
    pace: Pace,
    next: Option<Hop>,
    places: PerSession<Place>,
}

impl Handler for Replay {
    fn handle(self: Arc<Self>, request: Request) -> Reply {
        Box::pin(self.answer(request))
    }

    fn status(&self) -> Map<String, Value> {
        let Chooser { snapshot, fork_after, .. } = &self.chooser;
        Map::from_iter([
            ("mode".into(), json!(Mode::Replay)),
            ("from".into(), json!(snapshot.name)),
            ("sessions".into(), json!(snapshot.recordings.len())),
            ("calls".into(), json!(snapshot.calls.len())),
            ("fork_after".into(), json!(fork_after)),
        ])
    }

    fn check(self: Arc<Self>) -> BoxFuture<'static, Result<Vec<String>, Error>> {
        let Snapshot { name, calls, recordings, .. } = &self.chooser.snapshot;
        let line = format!("{name} holds {} calls of {} sessions", calls.len(), recordings.len());
        Box::pin(async { Ok(vec![line]) })
    }
}

impl Replay {
    async fn answer(self: Arc<Self>, request: Request) -> Result<Response, Error> {
        let request = Arc::new(request);
        let (replay, asked) = (self.clone(), request.clone());
        // Choosing reads the snapshot's file.
        let found =
            tokio::task::spawn_blocking(move || replay.find(asked)).await.unwrap_or_else(|error| {
                Err(Error::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", error.to_string()))
            });
        match (found.transpose(), &self.next) {
            (Some(played), _) => {
                Call::of(&request).inspect(|call| call.remarks().mode = Some(Mode::Replay));
                Ok(played?.respond(self.pace).await)
            }
            (None, next) => {
                let next = next.as_ref().expect("only a fork goes live");
                next.send(Arc::unwrap_or_clone(request)).await
            }
        }
    }

    /// None for a call that is to go live.
    fn find(self: Arc<Self>, request: Arc<Request>) -> Result<Option<Played>, Error> {
        let masked = self.redactor.request(&request);
        let choice = self.places.with(&request, |place| self.chooser.choose(&masked, place))?;
        let Choice::Replay { call } = choice else {
            Call::of(&request).inspect(|call| call.note::<Place>(json!(Note::Live).to_string()));
            return Ok(None);
        };
        let snapshot = &self.chooser.snapshot;
        let (recorded, body) = (&snapshot.calls[call], snapshot.response(call)?);
        let note = json!(Note::Replay { call, mark: snapshot.mark(call, &body) }).to_string();
        match Call::of(&request) {
            Some(call) if recorded.failed => call.note_even_if_failed::<Place>(note),
            Some(call) => call.note::<Place>(note),
            None => {}
        }
        let replay = self.clone();
        let give_back = move || replay.places.with(&request, |place| place.give_back(call));
        Ok(Some(Played::new(recorded, body, Box::new(give_back))))
    }
}
