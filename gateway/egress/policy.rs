//! Decides, once for each origin, whether it is dialled directly, through a proxy, or not at all.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, anyhow, ensure};
use hyper_util::client::proxy::matcher::Matcher;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use rollway_wire::Mode;
use schemars::JsonSchema;
use serde::Serialize;

use super::Endpoint;
use crate::config::{EgressConfig, ProxyChoice};
use crate::net::host::Host;
use crate::secret::Secret;

/// A proxy's URL. Only [`ProxyUrl::expose`] gives its credentials.
#[derive(Clone)]
pub struct ProxyUrl(Url);

impl ProxyUrl {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let wanted = "a proxy's URL starts with http://, https://, socks5:// or socks5h://";
        let url = Url::parse(text.trim()).context(wanted)?;
        ensure!(
            matches!(url.scheme(), "http" | "https" | "socks5" | "socks5h") && url.has_host(),
            wanted
        );
        let [user, password] = [url.username(), url.password().unwrap_or_default()]
            .map(|part| percent_decode_str(part).decode_utf8_lossy());
        if !user.is_empty() || !password.is_empty() {
            Secret::new(url.password().unwrap_or(url.username()));
            Secret::new(if password.is_empty() { &user } else { &password });
            Secret::new(&data_encoding::BASE64.encode(format!("{user}:{password}").as_bytes()));
        }
        Ok(Self(url))
    }

    pub(super) fn expose(&self) -> &Url {
        &self.0
    }

    pub(super) fn host(&self) -> Option<Host> {
        self.0.host_str().and_then(Host::parse)
    }

    fn is_loopback(&self) -> bool {
        self.host().is_some_and(|host| host.is_loopback())
    }
}

impl std::fmt::Display for ProxyUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}://{}", self.0.scheme(), self.0.host_str().unwrap_or_default())?;
        self.0.port().map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[derive(Clone)]
pub(super) enum Way {
    Direct,
    Through(ProxyUrl),
    Blocked,
}

impl Way {
    pub fn mode(&self) -> Mode {
        match self {
            Self::Direct => Mode::Live,
            Self::Through(proxy) if proxy.0.scheme().starts_with("socks") => Mode::Socks,
            Self::Through(_) => Mode::Proxy,
            Self::Blocked => Mode::Blocked,
        }
    }
}

#[derive(Default, Serialize, JsonSchema)]
pub struct OriginCounts {
    pub requests: AtomicU64,
    pub failures: AtomicU64,
    pub retries: AtomicU64,
}

pub struct Policy {
    /// For `http://` and for `https://` origins.
    proxies: [Option<ProxyUrl>; 2],
    from_environment: bool,
    no_proxy: Vec<String>,
    pub offline: bool,
    max_origins: usize,
    pub ca_file: Option<PathBuf>,
    origins: Mutex<BTreeMap<String, Arc<OriginCounts>>>,
}

fn variable(name: &str) -> Option<String> {
    let spellings = [name.to_ascii_lowercase(), name.into()];
    spellings
        .iter()
        .filter_map(|name| std::env::var(name).ok())
        .find(|value| !value.trim().is_empty())
}

fn ambient_proxy(name: &str) -> anyhow::Result<Option<ProxyUrl>> {
    let parse = |url: String| {
        ProxyUrl::parse(&if url.contains("://") { url } else { format!("http://{url}") })
    };
    variable(name).or_else(|| variable("ALL_PROXY")).map(parse).transpose().map_err(|error| {
        anyhow!("{name} or ALL_PROXY cannot be used: {error}; mend it, or set proxy = \"none\" under [egress]")
    })
}

impl Policy {
    pub fn new(config: &EgressConfig) -> anyhow::Result<Arc<Self>> {
        let mut no_proxy = config.no_proxy.clone();
        let proxies = match &config.proxy {
            ProxyChoice::None => [None, None],
            ProxyChoice::Url(url) => [Some(url.clone()), Some(url.clone())],
            ProxyChoice::Env => {
                no_proxy.extend(variable("NO_PROXY"));
                [ambient_proxy("HTTP_PROXY")?, ambient_proxy("HTTPS_PROXY")?]
            }
        };
        let hosts = no_proxy.iter().flat_map(|list| list.split(',')).map(str::trim);
        Ok(Arc::new(Self {
            proxies,
            from_environment: matches!(config.proxy, ProxyChoice::Env),
            no_proxy: hosts.filter(|host| !host.is_empty()).map(str::to_ascii_lowercase).collect(),
            offline: config.offline,
            max_origins: config.max_origins,
            ca_file: config.ca_file.clone(),
            origins: Mutex::default(),
        }))
    }

    /// For a supervised sidecar, which is on this machine whatever the egress settings say.
    pub fn local() -> Arc<Self> {
        let config =
            EgressConfig { proxy: ProxyChoice::None, offline: true, ..EgressConfig::default() };
        Self::new(&config).expect("it reads no proxy")
    }

    pub(super) fn way_to(&self, endpoint: &Endpoint) -> Way {
        let loopback = endpoint.host.is_loopback();
        let exempt = self.from_environment && loopback || self.bypasses(endpoint);
        let proxy = self.proxies[usize::from(endpoint.tls)].clone().filter(|_| !exempt);
        if self.offline && !(loopback && proxy.as_ref().is_none_or(ProxyUrl::is_loopback)) {
            return Way::Blocked;
        }
        proxy.map_or(Way::Direct, Way::Through)
    }

    pub fn mode_to(&self, endpoint: &Endpoint) -> Mode {
        self.way_to(endpoint).mode()
    }

    fn bypasses(&self, endpoint: &Endpoint) -> bool {
        let port = format!(":{}", endpoint.port);
        let hosts = self.no_proxy.iter().map(|entry| {
            let host =
                entry.strip_suffix(&port).filter(|host| !host.ends_with(':')).unwrap_or(entry);
            host.strip_prefix("*.").unwrap_or(host).trim_end_matches('.').trim_matches(['[', ']'])
        });
        let hosts: Vec<_> = hosts.collect();
        let matcher = Matcher::builder().all("http://proxy").no(hosts.join(",")).build_lossy();
        hosts.contains(&"*")
            || endpoint.origin().parse().is_ok_and(|uri| matcher.intercept(&uri).is_none())
    }

    /// The counts for an origin. One that no upstream uses any more gives up its place.
    pub(super) fn register(&self, endpoint: &Endpoint) -> anyhow::Result<Arc<OriginCounts>> {
        let (mut origins, origin) = (self.origins.lock(), endpoint.origin());
        origins.retain(|_, counts| Arc::strong_count(counts) > 1);
        ensure!(
            origins.len() < self.max_origins || origins.contains_key(&origin),
            "{origin} would pass the cap of {} origins; raise max_origins under [egress]",
            self.max_origins
        );
        Ok(origins.entry(origin).or_default().clone())
    }

    pub fn describe(&self) -> Rules {
        let [http, https] =
            self.proxies.each_ref().map(|proxy| proxy.as_ref().map(ProxyUrl::to_string));
        Rules {
            proxy: Proxies { http, https, from_environment: self.from_environment },
            no_proxy: self.no_proxy.clone(),
            offline: self.offline,
            max_origins: self.max_origins,
            private_ca: self.ca_file.is_some(),
        }
    }

    pub fn counts(&self) -> BTreeMap<String, OriginCounts> {
        let read = |count: &AtomicU64| count.load(Relaxed).into();
        let copy = |(origin, counts): (&String, &Arc<OriginCounts>)| {
            let [requests, failures, retries] =
                [&counts.requests, &counts.failures, &counts.retries].map(read);
            (origin.clone(), OriginCounts { requests, failures, retries })
        };
        self.origins.lock().iter().map(copy).collect()
    }
}

/// The policy in force, with no credentials.
#[derive(Serialize, JsonSchema)]
pub struct Rules {
    proxy: Proxies,
    no_proxy: Vec<String>,
    offline: bool,
    max_origins: usize,
    private_ca: bool,
}

#[derive(Serialize, JsonSchema)]
struct Proxies {
    http: Option<String>,
    https: Option<String>,
    from_environment: bool,
}

impl std::fmt::Display for Rules {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        serde_json::json!(self).fmt(f)
    }
}
