//! An upstream's URL as users paste it, and where a request's path goes under it.

use std::fmt;
use std::str::FromStr;

use reqwest::Url;

use crate::forward::MODEL_PATHS;
use crate::net::host::Host;

#[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", extend("pattern" = "^https?://"))]
pub struct Endpoint {
    pub tls: bool,
    pub host: Host,
    pub port: u16,
    /// What stands for a request's leading `/v1`.
    versioned: String,
    /// What goes before any other path.
    root: String,
    query: Option<String>,
}

impl Endpoint {
    /// The host, and the port unless it is the scheme's own.
    pub fn authority(&self) -> String {
        match (self.tls, self.port) {
            (false, 80) | (true, 443) => self.host.to_string(),
            (_, port) => format!("{}:{port}", self.host),
        }
    }

    pub fn origin(&self) -> String {
        format!("{}://{}", if self.tls { "https" } else { "http" }, self.authority())
    }

    /// The path and query to ask for.
    pub fn target(&self, request: &http::Uri) -> String {
        let path = request.path();
        let mut target = match path.strip_prefix("/v1").filter(|rest| rest.starts_with('/')) {
            Some(rest) => [&self.versioned, rest].concat(),
            None => [&self.root, path].concat(),
        };
        let queries = [self.query.as_deref(), request.query()].into_iter().flatten();
        for (query, separator) in queries.zip(['?', '&']) {
            target.push(separator);
            target.push_str(query);
        }
        target
    }
}

/// `v1`, `v4` or `v1beta`, and not `vllm`.
fn is_version(segment: &str) -> bool {
    let rest = segment.strip_prefix(['v', 'V']).unwrap_or_default();
    let suffix = rest.trim_start_matches(|c: char| c.is_ascii_digit());
    let known = suffix.is_empty() || suffix.starts_with("beta") || suffix.starts_with("alpha");
    suffix.len() < rest.len() && known
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wanted =
            "an upstream's URL starts with http:// or https://, as in http://127.0.0.1:8000";
        let url = Url::parse(text.trim()).map_err(|error| format!("{error}; {wanted}"))?;
        let host = url.host_str().and_then(Host::parse).ok_or(wanted)?;
        let port = url
            .port_or_known_default()
            .filter(|_| matches!(url.scheme(), "http" | "https"))
            .ok_or(wanted)?;
        let names_a_key = url.query_pairs().any(|(name, _)| crate::secret::is_secret_name(&name));
        if !url.username().is_empty() || url.password().is_some() || names_a_key {
            return Err("a key is never written in a URL; name it with key_env or key_file".into());
        }
        // The URL of a whole endpoint stands for its base.
        let path = url.path().trim_end_matches('/');
        let endpoints = MODEL_PATHS.iter().map(|(_, known)| &known["/v1".len()..]);
        let base = endpoints
            .filter_map(|endpoint| path.strip_suffix(endpoint))
            .min_by_key(|base| base.len());
        let segments: Vec<_> = base.unwrap_or(path).split('/').collect();
        let (versioned, root) = match segments.iter().rposition(|segment| is_version(segment)) {
            Some(at) => (segments.join("/"), segments[..at].join("/")),
            None if base.is_some() => (segments.join("/"), segments.join("/")),
            None => (format!("{path}/v1"), path.into()),
        };
        let query = url.query().filter(|query| !query.is_empty()).map(String::from);
        Ok(Self { tls: url.scheme() == "https", host, port, versioned, root, query })
    }
}

impl TryFrom<String> for Endpoint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = self.versioned.strip_prefix(&self.root) == Some("/v1");
        write!(f, "{}{}", self.origin(), if plain { &self.root } else { &self.versioned })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_work_as_users_paste_them() {
        for (url, request, expected) in [
            ("http://h", "/v1/messages?beta=true", "/v1/messages?beta=true"),
            (" HTTP://H/v1/ ", "/v1/models", "/v1/models"),
            ("http://h/api/v1", "/v1/models", "/api/v1/models"),
            ("http://h/v1beta/openai/", "/v1/models", "/v1beta/openai/models"),
            ("http://h/vllm", "/v1/models", "/vllm/v1/models"),
            ("http://h/v1/chat/completions", "/v1/models", "/v1/models"),
            (
                "http://h/d/chat/completions?version=2",
                "/v1/embeddings?a",
                "/d/embeddings?version=2&a",
            ),
            ("http://h/engine/v1", "/generate", "/engine/generate"),
        ] {
            let endpoint: Endpoint = url.parse().unwrap();
            assert_eq!(endpoint.target(&request.parse().unwrap()), expected, "{url}");
        }
    }

    #[test]
    fn a_url_with_no_scheme_or_with_a_key_is_refused_without_repeating_it() {
        for url in ["localhost:8000", "ftp://h", "http://me:hunter2@h", "http://h?api-key=hunter2"]
        {
            assert!(!url.parse::<Endpoint>().unwrap_err().contains("hunter2"));
        }
    }
}
