//! Lets a client finish sending a body that was refused, so that it gets to read the refusal.
//!
//! Most HTTP/1 clients send all before they read, and would see only a broken pipe.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use rollway_wire::body::MAX_BYTES;
use tokio::time::timeout;

const LONGEST: Duration = Duration::from_secs(5);
const SILENCE: Duration = Duration::from_secs(1);

/// None once the body has ended.
pub(super) struct Linger(pub Option<Incoming>);

impl Body for Linger {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(body) = &mut self.0 else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(cx));
        self.0.take_if(|_| !matches!(frame, Some(Ok(_))));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

impl Drop for Linger {
    fn drop(&mut self) {
        let Some(mut body) = self.0.take().filter(|body| !body.is_end_stream()) else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let discard = async move {
            let mut discarded = 0;
            while discarded < 2 * MAX_BYTES
                && let Ok(Some(Ok(frame))) = timeout(SILENCE, body.frame()).await
            {
                discarded += frame.data_ref().map_or(0, Bytes::len);
            }
        };
        runtime.spawn(async { timeout(LONGEST, discard).await });
    }
}
