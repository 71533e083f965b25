//! Trajectories in the formats that other programs read.

mod columns;
mod schema;
pub mod sft;
mod writers;

pub use self::schema::Row;
pub use self::writers::{ParquetWriter, arrow_stream};
