//! Refuses requests for a host that this listener is not, and requests from other sites' pages.

use std::net::IpAddr;

use http::{HeaderValue, StatusCode, header};
use rollway_wire::Error;

use super::host::Host;

#[derive(Clone)]
pub(super) struct Guard {
    /// None for a unix socket or a pipe, which no browser reaches, and after an explicit opt-out.
    pub bound: Option<IpAddr>,
    pub allowed: Vec<Host>,
}

impl Guard {
    pub const OPEN: Self = Self { bound: None, allowed: Vec::new() };

    pub fn check<B>(&self, request: &http::Request<B>) -> Result<(), Error> {
        let Some(bound) = self.bound else { return Ok(()) };
        let mut hosts = request.headers().get_all(header::HOST).iter();
        let authority = request.uri().authority().map(|authority| authority.as_str());
        let named = hosts.next().and_then(|host| host.to_str().ok()).or(authority).unwrap_or("");
        let target = Host::with_port(named)
            .filter(|(host, _)| hosts.next().is_none() && self.serves(bound, host))
            .ok_or_else(|| {
                let message = format!(
                    "this listener does not serve the host {named:?}; allow it with --allow-host"
                );
                Error::new(StatusCode::MISDIRECTED_REQUEST, "host_not_allowed", message)
            })?;
        if request.headers().get_all(header::ORIGIN).iter().all(|origin| is_own(origin, &target)) {
            return Ok(());
        }
        let message = "requests from the pages of other sites are refused";
        Err(Error::new(StatusCode::FORBIDDEN, "origin_not_allowed", message))
    }

    fn serves(&self, bound: IpAddr, host: &Host) -> bool {
        let by_address = match host {
            Host::Ip(address) => bound.is_unspecified() || *address == bound,
            Host::Name(_) => false,
        };
        by_address
            || host.is_loopback() && Host::Ip(bound).is_loopback()
            || self.allowed.contains(host)
    }
}

fn is_own(origin: &HeaderValue, (host, port): &(Host, Option<u16>)) -> bool {
    let origin =
        origin.to_str().ok().and_then(|origin| Host::with_port(origin.split_once("://")?.1));
    origin.is_some_and(|(origin_host, origin_port)| {
        origin_port == *port
            && (origin_host == *host || origin_host.is_loopback() && host.is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(bound: &str, host: &str, origin: Option<&str>) -> u16 {
        let allowed = vec![Host::parse("gw.test").unwrap()];
        let guard = Guard { bound: Some(bound.parse().unwrap()), allowed };
        let mut request = http::Request::builder().header("host", host);
        if let Some(origin) = origin {
            request = request.header("origin", origin);
        }
        guard.check(&request.body(()).unwrap()).map_or_else(|error| error.status.as_u16(), |()| 200)
    }

    #[test]
    fn the_hosts_served_follow_from_the_address_bound() {
        for (bound, host, expected) in [
            ("127.0.0.1", "LOCALHOST.:80", 200),
            ("127.0.0.1", "[::1]:80", 200),
            ("127.0.0.1", "GW.test.:1", 200),
            ("127.0.0.1", "192.0.2.1", 421),
            ("127.0.0.1", "127.0.0.1.evil.test", 421),
            ("127.0.0.1", "localhost:80@evil.test", 421),
            ("127.0.0.1", "", 421),
            ("0.0.0.0", "192.0.2.1:80", 200),
            ("::", "[2001:db8::1]", 200),
            ("0.0.0.0", "evil.test", 421),
            ("192.0.2.1", "192.0.2.1", 200),
            ("192.0.2.1", "192.0.2.2", 421),
        ] {
            assert_eq!(status(bound, host, None), expected, "{host} on {bound}");
        }
    }

    #[test]
    fn only_the_listeners_own_pages_may_call_it() {
        for (origin, expected) in [
            ("http://127.0.0.1:80", 200),
            ("http://Localhost.:80", 200),
            ("http://localhost:3000", 403),
            ("http://192.0.2.1:80", 403),
            ("https://evil.test:80", 403),
            ("null", 403),
        ] {
            assert_eq!(status("0.0.0.0", "127.0.0.1:80", Some(origin)), expected, "{origin}");
        }
    }
}
