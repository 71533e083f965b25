//! Decides which turn a request continues, and what ids its prompt adds to that turn's.

use std::sync::Arc;

use rollway_wire::form::Conversation;
use rollway_wire::{Error, Fields};

use crate::History;
use crate::engine::Prompt;
use crate::model::{Context, Model, Rendered};
use crate::tree::Node;

pub struct Plan {
    /// The turns whose ids the prompt starts with, from a root down.
    pub path: Vec<Arc<Node>>,
    pub rendered: Rendered,
    /// The request repeats a deeper turn, whose ids the template does not give back.
    pub rerendered: bool,
}

impl Plan {
    /// `path` ends with the deepest turn that the request repeats.
    pub fn new(
        model: &Model,
        history: History,
        conversation: &Conversation,
        arguments: &Fields,
        mut path: Vec<Arc<Node>>,
    ) -> Result<Self, Error> {
        let context = Context { tools: &conversation.tools, arguments };
        let messages = &conversation.messages;
        if let (History::Append, Some(last)) = (history, path.last()) {
            let new = &messages[last.echo_at..];
            let rendered = model.render_after(last.last_sampled, new, context)?;
            return Ok(Self { path, rendered, rerendered: false });
        }
        let mut rendered = model.render(messages, context)?;
        let repeated = path.len();
        let (turns, ids) = shared_start(model, &path, &rendered.ids);
        path.truncate(turns);
        rendered.ids.drain(..ids);
        Ok(Self { path, rendered, rerendered: turns < repeated })
    }

    pub fn prompt(&self) -> Prompt {
        let mut prompt = Prompt::default();
        for node in &self.path {
            prompt.push_spelled(node.spelled.clone(), node.count);
        }
        prompt.with(&self.rendered.ids)
    }
}

/// How many turns of `path` spell the same text as the start of `ids`, and how many ids that is.
fn shared_start(model: &Model, path: &[Arc<Node>], ids: &[u32]) -> (usize, usize) {
    let (mut shared, mut used, mut rest) = ((0, 0), 0, &[][..]);
    for (index, node) in path.iter().enumerate() {
        for byte in node.ids().flat_map(|id| model.vocab.bytes(id)) {
            while rest.is_empty() && used < ids.len() {
                rest = model.vocab.bytes(ids[used]);
                used += 1;
            }
            if rest.split_off_first() != Some(byte) {
                return shared;
            }
        }
        if rest.is_empty() {
            shared = (index + 1, used);
        }
    }
    shared
}
