//! JSON that is read in place and written by copying: a string is never unescaped on its way.

mod node;
mod text;
mod write;

pub(crate) use node::{Doc, Invalid, Node, Object, Parsed};
pub use text::{Json, Text};
pub(crate) use write::{Joined, ListWriter, ObjectWriter, built, list, object};
