//! The list of sessions: filtered, sorted, searched, and summed up.

use std::time::{Duration, Instant};

use axum::Json;
use rollway_rollout::{self as rollout, Figures, Filter, Session, Store, Trajectory, View};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Shared;
use super::summary::{Summary, Totals};
use crate::control::extract::{Query, page_size};
use crate::control::{Answer, State, bad_request, in_background};

const MAX_TEXT_BYTES: usize = 1000;
/// A search of messages reads logs for this long, and then says where to go on.
const READING_TIME: Duration = Duration::from_millis(500);
const READ_AT_ONCE: usize = 32;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    queue: Option<String>,
    group: Option<String>,
    state: Option<rollout::State>,
    /// Text in the id, the group, the meta or the end reason.
    text: Option<String>,
    /// Text in the `conversations` view. It narrows the page and not the summary.
    said: Option<String>,
    min_reward: Option<f64>,
    max_reward: Option<f64>,
    /// Of generated tokens.
    min_tokens: Option<f64>,
    max_tokens: Option<f64>,
    /// Only sessions that started in this many last seconds.
    within_s: Option<f64>,
    /// Only sessions with a failed call.
    #[serde(default)]
    failed: bool,
    #[serde(default)]
    sort: Sort,
    #[serde(default)]
    ascending: bool,
    /// The `next` of the page before.
    #[serde(default)]
    offset: u32,
    limit: Option<usize>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Sort {
    #[default]
    Started,
    Group,
    State,
    Reward,
    Tokens,
    Calls,
    Duration,
}

#[derive(Serialize, JsonSchema)]
pub struct Found {
    sessions: Vec<Session>,
    /// The `offset` of the next page. Null on the last.
    next: Option<usize>,
    summary: Summary,
}

/// What a session is sorted by. Those with nothing come last, either way.
#[derive(PartialEq, PartialOrd)]
enum Key {
    Number(f64),
    Name(Box<str>),
}

impl Sort {
    fn key(self, session: &Figures) -> Option<Key> {
        Some(match self {
            Self::Started => Key::Number(session.number as f64),
            Self::Group => Key::Name(session.group?.into()),
            Self::State => Key::Name(session.state.into()),
            Self::Reward => Key::Number(session.reward?),
            Self::Tokens => Key::Number(session.output_tokens),
            Self::Calls => Key::Number(session.calls),
            Self::Duration => Key::Number(session.duration_s),
        })
    }
}

pub async fn search(
    control: State,
    viewer: Shared,
    Query(asked): Query<Search>,
) -> Answer<Json<Found>> {
    let limit = page_size(asked.limit, 100, 1000)?;
    if [&asked.text, &asked.said].into_iter().flatten().any(|text| text.len() > MAX_TEXT_BYTES) {
        return Err(bad_request(format!("search for at most {MAX_TEXT_BYTES} bytes of text")));
    }
    let turn = viewer.search_turn.clone().lock_owned().await;
    let found = in_background(&control, move |store| {
        let _turn = turn;
        asked.run(store, limit)
    });
    let found = found.await?;
    let fresh = control.sessions.blocking(move |sessions| {
        let page = found.sessions.into_iter().map(|session| sessions.freshen(session));
        Ok(Found { sessions: page.collect(), ..found })
    });
    Ok(Json(fresh.await?))
}

impl Search {
    fn run(&self, store: &Store, limit: usize) -> Result<Found, rollout::Error> {
        let (numbers, summary) = self.ranked(store)?;
        let rest = numbers.get(self.offset as usize..).unwrap_or_default();
        let (sessions, taken) = match &self.said {
            Some(text) => that_say(store, rest, text, limit)?,
            None => (store.numbered(rest.iter().copied().take(limit))?, limit),
        };
        Ok(Found {
            sessions,
            next: (taken < rest.len()).then(|| self.offset as usize + taken),
            summary,
        })
    }

    /// The numbers of all the sessions that pass, in order. Of two that tie, the newer is first.
    fn ranked(&self, store: &Store) -> Result<(Vec<u64>, Summary), rollout::Error> {
        let filter =
            Filter { queue: self.queue.clone(), group: self.group.clone(), state: self.state };
        let now = jiff::Timestamp::now().as_duration().as_secs_f64();
        let (mut keyed, mut unkeyed, mut totals) = (Vec::new(), Vec::new(), Totals::default());
        store.survey(&filter, self.text.as_deref(), |session| {
            if self.passes(&session, now) {
                totals.add(&session);
                match self.sort.key(&session) {
                    Some(key) => keyed.push((key, session.number)),
                    None => unkeyed.push(session.number),
                }
            }
        })?;
        keyed.reverse();
        keyed.sort_by(|(one, _), (other, _)| {
            let order = one.partial_cmp(other).expect("SQLite has no NaN");
            if self.ascending { order } else { order.reverse() }
        });
        let numbers = keyed.into_iter().map(|(_, number)| number).chain(unkeyed.into_iter().rev());
        Ok((numbers.collect(), totals.summary()))
    }

    fn passes(&self, session: &Figures, now: f64) -> bool {
        let between = |min: Option<f64>, value: Option<f64>, max: Option<f64>| {
            min.is_none_or(|min| value >= Some(min))
                && max.is_none_or(|max| value.is_some_and(|value| value <= max))
        };
        between(self.min_reward, session.reward, self.max_reward)
            && between(self.min_tokens, Some(session.output_tokens), self.max_tokens)
            && between(None, Some(now - session.started_at), self.within_s)
            && (!self.failed || session.failed_calls > 0.0)
    }
}

/// The first sessions whose conversations hold `text`, and how many were read to find them.
fn that_say(
    store: &Store,
    numbers: &[u64],
    text: &str,
    limit: usize,
) -> Result<(Vec<Session>, usize), rollout::Error> {
    let (spellings, began, mut found) = (spellings(text), Instant::now(), Vec::new());
    for (nth, batch) in numbers.chunks(READ_AT_ONCE).enumerate() {
        for session in store.numbered(batch.iter().copied())? {
            let read = batch.iter().take_while(|&&number| number != session.number()).count() + 1;
            let mut json = Vec::new();
            match Trajectory::read(store, &session, View::Conversations) {
                Err(rollout::Error::NotFound(_)) => continue,
                read => read?.write_json(&mut json).expect("a Vec takes any write"),
            }
            json.make_ascii_lowercase();
            if spellings.iter().any(|text| memchr::memmem::find(&json, text.as_bytes()).is_some()) {
                found.push(session);
            }
            if found.len() == limit || began.elapsed() > READING_TIME {
                return Ok((found, nth * READ_AT_ONCE + read));
            }
        }
    }
    Ok((found, numbers.len()))
}

/// `text` as JSON may spell it: in UTF-8, or with escapes as Python writes them, and each again
/// as a tool call's arguments, which are JSON in a string.
fn spellings(text: &str) -> [String; 4] {
    let quoted = |text: &str| {
        let json = serde_json::Value::from(text).to_string();
        json[1..json.len() - 1].to_ascii_lowercase()
    };
    let plain = quoted(text);
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).into(),
        _ => format!("\\u{unit:04x}"),
    };
    let ascii: String = plain.encode_utf16().map(escape).collect();
    [quoted(&plain), quoted(&ascii), plain, ascii]
}
