//! The members of an upstream's pool.

use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;

use super::extract::{Body, Name, Query};
use super::{Answer, Control, State, bad_request, not_found};
use crate::egress::{Endpoint, PoolStatus, Upstream};

#[derive(Deserialize, JsonSchema)]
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
) -> Answer<Json<PoolStatus>> {
    let upstream = upstream(&control, &name)?;
    upstream.add_member(member.url.clone()).map_err(bad_request)?;
    control.running()?.pauses.keep_out(&name, &member.url, false).await?;
    Ok(Json(upstream.members()))
}

pub async fn remove_member(
    control: State,
    Name(name): Name,
    Query(member): Query<Member>,
) -> Answer<Json<PoolStatus>> {
    let upstream = upstream(&control, &name)?;
    if upstream.configured().contains(&member.url) {
        control.running()?.pauses.keep_out(&name, &member.url, true).await?;
    }
    if !upstream.remove_member(&member.url) {
        return Err(not_found(format!("{} is not a member of {name:?}; see /status", member.url)));
    }
    Ok(Json(upstream.members()))
}
