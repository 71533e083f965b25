//! Single values of a config, each checked as it is read.

use std::time::Duration;

use http::HeaderName;
use http::uri::PathAndQuery;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::egress::Endpoint;

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
#[schemars(extend("minimum" = 0, "maximum" = 1e9))]
pub struct Seconds(pub Duration);

impl Seconds {
    pub const fn of(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl From<Seconds> for f64 {
    fn from(seconds: Seconds) -> Self {
        seconds.0.as_secs_f64()
    }
}

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        let valid = (0.0..=1e9).contains(&seconds).then(|| Self(Duration::from_secs_f64(seconds)));
        valid.ok_or("expected a number of seconds from 0 to 1e9")
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "Value", extend("anyOf" = [{"type": "integer", "minimum": 1}, {"const": "cautious"}]))]
pub enum Concurrency {
    Cap(usize),
    Cautious,
}

impl Concurrency {
    /// A local engine is likely to serve one request at a time.
    pub fn cap(self, endpoints: &[Endpoint]) -> usize {
        match self {
            Self::Cap(cap) => cap,
            Self::Cautious if endpoints.iter().all(|endpoint| endpoint.host.is_loopback()) => 1,
            Self::Cautious => 2,
        }
    }
}

impl TryFrom<Value> for Concurrency {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match (value.as_u64(), value.as_str()) {
            (Some(cap @ 1..), _) => Ok(Self::Cap(cap as usize)),
            (_, Some(word)) if word.eq_ignore_ascii_case("cautious") => Ok(Self::Cautious),
            _ => Err("expected a whole number from 1 up, or \"cautious\""),
        }
    }
}

/// One URL, or a pool of them.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "OneOrMore")]
pub struct Urls(pub Vec<Endpoint>);

#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "`Urls` reads it, with better messages")]
enum OneOrMore {
    One(Endpoint),
    More(Vec<Endpoint>),
}

impl TryFrom<Value> for Urls {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let urls = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        let parse = |url: &Value| url.as_str().ok_or("expected a URL, or a list of them")?.parse();
        urls.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Header(pub HeaderName);

impl TryFrom<String> for Header {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse().map(Self).map_err(|_| "expected the name of an HTTP header")
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", extend("pattern" = "^/"))]
pub struct UrlPath(pub PathAndQuery);

impl TryFrom<String> for UrlPath {
    type Error = &'static str;

    fn try_from(path: String) -> Result<Self, Self::Error> {
        let parsed = path.parse().ok().filter(|_| path.starts_with('/'));
        parsed.map(Self).ok_or("expected a path that starts with /")
    }
}
