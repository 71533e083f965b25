//! Tells Forward where any reply ends and how, so that its end is held back until it is stored.

use bytes::Bytes;
use http::{header, response};

use crate::sse::{self, Framer};
use crate::{Ending, Error, StreamWatch, ending};

pub struct ReplyWatch {
    /// None on a path that is not a model's.
    stream: Option<StreamWatch>,
    shape: Shape,
    /// By its status, or by being a web page where a model should be.
    failed: bool,
}

enum Shape {
    /// A model's reply that is not labelled as events. Small servers often label nothing.
    Unseen,
    Events(Framer),
    /// With the chunk that may be its last.
    Document(Bytes),
    Opaque,
}

impl ReplyWatch {
    pub fn new(path: &str) -> Self {
        Self { stream: StreamWatch::of_path(path), shape: Shape::Opaque, failed: false }
    }

    pub fn head(&mut self, head: &response::Parts) {
        let is_page = head
            .headers
            .get(header::CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
        self.failed = !head.status.is_success();
        self.shape = match &self.stream {
            Some(_) if !self.failed && sse::is_stream(&head.headers) => {
                Shape::Events(Framer::default())
            }
            Some(_) if !self.failed => Shape::Unseen,
            _ => Shape::Opaque,
        };
        self.failed |= is_page && self.stream.is_some();
    }

    /// The watch on the reply's events, if it is made of them.
    pub fn events(&self) -> Option<&StreamWatch> {
        self.stream.as_ref().filter(|_| matches!(self.shape, Shape::Events(_)))
    }

    /// The bytes that can go to the agent now, and the ending if they are the last.
    pub fn push(&mut self, chunk: Bytes) -> Result<(Bytes, Option<Ending>), Error> {
        self.recognise(&chunk);
        Ok(match (&mut self.shape, &mut self.stream) {
            (Shape::Events(framer), Some(stream)) => {
                let batch = framer.push(chunk)?;
                let ending = stream.see(&batch);
                (batch, ending)
            }
            (Shape::Document(held), _) => {
                let mut ready =
                    if held.is_empty() { chunk } else { [&held[..], &chunk].concat().into() };
                let text = ready.trim_ascii_end();
                *held = ready.split_off(text.strip_suffix(b"}").map_or(ready.len(), <[u8]>::len));
                (ready, None)
            }
            _ => (chunk, None),
        })
    }

    /// At the body's end, after `handed`: the last bytes and the ending. None if it broke off.
    pub fn close(&mut self, handed: &[u8]) -> Option<(Bytes, Ending)> {
        let rest = match &mut self.shape {
            Shape::Events(framer) => framer.finish(),
            Shape::Document(held) => std::mem::take(held),
            _ => Bytes::new(),
        };
        let ending = self.ending(&rest, &[handed, &rest].concat(), true)?;
        Some((rest, ending))
    }

    /// The ending of a reply that came whole, in the length that it promised.
    pub fn judge(&mut self, whole: &[u8]) -> Option<Ending> {
        self.recognise(whole);
        self.ending(whole, whole, !whole.trim_ascii_end().ends_with(b"}"))
    }

    fn ending(&mut self, unseen: &[u8], whole: &[u8], maybe_partial: bool) -> Option<Ending> {
        match (&self.shape, &mut self.stream) {
            (Shape::Events(_), Some(stream)) => {
                stream.see(unseen).or_else(|| stream.at_close(whole))
            }
            (Shape::Document(_), _) => ending::of_document(whole, maybe_partial),
            (Shape::Opaque, _) if !self.failed => Some(Ending::Complete),
            _ => Some(Ending::Failed),
        }
    }

    fn recognise(&mut self, first: &[u8]) {
        let start = first.trim_ascii_start();
        if matches!(self.shape, Shape::Unseen) && !start.is_empty() {
            self.shape = match start {
                [b'{', ..] => Shape::Document(Bytes::new()),
                _ if start.starts_with(b"data:") || start.starts_with(b"event:") => {
                    Shape::Events(Framer::default())
                }
                _ => Shape::Opaque,
            };
        }
    }
}
