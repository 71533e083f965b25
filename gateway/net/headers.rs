//! The headers that belong to one hop, and never cross to the next.

use http::{HeaderMap, HeaderName, StatusCode, Uri, header};
use rollway_wire::Error;

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
pub const SESSION_ID: HeaderName = HeaderName::from_static("x-session-id");
/// How a mock or a replay that runs as a process of its own says that it is one.
pub const MODE: HeaderName = HeaderName::from_static("x-rollway-mode");

pub(super) const MAX_BYTES: usize = 64 << 10;

pub fn check_size(uri: &Uri, headers: &HeaderMap) -> Result<(), Error> {
    let target = uri.path_and_query().map_or(0, |target| target.as_str().len());
    let sizes = headers.iter().map(|(name, value)| name.as_str().len() + value.len());
    if target + sizes.sum::<usize>() <= MAX_BYTES {
        return Ok(());
    }
    let message = format!("the headers are over the limit of {} KiB", MAX_BYTES >> 10);
    Err(Error::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "headers_too_large", message))
}

fn remove_all(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let lists = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<_> = lists.flat_map(|list| list.split(',')).map(str::trim).collect();
    let is_listed = |name: &str| listed.iter().any(|other| other.eq_ignore_ascii_case(name));
    let doomed = |name: &str| is_hop_by_hop(name) || unwanted(name) || is_listed(name);
    let names: Vec<HeaderName> =
        headers.keys().filter(|name| doomed(name.as_str())).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

fn is_hop_by_hop(name: &str) -> bool {
    name.starts_with("proxy-")
        || matches!(
            name,
            "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "upgrade"
        )
}

/// Also drops the caller's credentials, and what could steer a server to another method or path.
pub fn clean_request(headers: &mut HeaderMap) {
    remove_all(headers, |name| {
        matches!(
            name,
            "authorization"
                | "x-api-key"
                | "api-key"
                | "x-goog-api-key"
                | "cookie"
                | "host"
                | "origin"
                | "expect"
                | "content-length"
                | "accept-encoding"
                | "x-http-method"
                | "x-http-method-override"
                | "x-method-override"
                | "x-original-url"
                | "x-rewrite-url"
        )
    });
}

pub fn clean_response(headers: &mut HeaderMap) {
    remove_all(headers, |name| {
        matches!(name, "set-cookie" | "authorization" | "x-api-key" | "content-length" | "alt-svc")
    });
}
