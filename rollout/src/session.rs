//! A session: one rollout's identity, limits and state.

use std::time::Duration;

use jiff::Timestamp;
use rollway_wire::Fields;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ALL_QUEUES, Error};

pub const DEFAULT_QUEUE: &str = "default";
/// Long enough that only an abandoned session meets it.
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_IDLE_TIMEOUT_S: f64 = 1e9;
const MAX_NAME_BYTES: usize = 256;

/// All that is stored of a session key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyHash(pub [u8; 32]);

/// What a trainer asks for.
#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSession {
    /// By default a random one.
    #[schemars(length(max = MAX_NAME_BYTES), pattern("^[!-~]+$"))]
    pub id: Option<String>,
    /// The trainer's stream that it is published in.
    #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
    pub queue: Option<String>,
    /// Names the rollouts that it is compared with.
    #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
    pub group: Option<String>,
    #[schemars(range(min = 1))]
    pub group_size: Option<u32>,
    /// Any JSON, kept with the trajectory.
    pub meta: Option<Value>,
    /// Top-level fields to force on every request.
    pub set: Option<Fields>,
    pub max_calls: Option<u64>,
    /// A budget of generated tokens.
    pub max_tokens: Option<u64>,
    /// After this long with no call it is published as `expired`. By default a day.
    #[schemars(range(max = MAX_IDLE_TIMEOUT_S), extend("exclusiveMinimum" = 0))]
    pub idle_timeout_s: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Open,
    Finished,
    Aborted,
    Expired,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
pub struct Counts {
    pub calls: u64,
    /// Calls whose outcome is `error` or `cut`.
    pub failed_calls: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Session {
    pub id: String,
    pub queue: String,
    pub group: Option<String>,
    pub group_size: Option<u32>,
    pub meta: Value,
    pub set: Fields,
    pub max_calls: Option<u64>,
    pub max_tokens: Option<u64>,
    pub idle_timeout_s: f64,
    pub state: State,
    /// Its key is revoked and its idle clock stopped.
    pub closed: bool,
    /// How often its key was replaced. An earlier holder sees from it that it was taken over.
    pub resumes: u64,
    pub end_reason: Option<String>,
    pub agent_exit: Option<i32>,
    pub reward: Option<f64>,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub started_at: Timestamp,
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub ended_at: Option<Timestamp>,
    /// For an open session, as of the last time that its log was put away.
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(skip)]
    pub(crate) place: Place,
}

/// Where a session is in the store.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Place {
    /// Names its log. Never reused, unlike an id.
    pub number: u64,
    /// Its rank among ended sessions.
    pub position: Option<u64>,
    /// The length of its log when it ended.
    pub log_bytes: Option<u64>,
}

/// How a session ends.
#[derive(Clone, Debug)]
pub struct End {
    pub state: State,
    pub reason: String,
    pub reward: Option<f64>,
    pub meta: Option<Value>,
    pub agent_exit: Option<i32>,
}

impl End {
    pub fn without_reward(state: State, reason: &str) -> Self {
        Self { state, reason: reason.into(), reward: None, meta: None, agent_exit: None }
    }
}

impl Session {
    pub(crate) fn new(asked: NewSession, id: String) -> Result<Self, Error> {
        let queue = asked.queue.unwrap_or_else(|| DEFAULT_QUEUE.into());
        let idle_timeout_s = asked.idle_timeout_s.unwrap_or(DEFAULT_IDLE_TIMEOUT.as_secs_f64());
        let sized = |name: &str| (1..=MAX_NAME_BYTES).contains(&name.len());
        let rules = [
            (
                // The id travels in a header and in a URL's path.
                sized(&id) && id.bytes().all(|b| b.is_ascii_graphic()) && id != "." && id != "..",
                "`id` must be 1 to 256 printable ASCII characters with no space, and not . or ..",
            ),
            (sized(&queue) && queue != ALL_QUEUES, "`queue` must be 1 to 256 bytes, and not *"),
            (asked.group.as_deref().is_none_or(sized), "`group` must be 1 to 256 bytes"),
            (asked.group_size != Some(0), "`group_size` must be at least 1"),
            (
                idle_timeout_s > 0.0 && idle_timeout_s <= MAX_IDLE_TIMEOUT_S,
                "`idle_timeout_s` must be above 0 and at most 1e9",
            ),
        ];
        if let Some((_, rule)) = rules.iter().find(|(holds, _)| !holds) {
            return Err(Error::Invalid((*rule).into()));
        }
        Ok(Self {
            id,
            queue,
            group: asked.group,
            group_size: asked.group_size,
            meta: asked.meta.unwrap_or_else(|| Fields::new().into()),
            set: asked.set.unwrap_or_default(),
            max_calls: asked.max_calls,
            max_tokens: asked.max_tokens,
            idle_timeout_s,
            state: State::Open,
            closed: false,
            resumes: 0,
            end_reason: None,
            agent_exit: None,
            reward: None,
            started_at: now(),
            ended_at: None,
            counts: Counts::default(),
            place: Place::default(),
        })
    }

    /// Tells this session from an earlier, deleted one with the same id.
    pub fn number(&self) -> u64 {
        self.place.number
    }

    /// An ended session's rank, which is the last part of the cursor after it.
    pub fn position(&self) -> Option<u64> {
        self.place.position
    }

    pub fn idle_timeout(&self) -> Duration {
        Duration::from_secs_f64(self.idle_timeout_s)
    }

    /// The size of an ended session's log.
    pub fn stored_bytes(&self) -> Option<u64> {
        self.place.log_bytes
    }

    /// Ending an ended session again is harmless, unless it brings another reward.
    pub fn check_repeat(&self, end: &End) -> Result<(), Error> {
        if end.reward.is_none() || end.reward == self.reward {
            return Ok(());
        }
        let reward = self.reward.map_or("no reward".into(), |reward| format!("reward {reward}"));
        Err(Error::Conflict(format!(
            "session {:?} is already published as {} with {reward}, which cannot change",
            self.id, self.state
        )))
    }

    pub(crate) fn end(&mut self, end: End) {
        self.state = end.state;
        self.closed = true;
        // A spent budget was noted when it refused a call, and explains the end better.
        if end.state != State::Finished || self.end_reason.is_none() {
            self.end_reason = Some(end.reason);
        }
        self.reward = end.reward.filter(|_| end.state == State::Finished);
        self.agent_exit = end.agent_exit;
        self.ended_at = Some(now());
        match (&mut self.meta, end.meta) {
            (Value::Object(meta), Some(Value::Object(more))) => meta.extend(more),
            (meta, Some(other)) => *meta = other,
            (_, None) => {}
        }
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// To the microsecond, which is all that Python's `datetime` and Parquet hold.
fn now() -> Timestamp {
    let now = Timestamp::now();
    now.round(jiff::Unit::Microsecond).unwrap_or(now)
}
