//! `kind = "acp"`, which is the supervised process `rollway sidecar acp`.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use rollway_acp::{Agent, MAX_SESSIONS, Permissions};
use serde::Deserialize;
use serde_json::json;

use super::ProcessConfig;

/// The sidecar's own limits come first, since its errors hold the agent's last output.
const MARGIN: Duration = Duration::from_secs(10);

/// The keys that it has beside those of any process.
#[derive(Deserialize, schemars::JsonSchema)]
pub struct AcpConfig {
    agent: Option<Agent>,
    #[serde(default)]
    permissions: Permissions,
    max_sessions: Option<NonZeroU16>,
    cwd: Option<PathBuf>,
}

impl AcpConfig {
    pub const KEYS: [&str; 4] = ["agent", "permissions", "max_sessions", "cwd"];

    /// Makes `process`, whose `command` is the agent's if it has one, the sidecar around the agent.
    pub fn wrap(self, process: &mut ProcessConfig) -> Result<(), &'static str> {
        if self.agent.is_some() != process.command.is_empty() {
            return Err("give either `agent` (claude, codex or gemini) or `command`");
        }
        let word = |value: serde_json::Value| value.as_str().unwrap_or_default().to_owned();
        let mut words = vec![
            "sidecar".into(),
            "acp".into(),
            "--listen={port}".into(),
            format!("--permissions={}", word(json!(self.permissions))),
            format!("--max-sessions={}", self.max_sessions.unwrap_or(MAX_SESSIONS)),
            format!("--timeout-s={}", process.first_byte_timeout_s.0.as_secs_f64()),
        ];
        words.extend(self.agent.map(|agent| format!("--agent={}", word(json!(agent)))));
        words.extend(self.cwd.map(|folder| format!("--cwd={}", folder.display())));
        let variables = process.env.keys().chain(&process.pass_env);
        words.extend(variables.map(|name| format!("--pass-env={name}")));
        words.push("--".into());
        process.command.splice(..0, words);
        process.built_in = Some("acp");
        process.first_byte_timeout_s.0 += MARGIN;
        process.startup_timeout_s.0 += MARGIN;
        Ok(())
    }
}
