//! The admin token: from the environment, or from a private file in the data folder.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::Context;

use crate::secret::{self, Secret};

pub const VARIABLE: &str = "ROLLWAY_ADMIN_TOKEN";
const FILE: &str = "admin-token";
/// An agent may reach the control port, and nothing limits its guesses.
const MIN_LENGTH: usize = 16;

pub fn find(data: &Path) -> anyhow::Result<Secret> {
    Secret::from_env(VARIABLE).map_or_else(|| Secret::from_file(&data.join(FILE)), Ok).with_context(|| {
        format!("there is no admin token; set {VARIABLE}, or name the gateway's data folder with --data")
    })
}

pub fn find_or_make(data: &Path) -> anyhow::Result<Secret> {
    let path = data.join(FILE);
    if Secret::from_env(VARIABLE).is_none() && !path.exists() {
        write_new(&path).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let token = find(data)?;
    if token.expose().len() < MIN_LENGTH {
        tracing::warn!(
            "the admin token has under {MIN_LENGTH} characters, so it can be guessed; set {VARIABLE} to \
         the output of `openssl rand -hex 24`"
        );
    }
    Ok(token)
}

/// The file appears whole, and of two gateways that race, both get the winner's token.
fn write_new(path: &Path) -> std::io::Result<()> {
    let draft = path.with_extension(secret::random_hex::<8>());
    let mut file =
        std::fs::File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    file.write_all(Secret::generate().expose().as_bytes())?;
    file.sync_all()?;
    let linked = std::fs::hard_link(&draft, path);
    std::fs::remove_file(draft)?;
    linked
        .or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}
