//! A server behind a URL, as a hop: `set`, a member of the pool, the real key, and retries.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderValue, StatusCode, header};
use rollway_wire::{Attempt, Call, Error, Fields, Handler, Mode, Reply, Request, Response, body};
use serde_json::json;

use super::policy::Way;
use super::pool::{Member, Pool, PoolStatus};
use super::retry::Retries;
use super::transport::Failure;
use super::{Endpoint, Policy, reply};
use crate::config::UpstreamConfig;
use crate::net::headers::MODE;
use crate::telemetry::{Span, Tries};

pub const BROKE: &str = "upstream_broke";
pub const UNREACHABLE: &str = "upstream_unreachable";
const RETRIES: u32 = 6;
/// An upstream that has never answered is more likely misnamed than restarting.
const RETRIES_BEFORE_FIRST_ANSWER: u32 = 2;

pub struct Upstream {
    name: String,
    config: UpstreamConfig,
    /// False for a sidecar with a `next`, which leaves the mode and the attempts to the last hop.
    is_last: bool,
    policy: Arc<Policy>,
    pool: Pool,
    has_answered: AtomicBool,
    pub tries: Tries,
}

impl Upstream {
    pub fn new(
        name: &str,
        config: UpstreamConfig,
        is_last: bool,
        policy: Arc<Policy>,
    ) -> anyhow::Result<Arc<Self>> {
        let (name, pool, tries) = (name.into(), Pool::default(), Tries::default());
        let upstream =
            Self { name, config, is_last, policy, pool, has_answered: false.into(), tries };
        upstream
            .config
            .urls()
            .iter()
            .try_for_each(|endpoint| upstream.add_member(endpoint.clone()))?;
        Ok(Arc::new(upstream))
    }

    pub fn add_member(&self, endpoint: Endpoint) -> anyhow::Result<()> {
        self.pool.add(Member::new(endpoint, &self.policy, self.config.connect_timeout_s.0)?);
        Ok(())
    }

    pub fn members(&self) -> PoolStatus {
        self.pool.describe()
    }

    /// The members that a gateway starts with.
    pub fn configured(&self) -> &[Endpoint] {
        self.config.urls()
    }

    pub fn remove_member(&self, endpoint: &Endpoint) -> bool {
        self.pool.remove(endpoint)
    }

    /// Takes the request by reference, so that a supervisor can send it again after a restart.
    pub async fn send(&self, request: &Request) -> Result<Response, Error> {
        let body = rollway_wire::set::apply(request, &self.config.set)?;
        let call = Call::of(request);
        let mut retries =
            Retries::new(request.method(), self.retry_count(), self.config.retry_budget_s.0);
        let (mut delay, mut fresh) = (Duration::ZERO, false);
        let (parent, mut earlier) = (Span::of(request).filter(|_| self.is_last), 0);
        loop {
            let lease = self.pool.lease(call.map(|call| call.session().id())).ok_or_else(|| {
                let message = format!("the upstream {:?} has no members; add one", self.name);
                Error::new(StatusCode::SERVICE_UNAVAILABLE, UNREACHABLE, message).retryable()
            })?;
            let member = &*lease.0;
            // Entered first, so that a try that is cancelled is on record too.
            let entry =
                call.filter(|_| self.is_last).map(|call| (call, self.enter(call, member, delay)));
            let span = parent.map(|parent| parent.attempt(&self.name, request.method(), earlier));
            let tried = self.try_member(member, request, body.clone(), fresh, span.as_ref()).await;
            let (status, reason) = match &tried {
                Ok(response) => (Some(response.status().as_u16()), reason_of(response.status())),
                Err(failure) => (None, Some(failure.reason())),
            };
            if let Some((call, index)) = entry
                && let Some(attempt) = call.remarks().attempts.get_mut(index)
            {
                (attempt.status, attempt.reason) = (status, reason.map(String::from));
            }
            member.counts.failures.fetch_add(reason.is_some().into(), Relaxed);
            self.tries.ended(reason.is_some());
            span.iter().for_each(|span| match &tried {
                Ok(response) => span.answered(response.status()),
                Err(failure) => span.fail(failure.reason()),
            });
            let down = status == Some(503)
                || matches!(
                    tried,
                    Err(Failure::Connect(_) | Failure::Broken(_) | Failure::Silent(_))
                );
            if down {
                member.eject();
            }
            let Some(wait) = retries.after(&tried, down && self.pool.has_available()) else {
                let response = tried.map_err(|failure| self.error(member, failure))?;
                if let Some((call, mode)) = call.zip(declared_mode(&response)) {
                    call.remarks().mode = Some(mode);
                }
                let silence = self.config.silence_timeout_s.0;
                let replied = reply::receive(response, request.uri().path(), lease, silence).await;
                return match span {
                    Some(span) => span.cover(replied),
                    None => replied,
                };
            };
            member.counts.retries.fetch_add(1, Relaxed);
            self.tries.retry();
            (delay, fresh, earlier) = (wait, matches!(tried, Err(Failure::Stale)), earlier + 1);
            drop((tried, lease, span));
            tokio::time::sleep(wait).await;
        }
    }

    fn retry_count(&self) -> u32 {
        let usual =
            if self.has_answered.load(Relaxed) { RETRIES } else { RETRIES_BEFORE_FIRST_ANSWER };
        self.config.retries.unwrap_or(usual)
    }

    fn enter(&self, call: &Call, member: &Member, delay: Duration) -> usize {
        let mut remarks = call.remarks();
        remarks.mode = Some(member.way.mode());
        let (upstream, delay_ms) = (self.name.clone(), delay.as_millis() as u64);
        remarks.attempts.push(Attempt { upstream, status: None, reason: None, delay_ms });
        remarks.attempts.len() - 1
    }

    async fn try_member(
        &self,
        member: &Member,
        asked: &Request,
        body: Bytes,
        fresh: bool,
        span: Option<&Span>,
    ) -> Result<Response, Failure> {
        let mut request = Request::new(body);
        *request.method_mut() = asked.method().clone();
        let target = http::Uri::try_from(member.endpoint.target(asked.uri()));
        *request.uri_mut() = target.map_err(|error| Failure::Broken(error.to_string()))?;
        let headers = request.headers_mut();
        headers.reserve(asked.headers().len() + 4);
        headers.extend(asked.headers().iter().map(|(name, value)| (name.clone(), value.clone())));
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        span.inspect(|span| span.stamp(headers));
        if let Some(key) = &self.config.key {
            let named = self.config.key_header.as_ref().map(|named| &named.0);
            key.add(headers, &member.endpoint, asked.uri().path(), named);
        }
        member.counts.requests.fetch_add(1, Relaxed);
        let limit = self.config.first_byte_timeout_s.0;
        let sent = tokio::time::timeout(limit, member.transport.send(request, fresh)).await;
        let response = sent.map_err(|_| Failure::Silent(limit))??;
        // As it would be for an https upstream, where the proxy refuses the CONNECT.
        if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            return Err(Failure::Connect("the proxy wants a login in its URL".into()));
        }
        if !self.has_answered.load(Relaxed) {
            self.has_answered.store(true, Relaxed);
        }
        Ok(response)
    }

    /// Agents read these, so they name the upstream and leave its address to `/status`.
    fn error(&self, member: &Member, failure: Failure) -> Error {
        let name = &self.name;
        match failure {
            Failure::Connect(cause) => {
                let (through, check) = match member.way {
                    _ if cause.contains("certificate") => {
                        ("", "it is for this host, and name a private authority with ca_file")
                    }
                    _ if cause.contains("InvalidContentType") => {
                        ("", "it speaks TLS, or write its URL with http://")
                    }
                    Way::Through(_) => (" through the proxy", "the proxy and the upstream run"),
                    _ => ("", "it runs, and its URL"),
                };
                let message = format!(
                    "cannot connect to the upstream {name:?}{through}: {cause}; check that {check}"
                );
                Error::bad_gateway(UNREACHABLE, message).retryable()
            }
            Failure::Stale => {
                self.error(member, Failure::Broken("it closed the connection".into()))
            }
            Failure::Broken(cause) => {
                let message = format!("the upstream {name:?} gave no reply: {cause}; see its log");
                Error::bad_gateway(BROKE, message).retryable()
            }
            Failure::Silent(limit) => {
                let message = format!(
                    "the upstream {name:?} gave no reply within {limit:?}; first_byte_timeout_s sets the limit"
                );
                Error::new(StatusCode::GATEWAY_TIMEOUT, "upstream_timeout", message).retryable()
            }
            Failure::Blocked => {
                let message = format!(
                    "the upstream {name:?} is blocked: egress is offline, and the way to it is not loopback"
                );
                Error::new(StatusCode::FORBIDDEN, "egress_blocked", message)
            }
        }
    }

    async fn probe(&self, member: &Member) -> Result<String, Error> {
        let mut request =
            http::Request::get("/v1/models").body(Bytes::new()).expect("a valid request");
        request.headers_mut().insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        let at = |error: Error| Error { message: format!("{}: {error}", member.endpoint), ..error };
        let tried = self.try_member(member, &request, Bytes::new(), true, None).await;
        let response = tried.map_err(|failure| at(self.error(member, failure)))?;
        let status = response.status();
        let advice = match status.as_u16() {
            401 | 403 if self.config.key.is_none() => {
                "it wants a key; name one with key_env or --key-env"
            }
            401 | 403 => "it refuses the key; check the key",
            500.. if status != StatusCode::NOT_IMPLEMENTED => "it is not well; see its log",
            _ => {
                let listing = body::collect(response.into_body()).await.unwrap_or_default();
                let listing: serde_json::Value =
                    serde_json::from_slice(&listing).unwrap_or_default();
                let models = listing["data"]
                    .as_array()
                    .map(|models| format!(", and lists {} models", models.len()));
                return Ok(format!(
                    "{} answers GET /v1/models with {status}{}",
                    member.endpoint,
                    models.unwrap_or_default()
                ));
            }
        };
        Err(at(Error::bad_gateway(
            "check_failed",
            format!("GET /v1/models gives {status}: {advice}"),
        )))
    }
}

fn declared_mode(response: &Response) -> Option<Mode> {
    serde_json::from_value(response.headers().get(MODE)?.to_str().ok()?.into()).ok()
}

fn reason_of(status: StatusCode) -> Option<&'static str> {
    match status.as_u16() {
        429 => Some("rate_limited"),
        503 => Some("unavailable"),
        400.. => Some("error_status"),
        _ => None,
    }
}

impl Handler for Upstream {
    fn handle(self: Arc<Self>, request: Request) -> Reply {
        Box::pin(async move { self.send(&request).await })
    }

    fn status(&self) -> Fields {
        serde_json::from_value(json!(self.members())).unwrap_or_default()
    }

    fn check(self: Arc<Self>) -> BoxFuture<'static, Result<Vec<String>, Error>> {
        Box::pin(async move {
            let members = self.pool.members();
            if members.is_empty() {
                return Ok(vec!["has no members yet; add them through the control API".into()]);
            }
            futures_util::future::try_join_all(members.iter().map(|member| self.probe(member)))
                .await
        })
    }
}
