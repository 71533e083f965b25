//! rollway's own errors, in the one shape that both the OpenAI and the Anthropic SDKs read.

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use serde_json::json;

use crate::{Api, Response, body};

/// A failure of rollway or of a hop, as opposed to an error reply that an upstream gave.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub status: StatusCode,
    /// A stable snake_case name, sent as `x-rollway-error`.
    pub cause: &'static str,
    /// What went wrong and what to do about it.
    pub message: String,
    /// Whether the same request can succeed later, sent as `x-should-retry`.
    pub retry: bool,
}

impl Error {
    /// The cause with which a pause ends the reply to an [`Interruptible`](crate::Interruptible) request.
    pub const PAUSED: &'static str = "paused";

    pub fn new(status: StatusCode, cause: &'static str, message: impl Into<String>) -> Self {
        Self { status, cause, message: message.into(), retry: false }
    }

    pub fn bad_request(cause: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause, message)
    }

    pub fn bad_gateway(cause: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, cause, message)
    }

    pub fn paused() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, Self::PAUSED, "stopped for a weight update")
            .retryable()
    }

    pub fn too_large() -> Self {
        let message = format!("the body is over the limit of {} MiB", body::MAX_BYTES >> 20);
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message)
    }

    #[must_use]
    pub fn retryable(self) -> Self {
        Self { retry: true, ..self }
    }

    pub(crate) fn kind(&self) -> &'static str {
        match self.status.as_u16() {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            400..500 => "invalid_request_error",
            _ => "api_error",
        }
    }

    fn json(&self) -> serde_json::Value {
        json!({"type": "error", "error": {"type": self.kind(), "message": self.message}})
    }

    pub fn into_response(self) -> Response {
        self.to_http().map(body::full)
    }

    pub fn to_http(&self) -> http::Response<Bytes> {
        let mut response = http::Response::new(self.json().to_string().into());
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert("x-rollway-error", HeaderValue::from_static(self.cause));
        let retry = if self.retry { "true" } else { "false" };
        headers.insert("x-should-retry", HeaderValue::from_static(retry));
        response
    }

    /// The event that ends a stream in `api` with this error.
    pub fn to_event(&self, api: Api) -> Bytes {
        match api {
            Api::Chat => format!("data: {}\n\n", self.json()),
            Api::Messages => format!("event: error\ndata: {}\n\n", self.json()),
            Api::Responses => {
                // The API has the fields on top; the SDK raises only on a nested `error`.
                let mut event = self.json();
                event["code"] = self.cause.into();
                event["message"] = self.message.as_str().into();
                format!("event: error\ndata: {event}\n\n")
            }
        }
        .into()
    }
}
