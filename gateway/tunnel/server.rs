//! The gateway's end of the tunnel: a gRPC service in front of a door.

use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http::header;
use rollway_wire::{Body, Error, Request, Response};
use tonic::{Status, Streaming};
use tower::{Service, ServiceExt};

use super::frames;
use super::large::{self, MAX_MESSAGE, SMALL_MESSAGE};
use super::proto::tunnel_server::{Tunnel, TunnelServer};
use super::proto::{RequestFrame, RequestOpen, ResponseFrame, ResponseOpen};
use crate::net::{Door, boxed, reply_cut, request_cut};
use crate::telemetry::Arrival;

const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("tunnel_descriptors");
const OPEN_WITHIN: Duration = Duration::from_secs(30);

/// A door that takes gRPC (the tunnel, health and reflection) as well as what `door` takes.
pub async fn with_grpc(door: Door) -> Door {
    with_services(door, Vec::new()).await
}

pub(super) async fn with_services(door: Door, mut services: Vec<(&'static str, Door)>) -> Door {
    let tunnel = TunnelServer::new(ToDoor(door.clone())).max_decoding_message_size(MAX_MESSAGE);
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<TunnelServer<ToDoor>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let v1 = reflection().build_v1().expect("the descriptors are built in");
    let v1alpha = reflection().build_v1alpha().expect("the descriptors are built in");
    services.extend([
        named(tunnel),
        named(health.max_decoding_message_size(SMALL_MESSAGE)),
        named(v1.max_decoding_message_size(SMALL_MESSAGE)),
        named(v1alpha.max_decoding_message_size(SMALL_MESSAGE)),
    ]);
    Door::from_fn(move |request| {
        let kind = request.headers().get(header::CONTENT_TYPE);
        let is_grpc = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
        let asked = is_grpc.then(|| request.uri().path().split('/').nth(1)).flatten();
        let service = services.iter().find(|(name, _)| Some(*name) == asked);
        service.map_or(&door, |(_, service)| service).send(request)
    })
}

pub(super) fn named<S>(service: S) -> (&'static str, Door)
where
    S: Service<
            Request<Body>,
            Response = http::Response<tonic::body::Body>,
            Error = std::convert::Infallible,
        >,
    S: tonic::server::NamedService + Clone + Send + Sync + 'static,
    S::Future: Send,
{
    let door = Door::from_fn(move |request| {
        let answered = service.clone().oneshot(request.map(large::bounded));
        async move {
            let Ok(response) = answered.await;
            Ok::<Response, Error>(response.map(|body| boxed(body, reply_cut)))
        }
    });
    (S::NAME, door)
}

struct ToDoor(Door);

#[tonic::async_trait]
impl Tunnel for ToDoor {
    type ForwardStream = BoxStream<'static, Result<ResponseFrame, Status>>;

    async fn forward(
        &self,
        call: tonic::Request<Streaming<RequestFrame>>,
    ) -> Result<tonic::Response<Self::ForwardStream>, Status> {
        let arrival = Arrival::now();
        let (metadata, _, frames) = call.into_parts();
        let opened = tokio::time::timeout(OPEN_WITHIN, frames::receive(frames, request_cut)).await;
        let (open, body) =
            opened.map_err(|_| Status::deadline_exceeded("no `open` frame came"))??;
        let mut request = request_of(open, body).ok_or_else(|| {
            Status::invalid_argument("`open` needs a valid method, path and headers")
        })?;
        arrival.note_in(request.extensions_mut());
        if let Some(key) = metadata.into_headers().remove(header::AUTHORIZATION) {
            request.headers_mut().insert(header::AUTHORIZATION, key);
        }
        let (head, body) =
            self.0.send(request).await.unwrap_or_else(Error::into_response).into_parts();
        let mut headers = head.headers;
        if let Some(len) = http_body::Body::size_hint(&body).exact() {
            headers.insert(header::CONTENT_LENGTH, len.into());
        }
        let open = ResponseOpen {
            status: head.status.as_u16().into(),
            headers: frames::to_proto(&headers),
        };
        let frames = frames::send(open, body).map_err(|error| Status::aborted(error.message));
        Ok(tonic::Response::new(frames.boxed()))
    }
}

fn request_of(open: RequestOpen, body: Body) -> Option<Request<Body>> {
    let mut request = Request::new(body);
    *request.method_mut() = open.method.parse().ok()?;
    *request.uri_mut() = open.path.parse().ok()?;
    *request.headers_mut() = frames::from_proto(open.headers)?;
    Some(request)
}
