//! A connection's reads and writes: their sizes, and an end to a peer that is silent or not reading.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, Take};
use tokio::time::Sleep;

use super::Io;

/// The longest that a peer may take over a request's head, or keep a write waiting.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);
/// The HTTP/2 preface. From here on, the protocol's own timers apply.
const GREETING: usize = 24;
/// hyper doubles a buffer that a read fills, and a connection keeps it for as long as it lives.
const MAX_READ: u64 = (64 << 10) - 1;
/// Up to this size, a copy and `send` cost less than `writev`.
const SMALL_WRITE: usize = 1024;

pub(super) struct StallGuard {
    io: Take<Box<dyn Io>>,
    greeting: Option<(usize, Pin<Box<Sleep>>)>,
    blocked_write: Option<Pin<Box<Sleep>>>,
}

fn timer() -> Pin<Box<Sleep>> {
    Box::pin(tokio::time::sleep(PATIENCE))
}

impl StallGuard {
    pub fn new(io: Box<dyn Io>) -> Self {
        Self { io: io.take(0), greeting: Some((0, timer())), blocked_write: None }
    }
}

impl AsyncRead for StallGuard {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        self.io.set_limit(MAX_READ);
        let read = Pin::new(&mut self.io).poll_read(cx, buffer);
        if let Some((seen, deadline)) = &mut self.greeting {
            *seen += buffer.filled().len() - before;
            if *seen >= GREETING {
                self.greeting = None;
            } else if read.is_pending() {
                ready!(deadline.as_mut().poll(cx));
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
        }
        read
    }
}

impl AsyncWrite for StallGuard {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let mut gathered = io::Cursor::new([0; SMALL_WRITE]);
        let written = if slices.iter().map(|slice| slice.len()).sum::<usize>() <= SMALL_WRITE {
            let len = io::Write::write_vectored(&mut gathered, slices)?;
            Pin::new(self.io.get_mut()).poll_write(cx, &gathered.get_ref()[..len])
        } else {
            Pin::new(self.io.get_mut()).poll_write_vectored(cx, slices)
        };
        if written.is_ready() {
            self.blocked_write = None;
            return written;
        }
        ready!(self.blocked_write.get_or_insert_with(timer).as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        self.io.get_ref().is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(self.io.get_mut()).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(self.io.get_mut()).poll_shutdown(cx)
    }
}
