//! The viewer: its files, the way in, and what it asks for beyond the rest of the control API.

pub mod access;
pub mod assets;
pub mod calls;
pub mod history;
pub mod search;
mod summary;

use std::sync::Arc;

use axum::Extension;
use rollway_rollout::Store;

use self::access::Access;
use self::history::History;
use crate::control::Control;
use crate::wiring::Wiring;

/// What the viewer keeps between requests.
#[derive(Default)]
pub struct Viewer {
    pub access: Access,
    history: History,
    /// Searches take turns, so that many open pages cost a gateway one core at most.
    search_turn: Arc<tokio::sync::Mutex<()>>,
}

type Shared = Extension<Arc<Viewer>>;

impl Viewer {
    pub fn start(control: &Arc<Control>) -> Arc<Self> {
        let viewer = Arc::<Self>::default();
        if control.running.is_some() {
            tokio::spawn(history::record(Arc::downgrade(control), viewer.clone()));
        }
        viewer
    }
}

/// Calls can be recorded without a vocabulary, so failing to keep one stops nothing.
pub fn keep_vocabularies(store: &Store, wiring: &Wiring) {
    for vocabulary in wiring.hops.values().filter_map(|wired| wired.vocabulary.as_ref()) {
        if let Err(error) = store.keep_vocabulary(vocabulary.sha256(), vocabulary.tokens()) {
            tracing::warn!("the viewer will show token ids without their text: {error}");
        }
    }
}
