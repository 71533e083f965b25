//! A bound socket, and the hosts that it answers for.

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream};
use tokio_rustls::TlsAcceptor;

use super::guard::Guard;
use super::host::Host;
use super::{Io, tls};

/// Thousands of sandboxes may connect at once. The kernel caps this at `somaxconn`.
const BACKLOG: u32 = 16384;

/// `HOST:PORT`, a bare port on loopback, or `unix:PATH`.
#[derive(Clone, Debug)]
pub struct Address(pub(crate) Place);

#[derive(Clone, Debug)]
pub(crate) enum Place {
    Tcp(Host, u16),
    Unix(PathBuf),
}

impl Address {
    /// On 127.0.0.1. Port 0 picks a free one.
    pub fn loopback(port: u16) -> Self {
        Self(Place::Tcp(Host::Ip([127, 0, 0, 1].into()), port))
    }

    /// Reads a URL that has no path, and says whether it asks for TLS.
    pub(crate) fn of_url(url: &str) -> anyhow::Result<(Self, bool)> {
        if url.starts_with("unix:") {
            return Ok((url.parse()?, false));
        }
        let parse = || {
            let (scheme, rest) = url.trim().split_once("://")?;
            let tls = scheme.eq_ignore_ascii_case("https");
            let (host, port) = Host::with_port(rest.trim_end_matches('/'))?;
            let place = Place::Tcp(host, port.unwrap_or(if tls { 443 } else { 80 }));
            (tls || scheme.eq_ignore_ascii_case("http")).then_some((Self(place), tls))
        };
        parse().with_context(|| {
            format!("{url:?} is not http://HOST:PORT, https://HOST:PORT or unix:PATH")
        })
    }
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        if let Some(path) = text.strip_prefix("unix:") {
            return Ok(Self(Place::Unix(path.strip_prefix("//").unwrap_or(path).into())));
        }
        if let Ok(port) = text.parse() {
            return Ok(Self::loopback(port));
        }
        match Host::with_port(text.strip_prefix("http://").unwrap_or(text).trim_end_matches('/')) {
            Some((host, Some(port))) => Ok(Self(Place::Tcp(host, port))),
            _ => Err(anyhow!("write HOST:PORT, such as 127.0.0.1:7420, or unix:PATH")),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Tcp(host, port) => write!(f, "{host}:{port}"),
            Place::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// Checks `Host` and `Origin` on every request, unless told not to.
pub struct Listener {
    socket: Socket,
    pub(super) guard: Guard,
    pub(super) tls: Option<TlsAcceptor>,
}

enum Socket {
    Tcp(TcpListener, SocketAddr),
    Unix(UnixListener, PathBuf),
}

/// A connection that is not yet tied to a thread.
pub(super) enum Accepted {
    Tcp(std::net::TcpStream),
    Unix(std::os::unix::net::UnixStream),
}

impl Listener {
    pub async fn bind(address: &Address) -> anyhow::Result<Self> {
        let bound = match &address.0 {
            Place::Tcp(host, port) => bind_tcp(host, *port).await,
            Place::Unix(path) => bind_unix(path).await,
        };
        let (socket, guard) = bound.map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => anyhow!(
                "cannot listen on {address}: it is already in use; stop what holds it, or choose \
                 another address (port 0 picks a free one)"
            ),
            _ => anyhow!("cannot listen on {address}: {error}; choose another address"),
        })?;
        Ok(Self { socket, guard, tls: None })
    }

    /// Also answers for this name. `*` turns the `Host` and `Origin` checks off.
    pub fn allow_host(&mut self, name: &str) -> anyhow::Result<()> {
        if name == "*" {
            self.guard = Guard::OPEN;
            return Ok(());
        }
        let (host, _) = Host::with_port(name)
            .with_context(|| format!("{name:?} is not a host name, such as gateway.internal"))?;
        self.guard.allowed.push(host);
        Ok(())
    }

    /// Speaks TLS, with a certificate chain and its key from PEM files.
    pub fn use_tls(&mut self, certificate: &Path, key: &Path) -> anyhow::Result<()> {
        self.tls = Some(Arc::new(tls::server_config(certificate, key)?).into());
        Ok(())
    }

    /// The URL at which this machine reaches the listener.
    pub fn url(&self) -> String {
        match &self.socket {
            Socket::Unix(_, path) => format!("unix:{}", path.display()),
            Socket::Tcp(_, address) => {
                let scheme = if self.tls.is_some() { "https" } else { "http" };
                let host = match address.ip() {
                    ip if !ip.is_unspecified() => ip,
                    ip if ip.is_ipv4() => std::net::Ipv4Addr::LOCALHOST.into(),
                    _ => std::net::Ipv6Addr::LOCALHOST.into(),
                };
                format!("{scheme}://{}", SocketAddr::new(host, address.port()))
            }
        }
    }

    pub(super) async fn accept(&self) -> io::Result<Accepted> {
        Ok(match &self.socket {
            Socket::Tcp(socket, _) => Accepted::Tcp(socket.accept().await?.0.into_std()?),
            Socket::Unix(socket, _) => Accepted::Unix(socket.accept().await?.0.into_std()?),
        })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            let _ = std::fs::remove_file(path);
        }
    }
}

impl Accepted {
    /// Ties the connection to the current thread's runtime.
    pub fn into_io(self) -> io::Result<Box<dyn Io>> {
        Ok(match self {
            Self::Tcp(stream) => {
                stream.set_nodelay(true)?;
                Box::new(TcpStream::from_std(stream)?)
            }
            Self::Unix(stream) => Box::new(UnixStream::from_std(stream)?),
        })
    }
}

async fn bind_tcp(host: &Host, port: u16) -> io::Result<(Socket, Guard)> {
    // A name is resolved once, so the hosts allowed come from the very address that is bound.
    let address = *host.resolve(port).await?.first().ok_or(io::ErrorKind::NotFound)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let listener = socket.listen(BACKLOG)?;
    let address = listener.local_addr()?;
    let guard = Guard { bound: Some(address.ip()), allowed: vec![host.clone()] };
    Ok((Socket::Tcp(listener, address), guard))
}

async fn bind_unix(path: &Path) -> io::Result<(Socket, Guard)> {
    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    let refuses = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    // A process that was killed leaves its socket's file behind.
    if is_socket && UnixStream::connect(path).await.is_err_and(refuses) {
        std::fs::remove_file(path)?;
    }
    Ok((Socket::Unix(UnixListener::bind(path)?, std::path::absolute(path)?), Guard::OPEN))
}
