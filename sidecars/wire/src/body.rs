//! A streamed HTTP body. Dropping one cancels whatever produces it.

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};

use crate::Error;

/// An error in place of a chunk means that the body broke off.
pub type Body = UnsyncBoxBody<Bytes, Error>;

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub fn stream(chunks: impl Stream<Item = Result<Bytes, Error>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
}

/// A body that breaks off on purpose, after `chunks`.
pub fn cut(
    chunks: impl Stream<Item = Result<Bytes, Error>> + Send + 'static,
    error: Error,
) -> Body {
    let breaks = async {
        // A server drops what it has not yet written when a body fails, so it gets a moment.
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        Err(error)
    };
    stream(futures_util::StreamExt::chain(chunks, futures_util::stream::once(breaks)))
}

/// The most that is held of one request or reply, after any content-encoding is undone.
pub const MAX_BYTES: usize = 64 << 20;

/// Reads a body to its end. One that arrives in a single chunk is not copied.
pub async fn collect(mut body: Body) -> Result<Bytes, Error> {
    let mut chunks = Vec::new();
    let mut total = 0;
    loop {
        let promised = http_body::Body::size_hint(&body).lower();
        if promised.saturating_add(total as u64) > MAX_BYTES as u64 {
            return Err(Error::too_large());
        }
        let Some(frame) = body.frame().await else { break };
        if let Ok(chunk) = frame?.into_data() {
            total += chunk.len();
            match chunks.last_mut() {
                // A trickle of tiny chunks must not pin a read buffer each.
                Some(last) if chunk.len() < 4096 => *last = append(std::mem::take(last), &chunk),
                _ => chunks.push(chunk),
            }
        }
    }
    Ok(if chunks.len() == 1 { chunks.remove(0) } else { chunks.concat().into() })
}

fn append(head: Bytes, tail: &[u8]) -> Bytes {
    let mut joined = bytes::BytesMut::from(head);
    joined.extend_from_slice(tail);
    joined.freeze()
}
