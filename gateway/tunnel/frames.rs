//! Turns heads and bodies into frames and back, the same way in both directions.

use bytes::Bytes;
use futures_util::{Stream, stream};
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body_util::BodyExt;
use rollway_wire::{Body, Error, body};
use tonic::Streaming;

use super::proto::{self, request_frame, response_frame};

/// Far under gRPC's limit on a message, and small enough for streams to take turns.
const MAX_CHUNK: usize = 64 << 10;

pub(super) enum Piece<Open> {
    Open(Open),
    Chunk(Bytes),
    End,
}

pub(super) trait Frame: Send + 'static {
    type Open: Send;

    fn of(piece: Piece<Self::Open>) -> Self;
    /// None for a frame of a kind that this version does not know.
    fn piece(self) -> Option<Piece<Self::Open>>;
}

macro_rules! frame {
    ($message:ident, $kinds:ident, $open:ident) => {
        impl Frame for proto::$message {
            type Open = proto::$open;

            fn of(piece: Piece<Self::Open>) -> Self {
                let frame = match piece {
                    Piece::Open(open) => $kinds::Frame::Open(open),
                    Piece::Chunk(chunk) => $kinds::Frame::Chunk(chunk),
                    Piece::End => $kinds::Frame::End(proto::End {}),
                };
                Self { frame: Some(frame) }
            }

            fn piece(self) -> Option<Piece<Self::Open>> {
                Some(match self.frame? {
                    $kinds::Frame::Open(open) => Piece::Open(open),
                    $kinds::Frame::Chunk(chunk) => Piece::Chunk(chunk),
                    $kinds::Frame::End(_) => Piece::End,
                })
            }
        }
    };
}
frame!(RequestFrame, request_frame, RequestOpen);
frame!(ResponseFrame, response_frame, ResponseOpen);

/// Open, chunks and end. A body that breaks off gives its error in place of the end.
pub(super) fn send<F: Frame>(
    open: F::Open,
    body: Body,
) -> impl Stream<Item = Result<F, Error>> + Send {
    let rest = stream::try_unfold(Some((body, Bytes::new())), |state| async move {
        let Some((mut body, mut unsent)) = state else { return Ok(None) };
        while unsent.is_empty() {
            match body.frame().await.transpose()? {
                Some(frame) => unsent = frame.into_data().unwrap_or_default(),
                None => return Ok(Some((F::of(Piece::End), None))),
            }
        }
        let chunk = unsent.split_to(unsent.len().min(MAX_CHUNK));
        Ok(Some((F::of(Piece::Chunk(chunk)), Some((body, unsent)))))
    });
    stream::StreamExt::chain(stream::iter([Ok(F::of(Piece::Open(open)))]), rest)
}

/// Waits for the open frame. In the body, `broke` names a stream that stops short of its end.
pub(super) async fn receive<F: Frame>(
    mut frames: Streaming<F>,
    broke: fn(String) -> Error,
) -> Result<(F::Open, Body), tonic::Status> {
    let Some(Piece::Open(open)) = frames.message().await?.and_then(F::piece) else {
        return Err(tonic::Status::invalid_argument("the first frame must be `open`"));
    };
    let chunks = stream::try_unfold(frames, move |mut frames| async move {
        let frame = frames.message().await.map_err(|status| broke(status.message().into()))?;
        match frame.and_then(F::piece) {
            Some(Piece::Chunk(chunk)) => Ok(Some((chunk, frames))),
            Some(Piece::End) => Ok(None),
            _ => Err(broke("the tunnel expected a `chunk` or an `end` frame".into())),
        }
    });
    Ok((open, body::stream(chunks)))
}

pub(super) fn to_proto(headers: &HeaderMap) -> Vec<proto::Header> {
    let header = |(name, value): (&HeaderName, &HeaderValue)| proto::Header {
        name: name.as_str().into(),
        value: value.as_bytes().iter().copied().map(char::from).collect(),
    };
    headers.iter().map(header).collect()
}

pub(super) fn from_proto(headers: Vec<proto::Header>) -> Option<HeaderMap> {
    let mut map = HeaderMap::try_with_capacity(headers.len()).ok()?;
    for proto::Header { name, value } in headers {
        let value: Vec<u8> = value.chars().map(|c| c.try_into().ok()).collect::<Option<_>>()?;
        map.try_append(HeaderName::try_from(name).ok()?, value.try_into().ok()?).ok()?;
    }
    Some(map)
}
