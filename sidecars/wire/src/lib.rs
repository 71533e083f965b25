//! What the gateway and every sidecar share: the shape of a hop, and the model APIs.

mod api;
pub mod aside;
pub mod body;
mod call;
mod codec;
mod ending;
mod error;
pub mod form;
mod hop;
mod json;
pub mod nesting;
mod per_session;
pub mod set;
pub mod sse;
pub mod turn;
mod watch;

pub use api::Api;
pub use body::Body;
pub use call::{
    Attempt, Call, Fields, Interruptible, Memory, Mode, Note, Remarks, Session, SessionState,
    Settled, WeightVersion,
};
pub use ending::{Ending, StreamWatch};
pub use error::Error;
pub use hop::{Handler, Hop, Reply, Request, Response};
pub use per_session::{PerSession, session_id};
pub use watch::ReplyWatch;
