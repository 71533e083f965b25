//! JSON that is read in place and written by copying: a string is never unescaped on its way.

mod cursor;
mod mend;
mod node;
mod text;
mod write;

pub(crate) use cursor::Cursor;
pub(crate) use mend::{Quotes, object_begun_in, replace_lone_surrogates};
pub(crate) use node::{Doc, Invalid, Node, Object, Parsed};
pub use text::{Json, Text};
pub(crate) use write::{Joined, ListWriter, ObjectWriter, built, list, object};
