//! Sessions, the store and the views of a trajectory.

mod call;
mod cursor;
mod delta;
mod error;
pub mod export;
mod rope;
mod session;
mod spool;
mod store;
pub mod view;

pub use call::{Call, Outcome, Reply};
pub use cursor::{ALL_QUEUES, Cursor};
pub use error::Error;
pub use rope::Rope;
pub use session::{Counts, DEFAULT_QUEUE, End, KeyHash, NewSession, Session, State};
pub use spool::Spool;
pub use store::{
    Backlog, Batch, CallNumber, Census, Draft, Due, Figures, Filter, LogWriter, Page, Pick, Store,
};
pub use view::{Trajectory, View};
