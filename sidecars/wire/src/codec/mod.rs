//! One codec for each API, around the one [`form`](crate::form).
//!
//! Each API's folder has the same four files: `request_in` and `reply_out` face the agent, and
//! `request_out` and `reply_in` face the upstream. The files beside them hold what they share.

mod chat;
mod decoder;
mod failure;
mod messages;
mod names;
mod parts;
mod piece;
mod quirks;
mod reader;
mod references;
mod responder;
mod responses;
mod restorer;
mod sequencer;
mod settings;
mod shared_out;
mod standby;
mod stored;
mod usage;

use bytes::Bytes;

pub use chat::request_out::{chat_messages, chat_tools};
pub use decoder::Decoder;
pub use failure::{
    CONTEXT_OVERFLOW, context_overflow, faults_token_limit, most_output_tokens, upstream_error,
};
pub use names::mint_id;
pub use quirks::Engine;
pub use reader::{Reader, Recorded, decode_reply};
pub use references::resolve_references;
pub use responder::{KEEP_ALIVE, Responder};
pub use restorer::Restorer;
pub use standby::stand_by;
pub use usage::usage_of;

use crate::form::{Conversation, Losses};
use crate::{Api, Call, Error, Request, json};

/// Reads a request for a reply, and refuses one that the form cannot hold faithfully.
pub fn accept(api: Api, request: &Request) -> Result<(Conversation, Responder), Error> {
    let mut conversation = decode(api, request)?;
    conversation.losses.check()?;
    let keeper = stored::recall(&mut conversation, Call::of(request))?;
    if conversation.messages.is_empty() {
        let field = if api == Api::Responses { "input" } else { "messages" };
        return Err(Error::bad_request("invalid_request", format!("`{field}` holds no message")));
    }
    let responder = Responder::new(api, &conversation, keeper);
    Ok((conversation, responder))
}

/// Reads a request with its session's [`Decoder`].
pub fn decode(api: Api, request: &Request) -> Result<Conversation, Error> {
    match Call::of(request) {
        Some(call) => call.with_state(|decoder: &mut Decoder| decoder.decode(api, request.body())),
        None => Decoder::default().decode(api, request.body()),
    }
}

/// The body that asks `engine` for the reply to `conversation`. Adds to `losses` what it leaves out.
pub fn encode(api: Api, engine: Engine, conversation: &Conversation, losses: &mut Losses) -> Bytes {
    let write = match api {
        Api::Chat => chat::request_out::write,
        Api::Messages => messages::request_out::write,
        Api::Responses => responses::request_out::write,
    };
    let room = conversation.estimated_tokens() as usize * 4 + conversation.messages.len() * 128;
    let mut body = Vec::with_capacity(room + 4096);
    json::object(&mut body, |body| {
        body.maybe("model", conversation.model.as_ref());
        write(body, conversation, engine.quirks(), losses);
        // Messages refuses to be told how to sample while it thinks.
        let fixed = api == Api::Messages && messages::request_out::thinks(conversation);
        let sampling = &conversation.sampling;
        for (name, value) in [("temperature", sampling.temperature), ("top_p", sampling.top_p)] {
            match value {
                Some(_) if fixed => losses.drop(name),
                _ => _ = body.maybe(name, value),
            }
        }
        body.maybe("stream", conversation.stream.then_some(true));
        for (name, value) in &conversation.extra {
            if !fixed && engine.quirks().takes(api, name) {
                body.field(name, value);
            } else {
                losses.drop(name);
            }
        }
    });
    // Servers refuse them, and the agent would send the same history again for ever.
    if json::replace_lone_surrogates(&mut body) {
        losses.drop("half a character");
    }
    body.into()
}
