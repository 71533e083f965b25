//! `/trace`: trajectories for the trainer, streamed, and its acknowledgement of them.

mod answer;

use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode};
use rollway_rollout::{
    self as rollout, Cursor, DEFAULT_QUEUE, Page, Pick, Store, Trajectory, View,
};
use rollway_wire::Error;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use self::answer::Gathered;
pub use self::answer::{JSON_LINES, NEXT_CURSOR, OneAnswer, PageAnswer};
use super::extract::{Name, Query, page_size};
use super::{Answer, Control, Deleted, State, bad_request};
use crate::background;
use crate::sessions::store_error;

/// A page ends early once its trajectories are this large, so that it fits in memory.
const MAX_PAGE_BYTES: usize = 32 << 20;
const POSITIONS: &str = "x-rollway-positions";
const MAX_WAIT_S: f64 = 3600.0;
/// Other processes publish to the same store, and cannot wake a long poll.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pull {
    queue: Option<String>,
    #[serde(default)]
    view: View,
    /// The `next` of the last answer.
    after: Option<String>,
    #[schemars(range(min = 1))]
    limit: Option<usize>,
    /// Seconds to wait for a trajectory, if there is none yet.
    #[serde(default)]
    #[schemars(range(min = 0))]
    wait: f64,
    group: Option<String>,
    state: Option<rollout::State>,
    min_reward: Option<f64>,
    max_reward: Option<f64>,
    /// Lists each trajectory's position in a header, for a cursor within the page.
    #[serde(default)]
    positions: bool,
}

/// A cursor names its queue. One that is asked for too must be the same.
fn cursor_in(text: &str, queue: Option<&str>) -> Answer<Cursor> {
    let cursor: Cursor = text.parse().map_err(store_error)?;
    if queue.is_some_and(|queue| queue != cursor.queue()) {
        return Err(bad_request(format!(
            "this cursor is of the queue {:?}; use each queue's own",
            cursor.queue()
        )));
    }
    Ok(cursor)
}

pub async fn page(
    control: State,
    headers: HeaderMap,
    Query(pull): Query<Pull>,
) -> Answer<Response> {
    let Pull { queue, view, after, limit, wait, group, state, min_reward, max_reward, positions } =
        pull;
    let mut after = match after {
        Some(cursor) => cursor_in(&cursor, queue.as_deref())?,
        None => control.sessions.store.start_of(queue.as_deref().unwrap_or(DEFAULT_QUEUE)),
    };
    let wait = Duration::try_from_secs_f64(wait.clamp(f64::MIN, MAX_WAIT_S))
        .map_err(|_| bad_request("`wait` is a number of seconds from 0 up"))?;
    let (deadline, limit) = (Instant::now() + wait, page_size(limit, 100, 10_000)?);
    let pick = Pick { group, state, min_reward, max_reward };
    loop {
        let published = control.sessions.published.notified();
        let (pick, mut answer) = (pick.clone(), Gathered::accepted_by(&headers));
        let (answer, given, next) = in_background(&control, move |store| {
            loop {
                let page = store.ended_after(&after, &pick, limit)?;
                let (given, next) = gather(store, &page, view, &mut answer)?;
                // A page whose sessions were all deleted just now is not the end of the queue.
                if !given.is_empty() || page.sessions.is_empty() {
                    return Ok((answer, given, next));
                }
                after = next;
            }
        })
        .await?;
        let left = deadline.saturating_duration_since(Instant::now());
        if !given.is_empty() || left.is_zero() || control.draining.is_cancelled() {
            let listed = || given.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
            let header = positions.then(|| [(POSITIONS, listed())]);
            return Ok((header, answer.respond(view, Some(next))).into_response());
        }
        after = next;
        tokio::select! {
            () = published => {}
            () = sleep(left.min(LOOK_AGAIN)) => {}
        }
    }
}

/// Gives the positions of what it added, and the cursor after that. One that cannot be read ends
/// the page, so that it is a clear error at the start of the next.
fn gather(
    store: &Store,
    page: &Page,
    view: View,
    answer: &mut Gathered,
) -> Result<(Vec<u64>, Cursor), rollout::Error> {
    let (mut given, mut bytes) = (Vec::new(), 0);
    for (nth, session) in page.sessions.iter().enumerate() {
        let added = Trajectory::read(store, session, view).and_then(|trajectory| {
            bytes += trajectory.size();
            answer.push(trajectory, view)
        });
        match added {
            Ok(()) => given.extend(session.position()),
            Err(rollout::Error::NotFound(_)) => {}
            Err(error) if given.is_empty() => return Err(error),
            Err(_) => return Ok((given, page.after(nth))),
        }
        if bytes >= MAX_PAGE_BYTES {
            return Ok((given, page.after(nth + 1)));
        }
    }
    Ok((given, page.next.clone()))
}

pub async fn in_background<T: Send + 'static>(
    control: &Control,
    work: impl FnOnce(&Store) -> Result<T, rollout::Error> + Send + 'static,
) -> Result<T, Error> {
    let sessions = control.sessions.clone();
    let done = background::compute(move || work(&sessions.store)).await;
    done.map_err(|panic| {
        Error::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", panic.to_string())
    })?
    .map_err(store_error)
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Look {
    #[serde(default)]
    view: View,
}

pub async fn one(
    control: State,
    headers: HeaderMap,
    Name(id): Name,
    Query(Look { view }): Query<Look>,
) -> Answer<Response> {
    let session = control.sessions.blocking(move |sessions| sessions.store.get(&id)).await?;
    let mut answer = Gathered::accepted_by(&headers);
    let answer = in_background(&control, move |store| {
        answer.push(Trajectory::read(store, &session, view)?, view)?;
        Ok(answer)
    });
    Ok(answer.await?.respond(view, None))
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Acknowledgement {
    through: String,
    queue: Option<String>,
    /// Takes a cursor that was read with a filter, and deletes what that skipped too.
    #[serde(default)]
    discard_skipped: bool,
}

pub async fn acknowledge(
    control: State,
    Query(asked): Query<Acknowledgement>,
) -> Answer<Json<Deleted>> {
    let mut through = cursor_in(&asked.through, asked.queue.as_deref())?;
    if asked.discard_skipped {
        through = through.forgetting_skipped();
    }
    let deleted =
        control.sessions.blocking(move |sessions| sessions.store.acknowledge(&through)).await?;
    Ok(Json(Deleted { deleted }))
}
