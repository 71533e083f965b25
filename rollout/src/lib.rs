//! Sessions, the store and the views of a trajectory.

mod call;
mod rope;

pub use call::{Call, Outcome, Reply};
pub use rope::Rope;
