//! The gateway's small parsers: host, address, endpoint, config, nesting and redaction,
//! and the other files that a user gives it.

#![no_main]

mod files;

use std::sync::LazyLock;

use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use rollway::{Address, Config, Endpoint, Host, Redactor, Secret, Text, redact};
use rollway_wire::nesting;

/// One starts another, one overlaps another, and one overlaps itself.
const KEYS: [&str; 4] = ["sk-live-01", "sk-live-0123", "01-other-key", "abab1-overlap-abab"];
static SECRETS: LazyLock<[Secret; 4]> = LazyLock::new(|| KEYS.map(Secret::new));

fuzz_target!(|input: &[u8]| {
    redaction(input);
    files::script(input);
    files::snapshot(input);
    let Ok(text) = str::from_utf8(input) else { return };
    host(text);
    endpoint(text);
    nesting(text);
    config(text);
});

fn host(text: &str) {
    if let Ok(address) = text.parse::<Address>() {
        address.to_string().parse::<Address>().expect("an address reads back");
    }
    let Some((host, _)) = Host::with_port(text) else { return };
    assert_eq!(Host::parse(&host.to_string().to_uppercase()).as_ref(), Some(&host));
    // A URL parser is what dials, so it must not find another host there.
    if let Ok(endpoint) = format!("http://{host}").parse::<Endpoint>() {
        assert!(!host.is_loopback() || endpoint.host.is_loopback(), "{host} is {endpoint}");
    }
}

fn endpoint(text: &str) {
    let Ok(endpoint) = text.parse::<Endpoint>() else { return };
    let target = endpoint.target(&"/v1/models".parse().unwrap());
    let dialled: Endpoint = format!("{}{target}", endpoint.origin()).parse().unwrap();
    assert_eq!(dialled.origin(), endpoint.origin(), "the path changed the origin");
}

/// Wraps valid JSON to the limit, and to one level more.
fn nesting(text: &str) {
    let Ok(json) = serde_json::from_str::<serde_json::Value>(text) else { return };
    fn depth(json: &serde_json::Value) -> usize {
        match json {
            serde_json::Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            serde_json::Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    for total in [256, 257] {
        let around = total - depth(&json);
        let body = format!("{}{json}{}", "[".repeat(around), "]".repeat(around));
        assert_eq!(nesting::check(body.as_bytes(), body.as_bytes()).is_ok(), total == 256);
    }
}

fn config(text: &str) {
    // A key file could be any file of this machine, and each proxy login stays a secret for good.
    if !["key_file", "@"].iter().any(|word| text.contains(word))
        && let Err(error) = Config::parse(text, "gw.toml".as_ref())
    {
        assert!(error.to_string().contains("\ngw.toml:"), "a mistake has no line: {error}");
    }
}

fn redaction(input: &[u8]) {
    LazyLock::force(&SECRETS);
    let whole = redact(input, Text::Content);
    let text = String::from_utf8_lossy(&whole);
    assert!(!KEYS.iter().any(|key| text.contains(key)), "a key is left in {text:?}");

    let (mut redactor, size) = (Redactor::new(Text::Content), 1 + input.len() % 13);
    let chunks = input.chunks(size).map(Bytes::copy_from_slice);
    let mut streamed: Vec<u8> = chunks.flat_map(|chunk| redactor.push(chunk)).collect();
    streamed.extend(redactor.finish());
    assert_eq!(Bytes::from(streamed), *whole, "the cut changed what is masked");
}
