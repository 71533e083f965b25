//! Fetches files that the gateway needs for itself, the way the egress settings allow.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use http_body_util::BodyExt;
use rollway_wire::{Error, Hop, Request, Response, body};
use tokio::time::timeout;

use super::transport::{Failure, Transport};
use super::{Endpoint, Policy};

const PATIENCE: Duration = Duration::from_secs(60);

/// Sends each request to its absolute URI. No key is added, and the reply is left as it came.
pub fn downloader(policy: Arc<Policy>) -> Hop {
    Hop::from_fn(move |request| fetch(policy.clone(), request))
}

async fn fetch(policy: Arc<Policy>, mut request: Request) -> Result<Response, Error> {
    let uri = request.uri().clone();
    let host = uri.authority().map_or("", |authority| authority.as_str());
    let origin = format!("{}://{host}", uri.scheme_str().unwrap_or_default());
    let failed = |why: &str| Error::bad_gateway("download_failed", format!("{origin}: {why}"));
    let silent = failed("it stopped answering");

    let endpoint: Endpoint = origin.parse().map_err(|why: String| failed(&why))?;
    let transport = Transport::new(&endpoint, &policy.way_to(&endpoint), &policy, PATIENCE)
        .map_err(|error| failed(&error.to_string()))?;
    *request.uri_mut() = uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
    let sent = timeout(PATIENCE, transport.send(request, true)).await;
    let response = sent.map_err(|_| silent.clone())?.map_err(|failure| match failure {
        Failure::Connect(why) | Failure::Broken(why) => failed(&why),
        other => failed(other.reason()),
    })?;
    Ok(response.map(|reply| {
        body::stream(stream::try_unfold((reply, silent), |(mut reply, silent)| async move {
            let frame = timeout(PATIENCE, reply.frame()).await.map_err(|_| silent.clone())?;
            let chunk = frame.transpose()?.map(|frame| frame.into_data().unwrap_or_default());
            Ok(chunk.map(|chunk| (chunk, (reply, silent))))
        }))
    }))
}
