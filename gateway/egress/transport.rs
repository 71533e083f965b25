//! One try at one origin, and what is known of a try that failed.

use std::cell::Cell;
use std::error::Error as StdError;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderValue, header};
use rollway_wire::{Request, Response};

use super::plain::Plain;
use super::policy::Way;
use super::{Endpoint, Policy};
use crate::net::{boxed, reply_cut, root_cause, tls};

/// Under the 5 s after which vLLM and others close an idle connection.
pub(super) const IDLE_LIMIT: Duration = Duration::from_secs(3);
/// A reused connection that dies later than this may have run the request.
const STALE_WITHIN: Duration = Duration::from_millis(500);

pub(super) enum Failure {
    /// The request was not sent.
    Connect(String),
    /// A reused connection died at once, with no byte of a reply: it was closed as we took it.
    Stale,
    /// The request may have run.
    Broken(String),
    /// No head of a reply came within this time.
    Silent(Duration),
    Blocked,
}

impl Failure {
    pub fn after_sending(
        error: &(dyn StdError + 'static),
        unanswered_reuse: bool,
        sent: Instant,
    ) -> Self {
        if unanswered_reuse && sent.elapsed() < STALE_WITHIN {
            Self::Stale
        } else {
            Self::Broken(root_cause(error))
        }
    }

    /// As `attempts` names it.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Connect(_) => "connect_failed",
            Self::Stale => "stale_connection",
            Self::Broken(_) => "connection_broke",
            Self::Silent(_) => "first_byte_timeout",
            Self::Blocked => "blocked",
        }
    }
}

tokio::task_local! {
    /// Whether the request being polled has asked for a new connection.
    static DIALLED: Cell<bool>;
}

pub(super) enum Transport {
    Plain {
        pool: Arc<Plain>,
        host: HeaderValue,
        connect: Duration,
    },
    /// For TLS and proxies. `fresh` keeps no connection.
    General {
        origin: String,
        pooled: reqwest::Client,
        fresh: reqwest::Client,
    },
    Blocked,
}

impl Transport {
    pub fn new(
        endpoint: &Endpoint,
        way: &Way,
        policy: &Policy,
        connect: Duration,
    ) -> anyhow::Result<Self> {
        match way {
            Way::Blocked => return Ok(Self::Blocked),
            Way::Direct if !endpoint.tls => {
                let pool = Plain::new(endpoint.host.clone(), endpoint.port);
                return Ok(Self::Plain { pool, host: endpoint.authority().parse()?, connect });
            }
            _ => {}
        }
        let client = clients(endpoint, way, policy, connect)?;
        Ok(Self::General {
            origin: endpoint.origin(),
            pooled: client(usize::MAX)?,
            fresh: client(0)?,
        })
    }

    /// The request's URI is its path and query. With `fresh`, no idle connection is used.
    pub async fn send(&self, mut request: Request, fresh: bool) -> Result<Response, Failure> {
        match self {
            Self::Blocked => Err(Failure::Blocked),
            Self::Plain { pool, host, connect } => {
                request.headers_mut().insert(header::HOST, host.clone());
                pool.send(request, fresh, *connect).await
            }
            Self::General { origin, pooled, fresh: unpooled } => {
                Box::pin(send_general(if fresh { unpooled } else { pooled }, origin, request)).await
            }
        }
    }
}

/// For a library that makes its own requests to `endpoint`, the way the egress settings allow.
pub fn http_client(
    endpoint: &Endpoint,
    policy: &Policy,
    connect: Duration,
) -> anyhow::Result<reqwest::Client> {
    Ok(clients(endpoint, &policy.way_to(endpoint), policy, connect)?(usize::MAX)?)
}

/// Makes clients that keep at most the given number of idle connections.
fn clients(
    endpoint: &Endpoint,
    way: &Way,
    policy: &Policy,
    connect: Duration,
) -> anyhow::Result<impl Fn(usize) -> reqwest::Result<reqwest::Client> + use<>> {
    let mut hosts = [Some(endpoint.host.clone()), None];
    let proxy = match way {
        Way::Blocked => anyhow::bail!("egress is offline, and the way is not loopback"),
        Way::Direct => None,
        Way::Through(proxy) => {
            hosts[1] = proxy.host();
            Some(reqwest::Proxy::all(proxy.expose().clone())?)
        }
    };
    let tls = tls::client_config(policy.ca_file.as_deref())?;
    Ok(move |max_idle| {
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls.clone())
            // A redirect would carry the key elsewhere.
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .connect_timeout(connect)
            .pool_idle_timeout(IDLE_LIMIT)
            .pool_max_idle_per_host(max_idle)
            .connector_layer(tower::util::MapRequestLayer::new(|target| {
                let _ = DIALLED.try_with(|dialled| dialled.set(true));
                target
            }));
        for host in hosts.iter().flatten() {
            let Some(known) = host.known_addresses() else { continue };
            let known: Vec<_> = known.into_iter().map(|address| (address, 0).into()).collect();
            builder = builder.resolve_to_addrs(&host.to_string(), &known);
        }
        proxy.iter().cloned().fold(builder, reqwest::ClientBuilder::proxy).build()
    })
}

async fn send_general(
    client: &reqwest::Client,
    origin: &str,
    request: Request,
) -> Result<Response, Failure> {
    let (head, body) = request.into_parts();
    let call = client
        .request(head.method, format!("{origin}{}", head.uri))
        .headers(head.headers)
        .body(body);
    let sent = Instant::now();
    let tracked =
        DIALLED.scope(Cell::new(false), async { (call.send().await, DIALLED.with(Cell::get)) });
    match tracked.await {
        (Ok(response), _) => Ok(http::Response::from(response).map(|body| boxed(body, reply_cut))),
        (Err(error), _) if error.is_connect() => {
            Err(Failure::Connect(root_cause(&error.without_url())))
        }
        (Err(error), dialled) => Err(Failure::after_sending(&error.without_url(), !dialled, sent)),
    }
}
