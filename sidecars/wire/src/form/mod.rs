//! The one form of a conversation and of a reply, whatever API they came in.
//!
//! A sidecar that answers calls needs two things:
//!
//! ```text
//! let (conversation, responder) = form::accept(api, &request)?;
//! responder.respond(events).await   // events: impl Stream<Item = Result<Event, Error>>
//! ```
//!
//! `accept` decodes only the messages that are new in the session. The others are shared with the
//! earlier conversations, so comparing two of them with `==` reads no text that they share.

mod conversation;
mod event;
mod message;

pub use conversation::{
    Conversation, Format, Losses, Reasoning, Sampling, Tool, ToolChoice, ToolKind,
};
pub use event::{Answer, Event, Finish, Usage};
pub use message::{Media, MediaKind, Message, Part, Role, Source, ToolCall, plain_roles};

pub use crate::codec::{
    CONTEXT_OVERFLOW, Decoder, Engine, KEEP_ALIVE, Reader, Recorded, Responder, Restorer, accept,
    chat_messages, chat_tools, context_overflow, decode, decode_reply, encode, faults_token_limit,
    mint_id, most_output_tokens, resolve_references, stand_by, upstream_error, usage_of,
};
pub use crate::json::{Json, Text};
