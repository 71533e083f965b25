//! A session's fields in words, the same wherever they are shown.

use clap::builder::styling::Style;
use jiff::Timestamp;
use serde_json::Value;

use super::page::{FAINT, GOOD, ODD, PLAIN, Page, STRONG};

/// A string without its quotes, nothing for null, and anything else as JSON.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn state_style(session: &Value) -> Style {
    match session["state"].as_str() {
        Some("finished") => GOOD,
        Some("open") => PLAIN,
        _ => ODD,
    }
}

pub fn started(session: &Value) -> Option<Timestamp> {
    session["started_at"].as_str()?.parse().ok()
}

/// From its start to its end, or to now.
pub fn duration(session: &Value) -> String {
    let ended = session["ended_at"].as_str().and_then(|time| time.parse().ok());
    let since = |start| ended.unwrap_or_else(Timestamp::now).duration_since(start).as_secs_f64();
    let seconds = started(session).map_or(0.0, since).max(0.0);
    match seconds as u64 {
        0..60 => format!("{seconds:.1}s"),
        whole @ 60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
    }
}

/// Two lines: how the session ended, and what it used, as far as `counts` says.
pub fn outcome(page: &mut Page, id: &Value, session: &Value, counts: &Value) {
    page.put(PLAIN, "session ").put(STRONG, plain(id)).put(PLAIN, ": ");
    page.put(state_style(session), plain(&session["state"]));
    let reason = &session["end_reason"];
    match &session["agent_exit"] {
        Value::Null if reason.is_null() || *reason == session["state"] => {}
        Value::Null => _ = page.put(PLAIN, format!(" ({})", plain(reason))),
        code if reason == "agent_exit" || *reason == session["state"] => {
            _ = page.put(PLAIN, format!(" (agent's exit {code})"))
        }
        code => _ = page.put(PLAIN, format!(" ({}, agent's exit {code})", plain(reason))),
    }
    match &session["reward"] {
        Value::Null => page.put(PLAIN, ", no reward"),
        reward => page.put(PLAIN, ", ").put(STRONG, format!("reward {reward}")),
    };
    page.end_line().put(PLAIN, "  ");
    if let Some(calls) = counts["calls"].as_u64() {
        let (read, written) = (&counts["input_tokens"], &counts["output_tokens"]);
        page.put(if calls == 0 { ODD } else { PLAIN }, counted(calls, "call"));
        page.put(PLAIN, format!(", {read} tokens in, {written} out, "));
    }
    if let Some(failed @ 1..) = session["failed_calls"].as_u64() {
        page.put(ODD, counted(failed, "failed call")).put(PLAIN, ", ");
    }
    page.put(PLAIN, format!("time {}", duration(session))).end_line();
}

/// A line of its own for a field that has a value.
pub fn field(page: &mut Page, name: &str, value: &str) {
    if !value.is_empty() {
        page.put(FAINT, format!("  {name} ")).put(PLAIN, value).end_line();
    }
}

pub fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
