//! The last words of `run` and `attach`: how the rollout went, and how to look at it.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::page::{FAINT, PLAIN, Page};
use super::words::{outcome, plain};

/// Where a later command finds the rollout.
#[derive(Default)]
pub struct Source {
    pub connect: Option<String>,
    pub ca_file: Option<PathBuf>,
    /// None for the usual folder.
    pub data: Option<PathBuf>,
}

pub fn summary(session: &Value, source: &Source) {
    let path = |path: &Option<PathBuf>| path.as_deref().map(Path::display).map(|p| p.to_string());
    let flags = [
        ("connect", source.connect.clone()),
        ("ca-file", path(&source.ca_file)),
        ("data", path(&source.data)),
    ];
    let flags: String = flags
        .iter()
        .filter_map(|(name, value)| Some(format!(" --{name} {}", quoted(value.as_ref()?))))
        .collect();
    let id = plain(&session["id"]);
    let id = format!("{}{}", if id.starts_with('-') { "-- " } else { "" }, quoted(&id));
    // The rollout is published, whether or not anyone still reads stderr.
    let _ = Page::print(io::stderr(), |page| {
        outcome(page, &session["id"], session, session);
        for (purpose, command) in [("  read it:   ", "trace"), ("  browse it: ", "view")] {
            page.put(FAINT, purpose)
                .put(PLAIN, format!("rollway {command}{flags} {id}"))
                .end_line();
        }
    });
}

/// One word for a shell.
fn quoted(word: &str) -> String {
    if word.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_./:".contains(letter)) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
