//! `/sessions`: making, listing, closing, finishing and deleting.

use axum::Json;
use rollway_rollout::{End, Filter, NewSession, Session, State as SessionState};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::extract::{Body, Name, Query, page_size};
use super::operation::Created;
use super::{Answer, Control, Deleted, State, bad_request};
use crate::secret::{self, Secret, Text};

#[derive(Serialize, JsonSchema)]
pub struct Access {
    id: String,
    /// It is stored hashed, and cannot be shown again.
    key: String,
    /// Where its agent calls. Null on a gateway that takes no outside agents.
    url: Option<String>,
    /// With a new key: how often the key has been replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    resumes: Option<u64>,
    /// The variables that hold the gateway's secrets, to keep from an agent that starts beside it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    withheld: Vec<String>,
}

fn access(control: &Control, (session, key): (Session, Secret)) -> Access {
    Access {
        id: session.id,
        key: key.expose().into(),
        url: control.session_url.clone(),
        resumes: None,
        withheld: control.running.iter().flat_map(|running| running.withheld.clone()).collect(),
    }
}

/// A harness may put an exception's text, key and all, in `meta`.
fn without_secrets(meta: Value) -> Value {
    let json = meta.to_string();
    serde_json::from_slice(&secret::redact(json.as_bytes(), Text::Content)).unwrap_or(meta)
}

pub async fn create(control: State, Body(asked): Body<NewSession>) -> Answer<Created<Access>> {
    if let Some((running, set)) = control.running.as_ref().zip(asked.set.as_ref()) {
        running.wiring.check_set(set).map_err(|error| bad_request(format!("in `set`: {error}")))?;
    }
    let asked = NewSession { meta: asked.meta.map(without_secrets), ..asked };
    let made = control.sessions.blocking(|sessions| sessions.create(asked)).await?;
    Ok(Created(access(&control, made)))
}

pub async fn rekey(control: State, Name(id): Name) -> Answer<Json<Access>> {
    let made = control.sessions.blocking(move |sessions| sessions.rekey(&id)).await?;
    Ok(Json(Access { resumes: Some(made.0.resumes), ..access(&control, made) }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    queue: Option<String>,
    group: Option<String>,
    state: Option<SessionState>,
    after: Option<u32>,
    #[schemars(range(min = 1))]
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub struct SessionPage {
    sessions: Vec<Session>,
    /// The next page's `after`. Null on the last page.
    next: Option<String>,
}

pub async fn list(control: State, Query(asked): Query<Listing>) -> Answer<Json<SessionPage>> {
    let Listing { queue, group, state, after, limit } = asked;
    let (filter, limit) = (Filter { queue, group, state }, page_size(limit, 100, 1000)?);
    let page = control.sessions.blocking(move |sessions| {
        let mut page = sessions.store.list(&filter, after.unwrap_or(0).into(), limit + 1)?;
        let next = page
            .drain(page.len().min(limit)..)
            .next()
            .map(|beyond| (beyond.number() - 1).to_string());
        let page: Vec<_> = page.into_iter().map(|session| sessions.freshen(session)).collect();
        Ok(SessionPage { sessions: page, next })
    });
    Ok(Json(page.await?))
}

pub async fn look(control: State, Name(id): Name) -> Answer<Json<Session>> {
    Ok(Json(
        control
            .sessions
            .blocking(move |sessions| Ok(sessions.freshen(sessions.store.get(&id)?)))
            .await?,
    ))
}

pub async fn delete(control: State, Name(id): Name) -> Answer<Json<Deleted>> {
    control.sessions.blocking(move |sessions| sessions.delete(&id)).await?;
    Ok(Json(Deleted { deleted: 1 }))
}

pub async fn close(control: State, Name(id): Name) -> Answer<Json<Session>> {
    Ok(Json(control.sessions.blocking(move |sessions| sessions.close(&id)).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Finish {
    reward: Option<f64>,
    meta: Option<rollway_wire::Fields>,
    agent_exit: Option<i32>,
    /// `finished`, the default, or `aborted` with no reward.
    #[schemars(with = "Option<String>", extend("enum" = ["finished", "aborted", null]))]
    state: Option<SessionState>,
    end_reason: Option<String>,
}

pub async fn finish(
    control: State,
    Name(id): Name,
    Body(asked): Body<Finish>,
) -> Answer<Json<Session>> {
    let Finish { reward, meta, agent_exit, state, end_reason } = asked;
    let state = match (state.unwrap_or(SessionState::Finished), reward) {
        (state @ SessionState::Finished, _) | (state @ SessionState::Aborted, None) => state,
        _ => return Err(bad_request("`state` is \"finished\", or \"aborted\" with no reward")),
    };
    let reason = end_reason.unwrap_or_else(|| state.to_string());
    let end = End {
        state,
        reason,
        reward,
        meta: meta.map(Value::Object).map(without_secrets),
        agent_exit,
    };
    Ok(Json(control.sessions.blocking(move |sessions| sessions.end(&id, end)).await?))
}
