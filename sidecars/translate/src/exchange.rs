//! One translated call: the request out, and the reply back.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{TryFutureExt, TryStreamExt, future};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri, header};
use rollway_wire::form::{self, Conversation, KEEP_ALIVE, Losses, Reader, Restorer};
use rollway_wire::{Api, Error, Request, Response, body};

use crate::Translate;

pub const ANTHROPIC_VERSION: &str = "anthropic-version";

/// Headers that start so ask one vendor's server for its own features.
const VENDOR_HEADERS: [&str; 4] = ["anthropic-", "openai-beta", "x-openai-", "x-codex-"];

/// The upstream's headers that tell an SDK whether and when to try again, and who failed.
const RETRY_HEADERS: [&str; 4] =
    ["retry-after", "retry-after-ms", "x-should-retry", "x-rollway-error"];

/// A call that brought no reply to read.
struct Refusal {
    error: Error,
    headers: HeaderMap,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, headers: HeaderMap::new() }
    }
}

impl Translate {
    pub async fn exchange(self: Arc<Self>, api: Api, request: Request) -> Result<Response, Error> {
        let speaks = self.config.speaks;
        let (mut conversation, responder) =
            form::accept(api, &request).inspect_err(|error| self.tally.rejected(error))?;
        let mut losses = std::mem::take(&mut conversation.losses);
        let body = form::encode(speaks, self.config.engine, &conversation, &mut losses);
        losses.check().inspect_err(|error| self.tally.rejected(error))?;
        self.tally.translated(&losses);

        let (streams, tools) = (conversation.stream, conversation.tools.clone());
        let mut restorer = Restorer::new(speaks, self.config.engine, &conversation);
        let request = redirect(request, speaks, speaks.path()).map(|_| body);
        let mut asking = Box::pin(self.ask(request, conversation));
        // A stream that waits long for the upstream starts without it, to be kept alive.
        let early = match streams {
            true => tokio::time::timeout(KEEP_ALIVE, &mut asking).await.ok(),
            false => Some((&mut asking).await),
        };
        let upstream = match early {
            Some(Ok(response)) => future::Either::Left(future::ok(response)),
            Some(Err(Refusal { error, headers })) => {
                let mut response = responder.refuse(error);
                response.headers_mut().extend(headers);
                return Ok(response);
            }
            None => future::Either::Right(asking.map_err(|refusal| refusal.error)),
        };
        let events = upstream.map_ok(move |response| Reader::events(speaks, response, tools));
        let events = events.try_flatten_stream().map_ok(move |event| restorer.restore(event));
        Ok(responder.respond(events).await)
    }

    async fn ask(
        self: Arc<Self>,
        mut request: Request,
        mut conversation: Conversation,
    ) -> Result<Response, Refusal> {
        let crate::Config { speaks, engine } = self.config;
        let mut lowered = false;
        loop {
            let response = self.next.send(request.clone()).await?;
            if response.status().is_success() {
                if lowered {
                    self.tally.dropped("a token limit above the model's");
                }
                return Ok(response);
            }
            let (head, reply) = response.into_parts();
            let reply = body::collect(reply).await?;
            lowered = !lowered
                && head.status == StatusCode::BAD_REQUEST
                && lower_limit(speaks, &reply, &mut conversation.sampling.max_tokens);
            if !lowered {
                return Err(refusal(&head, &reply));
            }
            *request.body_mut() =
                form::encode(speaks, engine, &conversation, &mut Losses::default());
        }
    }
}

/// Claude Code asks for more tokens than most models have room for, and no compacting would help.
/// Says whether `complaint` is about that, and `limit` is now the server's own.
fn lower_limit(speaks: Api, complaint: &[u8], limit: &mut Option<u64>) -> bool {
    if speaks != Api::Messages {
        return form::faults_token_limit(complaint) && limit.take().is_some();
    }
    // Messages demands a number.
    let is_lower = |most: &u64| limit.is_none_or(|asked| *most < asked);
    let most = form::most_output_tokens(complaint).filter(is_lower);
    *limit = most.or(*limit);
    most.is_some()
}

fn refusal(head: &http::response::Parts, body: &Bytes) -> Refusal {
    let status = if head.status.is_redirection() { StatusCode::BAD_GATEWAY } else { head.status };
    let error = form::upstream_error(Some(status), body);
    let kept = RETRY_HEADERS.into_iter().filter(|_| error.cause != form::CONTEXT_OVERFLOW);
    let kept = kept
        .filter_map(|name| Some((HeaderName::from_static(name), head.headers.get(name)?.clone())));
    Refusal { headers: kept.collect(), error }
}

/// The request as a client of `speaks` would send it to `target`.
pub fn redirect(mut request: Request, speaks: Api, target: &'static str) -> Request {
    *request.uri_mut() = Uri::from_static(target);
    let headers = request.headers_mut();
    let is_vendors =
        |name: &&HeaderName| VENDOR_HEADERS.iter().any(|start| name.as_str().starts_with(start));
    let stale: Vec<_> = headers.keys().filter(is_vendors).cloned().collect();
    for name in stale.into_iter().chain([header::CONTENT_LENGTH, header::ACCEPT_ENCODING]) {
        headers.remove(name);
    }
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if speaks == Api::Messages {
        headers.insert(ANTHROPIC_VERSION, HeaderValue::from_static("2023-06-01"));
    }
    request
}
