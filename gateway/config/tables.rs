//! The tables of a config file that the gateway itself reads, with their defaults.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rollway_wire::Fields;
use serde::Deserialize;

use super::values::{Concurrency, Header, Seconds, UrlPath, Urls};
use crate::egress::{Endpoint, Key, ProxyUrl};

/// An unstreamed reply comes whole after all its thinking, so this covers a whole generation.
const FIRST_BYTE_TIMEOUT: Seconds = Seconds::of(3600);
const SILENCE_TIMEOUT: Seconds = Seconds::of(900);

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UpstreamConfig {
    pub url: Urls,
    pub key_env: Option<String>,
    pub key_file: Option<PathBuf>,
    pub key_header: Option<Header>,
    pub concurrency: Option<Concurrency>,
    pub set: Fields,
    pub retries: Option<u32>,
    pub retry_budget_s: Seconds,
    pub connect_timeout_s: Seconds,
    pub first_byte_timeout_s: Seconds,
    pub silence_timeout_s: Seconds,
    #[serde(skip)]
    pub key: Option<Key>,
}

impl Default for UpstreamConfig {
    fn default() -> Self {
        Self {
            url: Urls::default(),
            key_env: None,
            key_file: None,
            key_header: None,
            concurrency: None,
            set: Fields::new(),
            retries: None,
            retry_budget_s: Seconds::of(60),
            connect_timeout_s: Seconds::of(10),
            first_byte_timeout_s: FIRST_BYTE_TIMEOUT,
            silence_timeout_s: SILENCE_TIMEOUT,
            key: None,
        }
    }
}

impl UpstreamConfig {
    pub fn at(endpoint: Endpoint) -> Self {
        Self { url: Urls(vec![endpoint]), ..Self::default() }
    }

    /// The supervisor does the waiting for a process, so there are no retries.
    pub fn for_process(url: String, process: &ProcessConfig) -> Self {
        Self {
            set: process.set.clone(),
            retries: Some(0),
            first_byte_timeout_s: process.first_byte_timeout_s,
            silence_timeout_s: process.silence_timeout_s,
            ..Self::at(url.parse().expect("a loopback URL"))
        }
    }

    pub fn urls(&self) -> &[Endpoint] {
        &self.url.0
    }

    /// Reads the key that `key_env` or `key_file` names.
    pub fn load_key(&mut self, folder: &Path) -> anyhow::Result<()> {
        self.key = match (&self.key_env, &self.key_file) {
            (Some(_), Some(_)) => anyhow::bail!("give key_env or key_file, not both"),
            (Some(name), None) => Some(Key::from_env(name)?),
            (None, Some(file)) => Some(Key::from_file(folder.join(file))?),
            (None, None) => None,
        };
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProcessConfig {
    pub command: Vec<String>,
    /// Without one, a process is healthy once it takes connections.
    pub health_path: Option<UrlPath>,
    pub env: BTreeMap<String, String>,
    pub pass_env: Vec<String>,
    pub concurrency: Option<Concurrency>,
    pub set: Fields,
    pub startup_timeout_s: Seconds,
    pub first_byte_timeout_s: Seconds,
    pub silence_timeout_s: Seconds,
    /// Where it runs: the config's folder.
    #[serde(skip)]
    pub folder: PathBuf,
    /// The kind of a sidecar that is rollway itself, for which `command` holds only the arguments.
    #[serde(skip)]
    pub built_in: Option<&'static str>,
}

impl Default for ProcessConfig {
    fn default() -> Self {
        Self {
            command: Vec::new(),
            health_path: None,
            env: BTreeMap::new(),
            pass_env: Vec::new(),
            concurrency: None,
            set: Fields::new(),
            startup_timeout_s: Seconds::of(120),
            first_byte_timeout_s: FIRST_BYTE_TIMEOUT,
            silence_timeout_s: SILENCE_TIMEOUT,
            folder: ".".into(),
            built_in: None,
        }
    }
}

impl ProcessConfig {
    pub fn mentions(&self, placeholder: &str) -> bool {
        self.command.iter().chain(self.env.values()).any(|word| word.contains(placeholder))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RouteConfig {
    pub paths: Option<Vec<UrlPath>>,
    pub to: Option<String>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EgressConfig {
    pub proxy: ProxyChoice,
    pub no_proxy: Vec<String>,
    pub offline: bool,
    pub max_origins: usize,
    pub ca_file: Option<PathBuf>,
}

impl Default for EgressConfig {
    fn default() -> Self {
        Self {
            proxy: ProxyChoice::Env,
            no_proxy: Vec::new(),
            offline: false,
            max_origins: 1024,
            ca_file: None,
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub enum ProxyChoice {
    Env,
    None,
    Url(ProxyUrl),
}

impl TryFrom<String> for ProxyChoice {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "env" => Ok(Self::Env),
            "none" => Ok(Self::None),
            _ => ProxyUrl::parse(&text)
                .map(Self::Url)
                .map_err(|error| format!("expected \"env\", \"none\" or a URL: {error}")),
        }
    }
}
