//! What commands print: for a person on a terminal, and JSON lines for anything else.

mod page;
mod sessions;
mod status;
mod summary;
mod transcript;
mod words;

use std::io::{self, IsTerminal, Write};

use http::Method;
use serde_json::Value;

use self::page::Page;
pub use self::summary::{Source, summary};
use super::client::{Client, escaped};
use super::process::print_line;

pub fn status(status: &Value) -> io::Result<()> {
    if !io::stdout().is_terminal() {
        return print_line(status);
    }
    Page::print(io::stdout(), |page| status::write(page, status))
}

/// One page of a listing.
pub fn sessions(sessions: &[Value]) -> io::Result<()> {
    if !io::stdout().is_terminal() {
        return sessions.iter().try_for_each(print_line);
    }
    Page::print(io::stdout(), |page| sessions::write(page, sessions))
}

/// Stdout, for trajectories as JSON lines. `id` names the one that will come, if only one will.
pub async fn trajectories(client: &Client, id: Option<&str>) -> Box<dyn Write + Send> {
    if !io::stdout().is_terminal() {
        return Box::new(io::stdout());
    }
    let mut session = None;
    if let Some(id) = id {
        // It has the counts. A trainer may just have acknowledged it, and then we do without.
        let path = format!("/sessions/{}", escaped(id));
        session = client.json(Method::GET, &path, &Value::Null).await.ok();
    }
    Box::new(Transcripts { line: Vec::new(), session })
}

struct Transcripts {
    line: Vec<u8>,
    session: Option<Value>,
}

impl Write for Transcripts {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(end) = memchr::memchr(b'\n', bytes) else {
            self.line.extend(bytes);
            return Ok(bytes.len());
        };
        self.line.extend(&bytes[..end]);
        let line = std::mem::take(&mut self.line);
        match serde_json::from_slice(&line) {
            Ok(trajectory) => Page::print(io::stdout(), |page| {
                transcript::write(page, &trajectory, self.session.as_ref());
            })?,
            // Only the `conversations` view has a transcript.
            Err(_) => print_line(String::from_utf8_lossy(&line))?,
        }
        Ok(end + 1)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
