//! The one shape of every hop: a service from an HTTP request to a streamed HTTP response.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::{self, BoxFuture};

use crate::{Body, Error};

/// Behind Forward a request is whole, so that it can be retried, and its URI is a path and query.
pub type Request<B = Bytes> = http::Request<B>;
pub type Response = http::Response<Body>;
/// Dropping it cancels the call.
pub type Reply = BoxFuture<'static, Result<Response, Error>>;

/// What a built-in sidecar, a supervised process and an upstream each implement.
pub trait Handler<B = Bytes>: Send + Sync + 'static {
    fn handle(self: Arc<Self>, request: Request<B>) -> Reply;

    /// Fields for this hop's entry in `/status`.
    fn status(&self) -> serde_json::Map<String, serde_json::Value> {
        serde_json::Map::new()
    }

    /// Proves the set-up for `rollway check`, and returns a line for each finding.
    fn check(self: Arc<Self>) -> BoxFuture<'static, Result<Vec<String>, Error>> {
        Box::pin(future::ready(Ok(Vec::new())))
    }
}

/// A shared handle on any [`Handler`].
pub struct Hop<B = Bytes>(Arc<dyn Handler<B>>);

impl<B: 'static> Hop<B> {
    pub fn new(handler: impl Handler<B>) -> Self {
        Self(Arc::new(handler))
    }

    pub fn shared(handler: Arc<impl Handler<B>>) -> Self {
        Self(handler)
    }

    pub fn from_fn<F>(handle: impl Fn(Request<B>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Response, Error>> + Send + 'static,
    {
        Self::new(FromFn(handle))
    }

    pub fn send(&self, request: Request<B>) -> Reply {
        self.0.clone().handle(request)
    }

    pub fn status(&self) -> serde_json::Map<String, serde_json::Value> {
        self.0.status()
    }

    pub async fn check(&self) -> Result<Vec<String>, Error> {
        self.0.clone().check().await
    }
}

impl<B> Clone for Hop<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B: 'static> tower_service::Service<Request<B>> for Hop<B> {
    type Response = Response;
    type Error = Error;
    type Future = Reply;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Reply {
        self.send(request)
    }
}

struct FromFn<H>(H);

impl<B, H, F> Handler<B> for FromFn<H>
where
    H: Fn(Request<B>) -> F + Send + Sync + 'static,
    F: Future<Output = Result<Response, Error>> + Send + 'static,
{
    fn handle(self: Arc<Self>, request: Request<B>) -> Reply {
        Box::pin((self.0)(request))
    }
}
