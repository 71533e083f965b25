//! What a gateway is made of: its hops, its routes and its egress, from a file or from flags.

mod acp;
mod export;
mod graph;
mod parse;
mod schema;
mod tables;
mod values;

use std::collections::BTreeMap;

pub use self::export::{Destination, ExportConfig};
pub use self::schema::schema;
pub use self::tables::{EgressConfig, ProcessConfig, ProxyChoice, UpstreamConfig};

/// A config that has been checked: every name in it exists, and no hop leads to itself.
#[derive(Default)]
pub struct Config {
    pub(crate) hops: BTreeMap<String, HopConfig>,
    /// Each path with the name of its first hop.
    pub(crate) routes: Vec<(String, String)>,
    pub(crate) egress: EgressConfig,
    pub(crate) export: Option<ExportConfig>,
}

pub(crate) struct HopConfig {
    pub kind: Kind,
    pub next: Option<String>,
}

pub(crate) enum Kind {
    Upstream(UpstreamConfig),
    /// A sidecar that is already running.
    External(UpstreamConfig),
    Process(ProcessConfig),
    Mock(rollway_mock::Config),
    Replay(rollway_replay::Config),
    Translate(rollway_translate::Config),
    Tito(rollway_tito::Config),
}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Upstream(_) => "upstream",
            Self::External(_) => "external",
            Self::Process(process) => process.built_in.unwrap_or("process"),
            Self::Mock(_) => "mock",
            Self::Replay(_) => "replay",
            Self::Translate(_) => "translate",
            Self::Tito(_) => "tito",
        }
    }

    pub fn upstream(&self) -> Option<&UpstreamConfig> {
        match self {
            Self::Upstream(config) | Self::External(config) => Some(config),
            _ => None,
        }
    }
}

impl Config {
    /// One chain of named hops, from the first to the last, that serves the model paths.
    pub(crate) fn chain(hops: Vec<(&str, Kind)>) -> Self {
        let mut config = Self::default();
        let mut next = None;
        for (name, kind) in hops.into_iter().rev() {
            config.hops.insert(name.into(), HopConfig { kind, next: next.replace(name.into()) });
        }
        config.routes.extend(next.iter().flat_map(|first| graph::model_routes(first)));
        config
    }

    /// This config with one more hop, in front of the one where all of its routes start.
    pub(crate) fn behind(mut self, name: &str, kind: Kind) -> anyhow::Result<Self> {
        let next = self.routes.first().map(|(_, first)| first.clone());
        anyhow::ensure!(
            self.routes.iter().all(|(_, first)| Some(first) == next.as_ref())
                && !self.hops.contains_key(name),
            "the config routes to several hops, or has one named {name:?}; put the {name} in it"
        );
        self.hops.insert(name.into(), HopConfig { kind, next });
        self.routes.iter_mut().for_each(|(_, first)| *first = name.into());
        Ok(self)
    }

    /// The variables that hold keys, which no child may see.
    pub(crate) fn key_variables(&self) -> Vec<String> {
        let keys = self.hops.values().filter_map(|hop| hop.kind.upstream()?.key_env.clone());
        keys.chain(self.export.iter().flat_map(ExportConfig::variables)).collect()
    }
}
