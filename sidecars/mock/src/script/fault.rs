//! Faults of the connection, which happen below the API: a cut has no error event, and a stall has
//! no keep-alive.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use futures_util::{Stream, StreamExt, future, stream};
use http_body_util::BodyExt;
use rollway_wire::form::{Event, Responder};
use rollway_wire::{Error, Response, body};

#[derive(Clone, Copy)]
pub enum Fault {
    Cut,
    /// For this long, or until the caller hangs up.
    Stall(Option<Duration>),
}

/// The response to `events`, with `fault` after the first `at` of them.
pub async fn respond(
    responder: Responder,
    events: impl Stream<Item = Result<Event, Error>> + Send + 'static,
    streams: bool,
    at: usize,
    fault: Fault,
) -> Response {
    if matches!(fault, Fault::Cut) && !streams {
        let (head, whole) = responder.respond(events).await.into_parts();
        let half = body::collect(whole).await.map(|whole| whole.slice(..whole.len() / 2));
        return Response::from_parts(head, body::cut(stream::iter([half]), cut()));
    }
    let halted = Arc::new(AtomicBool::new(false));
    let flag = halted.clone();
    let events = events.enumerate().then(move |(number, event)| {
        let halted = flag.clone();
        async move {
            if number == at {
                halted.store(true, Relaxed);
                match fault {
                    Fault::Stall(Some(length)) => tokio::time::sleep(length).await,
                    _ => future::pending().await,
                }
                halted.store(false, Relaxed);
            }
            event
        }
    });
    let (head, whole) = responder.respond(events).await.into_parts();
    if !streams {
        return Response::from_parts(head, whole);
    }
    let mut chunks = whole.into_data_stream();
    let cuts = matches!(fault, Fault::Cut);
    let heard = stream::poll_fn(move |context| {
        loop {
            let was_halted = halted.load(Relaxed);
            match (chunks.poll_next_unpin(context), halted.load(Relaxed)) {
                (Poll::Pending, true) if cuts => return Poll::Ready(None),
                (Poll::Ready(Some(_keep_alive)), true) if was_halted => {}
                (polled, _) => return polled,
            }
        }
    });
    Response::from_parts(head, if cuts { body::cut(heard, cut()) } else { body::stream(heard) })
}

fn cut() -> Error {
    Error::bad_gateway("reply_cut", "the mock's script cut the reply off").retryable()
}
