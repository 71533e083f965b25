//! The flags that describe a gateway and its data folder, shared by several commands.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use rollway_tito::Family;
use rollway_wire::Api;
use serde::de::DeserializeOwned;

use super::replay::ReplayFlags;
use crate::config::{Config, Kind, UpstreamConfig};

/// Reads a flag's value as the config reads the same word.
pub fn word<T: DeserializeOwned>(text: &str) -> Result<T, serde_json::Error> {
    serde_json::from_value(text.to_ascii_lowercase().into())
}

#[derive(clap::Args)]
pub struct DataFlag {
    /// The folder for sessions and trajectories [default: `rollway` in the user's data folder]
    #[arg(long, value_name = "DIR", env = "ROLLWAY_DATA", global = true)]
    data: Option<PathBuf>,
}

impl DataFlag {
    pub fn is_given(&self) -> bool {
        self.data.is_some()
    }

    pub fn folder(&self) -> anyhow::Result<PathBuf> {
        let usual = || Some(dirs::data_dir()?.join("rollway"));
        self.data
            .clone()
            .or_else(usual)
            .context("there is no home folder; give --data or set ROLLWAY_DATA")
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Gateway")]
pub struct GatewayFlags {
    #[command(flatten)]
    pub data: DataFlag,
    /// The config file
    #[arg(long, value_name = "FILE", conflicts_with = "Shorthand")]
    config: Option<PathBuf>,
    #[command(flatten)]
    shorthand: Shorthand,
    /// Answer from this snapshot, which `rollway trace --view calls` wrote
    #[arg(long, value_name = "FILE")]
    replay: Option<PathBuf>,
    #[command(flatten)]
    replay_flags: ReplayFlags,
}

#[derive(clap::Args)]
struct Shorthand {
    /// In place of a config: the one upstream, such as https://api.openai.com/v1
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// The variable that holds the upstream's key
    #[arg(long, value_name = "VAR")]
    key_env: Option<String>,
    /// Replace the model of every request
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The one API that the upstream understands: chat, messages or responses
    #[arg(long, value_name = "API", value_parser = word::<Api>)]
    speaks: Option<Api>,
    /// Record exact token ids, with this tokenizer: a folder, or a name on the Hugging Face hub
    #[arg(long, value_name = "TOKENIZER", requires = "engine")]
    tito: Option<String>,
    /// With --tito, a Jinja file in place of the tokenizer's chat template
    #[arg(long, value_name = "FILE", requires = "tito")]
    template: Option<PathBuf>,
    /// With --tito, how the model writes tool calls, such as hermes [default: as its template tells]
    #[arg(long, value_name = "NAME", requires = "tito", value_parser = word::<Family>)]
    family: Option<Family>,
    /// What serves the upstream: vllm, sglang or llama.cpp; with --speaks also openai or openrouter
    #[arg(long, value_name = "ENGINE")]
    engine: Option<String>,
}

impl GatewayFlags {
    pub fn config(&self) -> anyhow::Result<Config> {
        // From here on this process holds keys.
        crate::os::hide_memory();
        let live = || self.config.as_deref().map_or_else(|| self.shorthand.config(), Config::load);
        let Some(snapshot) = &self.replay else { return live() };
        let replay = self.replay_flags.config(snapshot);
        match (replay.fork_after, self.config.is_some() || self.shorthand.upstream.is_some()) {
            (Some(_), true) => live()?.behind("replay", Kind::Replay(replay)),
            (Some(_), false) => {
                bail!("--fork-after needs a live model: give --upstream or --config")
            }
            (None, names_a_model) => {
                if names_a_model {
                    tracing::info!("without --fork-after, a replay calls no upstream or sidecar");
                }
                Ok(Config::chain(vec![("replay", Kind::Replay(replay))]))
            }
        }
    }
}

impl Shorthand {
    fn engine<E: DeserializeOwned>(&self) -> anyhow::Result<Option<E>> {
        self.engine.as_deref().map(word).transpose().map_err(|error| anyhow!("--engine: {error}"))
    }

    fn config(&self) -> anyhow::Result<Config> {
        let url = self
            .upstream
            .as_ref()
            .context("name what to call: give --upstream URL or --config FILE, or --replay FILE")?;
        let mut upstream =
            UpstreamConfig::at(url.parse().map_err(|error| anyhow!("--upstream: {error}"))?);
        upstream.key_env = self.key_env.clone();
        upstream.load_key(Path::new(".")).context("--key-env")?;
        upstream.set.extend(self.model.iter().map(|model| ("model".into(), model.as_str().into())));

        let mut hops = Vec::new();
        // tito speaks every API itself.
        if let Some(tokenizer) = self.tito.clone() {
            let engine = self.engine()?.context("--tito needs --engine")?;
            let tito = rollway_tito::Config {
                template: self.template.clone(),
                family: self.family,
                ..rollway_tito::Config::new(tokenizer, engine)
            };
            hops.push(("tito", Kind::Tito(tito)));
        } else if let Some(speaks) = self.speaks {
            let engine = self.engine()?.unwrap_or_else(|| rollway_translate::Engine::at(url));
            hops.push(("translate", Kind::Translate(rollway_translate::Config { speaks, engine })));
        } else if self.engine.is_some() {
            anyhow::bail!("--engine does nothing alone: add --speaks or --tito");
        }
        hops.push(("upstream", Kind::Upstream(upstream)));
        Ok(Config::chain(hops))
    }
}
