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

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UpstreamConfig {
    /// Its URL, or a list of them for a pool.
    pub url: Urls,
    /// The variable that holds its key.
    pub key_env: Option<String>,
    /// The file that holds its key.
    pub key_file: Option<PathBuf>,
    /// The header for the key, where the default is wrong.
    pub key_header: Option<Header>,
    /// The most requests that it gets at once.
    pub concurrency: Option<Concurrency>,
    /// Top-level fields to force on every request.
    pub set: Fields,
    /// By default 6, and 2 until it has answered once.
    pub retries: Option<u32>,
    /// No try starts later than this after the first.
    pub retry_budget_s: Seconds,
    pub connect_timeout_s: Seconds,
    /// Until a reply's head. For an unstreamed call that is the whole generation.
    pub first_byte_timeout_s: Seconds,
    /// Between two pieces of a reply.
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

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProcessConfig {
    /// Its words. `{host}`, `{port}` and `{url}` say where to listen, and `{next}` what to call.
    /// `{spare_port}` is a second free port, and `{key}` a key that rollway makes and calls it with.
    pub command: Vec<String>,
    /// Without one, a process is healthy once it takes connections.
    pub health_path: Option<UrlPath>,
    /// Variables to set.
    pub env: BTreeMap<String, String>,
    /// Variables to pass on, beyond `PATH`, `HOME` and the locale.
    pub pass_env: Vec<String>,
    /// The most requests that it gets at once.
    pub concurrency: Option<Concurrency>,
    /// Top-level fields to force on every request.
    pub set: Fields,
    /// How long it may take to become ready.
    pub startup_timeout_s: Seconds,
    /// Until a reply's head. For an unstreamed call that is the whole generation.
    pub first_byte_timeout_s: Seconds,
    /// Between two pieces of a reply.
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

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RouteConfig {
    /// By default the model paths.
    pub paths: Option<Vec<UrlPath>>,
    /// The name of the first upstream or sidecar.
    pub to: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EgressConfig {
    /// "env", "none", or an http, https, socks5 or socks5h URL.
    pub proxy: ProxyChoice,
    /// Hosts to dial directly.
    pub no_proxy: Vec<String>,
    /// Dial nothing but loopback.
    pub offline: bool,
    /// How many origins all upstreams together may have.
    pub max_origins: usize,
    /// A private certificate authority, as PEM.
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

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", extend("pattern" = r"^(env|none|(https?|socks5h?)://.+)$"))]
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
