//! Reads a control request's parts, and refuses a wrong one in rollway's error shape.

use axum::extract::{FromRequest, FromRequestParts, Request};
use http::request::Parts;
use serde::de::DeserializeOwned;

use super::{Answer, Refusal, bad_request};

const MAX_BODY: usize = 8 << 20;

/// JSON, whatever the content-type says, as `curl -d` sends it. No body stands for `{}`.
pub struct Body<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        let read = axum::body::to_bytes(request.into_body(), MAX_BODY).await;
        let bytes = read
            .map_err(|error| bad_request(format!("cannot read a body of up to 8 MiB: {error}")))?;
        let json = match bytes.trim_ascii() {
            b"" => b"{}",
            json @ [b'{', ..] => json,
            _ => return Err(bad_request("the body must be a JSON object")),
        };
        let parsed =
            axum::Json::from_bytes(json).map_err(|rejection| bad_request(rejection.body_text()))?;
        Ok(Self(parsed.0))
    }
}

/// A parameter with no value counts as absent, so that `after=$CURSOR` works on the first pull.
pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        let pairs = parts.uri.query().unwrap_or_default().split('&');
        let given: Vec<_> = pairs
            .filter(|pair| pair.split_once('=').is_some_and(|(_, value)| !value.is_empty()))
            .collect();
        let uri = format!("/?{}", given.join("&")).parse().map_err(bad_request)?;
        let parsed = axum::extract::Query::try_from_uri(&uri)
            .map_err(|rejection| bad_request(rejection.body_text()))?;
        Ok(Self(parsed.0))
    }
}

/// The one variable part of a path.
pub struct Name(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|rejection| bad_request(rejection.body_text()))?.0))
    }
}

/// A page's size: what was asked for, or `usual`, and never over `most`.
pub fn page_size(asked: Option<usize>, usual: usize, most: usize) -> Answer<usize> {
    match asked {
        Some(0) => Err(bad_request("`limit` must be at least 1")),
        _ => Ok(asked.unwrap_or(usual).min(most)),
    }
}
