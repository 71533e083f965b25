//! The `[export]` table: where ended trajectories are shipped, and in what batches.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use rollway_rollout::View;
use serde::Deserialize;

use super::values::Seconds;
use crate::egress::Endpoint;
use crate::secret::Secret;

/// Each is a whole way to get credentials. With none, the S3 client would ask a cloud's metadata
/// address unbidden.
const CREDENTIALS: [&[&str]; 5] = [
    &["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"],
    &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
    &["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
    &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
    &["AWS_METADATA_ENDPOINT"],
];
const SECRETS: [&str; 5] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_TOKEN",
    "AWS_SSE_CUSTOMER_KEY_BASE64",
];

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExportConfig {
    /// `s3://bucket/prefix`, or a folder.
    pub url: Destination,
    /// The URL of an S3 server that is not Amazon's.
    pub endpoint: Option<Endpoint>,
    /// The bucket's region, in place of `AWS_REGION`.
    pub region: Option<String>,
    /// The views to ship, each under its own name.
    #[serde(default = "lossless_views")]
    #[schemars(length(min = 1))]
    pub views: Vec<View>,
    /// A batch leaves once the logs of its sessions are this many MiB.
    #[serde(default = "usual_batch_mb")]
    pub batch_mb: NonZeroU32,
    /// A batch leaves once its first session ended this long ago.
    #[serde(default = "usual_interval")]
    pub interval_s: Seconds,
    /// How long a gateway that is stopping tries to ship what is left.
    #[serde(default = "usual_flush_timeout")]
    pub flush_timeout_s: Seconds,
}

fn lossless_views() -> Vec<View> {
    vec![View::Conversations, View::Calls, View::Samples]
}

fn usual_batch_mb() -> NonZeroU32 {
    const { NonZeroU32::new(32).unwrap() }
}

fn usual_interval() -> Seconds {
    Seconds::of(60)
}

fn usual_flush_timeout() -> Seconds {
    Seconds::of(25)
}

#[derive(Clone, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub enum Destination {
    S3 { bucket: String, prefix: object_store::path::Path },
    Folder(PathBuf),
}

impl TryFrom<String> for Destination {
    type Error = &'static str;

    fn try_from(url: String) -> Result<Self, Self::Error> {
        let wanted =
            "expected s3://bucket/prefix or a folder; an S3 server's URL goes in `endpoint`";
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("file", url.trim()));
        match scheme.to_ascii_lowercase().as_str() {
            "file" if !rest.is_empty() => Ok(Self::Folder(rest.into())),
            "s3" => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                let in_a_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
                if bucket.is_empty() || !bucket.bytes().all(in_a_name) {
                    return Err(wanted);
                }
                let prefix = object_store::path::Path::parse(prefix)
                    .map_err(|_| "the prefix must not hold an empty part, `.` or `..`")?;
                Ok(Self::S3 { bucket: bucket.into(), prefix })
            }
            _ => Err(wanted),
        }
    }
}

/// The store knows an export by this, so one place has one spelling.
impl std::fmt::Display for Destination {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::S3 { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
            Self::Folder(folder) => folder.display().fmt(f),
        }
    }
}

impl ExportConfig {
    /// Checks what no single key shows, and reads the credentials, which has them masked.
    pub(super) fn settle(&mut self, config_folder: &Path) -> Result<(), &'static str> {
        let mut seen = std::collections::HashSet::new();
        self.views.retain(|&view| seen.insert(view));
        if self.views.is_empty() {
            return Err("`views` must name at least one view");
        }
        let is_set = |name: &&str| std::env::var(name).is_ok_and(|value| !value.trim().is_empty());
        match &mut self.url {
            Destination::Folder(_) if self.endpoint.is_some() || self.region.is_some() => {
                return Err("`endpoint` and `region` are for a `url` that starts with s3://");
            }
            Destination::Folder(folder) => *folder = resolved(&config_folder.join(&*folder)),
            Destination::S3 { .. } if CREDENTIALS.iter().any(|way| way.iter().all(is_set)) => {
                SECRETS.iter().for_each(|name| drop(Secret::from_env(name)));
            }
            Destination::S3 { .. } => {
                return Err("the export has no credentials; set AWS_ACCESS_KEY_ID and \
                    AWS_SECRET_ACCESS_KEY, or a role's variables as in docs/export.md");
            }
        }
        Ok(())
    }

    /// The variables that a bucket's client reads.
    pub fn variables(&self) -> impl Iterator<Item = String> {
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        names.filter(|name| name.starts_with("AWS_") && matches!(self.url, Destination::S3 { .. }))
    }
}

/// With no link and no `..`, as far as it exists yet.
fn resolved(path: &Path) -> PathBuf {
    let real = path
        .ancestors()
        .find_map(|above| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?)));
    real.as_deref().unwrap_or(path).components().collect()
}
