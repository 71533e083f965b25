//! The `conversations` view: each branch of a session once, in Chat's shape.
//!
//! Every call is a path in a tree of messages, and every leaf is a conversation. A reply stands
//! in the tree as the model gave it, however the agent first echoes it.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use rollway_wire::Api;
use rollway_wire::form::{self, Decoder, Json, Message, Role, Tool};
use serde::Serialize;

use crate::{Call, Outcome};

#[derive(Serialize)]
struct Branch {
    messages: Json,
    tools: Json,
}

pub fn conversations(calls: &[Call]) -> impl Serialize + use<> {
    let mut tree = Tree::default();
    let mut decoder = Decoder::default();
    for call in calls {
        tree.add(call, &mut decoder);
    }
    tree.branches()
}

/// A place in [`Tree::nodes`]. None is the root.
type Place = Option<usize>;

#[derive(Default)]
struct Tree {
    nodes: Vec<Node>,
    children: HashMap<(Place, Key), usize>,
    /// The child that the last call took, and the message that led there. The next call most
    /// likely has the very same message, which then need not be read.
    last_step: HashMap<Place, (usize, Arc<Message>)>,
    /// Each response's reply, and how many messages at its start are instructions.
    responses: HashMap<String, (usize, usize)>,
}

struct Node {
    parent: Place,
    message: Arc<Message>,
    /// Those of the last call that ended here.
    tools: Vec<Arc<Tool>>,
    is_reply: bool,
    has_children: bool,
}

/// The ways to recognise a message, each as a hash.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    /// By all that it says but its thinking.
    Exact(u64),
    /// A reply, by what every agent keeps of it: its calls' ids, or else its text.
    Echo(u64),
    /// A reply, by all but its calls' ids, which differ when it is asked for again.
    Repeat(u64),
}

impl Tree {
    fn add(&mut self, call: &Call, decoder: &mut Decoder) -> Option<()> {
        let api = Api::of_path(call.path_without_query())?;
        let mut request = decoder.decode(api, &call.request.to_bytes()).ok()?;
        let reply_of = |id: &str| Some(&self.nodes[self.responses.get(id)?.0].message);
        form::resolve_references(&mut request.messages, reply_of);
        let instructions = request.instructions;
        let previous =
            request.previous_response_id.and_then(|id| self.responses.get(&*id.to_str()));
        if let Some(&(reply, its_instructions)) = previous {
            let history = self.path(reply).into_iter().skip(its_instructions);
            request.messages.splice(instructions..instructions, history);
        }
        let mut at = request.messages.iter().fold(None, |at, message| Some(self.step(at, message)));
        if call.reply.outcome == Outcome::Ok
            && let Ok(reply) = form::decode_reply(api, &call.reply.body, call.reply.is_stream())
        {
            let place = self.reply(at, reply.answer.message);
            self.responses.extend(reply.id.map(|id| (id.to_string(), (place, instructions))));
            at = Some(place);
        }
        self.nodes[at?].tools = request.tools;
        Some(())
    }

    fn step(&mut self, from: Place, message: &Arc<Message>) -> usize {
        if let Some((child, last)) = self.last_step.get(&from)
            && last == message
        {
            return *child;
        }
        let exact = Key::exact(message);
        let same = self.children.get(&(from, exact)).copied();
        let echoed = self.take_echo(from, message, same);
        let child = same.or(echoed).unwrap_or_else(|| self.grow(from, exact, message.clone()));
        self.children.insert((from, exact), child);
        self.last_step.insert(from, (child, message.clone()));
        child
    }

    /// The reply that `message` is the first echo of. A later change is the agent's own edit.
    fn take_echo(&mut self, from: Place, message: &Message, same: Place) -> Place {
        let key = (from, (message.role == Role::Assistant).then(|| Key::echo(message))?);
        self.children.get(&key).filter(|&&reply| same.is_none_or(|same| same == reply))?;
        self.children.remove(&key)
    }

    fn reply(&mut self, to: Place, message: Message) -> usize {
        let (exact, echo) = (Key::exact(&message), Key::echo(&message));
        let known = self.children.get(&(to, exact)).copied();
        let place = known.unwrap_or_else(|| self.grow(to, exact, message.into()));
        self.nodes[place].is_reply = true;
        self.children.insert((to, echo), place);
        self.last_step.remove(&to);
        place
    }

    fn grow(&mut self, parent: Place, key: Key, message: Arc<Message>) -> usize {
        if let Some(parent) = parent {
            self.nodes[parent].has_children = true;
        }
        let node =
            Node { parent, message, tools: Vec::new(), is_reply: false, has_children: false };
        self.children.insert((parent, key), self.nodes.len());
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn path(&self, leaf: usize) -> Vec<Arc<Message>> {
        let places = std::iter::successors(Some(leaf), |&place| self.nodes[place].parent);
        let mut messages: Vec<_> = places.map(|place| self.nodes[place].message.clone()).collect();
        messages.reverse();
        messages
    }

    /// The leaves, less the replies that the same request got again, later or to go on from.
    fn branches(&self) -> Vec<Branch> {
        let continued = self.nodes.iter().filter(|node| node.is_reply && node.has_children);
        let said = |node: &Node| (node.parent, Key::repeat(&node.message));
        let mut shown: HashSet<_> = continued.map(said).collect();
        let mut branches = Vec::new();
        for (place, node) in
            self.nodes.iter().enumerate().rev().filter(|(_, node)| !node.has_children)
        {
            if !node.is_reply || shown.insert(said(node)) {
                let messages = form::chat_messages(&self.path(place));
                branches.push(Branch { messages, tools: form::chat_tools(&node.tools) });
            }
        }
        branches.reverse();
        branches
    }
}

impl Key {
    fn exact(message: &Message) -> Self {
        Self::Exact(hash(|state| {
            std::mem::discriminant(&message.role).hash(state);
            if let Role::Tool { call_id, .. } = &message.role {
                call_id.to_str().hash(state);
            }
            message.media().for_each(|media| format!("{media:?}").hash(state));
            message.tool_calls().for_each(|call| call.id.to_str().hash(state));
            Self::repeat(message).hash(state);
        }))
    }

    fn echo(message: &Message) -> Self {
        Self::Echo(hash(|state| {
            message.tool_calls().for_each(|call| call.id.to_str().hash(state));
            if message.tool_calls().next().is_none() {
                let text = message.text();
                text.to_str().rsplit("</think>").next().map(str::trim).hash(state);
            }
        }))
    }

    fn repeat(message: &Message) -> Self {
        Self::Repeat(hash(|state| {
            message.text().to_str().hash(state);
            message
                .tool_calls()
                .for_each(|call| (call.name.to_str(), call.arguments.to_str()).hash(state));
        }))
    }
}

fn hash(feed: impl FnOnce(&mut DefaultHasher)) -> u64 {
    let mut state = DefaultHasher::new();
    feed(&mut state);
    state.finish()
}

#[cfg(test)]
mod tests;
