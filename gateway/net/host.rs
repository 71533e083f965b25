//! The one answer to "is this host loopback": by syntax alone, with no DNS. Doubt counts as remote.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// A host in one spelling.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    Ip(IpAddr),
    /// In lower case, with no trailing dot.
    Name(String),
}

impl Host {
    /// Reads a name or an address, with or without brackets, and with no port.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.strip_suffix('.').unwrap_or(text);
        if let Some(bracketed) = text.strip_prefix('[') {
            let address: Ipv6Addr = bracketed.strip_suffix(']')?.parse().ok()?;
            return Some(Self::Ip(address.to_canonical()));
        }
        if let Ok(address) = text.parse::<IpAddr>() {
            return Some(Self::Ip(address.to_canonical()));
        }
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        let is_name = text.split('.').all(|label| !label.is_empty() && label.bytes().all(allowed));
        is_name.then(|| Self::Name(text.to_ascii_lowercase()))
    }

    /// Reads `host` or `host:port`.
    pub fn with_port(text: &str) -> Option<(Self, Option<u16>)> {
        match text.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                let digits = port.bytes().all(|byte| byte.is_ascii_digit());
                Some((Self::parse(host)?, Some(port.parse().ok().filter(|_| digits)?)))
            }
            _ => Some((Self::parse(text)?, None)),
        }
    }

    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Ip(address) => address.is_loopback() || address.is_unspecified(),
            Self::Name(name) => name == "localhost" || name.ends_with(".localhost"),
        }
    }

    /// Where to dial without asking DNS, which could send a loopback name elsewhere.
    pub fn known_addresses(&self) -> Option<Vec<IpAddr>> {
        match self {
            Self::Ip(address) => Some(vec![*address]),
            Self::Name(_) => self
                .is_loopback()
                .then(|| vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]),
        }
    }

    /// The addresses to try, in order.
    pub async fn resolve(&self, port: u16) -> std::io::Result<Vec<std::net::SocketAddr>> {
        match self.known_addresses() {
            Some(known) => Ok(known.into_iter().map(|address| (address, port).into()).collect()),
            None => Ok(tokio::net::lookup_host((self.to_string(), port)).await?.collect()),
        }
    }

    /// Connects, and reports the first address's failure if all fail.
    pub async fn dial(&self, port: u16) -> std::io::Result<tokio::net::TcpStream> {
        let mut first_failure = None;
        for address in self.resolve(port).await? {
            match tokio::net::TcpStream::connect(address).await {
                Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        Err(first_failure.unwrap_or_else(|| std::io::ErrorKind::NotFound.into()))
    }
}

/// As a URL spells it.
impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Ip(IpAddr::V6(address)) => write!(f, "[{address}]"),
            Self::Ip(address) => address.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Host;

    fn is_loopback(text: &str) -> bool {
        Host::parse(text).is_some_and(|host| host.is_loopback())
    }

    #[test]
    fn every_spelling_of_loopback_is_loopback() {
        let hosts = "localhost LocalHost. a.b.LOCALHOST 127.0.0.1 127.255.3.4. 0.0.0.0 :: ::1 [::1] \
            0:0:0:0:0:0:0:1 ::ffff:127.0.0.1 [::FFFF:7f00:1] ::ffff:7f12:3456";
        for host in hosts.split_whitespace() {
            assert!(is_loopback(host), "{host}");
        }
    }

    #[test]
    fn lookalikes_and_doubtful_hosts_are_remote() {
        let hosts = "127.0.0.1.evil.com ::127.0.0.1 localhost.evil.com notlocalhost .localhost \
            localhost.. 128.0.0.1 127.1 2130706433 0177.0.0.1 ::ffff:8000:1 [localhost] [::1 \
            evil.com/.localhost a@localhost";
        for host in hosts.split_whitespace().chain([""]) {
            assert!(!is_loopback(host), "{host}");
        }
    }
}
