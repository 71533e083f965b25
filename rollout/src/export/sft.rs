//! Conversations as examples for supervised fine-tuning, in the shape that chat templates take.

use arrow_array::RecordBatch;
use rollway_wire::Api;
use rollway_wire::form::{self, Decoder, Engine, Losses, Role};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::columns::Columns;
use crate::view::conversations::Branch;
use crate::{Error, Trajectory, View};

#[derive(Serialize)]
pub struct Example {
    session: String,
    #[serde(flatten)]
    branch: Branch,
}

#[derive(Deserialize)]
struct ChatRequest {
    messages: Vec<Value>,
    #[serde(default)]
    tools: Vec<Box<RawValue>>,
}

/// One for each conversation in which the assistant spoke, up to its last message.
pub fn examples(trajectory: &Trajectory) -> Result<Vec<Example>, Error> {
    let session = &trajectory.session;
    let example = |branch| match for_templates(branch) {
        Ok(branch) => branch.map(|branch| Ok(Example { session: session.clone(), branch })),
        Err(problem) => {
            let (view, problem) = (View::Conversations, problem.to_string());
            Some(Err(Error::Unviewable { id: session.clone(), view, problem }))
        }
    };
    trajectory.conversations.iter().flatten().filter_map(example).collect()
}

fn for_templates(branch: &Branch) -> Result<Option<Branch>, Box<dyn std::error::Error>> {
    let mut conversation =
        Decoder::default().decode(Api::Chat, &serde_json::to_vec(branch)?.into())?;
    let last = conversation.messages.iter().rposition(|message| message.role == Role::Assistant);
    let Some(last) = last else { return Ok(None) };
    conversation.messages.truncate(last + 1);
    // As an engine would get it: with one system message, at the start.
    let request = form::encode(Api::Chat, Engine::Generic, &conversation, &mut Losses::default());
    let ChatRequest { mut messages, tools } = serde_json::from_slice(&request)?;
    messages.iter_mut().for_each(as_templates_read_it);
    let messages = messages.iter().map(to_raw_value).collect::<Result<_, _>>()?;
    Ok(Some(Branch { messages, tools }))
}

/// Templates add `content` to a string, and spell a call's arguments themselves.
fn as_templates_read_it(message: &mut Value) {
    if message["content"].is_null() {
        message["content"] = "".into();
    }
    for call in message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten() {
        let arguments = &mut call["function"]["arguments"];
        if let Some(Ok(object @ Value::Object(_))) = arguments.as_str().map(serde_json::from_str) {
            *arguments = object;
        }
    }
}

impl Example {
    pub(super) fn size(&self) -> usize {
        self.session.len() + self.branch.size()
    }
}

pub(super) fn batch(examples: &[Example]) -> RecordBatch {
    Columns::of(examples)
        .text("session", |example| &example.session)
        .documents("messages", |example| &example.branch.messages)
        .documents("tools", |example| &example.branch.tools)
        .into_batch()
}
