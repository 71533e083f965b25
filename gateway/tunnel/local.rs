//! The loopback side of a tunnel, where an agent calls with its placeholder key.

use http::StatusCode;
use rollway_wire::Error;

use crate::net::{Door, headers};
use crate::secret::presented;

/// Passes calls on to `gateway`. With a placeholder, only those that bring it: others on this
/// machine can reach the port too.
pub fn agent_door(gateway: Door, placeholder: Option<String>) -> Door {
    Door::from_fn(move |mut request| {
        let brings = |wanted: &String| {
            presented(request.headers())
                .any(|key| subtle::ConstantTimeEq::ct_eq(key, wanted.as_bytes()).into())
        };
        if !placeholder.as_ref().is_none_or(brings) {
            let message =
                "wrong key: use the one that rollway put in OPENAI_API_KEY and ANTHROPIC_API_KEY";
            let refusal = Error::new(StatusCode::UNAUTHORIZED, "wrong_placeholder", message);
            return Box::pin(std::future::ready(Err(refusal))) as rollway_wire::Reply;
        }
        // The gateway would refuse these too, but they may not fit in a frame.
        if let Err(refusal) = headers::check_size(request.uri(), request.headers()) {
            return Box::pin(std::future::ready(Err(refusal)));
        }
        let length = request.headers().get(http::header::CONTENT_LENGTH).cloned();
        headers::clean_request(request.headers_mut());
        // The gateway refuses an oversized body by this, before it is sent.
        request.headers_mut().extend(length.map(|length| (http::header::CONTENT_LENGTH, length)));
        gateway.send(request)
    })
}
