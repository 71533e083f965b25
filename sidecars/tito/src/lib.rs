//! Tokens in, tokens out: renders and tokenises each call here, talks to the engine in ids, and
//! notes what was sampled, so that a trainer learns from exactly that.
//!
//! The way of a call is in `serve`: `sampling` settles the parameters, `tree` finds the turn that
//! the request continues, `plan` has `model` render what is new, `engine` samples, and `reply`
//! has `family` read the tokens as thinking, text and tool calls.

mod check;
mod config;
mod engine;
mod family;
mod hub;
mod model;
mod plan;
mod reply;
mod sampling;
mod serve;
mod text;
mod tree;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use rollway_wire::form::Conversation;
use rollway_wire::turn::{self, Reason};
use rollway_wire::{Error, Fields, Handler, Hop, Reply, Request};
use serde_json::json;

pub use self::config::{Config, History, LogprobKind};
use self::engine::ContextLength;
pub use self::engine::Engine;
#[cfg(fuzzing)]
pub use self::engine::read_events;
pub use self::family::Family;
pub use self::hub::Hub;
use self::model::Model;
use self::sampling::Sampling;

/// Why tito cannot start, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

/// What a tokenizer's ids stand for, for those who read samples.
pub struct Vocabulary(Arc<Model>);

impl Vocabulary {
    pub fn sha256(&self) -> &str {
        &self.0.tokenizer_sha256
    }

    /// Each id's bytes, in turn.
    pub fn tokens(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.0.vocab.len() as u32).map(|id| self.0.vocab.bytes(id))
    }
}

/// Refuses a `set` under which every call would be refused.
pub fn check_set(upstream: &Fields, session: &Fields) -> Result<(), Error> {
    Sampling::settle(&Conversation::default(), [upstream, session]).map(drop)
}

/// `folder` holds the tokenizer. `set` is that of the upstream behind `next`.
pub fn new(
    config: &Config,
    folder: &Path,
    next: Hop,
    set: Fields,
) -> Result<(Hop, Vocabulary), SetupError> {
    check_set(&set, &Fields::new())
        .map_err(|error| SetupError(format!("in the upstream's `set`: {error}")))?;
    let model = Arc::new(Model::load(folder, config)?);
    if config.history == History::Append {
        model.prove_appending()?;
    }
    let identity = turn::Model {
        logprob_kind: config.logprob_kind().into(),
        tokenizer_sha256: model.tokenizer_sha256.clone(),
        template_sha256: model.template_sha256.clone(),
    };
    let vocabulary = Vocabulary(model.clone());
    let tito = Hop::new(Tito {
        shows_tools: model.shows_tools(),
        model,
        identity,
        engine: config.engine,
        history: config.history,
        next,
        set,
        context: ContextLength::default(),
        forks: Reason::all().map(|reason| (reason, 0.into())).collect(),
    });
    Ok((tito, vocabulary))
}

struct Tito {
    model: Arc<Model>,
    /// Whether the template tells the model of a request's tools.
    shows_tools: bool,
    identity: turn::Model,
    engine: Engine,
    history: History,
    next: Hop,
    set: Fields,
    context: ContextLength,
    /// Since the gateway started.
    forks: BTreeMap<Reason, AtomicU64>,
}

impl Handler for Tito {
    fn handle(self: Arc<Self>, request: Request) -> Reply {
        Box::pin(self.serve(request))
    }

    fn status(&self) -> Fields {
        let forks = self.forks.iter().map(|(reason, count)| (reason, count.load(Relaxed)));
        let forks = forks.filter(|(_, count)| *count > 0);
        let forks = forks.map(|(reason, count)| (reason.words().into(), count.into()));
        sampling::fields(json!({"family": self.model.family, "forks": Fields::from_iter(forks)}))
    }

    fn check(self: Arc<Self>) -> BoxFuture<'static, Result<Vec<String>, Error>> {
        Box::pin(self.prove())
    }
}
