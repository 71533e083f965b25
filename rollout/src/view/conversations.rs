//! The `conversations` view: each branch of a session once, in Chat's shape.
//!
//! Every call is a path in a tree of messages, and every leaf is a conversation. A reply stands
//! in the tree as the model gave it, however the agent first echoes it.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use rollway_wire::Api;
use rollway_wire::form::{self, Decoder, Message, Role, Text, Tool, Usage};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Call, Outcome};

const NO_REPLY_PATHS: [&str; 2] = ["/v1/embeddings", "/v1/messages/count_tokens"];

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub struct Branch {
    pub messages: Vec<Box<RawValue>>,
    pub tools: Vec<Box<RawValue>>,
}

impl Branch {
    pub fn size(&self) -> usize {
        self.messages.iter().chain(&self.tools).map(|json| json.get().len()).sum()
    }
}

/// A call that the conversations leave out, in whole or in part. The `calls` view has it.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub struct Unread {
    pub request_id: String,
    pub problem: String,
}

/// A place in [`Tree::nodes`]. None is the root.
type Place = Option<usize>;

#[derive(Default)]
pub struct Tree<'a> {
    pub nodes: Vec<Node<'a>>,
    pub unread: Vec<Unread>,
    children: HashMap<(Place, Key), usize>,
    /// The child that the last call took, and the message that led there. The next call most
    /// likely has the very same message, which then need not be read.
    last_step: HashMap<Place, (usize, Arc<Message>)>,
    /// Each response's reply, and how many messages at its start are instructions.
    responses: HashMap<String, (usize, usize)>,
}

pub struct Node<'a> {
    parent: Place,
    pub message: Arc<Message>,
    /// Those of the last call that ended here.
    pub tools: Vec<Arc<Tool>>,
    /// Only a reply has one.
    pub origin: Option<Origin<'a>>,
    has_children: bool,
}

/// The call that gave a reply: the last, of those that gave it before it was continued.
pub struct Origin<'a> {
    pub call: &'a Call,
    pub model: Option<Text>,
    pub usage: Usage,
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

impl<'a> Tree<'a> {
    pub fn of(calls: &'a [Call]) -> Self {
        let (mut tree, mut decoder) = (Self::default(), Decoder::default());
        for call in calls {
            let path = call.path_without_query();
            let problem = match Api::of_path(path) {
                Some(api) => tree.add(api, call, &mut decoder),
                None if call.method != "POST" || NO_REPLY_PATHS.contains(&path) => None,
                None => Some(format!("{path} is not Chat, Messages or Responses")),
            };
            if let Some(problem) = problem {
                tree.unread.push(Unread { request_id: call.request_id.clone(), problem });
            }
        }
        tree
    }

    /// Adds what can be read of the call, and says what cannot.
    fn add(&mut self, api: Api, call: &'a Call, decoder: &mut Decoder) -> Option<String> {
        let mut request = match decoder.decode(api, &call.request.to_bytes()) {
            Ok(request) => request,
            Err(error) => return Some(format!("its request cannot be read: {error}")),
        };
        let lost = &request.losses.refused;
        let mut problem =
            (!lost.is_empty()).then(|| format!("its request is shown without {}", lost.join(", ")));
        let reply_of = |id: &str| Some(&self.nodes[self.responses.get(id)?.0].message);
        form::resolve_references(&mut request.messages, reply_of);
        let instructions = request.instructions;
        match request.previous_response_id.map(|id| self.responses.get(&*id.to_str())) {
            Some(Some(&(reply, its_instructions))) => {
                let history = self.path(reply).into_iter().skip(its_instructions);
                request.messages.splice(instructions..instructions, history);
            }
            Some(None) => problem = Some("the response that it continues is not known".into()),
            None => {}
        }
        let mut at = request.messages.iter().fold(None, |at, message| Some(self.step(at, message)));
        let reply = (call.reply.outcome == Outcome::Ok)
            .then(|| form::decode_reply(api, &call.reply.body, call.reply.is_stream()));
        match reply {
            Some(Ok(reply)) => {
                let origin = Origin { call, model: request.model, usage: reply.answer.usage };
                let place = self.reply(at, reply.answer.message, origin);
                self.responses.extend(reply.id.map(|id| (id.to_string(), (place, instructions))));
                at = Some(place);
            }
            Some(Err(error)) => problem = Some(format!("its reply cannot be read: {error}")),
            None => {}
        }
        if let Some(at) = at {
            self.nodes[at].tools = request.tools;
        }
        problem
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

    fn reply(&mut self, to: Place, message: Message, origin: Origin<'a>) -> usize {
        let (exact, echo) = (Key::exact(&message), Key::echo(&message));
        let known = self.children.get(&(to, exact)).copied();
        let place = known.unwrap_or_else(|| self.grow(to, exact, message.into()));
        let node = &mut self.nodes[place];
        node.origin = node.origin.take().filter(|_| node.has_children).or(Some(origin));
        self.children.insert((to, echo), place);
        self.last_step.remove(&to);
        place
    }

    fn grow(&mut self, parent: Place, key: Key, message: Arc<Message>) -> usize {
        if let Some(parent) = parent {
            self.nodes[parent].has_children = true;
        }
        let node = Node { parent, message, tools: Vec::new(), origin: None, has_children: false };
        self.children.insert((parent, key), self.nodes.len());
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// From a first message down to `leaf`.
    pub fn places(&self, leaf: usize) -> Vec<usize> {
        let up = std::iter::successors(Some(leaf), |&place| self.nodes[place].parent);
        let mut places: Vec<_> = up.collect();
        places.reverse();
        places
    }

    fn path(&self, leaf: usize) -> Vec<Arc<Message>> {
        self.places(leaf).into_iter().map(|place| self.nodes[place].message.clone()).collect()
    }

    pub fn branches(&self) -> serde_json::Result<Vec<Branch>> {
        let branch = |leaf| {
            let messages = form::chat_messages(&self.path(leaf)).parse()?;
            Ok(Branch { messages, tools: form::chat_tools(&self.nodes[leaf].tools).parse()? })
        };
        self.leaves().into_iter().map(branch).collect()
    }

    /// The leaves, less the replies that the same request got again, later or to go on from.
    pub fn leaves(&self) -> Vec<usize> {
        let continued = self.nodes.iter().filter(|node| node.origin.is_some() && node.has_children);
        let said = |node: &Node| (node.parent, Key::repeat(&node.message));
        let mut shown: HashSet<_> = continued.map(said).collect();
        let nodes = self.nodes.iter().enumerate().rev().filter(|(_, node)| !node.has_children);
        let kept = nodes.filter(|(_, node)| node.origin.is_none() || shown.insert(said(node)));
        let mut leaves: Vec<_> = kept.map(|(place, _)| place).collect();
        leaves.reverse();
        leaves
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
pub(crate) mod tests;
