//! An upstream's reply on its way in: decoded, free of secrets, and cut when it falls silent.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header;
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use rollway_wire::{Body, Error, Response, StreamWatch, body, sse};
use tokio::time::{Instant, Sleep};

use super::pool::Lease;
use crate::net::{encoding, headers, reply_cut};
use crate::secret::{self, Redactor, Text};

/// How long a connection is kept for the end of its HTTP body, after the API's last event.
const LINGER: Duration = Duration::from_millis(500);

pub(super) async fn receive(
    response: Response,
    path: &str,
    lease: Lease,
    silence: Duration,
) -> Result<Response, Error> {
    let (mut head, body) = response.into_parts();
    headers::clean_response(&mut head.headers);
    secret::redact_headers(&mut head.headers);
    head.version = http::Version::HTTP_11;
    // The status line's own wording is in here, and could echo anything.
    head.extensions.clear();
    let body = encoding::decode(&mut head.headers, body, reply_cut)
        .map_err(|error| reply_cut(error.message))?;

    let text = if head.status.is_success() { Text::Content } else { Text::Diagnostic };
    let is_json = head
        .headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
    // Part of a JSON document is of no use, and whole it can keep a content-length.
    let whole = body.size_hint().exact().is_some_and(|len| is_json || len == 0);
    let body = Inbound {
        body: Some(body),
        redactor: Redactor::new(text),
        watch: StreamWatch::of_path(path).filter(|_| sse::is_stream(&head.headers)),
        last: Bytes::new(),
        silence,
        heard_at: Instant::now(),
        timer: None,
        _lease: lease,
    };
    let body = body.boxed_unsync();
    Ok(Response::from_parts(
        head,
        if whole { body::full(body::collect(body).await?) } else { body },
    ))
}

struct Inbound {
    /// None once it has ended.
    body: Option<Body>,
    redactor: Redactor,
    watch: Option<StreamWatch>,
    last: Bytes,
    silence: Duration,
    heard_at: Instant,
    timer: Option<Pin<Box<Sleep>>>,
    _lease: Lease,
}

impl Inbound {
    /// The timer is moved only when it fires, so a token costs no timer work.
    fn poll_silence(&mut self, cx: &mut Context) -> Poll<Error> {
        let deadline = self.heard_at + self.silence;
        let timer = self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        loop {
            ready!(timer.as_mut().poll(cx));
            if timer.deadline() >= deadline {
                let cause = format!(
                    "the upstream was silent for {:?}; silence_timeout_s sets the limit",
                    self.silence
                );
                return Poll::Ready(reply_cut(cause));
            }
            timer.as_mut().reset(deadline);
        }
    }
}

impl http_body::Body for Inbound {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let chunk = match Pin::new(body).poll_frame(cx) {
            Poll::Pending => return self.poll_silence(cx).map(|error| Some(Err(error))),
            Poll::Ready(Some(frame)) => {
                self.heard_at = Instant::now();
                self.last = frame?.into_data().unwrap_or_default();
                let chunk = self.last.clone();
                self.redactor.push(chunk)
            }
            Poll::Ready(None) => {
                self.body = None;
                let held = self.redactor.finish();
                if held.is_empty() {
                    return Poll::Ready(None);
                }
                held
            }
        };
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }
}

/// A reader that stops at the last event has not cancelled, so its connection is worth keeping.
impl Drop for Inbound {
    fn drop(&mut self) {
        let unfinished = self.body.take().filter(|body| !body.is_end_stream());
        if let (Some(mut body), Some(watch)) = (unfinished, &mut self.watch)
            && watch.see(&self.last).is_some()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let rest = async move { while let Some(Ok(_)) = body.frame().await {} };
            runtime.spawn(async { tokio::time::timeout(LINGER, rest).await });
        }
    }
}
