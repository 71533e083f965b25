//! Keeps alive a stream that a pause holds, where no sidecar before the gate does.

use std::sync::Arc;
use std::time::Duration;

use rollway_wire::form::{KEEP_ALIVE, stand_by};
use rollway_wire::{Api, Call, Handler, Hop, Reply, Request, StreamWatch};

use super::Gate;

/// A sidecar that keeps its own streams alive has answered by then.
const LOOK_EVERY: Duration = KEEP_ALIVE.saturating_add(Duration::from_secs(1));

struct Standby {
    api: Api,
    next: Hop,
    gates: Vec<Arc<Gate>>,
}

/// `next`, as the first hop of `path`. Only a call that waits long at one of `gates` is changed.
pub fn kept_alive(path: &str, next: Hop, gates: Vec<Arc<Gate>>) -> Hop {
    match StreamWatch::of_path(path) {
        Some(watch) => Hop::new(Standby { api: watch.api(), next, gates }),
        None => next,
    }
}

impl Handler for Standby {
    fn handle(self: Arc<Self>, request: Request) -> Reply {
        let Some(call) = Call::of(&request).cloned() else { return self.next.send(request) };
        // Codex names itself in this header, whichever program embeds it.
        let is_codex = request.headers().contains_key("originator");
        let (body, mut reply) = (request.body().clone(), self.next.send(request));
        Box::pin(async move {
            loop {
                if let Ok(replied) = tokio::time::timeout(LOOK_EVERY, &mut reply).await {
                    return replied;
                }
                if self.gates.iter().any(|gate| gate.pause_holds(&call)) {
                    return stand_by(self.api, is_codex, &body, reply).await;
                }
            }
        })
    }
}
