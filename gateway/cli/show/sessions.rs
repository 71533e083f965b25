//! Sessions as a table.

use serde_json::Value;

use super::page::{FAINT, ODD, PLAIN, Page};
use super::words::{duration, plain, started, state_style};

const HEADINGS: [&str; 10] =
    ["ID", "STATE", "REWARD", "CALLS", "IN", "OUT", "STARTED (UTC)", "TIME", "QUEUE", "GROUP"];

pub fn write(page: &mut Page, sessions: &[Value]) {
    if sessions.is_empty() {
        page.put(PLAIN, "no sessions").end_line();
        return;
    }
    let rows = sessions.iter().map(|session| {
        let cell = |name: &str| (PLAIN, plain(&session[name]));
        let start = started(session).map(|time| time.strftime("%m-%d %H:%M:%S").to_string());
        [
            cell("id"),
            (state_style(session), plain(&session["state"])),
            if session["reward"].is_null() { (FAINT, "-".into()) } else { cell("reward") },
            match session["failed_calls"].as_u64() {
                Some(failed @ 1..) => (ODD, format!("{} ({failed} failed)", session["calls"])),
                _ => cell("calls"),
            },
            cell("input_tokens"),
            cell("output_tokens"),
            (PLAIN, start.unwrap_or_default()),
            (PLAIN, duration(session)),
            cell("queue"),
            cell("group"),
        ]
    });
    let headings = HEADINGS.map(|heading| (FAINT, heading.into()));
    page.table(&[headings].into_iter().chain(rows).collect::<Vec<_>>());
}
