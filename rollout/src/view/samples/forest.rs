//! A session's turns as trees, and which of their leaves are side calls.

use std::collections::{HashMap, HashSet};

use rollway_wire::turn::{Message, TOPIC, Turn};

use super::{Damaged, retries};
use crate::{Call, Outcome};

pub struct Forest<'a> {
    /// In the order their calls ended, so a parent comes before its children.
    pub nodes: Vec<Node<'a>>,
    roots: Vec<usize>,
    /// For each node, the others that answered the same request.
    pub twins: Vec<Twins>,
    /// The system and tools of each conversation that has tools or more than one turn.
    real: HashSet<(Option<u64>, Option<u64>)>,
    has_retries: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Twins {
    pub first: usize,
    /// The first that was continued, or else the last.
    pub chosen: usize,
}

pub struct Node<'a> {
    pub call: &'a Call,
    pub turn: Turn,
    pub parent: Option<usize>,
    pub follows: Option<usize>,
    children: Vec<usize>,
    /// A later request on another branch echoed it.
    followed: bool,
    /// When the last call began that continues one of its children.
    went_on_until: Option<u64>,
    /// A marked retry took its place, and nothing shows that the agent ever got it.
    pub dropped: bool,
}

impl Node<'_> {
    pub fn damaged(&self, problem: &'static str) -> Damaged {
        Damaged { request_id: self.call.request_id.clone(), problem }
    }

    /// `prompt_len` is what the turns down to this one add up to.
    pub fn check_lengths(&self, prompt_len: usize) -> Result<(), Damaged> {
        let turn = &self.turn;
        let agree = prompt_len as u64 == turn.start && turn.logprobs.len() == turn.sampled.len();
        if agree { Ok(()) } else { Err(self.damaged("its lengths disagree")) }
    }
}

impl<'a> Forest<'a> {
    pub fn of(calls: &'a [Call]) -> Result<Self, Damaged> {
        let (nodes, roots, twins, real, has_retries) = Default::default();
        let mut forest = Self { nodes, roots, twins, real, has_retries };
        let mut by_id = HashMap::new();
        let mut retry_counts: Vec<_> = calls.iter().map(retries::noted).collect();
        let mut call_of = Vec::new();
        let delivered = calls.iter().enumerate().filter(|(_, c)| c.reply.outcome == Outcome::Ok);
        for (number, call) in delivered {
            for note in call.reply.notes.iter().filter(|note| note.topic == TOPIC) {
                let damaged = |problem| Damaged { request_id: call.request_id.clone(), problem };
                let turn = Turn::decode(&*note.data).map_err(|_| damaged("it cannot be read"))?;
                let parent = turn.parent.map(|id| by_id.get(&id).copied());
                let parent = parent.map(|found| found.ok_or_else(|| damaged("its parent is gone")));
                let follows = turn.follows.and_then(|id| by_id.get(&id).copied());
                by_id.insert(turn.id, forest.nodes.len());
                retry_counts[number] = turn.retries;
                call_of.push(number);
                forest.add(call, turn, parent.transpose()?, follows);
            }
        }
        forest.has_retries = retry_counts.iter().any(|&count| count > 0);
        let replaced = retries::replaced(calls, &retry_counts);
        for (node, number) in call_of.into_iter().enumerate() {
            forest.nodes[node].dropped = replaced[number] && !forest.is_continued(node);
        }
        forest.pair_twins();
        forest.survey();
        Ok(forest)
    }

    pub fn has_retries(&self) -> bool {
        self.has_retries
    }

    fn pair_twins(&mut self) {
        let mut groups = HashMap::<_, Twins>::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let twins = Twins { first: index, chosen: index };
            let twins = groups.entry(node.turn.request()).or_insert(twins);
            if !node.dropped && !self.is_continued(twins.chosen) {
                twins.chosen = index;
            }
        }
        self.twins = self.nodes.iter().map(|node| groups[&node.turn.request()]).collect();
    }

    fn survey(&mut self) {
        // For each node, when the last call below it began.
        let mut below = vec![None; self.nodes.len()];
        for index in (0..self.nodes.len()).rev() {
            let node = &self.nodes[index];
            if let Some(setup) = &node.turn.setup
                && (setup.tools.is_some() || self.is_continued(index))
            {
                self.real.insert((setup.system, setup.tools));
            }
            if let Some(parent) = node.parent {
                below[parent] = below[parent].max(below[index]).max(Some(node.call.started_at));
                let until = &mut self.nodes[parent].went_on_until;
                *until = below[index].max(*until);
            }
        }
    }

    fn add(&mut self, call: &'a Call, turn: Turn, parent: Option<usize>, follows: Option<usize>) {
        let index = self.nodes.len();
        parent.map_or(&mut self.roots, |parent| &mut self.nodes[parent].children).push(index);
        if let Some(followed) = follows {
            self.nodes[followed].followed = true;
        }
        let (children, followed, went_on_until, dropped) = Default::default();
        self.nodes.push(Node {
            call,
            turn,
            parent,
            follows,
            children,
            followed,
            went_on_until,
            dropped,
        });
    }

    /// The ends of the branches, depth first.
    pub fn leaves(&self) -> impl Iterator<Item = usize> {
        let kept = |node: &&usize| !self.nodes[**node].dropped;
        let mut open: Vec<_> = self.roots.iter().rev().filter(kept).collect();
        std::iter::from_fn(move || {
            loop {
                let node = *open.pop()?;
                let others = open.len();
                open.extend(self.nodes[node].children.iter().rev().filter(kept));
                if open.len() == others {
                    return Some(node);
                }
            }
        })
    }

    /// From a root down to `node`.
    pub fn path(&self, node: usize) -> Vec<usize> {
        let up = std::iter::successors(Some(node), |&node| self.nodes[node].parent);
        let mut path: Vec<_> = up.collect();
        path.reverse();
        path
    }

    /// How many messages come before the echo of the node's parent.
    pub fn messages_before(&self, node: usize) -> usize {
        let ancestors = self.path(node).into_iter().filter(|&ancestor| ancestor != node);
        ancestors.map(|ancestor| self.nodes[ancestor].turn.messages.len()).sum()
    }

    pub fn children(&self, node: usize) -> &[usize] {
        &self.nodes[node].children
    }

    fn is_continued(&self, node: usize) -> bool {
        self.nodes[node].followed || !self.nodes[node].children.is_empty()
    }

    /// Whether nothing came of this reply, while the session went on elsewhere.
    pub fn is_side(&self, leaf: usize) -> bool {
        let node = &self.nodes[leaf];
        match (node.parent, &node.turn.setup) {
            _ if self.is_continued(leaf) => false,
            _ if self.twins[leaf].chosen != leaf => true,
            // It takes up what another branch said.
            _ if node.follows.is_some() => false,
            (Some(parent), _) => self.nodes[parent].went_on_until >= Some(node.call.started_at),
            // With the instructions of a real conversation, it is that one after compaction.
            (None, setup) => setup.as_ref().is_some_and(|setup| {
                let alike = setup.system.is_some() && self.real.contains(&(setup.system, None));
                setup.tools.is_none() && !self.real.is_empty() && !alike
            }),
        }
    }
}
