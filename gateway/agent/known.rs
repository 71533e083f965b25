//! What particular agents need, beyond the SDKs' variables, to send their calls to rollway.
//!
//! It is all given as flags, which leave the user's own files as they are.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::Access;

/// With any of these set, Claude Code does not call `ANTHROPIC_BASE_URL`.
pub(super) const CLAUDE_DETOURS: [&str; 8] = [
    "ANTHROPIC_UNIX_SOCKET",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_GATEWAY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_VERTEX",
];

/// The agent's command line, with any flags that it needs.
pub(super) fn arguments(mut words: Vec<OsString>, access: &Access) -> Vec<OsString> {
    let flags = match program(&words) {
        Some("claude") => claude_code(&words, access),
        Some("codex") => codex(access),
        _ => Vec::new(),
    };
    words.splice(1..1, flags.into_iter().map(OsString::from));
    words
}

fn program(words: &[OsString]) -> Option<&str> {
    Path::new(words.first()?).file_name()?.to_str()
}

/// The value of a `--settings` that the user gave: JSON, or a file's path.
fn own_settings(words: &[OsString]) -> Option<&str> {
    let mut words = words.iter().filter_map(|word| word.to_str());
    let flag = words.find(|word| word.split('=').next() == Some("--settings"))?;
    flag.split_once('=').map(|(_, value)| value).or_else(|| words.next())
}

/// Claude Code takes one `--settings`, so beside the user's own, ours cannot overrule their files.
pub fn check_settings(words: &[OsString]) -> anyhow::Result<()> {
    let Some(own) = own_settings(words).filter(|_| program(words) == Some("claude")) else {
        return Ok(());
    };
    let usual = || Some(std::env::home_dir()?.join(".claude"));
    let folder =
        std::env::var_os("CLAUDE_CONFIG_DIR").map(PathBuf::from).or_else(usual).unwrap_or_default();
    let files = [
        own.into(),
        folder.join("settings.json"),
        ".claude/settings.json".into(),
        ".claude/settings.local.json".into(),
    ];
    let texts = files
        .iter()
        .filter_map(|file| Some((file.display().to_string(), std::fs::read_to_string(file).ok()?)));
    for (place, text) in texts.chain([("--settings".into(), own.into())]) {
        let redirects =
            ["ANTHROPIC_BASE_URL"].iter().chain(&CLAUDE_DETOURS).any(|name| text.contains(name));
        anyhow::ensure!(
            !redirects,
            "{place} chooses Claude Code's endpoint, so its calls would miss rollway; remove that \
             setting, or your --settings flag, which keeps rollway from overruling it"
        );
    }
    Ok(())
}

/// The `env` in a user's settings file beats the environment, and would take calls past rollway.
fn claude_code(words: &[OsString], access: &Access) -> Vec<String> {
    if own_settings(words).is_some() {
        return Vec::new();
    }
    vec!["--settings".into(), claude_settings(access).to_string()]
}

pub fn claude_settings(access: &Access) -> serde_json::Value {
    let mut env = json!({"ANTHROPIC_BASE_URL": access.url});
    for name in ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"].into_iter().chain(CLAUDE_DETOURS) {
        env[name] = "".into();
    }
    json!({
        "env": env,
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
