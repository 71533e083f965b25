//! Keeps a stream alive until its reply, which is relayed and not translated, can start.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use serde::Deserialize;

use super::responder::{KEEP_ALIVE, Responder, event_stream};
use super::upstream_error;
use crate::form::{Conversation, Text};
use crate::{Api, Body, Error, Reply, Response, body, sse};

#[derive(Deserialize)]
struct Asked {
    stream: bool,
    model: Option<Text>,
}

/// Answers a `request` for a stream at once, with keep-alives and then the bytes of `reply`.
/// A refusal becomes the stream's last event. Any other request just waits for `reply`.
pub fn stand_by(api: Api, request: &[u8], reply: Reply) -> Reply {
    let Ok(Asked { stream: true, model }) = serde_json::from_slice(request) else { return reply };
    let mut writer =
        Responder::new(api, &Conversation { model, ..Default::default() }, None).writer;
    // The SDKs take a ping before `message_start`, but nothing before `response.created`.
    if api == Api::Responses {
        writer.start();
    }
    writer.keep_alive();
    let first = Bytes::from(std::mem::take(writer.out()));
    let rest = stream::unfold(Some((writer, Box::pin(events_of(reply)))), |waiting| async {
        let (mut writer, mut events) = waiting?;
        let replied = tokio::time::timeout(KEEP_ALIVE, &mut events).await;
        let waits_on = replied.is_err();
        match replied {
            Ok(Ok(events)) => return Some((events, None)),
            Ok(Err(error)) => writer.fail(&error),
            Err(_) => writer.keep_alive(),
        }
        let written = body::full(std::mem::take(writer.out()));
        Some((written, waits_on.then_some((writer, events))))
    });
    let bodies = stream::iter([body::full(first)]).chain(rest);
    let chunks = bodies.map(|body| Ok::<_, Error>(body.into_data_stream())).try_flatten();
    Box::pin(std::future::ready(Ok::<Response, _>(event_stream(body::stream(chunks)))))
}

async fn events_of(reply: Reply) -> Result<Body, Error> {
    let (head, body) = reply.await?.into_parts();
    if !head.status.is_success() {
        return Err(upstream_error(Some(head.status), &body::collect(body).await?));
    }
    if !sse::is_stream(&head.headers) {
        let message = "the upstream did not answer with a stream; ask for a whole reply";
        return Err(Error::bad_gateway("malformed_reply", message));
    }
    Ok(body)
}
