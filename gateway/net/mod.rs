//! Sockets and HTTP servers, shared by the gateway and the tunnel.

#[cfg(feature = "gateway")]
pub mod encoding;
mod guard;
pub mod headers;
pub mod host;
mod linger;
mod listener;
mod outgoing;
mod server;
mod sleeper;
mod stall;
pub mod tls;

use std::error::Error as StdError;

use http_body_util::BodyExt;
use rollway_wire::{Body, Error, Hop};
use tokio::io::{AsyncRead, AsyncWrite};

pub(crate) use self::listener::Place;
pub use self::listener::{Address, Listener};
pub use self::server::Server;

/// Takes a request whose body is still arriving.
pub type Door = Hop<Body>;

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// HTTP/2 settings for both ends of a tunnel. The connection's window holds many full streams, so
/// that slow readers do not stall the others.
pub mod h2 {
    use std::time::Duration;

    pub const STREAM_WINDOW: u32 = 512 << 10;
    pub const CONNECTION_WINDOW: u32 = 256 << 20;
    pub const MAX_FRAME: u32 = 128 << 10;
    pub const PING_INTERVAL: Duration = Duration::from_secs(30);
    /// Long enough for a sandbox that is frozen or starved for a while.
    pub const PING_TIMEOUT: Duration = Duration::from_secs(120);
}

/// The innermost cause, which is the one that says what happened, and holds no URL.
pub fn root_cause(mut error: &(dyn StdError + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// Any HTTP body as a [`Body`], with `broke` naming its failure.
pub fn boxed<B>(body: B, broke: fn(String) -> Error) -> Body
where
    B: http_body::Body<Data = bytes::Bytes, Error: StdError + 'static> + Send + 'static,
{
    body.map_err(move |error| broke(root_cause(&error))).boxed_unsync()
}

pub const REPLY_CUT: &str = "reply_cut";
pub const REQUEST_CUT: &str = "request_cut";

pub fn reply_cut(cause: String) -> Error {
    Error::bad_gateway(REPLY_CUT, format!("the reply broke off: {cause}")).retryable()
}

pub fn request_cut(cause: String) -> Error {
    Error::bad_request(REQUEST_CUT, format!("the request broke off: {cause}"))
}
