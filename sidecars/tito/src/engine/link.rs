//! Requests to the next hop on behalf of one call, and the errors that engines answer with.

use bytes::Bytes;
use http::{Extensions, HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use rollway_wire::{Error, Hop, Interruptible, Request, Response, Settled, body, form};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Failure, inexact};

#[derive(Clone)]
pub struct Link {
    next: Hop,
    headers: HeaderMap,
    extensions: Extensions,
}

impl Link {
    pub fn new(next: Hop, on_behalf_of: &Request) -> Self {
        let mut headers = HeaderMap::new();
        for name in ["x-session-id", "x-request-id", "traceparent", "tracestate"] {
            if let Some(value) = on_behalf_of.headers().get(name) {
                headers.insert(name, value.clone());
            }
        }
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let mut extensions = on_behalf_of.extensions().clone();
        extensions.insert(Settled);
        extensions.insert(Interruptible);
        Self { next, headers, extensions }
    }

    /// A reply with an error status is a failure.
    pub(super) async fn post(&self, path: &'static str, json: Bytes) -> Result<Response, Failure> {
        let response = self.next.send(self.request(Method::POST, path, json)).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(failure(Some(status), &body::collect(response.into_body()).await?))
    }

    /// Null when the engine has no such page. It is no attempt at the call, so it carries none.
    pub async fn look_up(&self, path: &'static str) -> Result<Value, Error> {
        let mut request = self.request(Method::GET, path, Bytes::new());
        request.extensions_mut().remove::<rollway_wire::Call>();
        let page = body::collect(self.next.send(request).await?.into_body()).await?;
        Ok(serde_json::from_slice(&page).unwrap_or_default())
    }

    fn request(&self, method: Method, path: &'static str, body: Bytes) -> Request {
        let mut request = Request::new(body);
        *request.method_mut() = method;
        *request.uri_mut() = Uri::from_static(path);
        *request.headers_mut() = self.headers.clone();
        *request.extensions_mut() = self.extensions.clone();
        request
    }
}

pub(super) async fn read_json<T: DeserializeOwned>(response: Response) -> Result<T, Error> {
    parse(&body::collect(response.into_body()).await?)
}

pub(super) fn parse<'a, T: serde::Deserialize<'a>>(json: &'a [u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|error| inexact(format!("something unexpected ({error})")))
}

/// The error in a reply's body, or with no `status` in an event of a reply that began with 200.
pub(super) fn failure(status: Option<StatusCode>, body: &[u8]) -> Failure {
    let mut error = form::upstream_error(status, body);
    let number_after = |mark| {
        let after = error.message.split_once(mark)?.1.trim_start_matches("max_total_tokens=");
        after.split(|one: char| !one.is_ascii_digit()).next()?.parse().ok()
    };
    if error.cause == form::CONTEXT_OVERFLOW {
        return Failure::TooLong(number_after("tokens > "));
    }
    // vLLM's words for a `max_tokens` above the whole context.
    if let Some(limit) = number_after("greater than max_model_len=") {
        return Failure::TooLong(Some(limit));
    }
    // And for a prompt that fills it exactly: it cuts `max_tokens` to 0, and then refuses that.
    if error.message.contains("max_tokens must be at least 1, got 0") {
        return Failure::TooLong(None);
    }
    if error.status == StatusCode::NOT_FOUND {
        error.message +=
            " (see that `engine` names this engine, and --model a model that it serves)";
    }
    error.into()
}
