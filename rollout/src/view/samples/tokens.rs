//! The ids of one turn by itself, for a format that gives each call its whole prompt.

use std::collections::HashMap;

use serde::{Serialize, Serializer};

use super::{Damaged, Forest};

/// In ATIF's names.
#[derive(Serialize)]
pub struct Tokens<'a> {
    #[serde(serialize_with = "joined")]
    prompt_token_ids: Vec<&'a [u32]>,
    completion_token_ids: &'a [u32],
    logprobs: &'a [f64],
}

fn joined<S: Serializer>(pieces: &[&[u32]], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(pieces.iter().copied().flatten())
}

impl Forest<'_> {
    /// By request id, the turn of each call that has just one, and whose reply reached the agent.
    pub fn sole_turns(&self) -> HashMap<&str, usize> {
        let numbered: Vec<_> = self.nodes.iter().enumerate().collect();
        let by_call = numbered.chunk_by(|one, next| std::ptr::eq(one.1.call, next.1.call));
        let sole = by_call.filter_map(|turns| match *turns {
            [(number, node)] if !node.dropped => Some((node.call.request_id.as_str(), number)),
            _ => None,
        });
        sole.collect()
    }

    pub fn tokens(&self, node: usize) -> Result<Tokens<'_>, Damaged> {
        let turns = self.path(node).into_iter().map(|node| &self.nodes[node].turn);
        let mut prompt: Vec<_> = turns.flat_map(|turn| [&*turn.prompt, &*turn.sampled]).collect();
        prompt.pop();
        let node = &self.nodes[node];
        node.check_lengths(prompt.iter().map(|ids| ids.len()).sum())?;
        Ok(Tokens {
            prompt_token_ids: prompt,
            completion_token_ids: &node.turn.sampled,
            logprobs: &node.turn.logprobs,
        })
    }
}
