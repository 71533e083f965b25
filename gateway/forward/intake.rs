//! Reads a request whole: decoded, free of secrets, and within the limits on size and time.

use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{StatusCode, header};
use http_body_util::BodyExt;
use rollway_wire::{Body, Error, body};
use tokio::time::{Instant, timeout_at};

use crate::net::{encoding, headers, request_cut};
use crate::secret::{self, Text};
use crate::sessions::Admission;

/// The longest that a body may pause, and the longest that it may take.
const SILENCE: Duration = Duration::from_secs(30);
const WHOLE: Duration = Duration::from_secs(300);
const BLOCK: usize = 256 << 10;

/// Secrets are masked before the request is recorded or sent on, so the record is what the model saw.
pub(super) async fn read(
    head: &mut Parts,
    body: Body,
    admission: &mut Admission,
) -> Result<Bytes, Error> {
    headers::check_size(&head.uri, &head.headers)?;
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    let target = secret::redact(target.as_bytes(), Text::Content);
    head.uri = http::Uri::try_from(&*target).map_err(|error| request_cut(error.to_string()))?;

    let length = head
        .headers
        .get(header::CONTENT_LENGTH)
        .and_then(|value| value.to_str().ok()?.parse().ok());
    if length > Some(body::MAX_BYTES) {
        return Err(Error::too_large());
    }
    admission.hold(length.unwrap_or(0))?;
    let (started, live) = (Instant::now(), admission.live.clone());
    let _decoder = match head.headers.contains_key(header::CONTENT_ENCODING) {
        true => Some(
            timeout_at(started + WHOLE, live.decoders.acquire()).await.map_err(|_| too_slow())?,
        ),
        false => None,
    };
    let mut body = encoding::decode(&mut head.headers, body, request_cut)?;
    // Of unknown length, a large body is kept in blocks: growing one buffer would take far more.
    let (mut blocks, mut whole, mut total) = (Vec::new(), Vec::new(), 0);
    loop {
        let deadline = (Instant::now() + SILENCE).min(started + WHOLE);
        let frame = timeout_at(deadline, body.frame()).await.map_err(|_| too_slow())?;
        let Some(frame) = frame.transpose()? else { break };
        let chunk = frame.into_data().unwrap_or_default();
        total += chunk.len();
        if total > body::MAX_BYTES {
            return Err(Error::too_large());
        }
        admission.hold(total)?;
        if total == chunk.len() && http_body::Body::is_end_stream(&body) {
            return Ok(secret::redact_bytes(chunk, Text::Content));
        }
        whole.reserve(length.unwrap_or(0).saturating_sub(total - chunk.len()));
        if whole.len() >= BLOCK && whole.len() + chunk.len() > whole.capacity() {
            blocks.push(std::mem::replace(&mut whole, Vec::with_capacity(BLOCK)));
        }
        whole.extend_from_slice(&chunk);
    }
    if !blocks.is_empty() {
        blocks.push(whole);
        whole = blocks.concat();
    }
    Ok(secret::redact_bytes(whole.into(), Text::Content))
}

fn too_slow() -> Error {
    let message = format!("the request paused for {SILENCE:?}, or took over {WHOLE:?}, to arrive");
    Error::new(StatusCode::REQUEST_TIMEOUT, "slow_sender", message).retryable()
}
