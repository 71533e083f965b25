//! Keeps a stream alive until its reply, which is relayed and not translated, can start.

use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use serde::Deserialize;

use super::responder::{KEEP_ALIVE, Responder, event_stream};
use super::upstream_error;
use crate::form::Conversation;
use crate::{Api, Body, Error, Reply, body, sse};

#[derive(Deserialize)]
struct Asked {
    stream: bool,
}

/// Answers a `request` for a stream at once, with keep-alives and then the bytes of `reply`.
/// A refusal becomes the stream's last event. Any other request just waits for `reply`.
pub fn stand_by(api: Api, is_codex: bool, request: &[u8], reply: Reply) -> Reply {
    let Ok(Asked { stream: true }) = serde_json::from_slice(request) else { return reply };
    let ping = match api {
        Api::Messages => "event: ping\ndata: {\"type\":\"ping\"}\n\n",
        // Codex's idle timer ignores comments, and OpenAI's SDK takes no event before the first.
        Api::Responses if is_codex => "event: keepalive\ndata: {\"type\":\"keepalive\"}\n\n",
        _ => ": keep-alive\n\n",
    };
    let rest = stream::unfold(Some(Box::pin(events_of(reply))), move |waiting| async move {
        let mut events = waiting?;
        Some(match tokio::time::timeout(KEEP_ALIVE, &mut events).await {
            Ok(events) => (events.unwrap_or_else(|error| failure(api, &error)), None),
            Err(_) => (body::full(ping), Some(events)),
        })
    });
    let bodies = stream::iter([body::full(ping)]).chain(rest);
    let response = event_stream(body::stream(bodies.flat_map(BodyExt::into_data_stream)));
    Box::pin(std::future::ready(Ok(response)))
}

/// Codex tells a full context from other failures only by the API's own event.
fn failure(api: Api, error: &Error) -> Body {
    let mut writer = Responder::new(api, &Conversation::default(), None).writer;
    writer.fail(error);
    body::full(std::mem::take(writer.out()))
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
