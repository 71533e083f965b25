//! Health, readiness, `/status`, and the members of an upstream's pool.

use axum::Json;
use http::StatusCode;
use rollway_wire::{Error, Fields};
use serde::Deserialize;
use serde_json::{Value, json};

use super::extract::{Body, Name, Query};
use super::{Answer, Control, State, bad_request, not_found};
use crate::egress::{Endpoint, Upstream};
use crate::wiring::Wired;

pub async fn health() -> Json<Value> {
    Json(json!({"ok": true}))
}

/// Open to anyone, so it says what is wrong and not where.
pub async fn readiness(control: State) -> Answer {
    let mut processes =
        control.running()?.wiring.hops.values().filter_map(|wired| wired.process.as_ref());
    let fault = if control.draining.is_cancelled() {
        "the gateway is shutting down"
    } else if control.sessions.blocking(|sessions| sessions.store.check_writable()).await.is_err() {
        "the store cannot be written; check the data folder's free space and permissions"
    } else if !processes.all(|process| process.is_running()) {
        "a sidecar is not running; see /status"
    } else {
        return Ok(health().await);
    };
    Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, "not_ready", fault).retryable().into())
}

pub async fn metrics(control: State) -> Answer<impl axum::response::IntoResponse> {
    let kind = [(http::header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    Ok((kind, control.running()?.scraper.scrape().await))
}

pub async fn status(control: State) -> Answer {
    let running = control.running()?;
    let (open, ended) = control.sessions.blocking(|sessions| sessions.store.totals()).await?;
    let export = running.export.clone();
    let export = control.sessions.blocking(|_| export.map(|e| e.status()).transpose()).await?;
    let describe = |(name, wired): (&String, &Wired)| {
        let mut entry =
            Fields::from_iter([("name".into(), json!(name)), ("kind".into(), json!(wired.kind))]);
        entry.extend(wired.next.iter().map(|next| ("next".into(), json!(next))));
        if matches!(wired.kind, "mock" | "replay") {
            entry.insert("mode".into(), json!(wired.kind));
        }
        entry.extend(wired.hop.status());
        (name.clone(), Value::Object(entry))
    };
    let (upstreams, sidecars): (Fields, Fields) = running
        .wiring
        .hops
        .iter()
        .map(describe)
        .partition(|(_, entry)| entry["kind"] == "upstream");
    let mut egress = running.wiring.policy.describe();
    egress["origins"] = running.wiring.policy.counts();
    Ok(Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "paused": running.pauses.is_paused(),
        "upstreams": upstreams,
        "sidecars": sidecars,
        "egress": egress,
        "export": export,
        "sessions": {"open": open, "ended": ended},
        "calls": running.tally.calls,
    })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    url: Endpoint,
}

fn upstream<'a>(control: &'a Control, name: &str) -> Answer<&'a Upstream> {
    let wired = control.running()?.wiring.hops.get(name);
    wired
        .and_then(|wired| wired.upstream.as_deref())
        .ok_or_else(|| not_found(format!("there is no upstream {name:?}; see /status")))
}

pub async fn add_member(
    control: State,
    Name(name): Name,
    Body(member): Body<Member>,
) -> Answer<Json<Fields>> {
    let upstream = upstream(&control, &name)?;
    upstream.add_member(member.url).map_err(bad_request)?;
    Ok(Json(rollway_wire::Handler::status(upstream)))
}

pub async fn remove_member(
    control: State,
    Name(name): Name,
    Query(member): Query<Member>,
) -> Answer<Json<Fields>> {
    let upstream = upstream(&control, &name)?;
    if !upstream.remove_member(&member.url) {
        return Err(not_found(format!("{} is not a member of {name:?}; see /status", member.url)));
    }
    Ok(Json(rollway_wire::Handler::status(upstream)))
}
