//! OpenAI Chat Completions.

pub mod details;
pub mod reply_in;
pub mod reply_out;
pub mod request_in;
pub mod request_out;
