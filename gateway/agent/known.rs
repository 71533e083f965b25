//! What particular agents need, beyond the SDKs' variables, to send their calls to rollway.

use std::ffi::OsString;
use std::path::Path;

use super::Access;

/// The agent's command line, with any flags that it needs.
pub(super) fn arguments(mut words: Vec<OsString>, access: &Access) -> Vec<OsString> {
    // Codex ignores OPENAI_BASE_URL. Flags leave the user's config file as it is.
    if Path::new(&words[0]).file_name().is_some_and(|name| name == "codex") {
        let provider = format!(
            r#"model_providers.rollway={{name="rollway",base_url="{}/v1",env_key="OPENAI_API_KEY",wire_api="responses"}}"#,
            access.url
        );
        words.splice(1..1, ["-c", "model_provider=rollway", "-c", &provider].map(OsString::from));
    }
    words
}
