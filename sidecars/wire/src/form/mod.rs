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

pub use conversation::{Conversation, Format, Losses, Reasoning, Sampling, Tool, ToolChoice};
pub use event::{Answer, Event, Finish, Usage};
pub use message::{Media, MediaKind, Message, Part, Role, Source, ToolCall, plain_roles};

pub use crate::json::{Json, Text};
