//! Health, readiness, `/status` and `/metrics`.

use std::collections::BTreeMap;

use axum::Json;
use http::StatusCode;
use rollway_wire::{Error, Fields};
use schemars::JsonSchema;
use serde::Serialize;

use super::operation::PrometheusText;
use super::{Answer, State};
use crate::egress::{OriginCounts, Rules};
use crate::telemetry::Calls;
use crate::wiring::{Wired, Wiring};

#[derive(Serialize, JsonSchema)]
pub struct Well {
    ok: bool,
}

pub async fn health() -> Json<Well> {
    Json(Well { ok: true })
}

/// Open to anyone, so it says what is wrong and not where.
pub async fn readiness(control: State) -> Answer<Json<Well>> {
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

pub async fn metrics(control: State) -> Answer<PrometheusText> {
    Ok(PrometheusText(control.running()?.scraper.scrape().await))
}

#[derive(Serialize, JsonSchema)]
pub struct Status {
    version: &'static str,
    /// Whether any upstream is.
    paused: bool,
    upstreams: BTreeMap<String, HopStatus>,
    sidecars: BTreeMap<String, HopStatus>,
    egress: Egress,
    /// Null when the config has none.
    export: Option<crate::export::Status>,
    sessions: SessionTotals,
    calls: Calls,
}

/// Its other fields depend on its kind.
#[derive(Serialize, JsonSchema)]
struct HopStatus {
    name: String,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
    #[serde(flatten)]
    more: Fields,
}

#[derive(Serialize, JsonSchema)]
struct Egress {
    #[serde(flatten)]
    rules: Rules,
    origins: BTreeMap<String, OriginCounts>,
}

#[derive(Serialize, JsonSchema)]
struct SessionTotals {
    open: u64,
    /// And not yet acknowledged.
    ended: u64,
}

pub async fn status(control: State) -> Answer<Json<Status>> {
    let running = control.running()?;
    let (open, ended) = control.sessions.blocking(|sessions| sessions.store.totals()).await?;
    let export = running.export.clone();
    let export = control.sessions.blocking(|_| export.map(|e| e.status()).transpose()).await?;
    let describe = |(name, wired): (&String, &Wired)| {
        let (kind, next, more) = (wired.kind, wired.next.clone(), wired.hop.status());
        (name.clone(), HopStatus { name: name.clone(), kind, next, more })
    };
    let Wiring { hops, policy, .. } = &*running.wiring;
    let (upstreams, sidecars) =
        hops.iter().map(describe).partition(|(_, hop)| hop.kind == "upstream");
    Ok(Json(Status {
        version: env!("CARGO_PKG_VERSION"),
        paused: running.pauses.is_paused(),
        upstreams,
        sidecars,
        egress: Egress { rules: policy.describe(), origins: policy.counts() },
        export,
        sessions: SessionTotals { open, ended },
        calls: running.tally.calls.now(),
    }))
}
