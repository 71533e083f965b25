//! Makes the hops of a config, and joins them. The way of every call is laid out here:
//!
//! ```text
//! Forward → route → sidecar → … → gate → upstream
//! ```

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use rollway_wire::{Fields, Hop};

use crate::config::{Config, HopConfig, Kind};
use crate::egress::{Gate, Policy, Upstream, downloader, kept_alive};
use crate::forward::Routes;
use crate::supervisor::Supervised;
use crate::telemetry::{Queue, Tracer, traced_sidecar};

/// A hop, with the handles on it that the control API needs.
pub struct Wired {
    pub kind: &'static str,
    pub hop: Hop,
    pub next: Option<String>,
    /// Before every hop that answers by itself.
    pub gate: Option<Arc<Gate>>,
    /// Of that gate, or of one that only keeps a cap.
    pub queue: Option<Arc<Queue>>,
    pub upstream: Option<Arc<Upstream>>,
    pub process: Option<Arc<Supervised>>,
    pub vocabulary: Option<rollway_tito::Vocabulary>,
    /// The `set` of the hop that ends this chain.
    set: Fields,
}

pub struct Wiring {
    pub hops: BTreeMap<String, Wired>,
    pub policy: Arc<Policy>,
    pub tracer: Option<Arc<Tracer>>,
}

/// `program` is the rollway binary. No process is started yet.
pub async fn wire(config: Config, program: &Path) -> anyhow::Result<(Wiring, Routes)> {
    let Config { hops: mut unwired, routes: declared, egress, .. } = config;
    let policy = Policy::new(&egress)?;
    let tracer = Tracer::from_env(&policy).await;
    let mut wiring = Wiring { hops: BTreeMap::new(), policy, tracer };
    // From the last hops backwards. The config has no cycle, so this leaves none out.
    loop {
        let is_ready =
            |hop: &HopConfig| hop.next.as_ref().is_none_or(|next| wiring.hops.contains_key(next));
        let Some((name, hop)) = unwired.extract_if(.., |_, hop| is_ready(hop)).next() else {
            break;
        };
        let wired = wiring
            .make(&name, hop, program)
            .await
            .with_context(|| format!("cannot set up {name:?}"))?;
        wiring.hops.insert(name, wired);
    }
    let mut routes = Routes::default();
    let gates: Vec<_> = wiring.hops.values().filter_map(|wired| wired.gate.clone()).collect();
    for (path, first) in declared {
        routes.add(&path, kept_alive(&path, wiring.hops[&first].hop.clone(), gates.clone()));
    }
    Ok((wiring, routes))
}

impl Wiring {
    /// Refuses a session's `set` that a hop would refuse at each call.
    pub fn check_set(&self, session: &Fields) -> Result<(), rollway_wire::Error> {
        let mut titos = self.hops.values().filter(|wired| wired.vocabulary.is_some());
        titos.try_for_each(|tito| rollway_tito::check_set(&tito.set, session))
    }

    async fn make(&self, name: &str, config: HopConfig, program: &Path) -> anyhow::Result<Wired> {
        let kind = config.kind.name();
        let after = config.next.as_ref().map(|next| &self.hops[next]);
        let next = after.map(|after| after.hop.clone());
        let required_next = || next.clone().context("it needs a `next`");
        let mut set = after.map(|after| after.set.clone()).unwrap_or_default();
        let (mut cap, mut upstream, mut process) = (None, None, None);
        let mut vocabulary = None;
        let hop = match config.kind {
            Kind::Upstream(config) | Kind::External(config) => {
                cap = config.concurrency.map(|limit| limit.cap(config.urls()));
                set.extend(config.set.clone());
                Hop::shared(
                    upstream
                        .insert(Upstream::new(name, config, true, self.policy.clone())?)
                        .clone(),
                )
            }
            Kind::Process(config) => {
                cap = config.concurrency.map(|limit| limit.cap(&[]));
                set.extend(config.set.clone());
                Hop::shared(
                    process
                        .insert(
                            Supervised::new(
                                name,
                                config,
                                program.into(),
                                after.map(|after| (after.hop.clone(), after.set.clone())),
                            )
                            .await?,
                        )
                        .clone(),
                )
            }
            Kind::Mock(config) => rollway_mock::new(config)?,
            Kind::Replay(config) => rollway_replay::new(config, next.clone())?,
            Kind::Translate(config) => rollway_translate::new(config, required_next()?),
            Kind::Tito(config) => {
                let cache = dirs::cache_dir().unwrap_or_else(std::env::temp_dir);
                let http = downloader(self.policy.clone());
                let hub = rollway_tito::Hub::from_env(http, &cache, self.policy.offline);
                let folder = hub.locate(&config.tokenizer, &config.folder).await?;
                let tito = rollway_tito::new(&config, &folder, required_next()?, set.clone())?;
                vocabulary = Some(tito.1);
                tito.0
            }
        };
        // A pause holds calls at the last hop alone: one held earlier could not let a later one drain.
        let gate = (next.is_none() || cap.is_some()).then(|| Gate::new(hop.clone(), cap));
        let mut hop = gate.clone().map_or(hop, Hop::shared);
        if self.tracer.is_some() && kind != "upstream" {
            hop = traced_sidecar(name, kind, hop);
        }
        let queue = gate.as_ref().map(|gate| gate.queue.clone());
        let gate = gate.filter(|_| next.is_none());
        Ok(Wired { kind, hop, next: config.next, gate, queue, upstream, process, vocabulary, set })
    }
}
