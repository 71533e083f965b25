//! A session's tree of turns, and which of them a request continues.

pub mod digest;
mod fork;

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;
use rollway_wire::form::{self, Conversation};
use rollway_wire::turn::{self, Marks, Message, Setup, Turn};
use rollway_wire::{Error, Fields, SessionState};

use self::digest::{Cache, Digest, Kind};
use crate::engine::spell_ids;

#[derive(Default)]
pub struct Tree {
    /// In the order they were stored.
    nodes: Vec<Arc<Node>>,
    index: HashMap<u64, usize>,
    /// By the id of the parent. The roots are under `None`.
    children: HashMap<Option<u64>, Vec<usize>>,
    /// A note could not be read, so any turn may be missing.
    damaged: bool,
    messages: Cache<form::Message, Digest>,
    tools: Cache<form::Tool, u64>,
}

pub struct Node {
    /// Less its ids and logprobs, which are most of it.
    pub turn: Turn,
    /// Its new prompt ids and its sampled ids as JSON spells them, so that they are spelled once.
    pub spelled: Bytes,
    /// How many they are.
    pub count: usize,
    pub last_sampled: Option<u32>,
    /// Where the echo of its reply stands among a later request's messages.
    pub echo_at: usize,
}

/// A request, as the tree compares it.
pub struct Asked {
    pub setup: Setup,
    pub messages: Vec<Digest>,
}

impl Node {
    pub fn ids(&self) -> impl Iterator<Item = u32> {
        let spelled = str::from_utf8(&self.spelled).expect("it is digits and commas");
        spelled.split_terminator(',').map(|id| id.parse().expect("it was spelled from an id"))
    }
}

impl SessionState for Tree {
    const TOPIC: &'static str = turn::TOPIC;

    fn apply(&mut self, note: Bytes) {
        let node = Turn::decode(note).ok().and_then(|mut turn| {
            let from = match turn.parent {
                Some(parent) => self.nodes[*self.index.get(&parent)?].echo_at,
                None => 0,
            };
            let (prompt, sampled) = (take(&mut turn.prompt), take(&mut turn.sampled));
            turn.logprobs = Vec::new();
            Some(Node {
                spelled: spell_ids(prompt.iter().chain(&sampled)),
                count: prompt.len() + sampled.len(),
                last_sampled: sampled.last().copied(),
                echo_at: from + turn.messages.len(),
                turn,
            })
        });
        let Some(node) = node else { return self.damaged = true };
        self.index.insert(node.turn.id, self.nodes.len());
        self.children.entry(node.turn.parent).or_default().push(self.nodes.len());
        self.nodes.push(Arc::new(node));
    }
}

impl Tree {
    pub fn read(
        &mut self,
        conversation: &Conversation,
        arguments: &Fields,
        model: &turn::Model,
    ) -> Result<Asked, Error> {
        if self.damaged {
            let message = "a stored turn of this session cannot be read: start a new session";
            return Err(Error::new(http::StatusCode::CONFLICT, "session_damaged", message));
        }
        let messages = self.messages.all(&conversation.messages, Digest::of);
        let tools = self.tools.all(&conversation.tools, digest::of_tool);
        let tools: Vec<_> = tools.into_iter().flat_map(u64::to_le_bytes).collect();
        let arguments = serde_json::to_vec(arguments).expect("JSON serialises");
        let first = messages.first().filter(|first| first.role == Kind::System);
        let setup = Setup {
            tools: (!tools.is_empty()).then(|| digest::of_bytes(tools)),
            system: first.map(|first| first.whole),
            arguments: digest::of_bytes(digest::canonical(&arguments)),
            model: model.clone(),
        };
        Ok(Asked { setup, messages })
    }

    /// The turns from a root down to the deepest one that the request repeats and echoes.
    pub fn path(&self, asked: &Asked) -> Vec<Arc<Node>> {
        let roots = self.children(None);
        let mut open: Vec<_> =
            roots.filter(|(_, root)| root.turn.setup.as_ref() == Some(&asked.setup)).collect();
        let mut best = None;
        while let Some((index, node)) = open.pop() {
            let Some(echo) = asked.messages.get(node.echo_at) else { continue };
            let repeated = &asked.messages[node.echo_at - node.turn.messages.len()..node.echo_at];
            if repeated.iter().map(|message| &message.whole).eq(&node.turn.messages)
                && let Some(likeness) = self.likeness(node, echo)
            {
                // Of two that are alike, the agent kept the marked retry, or else the later.
                best = best.max(Some((node.echo_at, likeness, node.turn.retries, index)));
                open.extend(self.children(Some(node.turn.id)));
            }
        }
        let deepest = best.map(|(.., index)| &self.nodes[index]);
        let mut path: Vec<_> = self.lineage(deepest).cloned().collect();
        path.reverse();
        path
    }

    /// How well `echo` fits the node's reply, if it does. Once echoed, it must stay as it was.
    fn likeness(&self, node: &Node, echo: &Digest) -> Option<Likeness> {
        let likeness = Likeness::of(&node.turn.reply, echo)?;
        // Parallel calls can each have been the first to echo it.
        let mut children = self.children(Some(node.turn.id)).peekable();
        let unchanged = children.peek().is_none()
            || children.any(|(_, child)| child.turn.messages.first() == Some(&echo.whole));
        unchanged.then_some(likeness)
    }

    fn children(&self, parent: Option<u64>) -> impl Iterator<Item = (usize, &Arc<Node>)> {
        self.children.get(&parent).into_iter().flatten().map(|&index| (index, &self.nodes[index]))
    }

    fn node(&self, id: u64) -> Option<&Arc<Node>> {
        self.index.get(&id).map(|&index| &self.nodes[index])
    }

    /// The node, its parent, and so on.
    fn lineage<'a>(&'a self, node: Option<&'a Arc<Node>>) -> impl Iterator<Item = &'a Arc<Node>> {
        std::iter::successors(node, |node| self.node(node.turn.parent?))
    }
}

/// The fields are in the order of their weight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    call_ids: bool,
    said: bool,
    thinking: bool,
}

impl Likeness {
    fn of(reply: &Marks, echo: &Digest) -> Option<Self> {
        let Kind::Assistant(echo) = echo.role else { return None };
        let likeness = Self {
            call_ids: echo.call_ids.is_some() && echo.call_ids == reply.call_ids,
            said: echo.said == reply.said,
            thinking: echo.thinking.is_some() && echo.thinking == reply.thinking,
        };
        (likeness.call_ids || likeness.said).then_some(likeness)
    }
}
