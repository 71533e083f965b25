//! The last of what a sidecar wrote, however much it writes and whatever the bytes.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::secret::{self, Text};

const KEPT_BYTES: usize = 16 << 10;
const SHOWN_LINES: usize = 20;
const SHOWN_CHARS: usize = 400;

#[derive(Clone, Default)]
pub(super) struct Output(Arc<Mutex<VecDeque<u8>>>);

impl Output {
    pub fn push(&self, bytes: &[u8]) {
        let mut kept = self.0.lock();
        kept.extend(&bytes[bytes.len().saturating_sub(KEPT_BYTES)..]);
        let excess = kept.len().saturating_sub(KEPT_BYTES);
        kept.drain(..excess);
    }

    pub fn lines(&self) -> Vec<String> {
        let kept: Vec<u8> = self.0.lock().iter().copied().collect();
        let clean = secret::redact(&kept, Text::Diagnostic);
        // The front may be the tail of a secret, which redaction cannot know.
        let front = if kept.len() == KEPT_BYTES { clean.len().min(1024) } else { 0 };
        let text = String::from_utf8_lossy(&clean[front..]);
        let lines = text.split(['\n', '\r']).filter(|line| !line.trim().is_empty());
        let mut last: Vec<String> = lines.rev().take(SHOWN_LINES).map(printable).collect();
        last.reverse();
        last
    }
}

/// Servers colour their logs even in a pipe, and a colour's code outlives its control character.
fn printable(line: &str) -> String {
    let plain = clap::builder::StyledStr::from(line.to_owned()).to_string();
    plain.chars().filter(|c| !c.is_control()).take(SHOWN_CHARS).collect()
}
