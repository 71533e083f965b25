//! A branch's messages as ATIF steps. A tool's result is part of the step that called the tool.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use rollway_wire::Fields;
use rollway_wire::form::{self, Json, Media, MediaKind, Message, Role, Source};
use serde::Serialize;
use serde_json::{Value, json};

use super::Delegations;
use crate::view::conversations::{Origin, Tree};
use crate::view::samples::{Damaged, Forest, Tokens};

#[derive(Default, Serialize)]
pub struct Step<'a> {
    step_id: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    timestamp: Option<Timestamp>,
    source: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_name: Option<String>,
    message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    reasoning_content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ToolCall>,
    #[serde(skip_serializing_if = "Option::is_none")]
    observation: Option<Observation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metrics: Option<Metrics<'a>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_copied_context: bool,
    #[serde(skip_serializing_if = "Fields::is_empty")]
    extra: Fields,
}

#[derive(Serialize)]
struct ToolCall {
    tool_call_id: String,
    function_name: String,
    arguments: Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra: Option<Value>,
}

#[derive(Default, Serialize)]
struct Observation {
    results: Vec<ToolResult>,
}

#[derive(Serialize)]
struct ToolResult {
    source_call_id: Option<String>,
    content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    subagent_trajectory_ref: Vec<Value>,
    #[serde(skip_serializing_if = "Fields::is_empty")]
    extra: Fields,
}

#[derive(Serialize)]
struct Metrics<'a> {
    prompt_tokens: u64,
    completion_tokens: u64,
    cached_tokens: u64,
    #[serde(flatten)]
    tokens: Option<Tokens<'a>>,
}

pub struct Steps<'a> {
    tree: &'a Tree<'a>,
    forest: &'a Forest<'a>,
    delegations: &'a Delegations,
    turn_of_call: HashMap<&'a str, usize>,
    /// A message that branches share counts in the first, and is copied context in the others.
    shown: HashSet<usize>,
}

impl<'a> Steps<'a> {
    pub fn new(tree: &'a Tree, forest: &'a Forest, delegations: &'a Delegations) -> Self {
        Self { tree, forest, delegations, turn_of_call: forest.sole_turns(), shown: HashSet::new() }
    }

    pub fn along(&mut self, path: &[usize]) -> Result<Vec<Step<'a>>, Damaged> {
        let mut steps = Vec::new();
        // For each tool call's id, its step and the place of its message.
        let mut callers = HashMap::new();
        for &place in path {
            let message = &self.tree.nodes[place].message;
            let Role::Tool { call_id, failed } = &message.role else {
                let ids = message.tool_calls().map(|call| call.id.to_string());
                callers.extend(ids.map(|id| (id, (steps.len(), place))));
                steps.push(self.step(place)?);
                continue;
            };
            let call_id = call_id.to_string();
            let caller = callers.get(&call_id).copied();
            let started =
                caller.and_then(|(_, place)| self.delegations.get(&(place, call_id.clone())));
            let references = started.into_iter().flatten().map(|id| json!({"trajectory_id": id}));
            let mut extra = media_of(message);
            extra.extend(failed.then(|| ("is_error".into(), true.into())));
            let texts = form::Text::join(message.texts(), "\n\n");
            let result = ToolResult {
                subagent_trajectory_ref: references.collect(),
                source_call_id: caller.map(|_| call_id),
                content: texts.to_string(),
                extra,
            };
            let step = caller.map_or_else(|| last_step(&mut steps), |(step, _)| step);
            steps[step].observation.get_or_insert_default().results.push(result);
        }
        last_step(&mut steps);
        steps.iter_mut().zip(1..).for_each(|(step, id)| step.step_id = id);
        Ok(steps)
    }

    fn step(&mut self, place: usize) -> Result<Step<'a>, Damaged> {
        let node = &self.tree.nodes[place];
        let mut step = Step {
            source: if node.message.role == Role::System { "system" } else { "user" },
            message: node.message.text().to_string(),
            is_copied_context: !self.shown.insert(place),
            extra: media_of(&node.message),
            ..Step::default()
        };
        if node.message.role != Role::Assistant {
            return Ok(step);
        }
        step.source = "agent";
        step.reasoning_content = node.message.thinking().to_string();
        step.tool_calls = node.message.tool_calls().map(ToolCall::of).collect();
        // The agent gave it as history: no model said it in this session.
        step.is_copied_context |= node.origin.is_none();
        if let Some(origin) = &node.origin {
            step.timestamp = origin.call.start_time();
            step.model_name = origin.model.as_ref().map(ToString::to_string);
            step.extra.insert("request_id".into(), origin.call.request_id.as_str().into());
            step.metrics = (!step.is_copied_context).then(|| self.metrics(origin)).transpose()?;
        }
        Ok(step)
    }

    fn metrics(&self, Origin { call, usage, .. }: &Origin) -> Result<Metrics<'a>, Damaged> {
        let turn = self.turn_of_call.get(call.request_id.as_str());
        Ok(Metrics {
            prompt_tokens: usage.input_tokens,
            completion_tokens: usage.output_tokens,
            cached_tokens: usage.cached_tokens,
            tokens: turn.map(|&turn| self.forest.tokens(turn)).transpose()?,
        })
    }
}

/// ATIF wants a step in every trajectory and above every result, so it may be an empty one.
fn last_step(steps: &mut Vec<Step>) -> usize {
    if steps.is_empty() {
        steps.push(Step { source: "system", ..Step::default() });
    }
    steps.len() - 1
}

pub fn totals(steps: &[Step]) -> Value {
    let total = |count: fn(&Metrics) -> u64| {
        steps.iter().flat_map(|step| &step.metrics).map(count).fold(0, u64::saturating_add)
    };
    json!({
        "total_prompt_tokens": total(|metrics| metrics.prompt_tokens),
        "total_completion_tokens": total(|metrics| metrics.completion_tokens),
        "total_cached_tokens": total(|metrics| metrics.cached_tokens),
        "total_steps": steps.len(),
    })
}

impl ToolCall {
    fn of(call: &form::ToolCall) -> Self {
        let object = Json::object_in(&call.arguments);
        let unparsed = object.is_none() && !call.arguments.is_empty();
        Self {
            tool_call_id: call.id.to_string(),
            function_name: call.name.to_string(),
            arguments: object.unwrap_or_else(|| Json::from(&json!({}))),
            extra: unparsed.then(|| json!({"raw_arguments": call.arguments.to_str()})),
        }
    }
}

/// ATIF's own image parts name files beside the document, which a line or a row does not have.
fn media_of(message: &Message) -> Fields {
    let describe = |Media { kind, source }: &Media| {
        let kind = if matches!(kind, MediaKind::Image { .. }) { "image" } else { "document" };
        let url = match source {
            Source::Url(url) => url.to_string(),
            Source::Base64 { media_type, data } => format!("data:{media_type};base64,{data}"),
        };
        json!({"type": kind, "url": url})
    };
    let media: Vec<_> = message.media().map(describe).collect();
    (!media.is_empty()).then(|| ("media".into(), media.into())).into_iter().collect()
}
