//! The `atif` view: Harbor's Agent Trajectory Interchange Format.
//!
//! The session's main conversation is the document, and each other branch is embedded in it.

mod redact;
mod steps;

use std::collections::{HashMap, HashSet};

use rollway_wire::form::{self, Json, Role, Text};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

pub use self::redact::redacted;
use self::steps::{Step, Steps};
use super::Trajectory;
use super::conversations::Tree;
use super::samples::Forest;

/// ATIF gives each step its whole prompt, and the document is in memory whole.
const MAX_PROMPT_IDS: u64 = 100_000_000;

#[derive(Serialize)]
struct Document<'a> {
    schema_version: &'static str,
    session_id: &'a str,
    trajectory_id: String,
    agent: Agent<'a>,
    steps: Vec<Step<'a>>,
    final_metrics: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    subagent_trajectories: Vec<Self>,
}

#[derive(Serialize)]
struct Agent<'a> {
    name: &'a str,
    version: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    model_name: Option<String>,
    tool_definitions: Json,
}

/// The ids of the branches that each tool call started, by the call's message and id.
type Delegations = HashMap<(usize, String), Vec<String>>;

/// `head` is the trajectory's fields, with no view yet.
pub(super) fn document(
    head: &Trajectory,
    tree: &Tree,
    forest: &Forest,
) -> Result<Box<RawValue>, Box<dyn std::error::Error>> {
    if forest.nodes.iter().map(|node| node.turn.start).fold(0, u64::saturating_add) > MAX_PROMPT_IDS
    {
        return Err(format!("its prompts add up to over {MAX_PROMPT_IDS} token ids").into());
    }
    let mut paths: Vec<_> = tree.leaves().into_iter().map(|leaf| tree.places(leaf)).collect();
    let id_of = |path: &[usize]| format!("branch-{}", path.last().unwrap_or(&0));
    let delegations = delegations(tree, &paths, id_of);
    let delegated: HashSet<_> = delegations.values().flatten().collect();
    let rank = |(number, path): &(usize, &Vec<usize>)| {
        let replies = path.iter().filter(|&&place| tree.nodes[place].origin.is_some()).count();
        let has_tools = path.last().is_some_and(|&leaf| !tree.nodes[leaf].tools.is_empty());
        (!delegated.contains(&id_of(path)), replies, has_tools, std::cmp::Reverse(*number))
    };
    match paths.iter().enumerate().max_by_key(rank).map(|(main, _)| main) {
        Some(main) => paths[..=main].rotate_right(1),
        None => paths.push(Vec::new()),
    }

    let mut steps = Steps::new(tree, forest, &delegations);
    let told = |name: &str| head.meta[name].as_str().unwrap_or("unknown");
    let mut documents = Vec::new();
    for path in &paths {
        let steps = steps.along(path)?;
        let tools = path.last().map_or(&[][..], |&leaf| &tree.nodes[leaf].tools);
        documents.push(Document {
            schema_version: "ATIF-v1.8",
            session_id: &head.session,
            trajectory_id: id_of(path),
            agent: Agent {
                name: told("agent"),
                version: told("agent_version"),
                model_name: steps.iter().find_map(|step| step.model_name.clone()),
                tool_definitions: form::chat_tools(tools),
            },
            final_metrics: steps::totals(&steps),
            steps,
            extra: None,
            subagent_trajectories: Vec::new(),
        });
    }
    let main = documents.remove(0);
    let mut extra = json!(head);
    extra["unread_calls"] = json!(tree.unread);
    let main = Document { extra: Some(extra), subagent_trajectories: documents, ..main };
    Ok(to_raw_value(&main)?)
}

/// A branch is a sub-agent's when its task is, word for word, an argument of an earlier tool call.
fn delegations(
    tree: &Tree,
    paths: &[Vec<usize>],
    id_of: impl Fn(&[usize]) -> String,
) -> Delegations {
    let mut by_argument = HashMap::<String, Vec<_>>::new();
    for (place, node) in tree.nodes.iter().enumerate().filter(|_| paths.len() > 1) {
        let Some(origin) = &node.origin else { continue };
        for call in node.message.tool_calls() {
            let arguments = serde_json::from_str::<rollway_wire::Fields>(&call.arguments.to_str());
            for text in arguments.iter().flat_map(|fields| fields.values()).flat_map(Value::as_str)
            {
                let callers = by_argument.entry(text.trim().into()).or_default();
                callers.push((origin.call.started_at, place, call.id.to_string()));
            }
        }
    }
    let mut delegations = Delegations::new();
    for path in paths {
        let nodes = || path.iter().map(|&place| &tree.nodes[place]);
        let Some(first) = nodes().find_map(|node| node.origin.as_ref()) else { continue };
        let opening = nodes().take_while(|node| node.origin.is_none()).map(|node| &node.message);
        let tasks = opening.filter(|message| message.role == Role::User).flat_map(|m| m.texts());
        let callers = tasks.filter_map(|task: &Text| by_argument.get(task.to_str().trim()));
        let earlier = callers.flatten().filter(|(at, ..)| *at < first.call.started_at);
        if let Some((_, place, call_id)) = earlier.max() {
            delegations.entry((*place, call_id.clone())).or_default().push(id_of(path));
        }
    }
    delegations
}

#[cfg(test)]
mod tests;
