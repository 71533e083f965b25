//! `/pause` and `/resume`, around a weight update.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, OnceLock};

use axum::Json;
use http::StatusCode;
use jiff::Timestamp;
use parking_lot::Mutex;
use rollway_wire::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::extract::Body;
use super::{Answer, State, bad_request, not_found};
use crate::egress::{Endpoint, Gate, PauseMode};
use crate::sessions::Sessions;
use crate::wiring::Wiring;

const SETTING: &str = "pauses";
/// Far more than come within one idle timeout.
const SPELLS_KEPT: usize = 4096;

/// What is kept of each gate, by its hop's name.
type Saved = BTreeMap<String, GateState>;

#[derive(Clone, Default, Serialize, Deserialize)]
struct GateState {
    paused: bool,
    weight_version: Option<String>,
    /// Members that were taken out, and so may not have the weights that the version names.
    #[serde(default)]
    removed: BTreeSet<String>,
}

pub struct Pauses {
    wiring: Arc<Wiring>,
    saved: tokio::sync::Mutex<Saved>,
    store: OnceLock<Arc<Sessions>>,
    /// When each pause began and ended, newest first.
    spells: Mutex<VecDeque<(Timestamp, Option<Timestamp>)>>,
}

impl Pauses {
    pub fn new(wiring: Arc<Wiring>) -> Arc<Self> {
        let spells = Mutex::default();
        Arc::new(Self { wiring, saved: Saved::new().into(), store: OnceLock::new(), spells })
    }

    /// Takes up the pauses and weight versions of the last run, and keeps later ones.
    pub fn persist_in(&self, sessions: Arc<Sessions>) -> anyhow::Result<()> {
        let saved: Saved =
            serde_json::from_str(sessions.store.setting(SETTING)?.as_deref().unwrap_or("{}"))?;
        for (name, gate) in self.gates(None) {
            let Some(state) = saved.get(name) else { continue };
            gate.resume(state.weight_version.as_deref());
            if let Some(upstream) = &self.wiring.hops[name].upstream {
                let is_removed = |url: &&Endpoint| state.removed.contains(&url.to_string());
                for url in upstream.configured().iter().filter(is_removed) {
                    upstream.remove_member(url);
                    tracing::warn!(
                        "{url} is still out of {name:?}; POST /upstreams/{name}/members adds it"
                    );
                }
            }
            if state.paused {
                gate.pause(PauseMode::Drain);
                tracing::warn!(
                    "{name:?} is still paused from before the restart; POST /resume lets calls through"
                );
            }
        }
        self.note_spell();
        *self.saved.try_lock()? = saved;
        self.store.get_or_init(|| sessions);
        Ok(())
    }

    /// Notes whether a restart is to leave this member out.
    pub(super) async fn keep_out(&self, name: &str, url: &Endpoint, out: bool) -> Answer<()> {
        if self.gates(Some(name)).next().is_none() {
            return Ok(());
        }
        let change = |GateState { removed, .. }: &mut GateState| {
            _ = if out {
                removed.insert(url.to_string())
            } else {
                removed.remove(&url.to_string())
            };
        };
        self.change(Some(name), change, |_, _| {}).await
    }

    pub fn is_paused(&self) -> bool {
        self.gates(None).any(|(_, gate)| gate.is_paused())
    }

    /// `moment`, moved on by the time paused since. A pause stops idle clocks and resets none:
    /// else nothing would expire under a trainer that pauses at every step.
    pub fn discount(&self, moment: Timestamp) -> Timestamp {
        let spells = self.spells.lock();
        let ended = spells.iter().map(|(start, end)| (*start, end.unwrap_or_else(Timestamp::now)));
        let since = ended.take_while(|(_, end)| *end > moment);
        since.fold(moment, |moved, (start, end)| moved + end.duration_since(start.max(moment)))
    }

    fn note_spell(&self) {
        let mut spells = self.spells.lock();
        match (spells.front_mut(), self.is_paused()) {
            (Some((_, end @ None)), false) => *end = Some(Timestamp::now()),
            (Some((_, Some(_))) | None, true) => spells.push_front((Timestamp::now(), None)),
            _ => {}
        }
        spells.truncate(SPELLS_KEPT);
    }

    fn gates(&self, only: Option<&str>) -> impl Iterator<Item = (&String, &Arc<Gate>)> {
        let gates =
            self.wiring.hops.iter().filter_map(|(name, wired)| Some((name, wired.gate.as_ref()?)));
        gates.filter(move |(name, _)| only.is_none_or(|only| only == *name))
    }

    /// Stores a change to the gates first, so that one that was answered outlives a restart.
    async fn change(
        &self,
        only: Option<&str>,
        change: impl Fn(&mut GateState),
        apply: impl Fn(&Arc<Gate>, &GateState),
    ) -> Answer<()> {
        if self.gates(only).next().is_none() {
            let known: Vec<_> = self.gates(None).map(|(name, _)| name).collect();
            return Err(not_found(format!("there is no such upstream; there are {known:?}")));
        }
        let mut saved = self.saved.lock().await;
        let mut changed = saved.clone();
        self.gates(only).for_each(|(name, _)| change(changed.entry(name.clone()).or_default()));
        if let Some(sessions) = self.store.get() {
            let json = json!(changed).to_string();
            sessions.blocking(move |sessions| sessions.store.set_setting(SETTING, &json)).await?;
        }
        self.gates(only).for_each(|(name, gate)| apply(gate, &changed[name]));
        self.note_spell();
        *saved = changed;
        Ok(())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pause {
    /// `drain`, the default, lets requests end. `abort` stops tito's generations.
    mode: Option<PauseMode>,
    /// By default all.
    upstream: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Paused {
    paused: bool,
}

pub async fn pause(
    control: State,
    Body(Pause { mode, upstream }): Body<Pause>,
) -> Answer<Json<Paused>> {
    let (pauses, only) = (&control.running()?.pauses, upstream.as_deref());
    pauses
        .change(only, |state| state.paused = true, |gate, _| gate.pause(mode.unwrap_or_default()))
        .await?;
    let gates: Vec<_> = pauses.gates(only).map(|(_, gate)| gate.clone()).collect();
    for gate in gates {
        if !gate.drained().await {
            let message = "a resume came before the engine was idle; pause again";
            return Err(Error::new(StatusCode::CONFLICT, "resumed", message).into());
        }
    }
    Ok(Json(Paused { paused: true }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resume {
    /// What samples call the weights from now on.
    #[schemars(extend("type" = ["string", "number", "null"]))]
    weight_version: Option<Value>,
    upstream: Option<String>,
}

pub async fn resume(
    control: State,
    Body(Resume { weight_version, upstream }): Body<Resume>,
) -> Answer<Json<Paused>> {
    let version = match weight_version {
        None => None,
        Some(Value::String(name)) => Some(name),
        Some(Value::Number(step)) => Some(step.to_string()),
        Some(_) => return Err(bad_request("`weight_version` is a string or a number")),
    };
    let change = |state: &mut GateState| {
        state.paused = false;
        state.weight_version = version.clone().or(state.weight_version.take());
    };
    let apply = |gate: &Arc<Gate>, state: &GateState| gate.resume(state.weight_version.as_deref());
    control.running()?.pauses.change(upstream.as_deref(), change, apply).await?;
    Ok(Json(Paused { paused: false }))
}
