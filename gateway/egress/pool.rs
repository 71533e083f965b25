//! An upstream's members. A session keeps to one, for the engine's prefix cache, until it fails.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rollway_wire::Mode;
use schemars::JsonSchema;
use serde::Serialize;

use super::policy::{OriginCounts, Way};
use super::transport::Transport;
use super::{Endpoint, Policy};

/// How long a member that failed gets no calls while another can take them.
const EJECTION: Duration = Duration::from_secs(5);
/// By then an engine's cache has forgotten the session too.
const STICKY_FOR: Duration = Duration::from_secs(600);

pub(super) struct Member {
    pub endpoint: Endpoint,
    pub way: Way,
    pub transport: Transport,
    pub counts: Arc<OriginCounts>,
    active: AtomicUsize,
    ejected_until: Mutex<Option<Instant>>,
}

impl Member {
    pub fn new(
        endpoint: Endpoint,
        policy: &Policy,
        connect_timeout: Duration,
    ) -> anyhow::Result<Self> {
        let way = policy.way_to(&endpoint);
        Ok(Self {
            counts: policy.register(&endpoint)?,
            transport: Transport::new(&endpoint, &way, policy, connect_timeout)?,
            endpoint,
            way,
            active: 0.into(),
            ejected_until: None.into(),
        })
    }

    pub fn eject(&self) {
        *self.ejected_until.lock() = Some(Instant::now() + EJECTION);
    }

    fn ejected_until(&self) -> Option<Instant> {
        self.ejected_until.lock().filter(|until| Instant::now() < *until)
    }

    fn is_available(&self) -> bool {
        self.ejected_until().is_none() && !matches!(self.way, Way::Blocked)
    }
}

/// A request at a member.
pub(super) struct Lease(pub Arc<Member>);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.active.fetch_sub(1, Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Pool(Mutex<Members>);

#[derive(Default)]
struct Members {
    all: Vec<Arc<Member>>,
    homes: HashMap<String, (Arc<Member>, Instant)>,
    /// Ties go to the member after the last one chosen.
    next: usize,
    forgot_at: Option<Instant>,
}

impl Pool {
    pub fn add(&self, member: Member) {
        let all = &mut self.0.lock().all;
        if all.iter().all(|other| other.endpoint != member.endpoint) {
            all.push(Arc::new(member));
        }
    }

    /// Says whether it was a member. Its calls under way go on.
    pub fn remove(&self, endpoint: &Endpoint) -> bool {
        let mut members = self.0.lock();
        members.homes.retain(|_, (home, _)| home.endpoint != *endpoint);
        members.all.extract_if(.., |member| member.endpoint == *endpoint).count() > 0
    }

    pub fn members(&self) -> Vec<Arc<Member>> {
        self.0.lock().all.clone()
    }

    pub fn has_available(&self) -> bool {
        self.0.lock().all.iter().any(|member| member.is_available())
    }

    pub fn lease(&self, session: Option<&str>) -> Option<Lease> {
        let mut members = self.0.lock();
        let member = match (&members.all[..], session) {
            ([only], _) => only.clone(),
            (_, Some(session)) => members.home_of(session)?,
            (_, None) => members.least_loaded()?,
        };
        member.active.fetch_add(1, Relaxed);
        Some(Lease(member))
    }

    pub fn describe(&self) -> PoolStatus {
        let describe = |member: &Arc<Member>| MemberStatus {
            url: member.endpoint.to_string(),
            mode: member.way.mode(),
            state: if member.ejected_until().is_some() { "ejected" } else { "up" },
            active: member.active.load(Relaxed),
        };
        let members: Vec<_> = self.members().iter().map(describe).collect();
        PoolStatus { mode: members.first().map(|member| member.mode), members }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct PoolStatus {
    /// Of the first member.
    mode: Option<Mode>,
    members: Vec<MemberStatus>,
}

#[derive(Serialize, JsonSchema)]
struct MemberStatus {
    url: String,
    mode: Mode,
    /// `up`, or `ejected` for a while after a failure.
    state: &'static str,
    /// Its requests under way.
    active: usize,
}

impl Members {
    fn home_of(&mut self, session: &str) -> Option<Arc<Member>> {
        let now = Instant::now();
        if let Some((home, used)) =
            self.homes.get_mut(session).filter(|(home, _)| home.is_available())
        {
            *used = now;
            return Some(home.clone());
        }
        if self.forgot_at.is_none_or(|at| now - at > STICKY_FOR) {
            self.homes.retain(|_, (_, used)| now - *used < STICKY_FOR);
            self.forgot_at = Some(now);
        }
        let home = self.least_loaded()?;
        self.homes.insert(session.into(), (home.clone(), now));
        Some(home)
    }

    /// With every member ejected, the one that failed longest ago.
    fn least_loaded(&mut self) -> Option<Arc<Member>> {
        let in_turn = self.all.iter().enumerate().cycle().skip(self.next).take(self.all.len());
        let (index, member) = in_turn.min_by_key(|(_, member)| {
            (
                matches!(member.way, Way::Blocked),
                member.ejected_until(),
                member.active.load(Relaxed),
            )
        })?;
        self.next = index + 1;
        Some(member.clone())
    }
}
