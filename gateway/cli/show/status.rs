//! A gateway's `/status`, with whatever is not a live model said first.

use serde_json::Value;

use super::page::{BAD, FAINT, GOOD, ODD, PLAIN, Page, STRONG};
use super::words::plain;

const HEADINGS: [&str; 7] = ["NAME", "KIND", "MODE", "STATE", "ACTIVE", "RESTARTS", "GOES TO"];
const LAST_LINES: usize = 5;

pub fn write(page: &mut Page, status: &Value) {
    page.put(STRONG, format!("rollway {}", plain(&status["version"]))).end_line();
    if status["paused"] == true {
        page.put(ODD, "PAUSED: calls wait for POST /resume").end_line();
    }
    let hops: Vec<_> = ["sidecars", "upstreams"]
        .iter()
        .flat_map(|kind| status[kind].as_object().into_iter().flat_map(|hops| hops.values()))
        .collect();
    for warning in hops.iter().filter_map(|hop| warning(hop)) {
        page.put(ODD, warning).end_line();
    }

    let totals =
        ["sessions", "calls"].map(|name| [(FAINT, name.into()), (PLAIN, pairs(&status[name]))]);
    page.end_line().table(&totals);
    if status["export"].is_object() {
        export(page, &status["export"]);
    }

    let headings = HEADINGS.map(|name| (FAINT, name.into()));
    let mut rows = vec![headings];
    for hop in &hops {
        let members = hop["members"].as_array().map_or(&[][..], Vec::as_slice);
        for way in if members.is_empty() { std::slice::from_ref(*hop) } else { members } {
            let mode = match plain(&way["mode"]).as_str() {
                live @ ("" | "live" | "proxy" | "socks") => (PLAIN, live.into()),
                other => (ODD, other.to_uppercase()),
            };
            let state = plain(&way["state"]);
            let style = if matches!(&*state, "up" | "running") { GOOD } else { BAD };
            let target = if members.is_empty() { &hop["next"] } else { &way["url"] };
            let cell = |value| (PLAIN, plain(value));
            rows.push([
                cell(&hop["name"]),
                cell(&hop["kind"]),
                mode,
                (style, state),
                cell(&way["active"]),
                cell(&way["restarts"]),
                cell(target),
            ]);
        }
    }
    page.end_line().table(&rows);
    hops.iter().for_each(|hop| last_words(page, hop));
}

fn warning(hop: &Value) -> Option<String> {
    let (name, from) = (plain(&hop["name"]), plain(&hop["from"]));
    Some(match (hop["mode"].as_str()?, &hop["fork_after"]) {
        ("mock", _) => format!("NOT LIVE: {name} is a mock, which makes its replies up"),
        ("replay", Value::Null) => format!("NOT LIVE: {name} replays {from}"),
        ("replay", calls) => format!("NOT LIVE: {name} replays {from}, and forks after {calls}"),
        ("blocked", _) => format!("NOT LIVE: {name} is blocked, since egress is offline"),
        _ => return None,
    })
}

fn export(page: &mut Page, export: &Value) {
    page.put(FAINT, "export    ").put(PLAIN, plain(&export["url"]));
    page.put(PLAIN, format!(": {}", pairs(export)));
    if let Some(time) = export["last_success"].as_str() {
        page.put(PLAIN, format!(", last shipped {time}"));
    }
    page.end_line();
    if let Some(error) = export["last_error"].as_str() {
        page.put(BAD, "the export is delayed").end_line().quote(PLAIN, error.lines());
    }
    for left in export["left_out"].as_array().into_iter().flatten() {
        page.put(BAD, format!("the export lacks session {}", plain(&left["session"]))).end_line();
        page.quote(PLAIN, plain(&left["problem"]).lines());
    }
}

fn last_words(page: &mut Page, hop: &Value) {
    let name = plain(&hop["name"]);
    if let Some(failure) = hop["last_failure"].as_str() {
        page.end_line().put(BAD, format!("{name} last failed")).end_line();
        page.quote(PLAIN, failure.lines());
    }
    if let Some(lines) = hop["last_output"].as_array().filter(|lines| !lines.is_empty()) {
        page.end_line().put(FAINT, format!("{name} last wrote")).end_line();
        let last = &lines[lines.len().saturating_sub(LAST_LINES)..];
        page.quote(PLAIN, last.iter().filter_map(Value::as_str));
    }
}

/// The numbers among the fields: `open 1, ended 2`.
fn pairs(fields: &Value) -> String {
    let given = fields.as_object().into_iter().flatten().filter(|(_, value)| value.is_number());
    let pairs = given.map(|(name, value)| format!("{} {value}", name.replace('_', " ")));
    pairs.collect::<Vec<_>>().join(", ")
}
