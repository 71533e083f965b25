//! Chooses the recorded call that answers a request, or that the request goes live.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rollway_wire::{Error, Request, session_id};

use crate::Match;
use crate::difference::first_difference;
use crate::ignore::Ignore;
use crate::place::Place;
use crate::shape::{Likeness, Shape};
use crate::snapshot::{Snapshot, target};

/// How far from a session's place a call is looked for, each way.
const REACH: usize = 64;
/// A session's task is in one of its first few calls.
const OPENING_CALLS: usize = 4;

pub struct Chooser {
    pub snapshot: Snapshot,
    pub fork_after: Option<usize>,
    matching: Match,
    ignore: Ignore,
    by_task: OnceLock<HashMap<u64, Deck>>,
}

/// The recordings that start with one task, which are dealt out in turn.
#[derive(Default)]
struct Deck {
    recordings: Vec<usize>,
    dealt: AtomicUsize,
}

#[derive(Clone, Copy)]
pub enum Choice {
    Replay { call: usize },
    Live,
}

impl Chooser {
    pub fn new(
        snapshot: Snapshot,
        matching: Match,
        ignore: Ignore,
        fork_after: Option<usize>,
    ) -> Self {
        Self { snapshot, fork_after, matching, ignore, by_task: OnceLock::new() }
    }

    pub fn choose(&self, request: &Request, place: &mut Place) -> Result<Choice, Error> {
        place.check_against(&self.snapshot)?;
        let choice = self.decide(request, place)?;
        match choice {
            Choice::Replay { call } => place.serve(call),
            Choice::Live => place.has_gone_live = true,
        }
        Ok(choice)
    }

    fn decide(&self, request: &Request, place: &mut Place) -> Result<Choice, Error> {
        let Snapshot { calls, by_session, .. } = &self.snapshot;
        let followed = place.latest.and_then(|call| calls.get(call)).map(|call| call.recording);
        let recording = by_session.get(session_id(request)).copied().or(followed);
        if self.has_reached_fork(recording, place) {
            return Ok(Choice::Live);
        }
        let found = match self.matching {
            Match::Exact => self.equal_call(request, recording, place),
            Match::Order => self.next_call(request, recording, place)?,
        };
        match found {
            // A parallel call can overtake those before the fork, which are still replayed.
            Some(call) if self.fork_after.is_some_and(|last| calls[call].number > last) => {
                Ok(Choice::Live)
            }
            Some(call) => Ok(Choice::Replay { call }),
            None if !self.owes_a_turn(recording, place)
                && (place.has_gone_live || self.goes_on(request, place)) =>
            {
                Ok(Choice::Live)
            }
            None => Err(self.miss(request, recording, place)?),
        }
    }

    fn has_reached_fork(&self, recording: Option<usize>, place: &Place) -> bool {
        let Some(last) = self.fork_after else { return false };
        let before_fork = |recording: usize| {
            let calls = &self.snapshot.calls[self.snapshot.recordings[recording].calls.clone()];
            calls.partition_point(|call| call.number <= last)
        };
        place.served.len() >= recording.map_or(last, before_fork)
    }

    /// Whether a conversation is still short of the fork. A side call may never come.
    fn owes_a_turn(&self, recording: Option<usize>, place: &Place) -> bool {
        let Some((last, recording)) = self.fork_after.zip(recording) else { return true };
        self.near(recording, place)
            .filter(|&call| {
                !self.snapshot.calls[call].failed && self.snapshot.calls[call].number <= last
            })
            .any(|call| !place.served.contains(&call) && !self.opens(call))
    }

    /// Whether the request has a later reply in its history than any replayed call had.
    fn goes_on(&self, request: &Request, place: &Place) -> bool {
        let echo = Shape::of(&target_of(request), request.body()).echo;
        let had = |&call: &usize| self.snapshot.shape(call).is_ok_and(|shape| shape.echo == echo);
        echo.is_some()
            && !place.served.is_empty()
            && !place.served.iter().rev().take(REACH).any(had)
    }

    /// Whether the call continues no earlier reply.
    fn opens(&self, call: usize) -> bool {
        self.snapshot.shape(call).is_ok_and(|shape| shape.echo.is_none())
    }

    /// A probe that opens every recording does not tell which one a session follows.
    fn was_misdealt(&self, own: usize, asked: &Shape, place: &Place) -> bool {
        let deck = || self.by_task.get_or_init(|| self.decks()).get(&asked.task?);
        asked.echo.is_none()
            && place.served.iter().all(|&call| self.opens(call))
            && deck().is_some_and(|deck| !deck.recordings.contains(&own))
    }

    /// A request that was recorded several times gets its replies in turn, and then the last again.
    fn equal_call(
        &self,
        request: &Request,
        recording: Option<usize>,
        place: &mut Place,
    ) -> Option<usize> {
        let whole = place.fingerprinter.of_body(request.body(), &self.ignore).whole;
        let all = self.snapshot.by_request.get(&(target_of(request), whole))?;
        let within = |recording: usize| {
            let Range { start, end } = self.snapshot.recordings[recording].calls;
            &all[all.partition_point(|&call| call < start)..all.partition_point(|&call| call < end)]
        };
        let own = recording.map(within).filter(|own| !own.is_empty());
        let equal = own.unwrap_or_else(|| within(self.snapshot.calls[all[0]].recording));
        let range = *equal.first()?..=*equal.last()?;
        let mut served = place.served.range(range).rev();
        let last_served = served.find_map(|call| equal.binary_search(call).ok());
        equal.get(last_served.map_or(0, |at| at + 1)).or(equal.last()).copied()
    }

    fn next_call(
        &self,
        request: &Request,
        recording: Option<usize>,
        place: &Place,
    ) -> Result<Option<usize>, Error> {
        let asked = Shape::of(&target_of(request), request.body());
        let is_named = self.snapshot.by_session.contains_key(session_id(request));
        let recording = recording.filter(|&own| is_named || !self.was_misdealt(own, &asked, place));
        let Some(recording) = recording.or_else(|| self.deal(&asked)) else { return Ok(None) };
        let (mut best, mut was_answered) = (None, false);
        for call in self.near(recording, place) {
            let shape = self.snapshot.shape(call)?;
            // A list of models is the same however often it is asked for.
            if place.served.contains(&call) && request.method() != http::Method::GET {
                was_answered |= asked.echo.is_some() && shape.echo == asked.echo;
            } else {
                best = best.max(Some((asked.likeness(shape), Reverse(call), shape.echo)));
            }
        }
        // A shared probe may have led here, and another recording's task must not be answered.
        let is_found_by_task = !is_named && self.snapshot.recordings.len() > 1;
        let is_another_task = |call| {
            self.opening(recording).any(|(at, shape)| at == call && shape.task != asked.task)
        };
        let best =
            best.filter(|(_, Reverse(call), _)| !(is_found_by_task && is_another_task(*call)));
        // A side call on top of an old turn must not take the reply of the next turn.
        let fitting = best.filter(|(Likeness { fits, .. }, _, echo)| {
            *fits && (*echo == asked.echo || !was_answered && !place.has_gone_live)
        });
        Ok(fitting.map(|(_, Reverse(call), _)| call))
    }

    fn near(&self, recording: usize, place: &Place) -> Range<usize> {
        let calls = self.snapshot.recordings[recording].calls.clone();
        let furthest = place.served.range(calls.clone()).next_back().map_or(calls.start, |&at| at);
        furthest.saturating_sub(REACH).max(calls.start)..calls.end.min(furthest + REACH)
    }

    /// The recording for a session that has none yet.
    fn deal(&self, asked: &Shape) -> Option<usize> {
        if self.snapshot.recordings.len() == 1 {
            return Some(0);
        }
        let deck = self.by_task.get_or_init(|| self.decks()).get(&asked.task?)?;
        let recording = deck.recordings[deck.dealt.fetch_add(1, Relaxed) % deck.recordings.len()];
        let session = &self.snapshot.recordings[recording].session;
        let others = deck.recordings.len() - 1;
        tracing::info!("replaying the session {session:?}; {others} more start with its task");
        Some(recording)
    }

    /// The calls by whose tasks a recording is found.
    fn opening(&self, recording: usize) -> impl Iterator<Item = (usize, &Shape)> {
        let calls = self.snapshot.recordings[recording].calls.clone().take(OPENING_CALLS);
        let shapes = calls.map_while(|call| Some((call, self.snapshot.shape(call).ok()?)));
        shapes.take_while(|(_, shape)| shape.echo.is_none())
    }

    fn decks(&self) -> HashMap<u64, Deck> {
        let mut decks = HashMap::<_, Deck>::new();
        for number in 0..self.snapshot.recordings.len() {
            for task in self.opening(number).filter_map(|(_, shape)| shape.task) {
                let recordings = &mut decks.entry(task).or_default().recordings;
                if recordings.last() != Some(&number) {
                    recordings.push(number);
                }
            }
        }
        decks
    }

    fn miss(
        &self,
        request: &Request,
        recording: Option<usize>,
        place: &mut Place,
    ) -> Result<Error, Error> {
        let snapshot = &self.snapshot;
        let target = target_of(request);
        let asked = Shape::of(&target, request.body());
        let conversation = place.fingerprinter.of_body(request.body(), &self.ignore).conversation;
        let mut nearest =
            conversation.and_then(|hash| snapshot.by_conversation.get(&hash)).copied();
        if nearest.is_none() {
            let mut best = None;
            let firsts =
                snapshot.recordings.iter().skip(1).take(REACH).map(|other| other.calls.start);
            let others = firsts.filter(|_| recording.is_none());
            for call in self.near(recording.unwrap_or(0), place).chain(others) {
                let is_new = !place.served.contains(&call);
                let rank = (asked.likeness(snapshot.shape(call)?), is_new, Reverse(call));
                best = best.max(Some(rank));
            }
            nearest = best.map(|(.., Reverse(call))| call);
        }
        let nearest = nearest.expect("a snapshot has a call");
        let difference = match &snapshot.calls[nearest].target {
            recorded if *recorded != target => Some(format!("it is {recorded}, not {target}")),
            _ => first_difference(&snapshot.request(nearest)?, request.body(), &self.ignore),
        };
        let is_used = place.served.contains(&nearest) && self.matching == Match::Order;
        let advice = match self.matching {
            Match::Exact => {
                "If that field varies between runs, name it in `ignore`, or use match = \"order\""
            }
            Match::Order
                if (recording.is_none() || asked.echo.is_none())
                    && snapshot.recordings.len() > 1 =>
            {
                "The snapshot has several sessions; name one with `session` or --from-session"
            }
            Match::Order => "The agent has left the recording; `fork_after` goes live from a call",
        };
        let message = format!(
            "the replay has no answer to this request. The nearest is {}{}: {}. {advice}",
            snapshot.describe(nearest),
            if is_used { ", which was already replayed" } else { "" },
            difference.as_deref().unwrap_or("it is the same request"),
        );
        Ok(Error::bad_request("replay_miss", message))
    }
}

fn target_of(request: &Request) -> String {
    target(request.method().as_str(), request.uri().path(), request.uri().query())
}
