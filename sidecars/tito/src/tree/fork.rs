//! Why a turn starts a branch of its own.

use std::sync::Arc;

use rollway_wire::turn::{Fork, Reason, Turn};

use super::digest::Kind;
use super::{Asked, Likeness, Node, Tree};

impl Tree {
    /// The last turn, on any branch, that the request echoes after its first `known` messages.
    pub fn last_echoed(&self, asked: &Asked, known: usize) -> Option<u64> {
        let later = asked.messages.iter().enumerate().skip(known).rev();
        later.filter(|(_, echo)| matches!(echo.role, Kind::Assistant(_))).find_map(|(at, echo)| {
            let alike = self.nodes.iter().filter_map(|node| {
                Some(((Likeness::of(&node.turn.reply, echo)?, node.echo_at == at), node.turn.id))
            });
            alike.max_by_key(|(likeness, _)| *likeness).map(|(_, id)| id)
        })
    }

    /// None when `turn`, which is not yet in the tree, is the first to continue its parent.
    pub fn fork(&self, turn: &Turn, asked: &Asked) -> Option<Fork> {
        let siblings = || self.children(turn.parent).map(|(_, sibling)| sibling);
        if siblings().any(|sibling| sibling.turn.request() == turn.request()) {
            return Some(Reason::AskedAgain.into());
        }
        let nearest = siblings().max_by_key(|sibling| {
            let pairs = sibling.turn.messages.iter().zip(&turn.messages);
            pairs.take_while(|(theirs, ours)| theirs == ours).count()
        })?;
        let followed = turn.follows.and_then(|id| self.node(id));
        let other = followed.unwrap_or(nearest);
        let shared = self.shared_messages(other, asked);
        let related = asked.messages[..shared].iter().any(|message| message.role != Kind::System);
        if followed.is_none() && !related {
            return Some(Reason::NewConversation.into());
        }
        let (theirs, ours) = (self.lineage(Some(other)).last()?.turn.setup.as_ref()?, &asked.setup);
        Some(if theirs.model != ours.model {
            Reason::ModelChanged.into()
        } else if theirs.tools != ours.tools {
            Reason::ToolsChanged.into()
        } else if theirs.arguments != ours.arguments {
            Reason::ArgumentsChanged.into()
        } else {
            Fork::edited_at(shared)
        })
    }

    /// How many of its first messages the request shares with the one that `node` answered.
    fn shared_messages(&self, node: &Arc<Node>, asked: &Asked) -> usize {
        let lineage: Vec<_> = self.lineage(Some(node)).collect();
        let theirs = lineage.iter().rev().flat_map(|node| &node.turn.messages);
        theirs.zip(&asked.messages).take_while(|(theirs, ours)| **theirs == ours.whole).count()
    }
}
