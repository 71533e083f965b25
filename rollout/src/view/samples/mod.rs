//! The `samples` view: token ids, loss mask and logprobs for each branch of a session.
//!
//! Branches share their start. A shared turn is trained in the first sample that holds it, and is
//! prompt in the others, so each sampled token has mask 1 exactly once.

mod forest;
mod retries;
mod tokens;

use rollway_wire::turn::{Finish, Fork, Model, Reason, Span};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use self::forest::Forest;
pub use self::tokens::Tokens;
use crate::Call;

/// A session's stored turns do not add up. No sample is better than a wrong one.
#[derive(Debug, thiserror::Error)]
#[error("the stored turn of call {request_id} is damaged: {problem}")]
pub struct Damaged {
    request_id: String,
    problem: &'static str,
}

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub struct Sample {
    pub(crate) token_ids: Vec<u32>,
    pub(crate) loss_mask: Vec<u8>,
    pub(crate) logprobs: Vec<f64>,
    pub(crate) prompt_length: usize,
    pub(crate) turns: Vec<Trained>,
    pub(crate) main: bool,
    pub(crate) parent: Option<usize>,
    pub(crate) fork_reason: Option<String>,
    pub(crate) weight_versions: Vec<Span>,
    pub(crate) truncated: bool,
    #[serde(flatten)]
    pub(crate) model: Model,
}

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[schemars(rename = "Turn")]
pub struct Trained {
    pub request_id: String,
    pub start: usize,
    pub end: usize,
    pub finish: Finish,
    pub sampling: Box<RawValue>,
}

/// The main samples in the order they began, then the side calls.
pub fn samples(calls: &[Call]) -> Result<Vec<Sample>, Damaged> {
    of_forest(&Forest::of(calls)?)
}

pub(super) fn of_forest(forest: &Forest) -> Result<Vec<Sample>, Damaged> {
    let mut leaves: Vec<_> = forest.leaves().map(|leaf| (forest.is_side(leaf), leaf)).collect();
    leaves.sort_by_key(|&(side, _)| side);

    // For each turn, the sample that trains it.
    let mut owners = vec![None; forest.nodes.len()];
    let mut samples = Vec::with_capacity(leaves.len());
    let mut sources = Vec::with_capacity(leaves.len());
    for (number, (side, leaf)) in leaves.into_iter().enumerate() {
        let path = forest.path(leaf);
        let shared = path.iter().take_while(|&&node| owners[node].is_some()).count();
        path[shared..].iter().for_each(|&node| owners[node] = Some(number));
        let mut sample = Sample::along(forest, &path, shared)?;
        sample.main = !side;
        sample.fork_reason = (number > 0).then(|| fork(forest, path[shared]).to_string());
        samples.push(sample);
        let first = &forest.nodes[path[shared]];
        sources.push(first.follows.or(first.parent).filter(|_| number > 0));
    }
    for (sample, source) in samples.iter_mut().zip(sources) {
        sample.parent = source.and_then(|node| owners[node]);
    }
    Ok(samples)
}

/// A fork is recorded on the later of two turns, and the earlier may be the one that branches off.
fn fork(forest: &Forest, node: usize) -> Fork {
    let twins = forest.twins[node];
    if twins.chosen != node {
        return Reason::AskedAgain.into();
    }
    let recorded = |node: usize| forest.nodes[node].turn.fork;
    recorded(twins.first).unwrap_or_else(|| match forest.nodes[node].parent {
        Some(parent) => {
            let later = forest.children(parent).iter().filter_map(|&sibling| recorded(sibling));
            let mut edits = later.filter(|fork| fork.reason() != Reason::AskedAgain);
            // With none, they ended at the same moment, so neither saw the other.
            edits.next().unwrap_or_else(|| Fork::edited_at(forest.messages_before(node) + 1))
        }
        None => Reason::NewConversation.into(),
    })
}

impl Sample {
    pub(crate) fn size(&self) -> usize {
        size_of::<Self>()
            + self.token_ids.len() * size_of::<u32>()
            + self.loss_mask.len()
            + self.logprobs.len() * size_of::<f64>()
            + self.turns.iter().map(|turn| turn.sampling.get().len()).sum::<usize>()
    }

    /// The first `shared` turns of `path` are trained in another sample.
    fn along(forest: &Forest, path: &[usize], shared: usize) -> Result<Self, Damaged> {
        let root = &forest.nodes[path[0]];
        let setup = root.turn.setup.as_ref().ok_or_else(|| root.damaged("it has no set-up"))?;
        let turns = path.iter().map(|&node| &forest.nodes[node].turn);
        let len = turns.map(|turn| turn.prompt.len() + turn.sampled.len()).sum();
        let (mut token_ids, mut loss_mask, mut logprobs) =
            (Vec::with_capacity(len), Vec::with_capacity(len), Vec::with_capacity(len));
        let (mut turns, mut weight_versions) = (Vec::new(), Vec::new());
        for (depth, node) in path.iter().map(|&node| &forest.nodes[node]).enumerate() {
            let turn = &node.turn;
            token_ids.extend(&turn.prompt);
            let start = token_ids.len();
            node.check_lengths(start)?;
            token_ids.extend(&turn.sampled);
            if depth < shared {
                continue;
            }
            let end = token_ids.len();
            loss_mask.resize(start, 0);
            loss_mask.resize(end, 1);
            logprobs.resize(start, 0.0);
            logprobs.extend(&turn.logprobs);
            weight_versions.extend(turn.versions.iter().map(|span| Span {
                start: turn.start + span.start,
                end: turn.start + span.end,
                version: span.version.clone(),
            }));
            let sampling = RawValue::from_string(turn.sampling.clone())
                .map_err(|_| node.damaged("its sampling parameters are not JSON"))?;
            let request_id = node.call.request_id.clone();
            turns.push(Trained { request_id, start, end, finish: turn.finish(), sampling });
        }
        Ok(Self {
            token_ids,
            loss_mask,
            logprobs,
            prompt_length: turns.first().map_or(0, |first| first.start),
            truncated: turns.last().is_some_and(|last| last.finish == Finish::Length),
            turns,
            main: true,
            parent: None,
            fork_reason: None,
            weight_versions,
            model: setup.model.clone(),
        })
    }
}
