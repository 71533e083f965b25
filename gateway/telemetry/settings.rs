//! Reads the standard `OTEL_*` variables that say whether spans are sent, and where to.
//!
//! The SDK reads those for the sampler, the resource, the batches and the headers by itself.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::egress::Endpoint;
use crate::secret::{Secret, is_secret_name};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Protocol {
    Http,
    Grpc,
}

#[derive(Debug)]
pub(super) struct Settings {
    pub protocol: Protocol,
    pub url: Url,
    pub origin: Endpoint,
    pub timeout: Duration,
}

/// None when it is unset or blank.
pub(super) fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

impl Settings {
    /// None when no spans are wanted. An error quotes no endpoint, which may hold a login.
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<Option<Self>> {
        let otlp = |name: &str| {
            variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
                .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
        };
        let is_true = |value: Option<String>| value.is_some_and(|v| v.eq_ignore_ascii_case("true"));
        let exporters = variable("OTEL_TRACES_EXPORTER").map(|list| list.to_ascii_lowercase());
        let endpoint = otlp("ENDPOINT");
        let wanted = exporters.as_deref().map_or(endpoint.is_some(), |list| list != "none");
        if !wanted || is_true(variable("OTEL_SDK_DISABLED")) {
            return Ok(None);
        }
        ensure!(
            exporters.is_none_or(|list| list.split(',').any(|name| name.trim() == "otlp")),
            "OTEL_TRACES_EXPORTER must be otlp or none"
        );
        let protocol = match otlp("PROTOCOL").map(|name| name.to_ascii_lowercase()).as_deref() {
            None | Some("http/protobuf") => Protocol::Http,
            Some("grpc") => Protocol::Grpc,
            Some(_) => bail!("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc"),
        };
        let endpoint = match (endpoint, protocol) {
            (None, Protocol::Http) => "http://localhost:4318".into(),
            (None, Protocol::Grpc) => "http://localhost:4317".into(),
            (Some(bare), Protocol::Grpc) if !bare.contains("://") => {
                format!("{}://{bare}", if is_true(otlp("INSECURE")) { "http" } else { "https" })
            }
            (Some(endpoint), _) => endpoint,
        };
        let malformed = "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL such as http://collector:4318";
        let mut url = Url::parse(&endpoint).context(malformed)?;
        let origin = url.origin().ascii_serialization().parse().ok().context(malformed)?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "the collector's URL holds a login; give it in OTEL_EXPORTER_OTLP_HEADERS"
        );
        if protocol == Protocol::Http && variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").is_none() {
            url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
        }
        let timeout = otlp("TIMEOUT").map(|text| text.parse().map(Duration::from_millis));
        let timeout =
            timeout.transpose().context("OTEL_EXPORTER_OTLP_TIMEOUT must be in milliseconds")?;
        let timeout = timeout.filter(|limit| !limit.is_zero()).unwrap_or(DEFAULT_TIMEOUT);
        Ok(Some(Self { protocol, url, origin, timeout }))
    }
}

/// Has the collector's credentials masked like any key.
pub(super) fn hide_credentials() {
    let lists = ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"].map(variable);
    for credential in lists.iter().flatten().flat_map(|list| credentials(list)) {
        Secret::new(&credential);
    }
}

/// Other headers name a tenant or a project, and masking such words would corrupt samples.
fn credentials(headers: &str) -> impl Iterator<Item = String> {
    headers.split(',').filter_map(|header| {
        let (name, value) = header.split_once('=')?;
        let name = name.trim().to_ascii_lowercase();
        let is_credential = is_secret_name(&name)
            || ["auth", "honeycomb-team", "-dsn"].iter().any(|word| name.contains(word));
        let value = percent_decode_str(value).decode_utf8_lossy();
        value.split_whitespace().last().filter(|_| is_credential).map(String::from)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `~` stands for the exporter's long prefix.
    fn read(variables: &str) -> String {
        let variables = variables.replace('~', "OTEL_EXPORTER_OTLP_");
        let variable = |name: &str| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|(set, _)| *set == name).map(|(_, value)| value.to_owned())
        };
        match Settings::read(variable) {
            Ok(None) => "off".into(),
            Ok(Some(settings)) => format!("{:?} {}", settings.protocol, settings.url),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_standard_variables_choose_the_collector() {
        for (variables, expected) in [
            ("", "off"),
            ("OTEL_SERVICE_NAME=gw ~PROTOCOL=grpc", "off"),
            ("~ENDPOINT=http://c.test OTEL_SDK_DISABLED=TRUE", "off"),
            ("~ENDPOINT=http://c.test OTEL_TRACES_EXPORTER=none", "off"),
            ("OTEL_TRACES_EXPORTER=otlp", "Http http://localhost:4318/v1/traces"),
            ("OTEL_TRACES_EXPORTER=console,otlp ~PROTOCOL=grpc", "Grpc http://localhost:4317/"),
            ("~ENDPOINT=https://c.test/otlp/", "Http https://c.test/otlp/v1/traces"),
            ("~ENDPOINT=http://a.test ~TRACES_ENDPOINT=http://b.test/in", "Http http://b.test/in"),
            ("~ENDPOINT=c.test:4317 ~TRACES_PROTOCOL=grpc", "Grpc https://c.test:4317/"),
            ("~ENDPOINT=c.test:4317 ~PROTOCOL=grpc ~INSECURE=true", "Grpc http://c.test:4317/"),
            ("~ENDPOINT=c.test:4318", "must be a URL"),
            ("~ENDPOINT=http://me:pw@c.test", "holds a login"),
            ("~ENDPOINT=http://c.test ~PROTOCOL=http/json", "http/protobuf or grpc"),
            ("~ENDPOINT=http://c.test ~TIMEOUT=5s", "in milliseconds"),
            ("OTEL_TRACES_EXPORTER=zipkin", "otlp or none"),
        ] {
            assert!(read(variables).contains(expected), "{variables}: {}", read(variables));
        }
    }

    #[test]
    fn only_credentials_among_the_headers_are_secrets() {
        let headers = "Authorization=Bearer%20abc, x-scope-orgid=team-rl-2,api-key=d=,broken";
        assert_eq!(credentials(headers).collect::<Vec<_>>(), ["abc", "d="]);
    }
}
