//! What particular agents need, beyond the SDKs' variables, to send their calls to rollway.
//!
//! It is all given as flags, which leave the user's own files as they are.

use std::ffi::OsString;
use std::path::Path;

use serde_json::json;

use super::Access;

/// The agent's command line, with any flags that it needs.
pub(super) fn arguments(mut words: Vec<OsString>, access: &Access) -> Vec<OsString> {
    let flags = match Path::new(&words[0]).file_name().and_then(|name| name.to_str()) {
        Some("claude") => claude_code(&words, access),
        Some("codex") => codex(access),
        _ => Vec::new(),
    };
    words.splice(1..1, flags.into_iter().map(OsString::from));
    words
}

/// The `env` in a user's settings file beats the environment, and would take calls past rollway.
fn claude_code(words: &[OsString], access: &Access) -> Vec<String> {
    if words.iter().any(|word| word.to_string_lossy().split('=').next() == Some("--settings")) {
        tracing::warn!(
            "claude takes one --settings, so yours replaces rollway's: if a settings file of \
             yours sets ANTHROPIC_BASE_URL or a key, remove it, or calls will miss rollway"
        );
        return Vec::new();
    }
    vec!["--settings".into(), claude_settings(access).to_string()]
}

pub fn claude_settings(access: &Access) -> serde_json::Value {
    json!({
        "env": {
            "ANTHROPIC_BASE_URL": access.url,
            "ANTHROPIC_API_KEY": "",
            "ANTHROPIC_AUTH_TOKEN": "",
            "CLAUDE_CODE_USE_BEDROCK": "",
            "CLAUDE_CODE_USE_FOUNDRY": "",
            "CLAUDE_CODE_USE_VERTEX": "",
        },
        // The placeholder stays in the environment, since other users can read a command line.
        "apiKeyHelper": "printenv OPENAI_API_KEY",
    })
}

/// Codex ignores `OPENAI_BASE_URL`.
fn codex(access: &Access) -> Vec<String> {
    let provider = format!(
        r#"model_providers.rollway={{name="rollway",base_url="{}/v1",env_key="OPENAI_API_KEY",wire_api="responses"}}"#,
        access.url
    );
    ["-c", "model_provider=rollway", "-c", &provider].map(String::from).into()
}
