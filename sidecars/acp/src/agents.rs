//! The agents that can be named, and the programs that they stand for.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Agent {
    Claude,
    Codex,
    Gemini,
}

impl Agent {
    /// The installed program, or else `npx` with the version that rollway was tested with.
    pub fn command(self) -> Vec<OsString> {
        let (program, package, flags): (_, _, &[&str]) = match self {
            Self::Claude => {
                ("claude-agent-acp", "@agentclientprotocol/claude-agent-acp@0.117.1", &[])
            }
            Self::Codex => ("codex-acp", "@agentclientprotocol/codex-acp@2.14.1", &[]),
            Self::Gemini => ("gemini", "@google/gemini-cli@0.72.0", &["--acp"]),
        };
        let path = std::env::var_os("PATH").unwrap_or_default();
        let start = match std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
        {
            true => vec![program],
            false => vec!["npx", "--yes", package],
        };
        start.iter().chain(flags).map(OsString::from).collect()
    }
}
