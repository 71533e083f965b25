//! How a browser gets in without keeping the admin token.
//!
//! The token buys a ticket, which fits in a link and works once. The ticket, or the token, buys a
//! pass, which only reads and ends with this process. No cookie is used: a browser would also send
//! it to an agent that listens on another port of the host.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use axum::Json;
use http::Method;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Shared, assets};
use crate::secret::{self, Secret};

pub const TICKETS: &str = "/viewer/tickets";
pub const PASSES: &str = "/viewer/passes";

const TICKET_LIFE: Duration = Duration::from_secs(5 * 60);
const PASS_LIFE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// Of each kind. A new one pushes out the oldest.
const MAX_ISSUED: usize = 256;

#[derive(Default)]
pub struct Access {
    tickets: Issued,
    passes: Issued,
}

/// Secrets, each with its end.
#[derive(Default)]
struct Issued(Mutex<VecDeque<(Secret, Instant)>>);

#[derive(Serialize, JsonSchema)]
pub struct Grant {
    /// To be sent as `Authorization: Bearer`.
    key: String,
    expires_in_s: u64,
}

impl Access {
    /// Whether a request that lacks the admin token may go on. This uses up its ticket.
    pub fn admits<B>(&self, request: &http::Request<B>) -> bool {
        let (path, mut keys) = (request.uri().path(), secret::presented(request.headers()));
        match *request.method() {
            Method::GET => assets::holds(path) || keys.any(|key| self.passes.honour(key, false)),
            Method::POST => path == PASSES && keys.any(|key| self.tickets.honour(key, true)),
            _ => false,
        }
    }
}

impl Issued {
    fn issue(&self, life: Duration) -> Grant {
        let (secret, mut issued) = (Secret::generate(), self.0.lock());
        if issued.len() == MAX_ISSUED {
            issued.pop_front();
        }
        let grant = Grant { key: secret.expose().into(), expires_in_s: life.as_secs() };
        issued.push_back((secret, Instant::now() + life));
        grant
    }

    fn honour(&self, key: &[u8], use_up: bool) -> bool {
        let (mut issued, now) = (self.0.lock(), Instant::now());
        let found = issued.iter().position(|(secret, end)| secret.matches(key) && now < *end);
        if let Some(found) = found.filter(|_| use_up) {
            issued.remove(found);
        }
        found.is_some()
    }
}

pub async fn ticket(viewer: Shared) -> Json<Grant> {
    Json(viewer.access.tickets.issue(TICKET_LIFE))
}

pub async fn pass(viewer: Shared) -> Json<Grant> {
    Json(viewer.access.passes.issue(PASS_LIFE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_ends_with_its_life_or_when_many_newer_ones_are_issued() {
        let issued = Issued::default();
        let holds = |grant: &Grant| issued.honour(grant.key.as_bytes(), false);
        assert!(!holds(&issued.issue(Duration::ZERO)));
        let first = issued.issue(PASS_LIFE);
        (1..MAX_ISSUED).for_each(|_| _ = issued.issue(PASS_LIFE));
        assert!(holds(&first));
        issued.issue(PASS_LIFE);
        assert!(!holds(&first));
    }
}
