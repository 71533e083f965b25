//! A response's body, as hyper gets it.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use rollway_wire::{Body, Error};

use super::sleeper::Sleeper;

pub(super) struct Outgoing {
    body: Body,
    /// None for a body that is whole.
    sleeper: Option<Sleeper>,
    error: Option<Error>,
}

impl Outgoing {
    pub fn new(body: Body) -> Self {
        Self { sleeper: body.size_hint().exact().is_none().then(Sleeper::new), body, error: None }
    }
}

impl http_body::Body for Outgoing {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { body, sleeper, error } = &mut *self;
        if let Some(error) = error.take() {
            return Poll::Ready(Some(Err(error)));
        }
        let frame = ready!(match sleeper {
            Some(sleeper) => sleeper.poll(cx, |cx| Pin::new(body).poll_frame(cx)),
            None => Pin::new(body).poll_frame(cx),
        });
        let Some(Err(failure)) = frame else { return Poll::Ready(frame) };
        // hyper drops what it has buffered when a body fails. One pause lets that be sent first.
        *error = Some(failure);
        let _ = pin!(tokio::task::yield_now()).poll(cx);
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        self.error.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
