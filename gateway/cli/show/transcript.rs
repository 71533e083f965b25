//! A trajectory's conversations as a transcript, with what branches share shown once.

use std::collections::HashMap;

use clap::builder::styling::{AnsiColor, Style};
use rollway_wire::form::Text;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::page::{FAINT, ODD, PLAIN, Page, STRONG};
use super::words::{counted, field, outcome, plain};

const USER: Style = AnsiColor::Cyan.on_default().bold();
const ASSISTANT: Style = AnsiColor::Green.on_default().bold();
const TOOL: Style = AnsiColor::Magenta.on_default().bold();
/// An agent's system prompt runs to hundreds of lines, and is the same in every rollout.
const SYSTEM_LINES: usize = 12;

/// Messages stay raw, since a `Value` holds neither a lone surrogate nor deep nesting.
#[derive(Deserialize)]
pub struct Trajectory<'a> {
    session: Value,
    queue: Value,
    group: Value,
    meta: Value,
    state: Value,
    end_reason: Value,
    agent_exit: Value,
    failed_calls: Value,
    reward: Value,
    started_at: Value,
    ended_at: Value,
    #[serde(borrow)]
    conversations: Vec<Branch<'a>>,
}

#[derive(Deserialize)]
struct Branch<'a> {
    #[serde(borrow)]
    messages: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Message<'a> {
    role: Text,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    reasoning_content: Option<Text>,
    #[serde(borrow)]
    tool_calls: Option<Vec<ToolCall<'a>>>,
    tool_call_id: Option<Text>,
}

#[derive(Deserialize)]
struct ToolCall<'a> {
    id: Text,
    #[serde(borrow)]
    function: Function<'a>,
}

#[derive(Deserialize)]
struct Function<'a> {
    name: Text,
    #[serde(borrow)]
    arguments: &'a RawValue,
}

#[derive(Deserialize)]
struct Part {
    r#type: Text,
    text: Option<Text>,
}

/// `counts` is the session, which has the tokens that a trajectory lacks.
pub fn write(page: &mut Page, trajectory: &Trajectory, counts: Option<&Value>) {
    let Trajectory { state, end_reason, agent_exit, failed_calls, reward, .. } = trajectory;
    let session = json!({
        "state": state, "end_reason": end_reason, "agent_exit": agent_exit, "reward": reward,
        "failed_calls": failed_calls,
        "started_at": trajectory.started_at, "ended_at": trajectory.ended_at,
    });
    // An open session's stored counts lag behind its calls.
    let counts = counts.filter(|counts| counts["state"] != "open").unwrap_or(&Value::Null);
    outcome(page, &trajectory.session, &session, counts);
    field(page, "queue", &plain(&trajectory.queue));
    field(page, "group", &plain(&trajectory.group));
    if trajectory.meta != json!({}) {
        field(page, "meta ", &plain(&trajectory.meta));
    }
    branches(page, &trajectory.conversations);
    page.end_line();
}

fn branches(page: &mut Page, branches: &[Branch]) {
    if branches.is_empty() {
        page.end_line().put(FAINT, "no conversation; `--view calls` has any calls").end_line();
    }
    // A tree of the messages so far: from a node and a message, to a node and its first branch.
    let mut shown = HashMap::new();
    let mut tool_names = HashMap::new();
    for (number, branch) in (1..).zip(branches) {
        let (mut node, mut shared, mut parent) = (0, 0, 0);
        for message in &branch.messages {
            let (fresh, owner) = (shown.len() + 1, number);
            let &mut (next, owner) = shown.entry((node, message.get())).or_insert((fresh, owner));
            node = next;
            if owner != number {
                (shared, parent) = (shared + 1, owner);
            }
        }
        if branches.len() > 1 {
            page.end_line().put(STRONG, format!("── branch {number} of {}", branches.len()));
            if shared > 0 {
                let start = counted(shared as u64, "message");
                page.put(PLAIN, format!(", after {start} of branch {parent}"));
            }
            page.end_line();
        }
        for raw in &branch.messages[shared..] {
            match serde_json::from_str(raw.get()) {
                Ok(parsed) => message(page.end_line(), parsed, &mut tool_names),
                Err(_) => page.end_line().quote(PLAIN, [raw.get()]),
            }
        }
        let last = branch.messages.last().and_then(|raw| serde_json::from_str(raw.get()).ok());
        if last.is_some_and(|last: Message| last.role.to_str() != "assistant") {
            page.end_line().put(ODD, "no whole reply; `--view calls` says why").end_line();
        }
    }
}

fn message(page: &mut Page, message: Message, tool_names: &mut HashMap<String, String>) {
    let role = message.role.to_str();
    let style = match &*role {
        "user" => USER,
        "assistant" => ASSISTANT,
        "tool" => TOOL,
        _ => STRONG,
    };
    page.put(style, &role);
    if let Some(name) = message.tool_call_id.and_then(|id| tool_names.get(&*id.to_str())) {
        page.put(PLAIN, format!(" {name}"));
    }
    page.end_line();
    if let Some(thinking) = message.reasoning_content {
        page.put(FAINT, "  thinks").end_line().quote(FAINT, thinking.to_str().lines());
        if message.content.is_some() {
            page.put(FAINT, "  says").end_line();
        }
    }
    let content = message.content.map(text_of).unwrap_or_default();
    let mut lines = content.lines();
    let most = if role == "system" { SYSTEM_LINES } else { usize::MAX };
    page.quote(PLAIN, lines.by_ref().take(most));
    if let more @ 1.. = lines.count() {
        let more = counted(more as u64, "more line");
        page.put(FAINT, format!("  … {more}, which piped output has")).end_line();
    }
    for ToolCall { id, function } in message.tool_calls.unwrap_or_default() {
        page.put(FAINT, "  calls ").put(TOOL, &function.name).end_line();
        page.quote(PLAIN, text_of(function.arguments).lines());
        tool_names.insert(id.to_string(), function.name.to_string());
    }
}

/// A string's text, the text of a list of parts, or else the JSON itself.
fn text_of(json: &RawValue) -> String {
    let of_part = |part: &Part| match &part.text {
        Some(text) => text.to_string(),
        None => format!("[{}]", part.r#type),
    };
    let of_parts = |parts: Vec<Part>| parts.iter().map(of_part).collect::<Vec<_>>().join("\n");
    serde_json::from_str(json.get())
        .map(|text: Text| text.to_string())
        .or_else(|_| serde_json::from_str(json.get()).map(of_parts))
        .unwrap_or_else(|_| json.get().into())
}
