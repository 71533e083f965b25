//! Bounds the memory of large gRPC messages, which are held whole before any key is read.
//!
//! A tunnel sends only small ones, so a client that takes all the room here starves no tunnel.

use futures_util::StreamExt;
use http::StatusCode;
use http_body_util::BodyExt;
use rollway_wire::{Body, Error, body};
use tokio::sync::{Semaphore, SemaphorePermit};

/// What gRPC libraries allow by default.
pub(super) const MAX_MESSAGE: usize = 4 << 20;
pub(super) const SMALL_MESSAGE: usize = 128 << 10;
const PREFIX: usize = 5;

static ROOM: Semaphore = Semaphore::const_new(16 * MAX_MESSAGE);

/// Follows the length prefixes of a stream of messages.
#[derive(Default)]
struct Messages {
    prefix: Vec<u8>,
    unread: usize,
    room: Option<SemaphorePermit<'static>>,
}

impl Messages {
    fn pass(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            if self.unread > 0 {
                let read = self.unread.min(bytes.len());
                (self.unread, bytes) = (self.unread - read, &bytes[read..]);
                self.room.take_if(|_| self.unread == 0);
                continue;
            }
            self.prefix.extend(bytes.split_off_first());
            if let Ok([_, length @ ..]) = <[u8; PREFIX]>::try_from(&self.prefix[..]) {
                let length = u32::from_be_bytes(length);
                self.prefix.clear();
                self.unread = length as usize;
                // A message over the limit is left for tonic to refuse by name.
                if (SMALL_MESSAGE + 1..=MAX_MESSAGE).contains(&self.unread) {
                    self.room = Some(ROOM.try_acquire_many(length).map_err(|_| no_room())?);
                }
            }
        }
        Ok(())
    }
}

fn no_room() -> Error {
    let message = "too many large messages are arriving at once; send chunks of 64 KiB";
    Error::new(StatusCode::TOO_MANY_REQUESTS, "too_many_bytes", message)
}

pub(super) fn bounded(messages: Body) -> Body {
    let mut seen = Messages::default();
    body::stream(messages.into_data_stream().map(move |chunk| {
        let chunk = chunk?;
        seen.pass(&chunk).map(|()| chunk)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begun(length: usize) -> Result<Messages, Error> {
        let mut messages = Messages::default();
        messages.pass(&[0, 0, 0, 0, 1, 7, 0])?;
        messages.pass(&(length as u32).to_be_bytes()).map(|()| messages)
    }

    #[test]
    fn unfinished_large_messages_share_one_room_and_small_ones_need_none() {
        let mut unfinished: Vec<_> = (0..16).map(|_| begun(MAX_MESSAGE).unwrap()).collect();
        assert!(begun(SMALL_MESSAGE + 1).is_err() && begun(SMALL_MESSAGE).is_ok());
        unfinished[0].pass(&vec![0; MAX_MESSAGE]).unwrap();
        assert!(begun(MAX_MESSAGE).is_ok());
    }
}
