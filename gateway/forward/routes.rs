//! The declared paths. A path is served only when it is one of them, byte for byte.

use http::request::Parts;
use http::{Method, StatusCode, header};
use rollway_wire::{Error, Hop};

pub const MODEL_PATHS: [(Method, &str); 7] = [
    (Method::POST, "/v1/chat/completions"),
    (Method::POST, "/v1/completions"),
    (Method::POST, "/v1/responses"),
    (Method::POST, "/v1/embeddings"),
    (Method::POST, "/v1/messages"),
    (Method::POST, "/v1/messages/count_tokens"),
    (Method::GET, "/v1/models"),
];

/// A model path takes its API's method alone, and another path any method that is not a proxy's.
#[derive(Default)]
pub struct Routes(Vec<(Option<Method>, String, Hop)>);

impl Routes {
    pub fn add(&mut self, path: &str, hop: Hop) {
        let method =
            MODEL_PATHS.into_iter().find(|(_, known)| *known == path).map(|(method, _)| method);
        self.0.push((method, path.into(), hop));
    }

    pub(super) fn find(&self, request: &Parts) -> Result<&Hop, Error> {
        let (method, path) = (&request.method, request.uri.path());
        // An absolute URL in a tunnel's frame. HTTP/2 itself always names an authority.
        let absolute =
            request.uri.authority().is_some() && request.version != http::Version::HTTP_2;
        let route = self.0.iter().find(|(_, declared, _)| declared == path).filter(|_| !absolute);
        let upgrade = request.headers.get(header::UPGRADE);
        let websocket = upgrade.is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
            || request.headers.contains_key(header::SEC_WEBSOCKET_KEY);
        match route {
            // Codex tries a WebSocket first, and falls back at once on this status.
            Some(_) if websocket => {
                let message = "WebSockets are not relayed; use HTTP";
                Err(Error::new(StatusCode::UPGRADE_REQUIRED, "no_websockets", message))
            }
            Some((Some(only), _, hop)) if only == method => Ok(hop),
            Some((None, _, hop)) if method != Method::CONNECT && method != Method::TRACE => Ok(hop),
            _ => {
                let message = format!(
                    "{method} {path} is not a declared path; check the base URL, or add the path \
                     to a [[route]] in the gateway's config"
                );
                Err(Error::new(
                    StatusCode::NOT_FOUND,
                    "undeclared_path",
                    crate::secret::redact_message(&message),
                ))
            }
        }
    }
}
