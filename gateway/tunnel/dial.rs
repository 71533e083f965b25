//! Reaches a gateway, and waits for one that is restarting.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;

use crate::net::{Address, Io, Place, tls};
use crate::wait::Backoff;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Dialer {
    address: Address,
    tls: Option<TlsConnector>,
}

impl Dialer {
    pub fn new(url: &str, ca_file: Option<&Path>) -> anyhow::Result<Self> {
        let (address, secure) = Address::of_url(url)?;
        let config = secure.then(|| tls::client_config(ca_file)).transpose()?;
        Ok(Self { address, tls: config.map(|config| Arc::new(config).into()) })
    }

    pub fn http1_only(mut self) -> Self {
        self.tls = self.tls.map(|tls| {
            let mut config = rustls::ClientConfig::clone(tls.config());
            config.alpn_protocols.clear();
            Arc::new(config).into()
        });
        self
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The scheme and authority that requests name, which the gateway checks.
    pub fn origin(&self) -> String {
        match &self.address.0 {
            Place::Tcp(..) if self.tls.is_some() => format!("https://{}", self.address),
            Place::Tcp(..) => format!("http://{}", self.address),
            Place::Unix(_) => "http://localhost".into(),
        }
    }

    /// Keeps trying until `deadline`.
    pub async fn dial(&self, deadline: Instant) -> io::Result<Box<dyn Io>> {
        let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));
        loop {
            let dialled = timeout(CONNECT_TIMEOUT, self.dial_once()).await;
            match dialled.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
                // Waiting does not mend a bad certificate.
                Err(error)
                    if error.kind() != io::ErrorKind::InvalidData && Instant::now() < deadline =>
                {
                    sleep(backoff.next_wait()).await;
                }
                done => return done,
            }
        }
    }

    async fn dial_once(&self) -> io::Result<Box<dyn Io>> {
        let (host, port) = match &self.address.0 {
            Place::Unix(path) => return Ok(Box::new(UnixStream::connect(path).await?)),
            Place::Tcp(host, port) => (host, *port),
        };
        let stream = host.dial(port).await?;
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        let name = host.to_string().trim_matches(['[', ']']).to_owned();
        Ok(Box::new(tls.connect(name.try_into().map_err(io::Error::other)?, stream).await?))
    }
}
