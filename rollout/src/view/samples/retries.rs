//! Finds the replies that never reached the agent, by the retries that its SDK marked.

use rollway_wire::turn::RETRY_TOPIC;

use crate::{Call, Outcome};

/// An SDK waits at most this long to retry, so a failure this recent is the likelier try.
const BACK_OFF_US: u64 = 60_000_000;

/// How many tries came before the call, by a note that it leaves even if it fails.
pub fn noted(call: &Call) -> u32 {
    let notes = call.reply.notes.iter().filter(|note| note.topic == RETRY_TOPIC);
    notes.filter_map(|note| str::from_utf8(&note.data).ok()?.parse().ok()).max().unwrap_or(0)
}

/// For each call, whether a marked retry took its place. `counts` says for each how many tries
/// came before it.
///
/// An SDK sends the same bytes again. The try before a retry is the latest such call, or one that
/// failed lately: an agent that asks twice on purpose must keep its first reply.
pub fn replaced(calls: &[Call], counts: &[u32]) -> Vec<bool> {
    let mut replaced = vec![false; calls.len()];
    for (number, retry) in calls.iter().enumerate().filter(|&(number, _)| counts[number] > 0) {
        let body = retry.request.to_bytes();
        let mut tries: Vec<_> = (0..calls.len())
            .filter(|&other| {
                let call = &calls[other];
                (call.started_at, other) < (retry.started_at, number)
                    && !replaced[other]
                    && (&call.path, call.request.len()) == (&retry.path, body.len())
                    && call.request.to_bytes() == body
            })
            .collect();
        tries.sort_by_key(|&other| {
            let call = &calls[other];
            let failed = call.reply.outcome != Outcome::Ok;
            call.started_at + if failed { call.reply.duration_us + BACK_OFF_US } else { 0 }
        });
        let mut missing = counts[number];
        while missing > 0
            && let Some(earlier) = tries.pop()
        {
            // One that counted as many tries itself is from another run of them.
            if counts[earlier] < missing {
                replaced[earlier] = true;
                missing -= 1 + counts[earlier];
            }
        }
    }
    replaced
}
