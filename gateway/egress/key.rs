//! An upstream's real key, and the header that it goes in.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use http::{HeaderMap, HeaderName, HeaderValue, header};
use parking_lot::Mutex;

use super::Endpoint;
use crate::net::host::Host;
use crate::secret::Secret;

/// For a change that the file's time is too coarse to show.
const REREAD_AFTER: Duration = Duration::from_millis(500);

/// A file's time of change, and its length.
type Stamp = Option<(SystemTime, u64)>;

fn stamp_of(file: &Path) -> Stamp {
    let file = file.metadata().ok()?;
    Some((file.modified().ok()?, file.len()))
}

pub struct Key {
    current: Mutex<Current>,
    file: Option<PathBuf>,
}

struct Current {
    bare: HeaderValue,
    bearer: HeaderValue,
    read_at: Instant,
    stamp: Stamp,
}

impl Current {
    fn of(key: &Secret) -> anyhow::Result<Self> {
        Ok(Self {
            bare: key.header("")?,
            bearer: key.header("Bearer ")?,
            read_at: Instant::now(),
            stamp: None,
        })
    }

    fn follow(&mut self, file: &Path, stamp: Stamp) {
        if stamp == self.stamp && self.read_at.elapsed() < REREAD_AFTER {
            return;
        }
        match Secret::from_file(file).and_then(|key| Self::of(&key)) {
            Ok(fresh) => *self = fresh,
            // A file that is being replaced may be missing or empty for a moment.
            Err(error) if stamp != self.stamp => tracing::warn!("the last key is kept: {error:#}"),
            Err(_) => {}
        }
        (self.read_at, self.stamp) = (Instant::now(), stamp);
    }
}

impl Key {
    pub fn from_env(name: &str) -> anyhow::Result<Self> {
        let is_word = name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        // Such as hf_… and gsk_…, which the next error would print.
        let is_random = name.split('_').any(|part| part.len() >= 24);
        let looks_like_a_name = is_word && (!is_random || std::env::var_os(name).is_some());
        anyhow::ensure!(
            looks_like_a_name,
            "give the name of a variable that holds the key, not the key"
        );
        let key = Secret::from_env(name)
            .ok_or_else(|| anyhow::anyhow!("the key variable {name} is not set; export it"))?;
        Self::fixed(&key)
    }

    pub fn fixed(key: &Secret) -> anyhow::Result<Self> {
        Ok(Self { current: Current::of(key)?.into(), file: None })
    }

    pub fn from_file(path: PathBuf) -> anyhow::Result<Self> {
        let current =
            Current { stamp: stamp_of(&path), ..Current::of(&Secret::from_file(&path)?)? };
        Ok(Self { current: current.into(), file: Some(path) })
    }

    /// `named` is the config's `key_header`.
    pub(super) fn add(
        &self,
        headers: &mut HeaderMap,
        to: &Endpoint,
        path: &str,
        named: Option<&HeaderName>,
    ) {
        let stamp = self.file.as_deref().and_then(stamp_of);
        let mut current = self.current.lock();
        if let Some(file) = &self.file {
            current.follow(file, stamp);
        }
        let is_anthropic = matches!(&to.host, Host::Name(name) if name == "api.anthropic.com");
        let speaks_messages =
            path.starts_with("/v1/messages") || headers.contains_key("anthropic-version");
        match named {
            Some(name) if name == header::AUTHORIZATION => {
                headers.insert(name, current.bearer.clone())
            }
            Some(name) => headers.insert(name, current.bare.clone()),
            None if is_anthropic => headers.insert("x-api-key", current.bare.clone()),
            None => {
                // vLLM, SGLang and OpenRouter serve Messages too, but read only a bearer token.
                if speaks_messages {
                    headers.insert("x-api-key", current.bare.clone());
                }
                headers.insert(header::AUTHORIZATION, current.bearer.clone())
            }
        };
    }
}
