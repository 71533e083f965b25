//! Splits a reply into thinking, text and tool calls as it arrives.
//!
//! A tool call is held back until it is whole, since only then is it known to be one. However the
//! reply is cut into pieces, the result is the same.

use std::sync::Arc;

use rollway_wire::form::Tool;

use super::harmony::{self, Channel, MESSAGE};
use super::{Calls, Family, Flaw, Parse, THINK, Tags, ToolCall};
use crate::text::partial_match;

/// How many closing tags one call's values may hold. It bounds the work on a broken call.
const MAX_INNER_CLOSERS: usize = 64;

#[derive(Debug, PartialEq)]
pub enum Piece {
    Thinking(String),
    Text(String),
    Call(ToolCall),
}

#[derive(Clone, Copy)]
enum State {
    /// Nothing but white space so far, so thinking may yet open.
    Start,
    Thinking,
    Text,
    /// `held` starts with the opening tag. So many closing tags turned out to be inside values.
    Call {
        tags: Tags,
        parse: Parse,
        closers: usize,
    },
    /// The rest of the reply, from `skip` on in `held`, may be tool calls.
    Rest {
        skip: usize,
        parse: Parse,
    },
    Header,
    /// `held` is a Harmony message to a tool, with its header.
    Addressed,
}

pub struct Reader {
    state: State,
    /// None when nothing is to be read as a tool call.
    calls: Option<Calls>,
    tools: Vec<Arc<Tool>>,
    /// What has arrived and is not yet placed.
    held: String,
    /// The tag that is awaited does not start before this in `held`.
    searched: usize,
    /// White space that is passed on only if words follow it: around a tag it is layout.
    gap: String,
    after_tag: bool,
    /// A tag has come since the last text, so more text is a new paragraph.
    interrupted: bool,
    said_anything: bool,
}

impl Reader {
    /// `thinks`: the reply may open a block of thinking. `thinking`: the prompt has opened one.
    pub fn new(
        family: Option<Family>,
        tools: Vec<Arc<Tool>>,
        thinks: bool,
        thinking: bool,
    ) -> Self {
        let calls = family.map(|family| family.row().calls);
        let (state, calls) = match calls {
            Some(Calls::InChannels) => (State::Header, calls),
            _ if thinking => (State::Thinking, calls.filter(|_| !tools.is_empty())),
            _ if thinks => (State::Start, calls.filter(|_| !tools.is_empty())),
            _ => (State::Text, calls.filter(|_| !tools.is_empty())),
        };
        let (held, searched, gap, interrupted, said_anything) = Default::default();
        let after_tag = thinking;
        Self { state, calls, tools, held, searched, gap, after_tag, interrupted, said_anything }
    }

    pub fn is_thinking(&self) -> bool {
        matches!(self.state, State::Thinking)
    }

    pub fn push(&mut self, text: &str, out: &mut Vec<Piece>) {
        self.held.push_str(text);
        while self.step(out) {}
    }

    /// `whole`: the model ended its turn itself. A reply that was cut ends in no tool call.
    pub fn finish(&mut self, whole: bool, out: &mut Vec<Piece>) {
        while let State::Call { tags, .. } = self.state
            && let Some(end) = self.held.find(tags.close)
        {
            self.settle(end + tags.close.len(), Err(Flaw::Malformed), State::Text, out);
            while self.step(out) {}
        }
        let calls = match self.state {
            State::Rest { skip, parse } if whole => parse(&self.held[skip..], &self.tools),
            State::Addressed if whole => self.addressed(self.held.len()),
            _ => Err(Flaw::Malformed),
        };
        // A header with no message after it is markup, unless the model wrote no markup at all.
        if matches!(self.state, State::Header) && self.held.trim_start().starts_with("<|") && !whole
        {
            self.held.clear();
        }
        self.settle(self.held.len(), calls, self.state, out);
        if !self.after_tag && !self.gap.is_empty() && !self.is_thinking() {
            out.push(Piece::Text(std::mem::take(&mut self.gap)));
        }
    }

    /// Places what it can of `held`. True if the state changed, so that more may be placed.
    fn step(&mut self, out: &mut Vec<Piece>) -> bool {
        match (self.state, self.calls) {
            (State::Start, _) => {
                self.hold_leading_space();
                if self.held.starts_with(THINK.open) {
                    self.pass_tag(THINK.open.len(), State::Thinking);
                } else if THINK.open.starts_with(&self.held) {
                    return false;
                } else {
                    self.state = State::Text;
                }
                true
            }
            (State::Thinking | State::Text, Some(Calls::InChannels)) => {
                self.say_through(MESSAGE.close, State::Header, out)
            }
            (State::Thinking, _) => self.say_through(THINK.close, State::Text, out),
            (State::Text, Some(Calls::Between(tags, parse))) => {
                let call = State::Call { tags, parse, closers: 0 };
                self.say_until(tags.open, out) && self.enter(call)
            }
            (State::Text, Some(Calls::ToTheEnd(tag, parse))) => {
                if !self.said_anything && self.held.trim_start().starts_with('{') {
                    return self.enter(State::Rest { skip: 0, parse });
                }
                self.say_until(tag, out) && self.enter(State::Rest { skip: tag.len(), parse })
            }
            (State::Text, None) => {
                self.say(self.held.len(), out);
                false
            }
            (State::Call { tags, parse, closers }, _) => {
                let Some(end) = self.await_tag(tags.close) else { return false };
                let after = end + tags.close.len();
                match parse(&self.held[tags.open.len()..end], &self.tools) {
                    Ok(calls) => self.settle(after, Ok(calls), State::Text, out),
                    Err(Flaw::Unfinished) if closers < MAX_INNER_CLOSERS => {
                        self.searched = after;
                        self.state = State::Call { tags, parse, closers: closers + 1 };
                    }
                    Err(flaw) => {
                        let first = self.held.find(tags.close).unwrap_or(end);
                        self.settle(first + tags.close.len(), Err(flaw), State::Text, out);
                    }
                }
                true
            }
            (State::Rest { .. }, _) => false,
            (State::Header, _) => {
                let Some(end) = self.await_tag(MESSAGE.open) else { return false };
                let header = end + MESSAGE.open.len();
                match harmony::channel(&self.held[..end]) {
                    Channel::Tool(_) => self.state = State::Addressed,
                    Channel::Thinking => self.pass_tag(header, State::Thinking),
                    Channel::Text => self.pass_tag(header, State::Text),
                }
                // A message's own white space is not layout.
                self.after_tag = false;
                true
            }
            (State::Addressed, _) => {
                let Some(end) = self.await_tag(MESSAGE.close) else { return false };
                self.settle(end, self.addressed(end), State::Text, out);
                true
            }
        }
    }

    /// Finds `tag` in `held`, and looks at each byte once however long the tag takes to come.
    fn await_tag(&mut self, tag: &str) -> Option<usize> {
        let from = std::mem::take(&mut self.searched);
        let found = self.held[from..].find(tag).map(|at| from + at);
        if found.is_none() {
            self.searched = self.held.len() - partial_match(&self.held, tag);
        }
        found
    }

    fn enter(&mut self, state: State) -> bool {
        self.state = state;
        true
    }

    fn addressed(&self, end: usize) -> Result<Vec<ToolCall>, Flaw> {
        let (header, body) = self.held[..end].split_once(MESSAGE.open).ok_or(Flaw::Malformed)?;
        match harmony::channel(header) {
            Channel::Tool(recipient) if !self.tools.is_empty() => harmony::call(recipient, body),
            _ => Err(Flaw::Malformed),
        }
    }

    /// Passes on `held[..end]` as the calls that it was read as, or else as text.
    fn settle(
        &mut self,
        end: usize,
        calls: Result<Vec<ToolCall>, Flaw>,
        next: State,
        out: &mut Vec<Piece>,
    ) {
        self.searched = 0;
        match calls {
            Ok(calls) => {
                out.extend(calls.into_iter().map(Piece::Call));
                self.pass_tag(end, next);
            }
            Err(_) => {
                self.say(end, out);
                self.state = next;
            }
        }
    }

    fn say_through(&mut self, tag: &str, next: State, out: &mut Vec<Piece>) -> bool {
        let found = self.say_until(tag, out);
        if found {
            self.pass_tag(tag.len(), next);
        }
        found
    }

    /// Passes on what comes before `tag`. True if `held` then starts with it.
    fn say_until(&mut self, tag: &str, out: &mut Vec<Piece>) -> bool {
        let found = self.held.find(tag);
        self.say(found.unwrap_or_else(|| self.held.len() - partial_match(&self.held, tag)), out);
        found.is_some()
    }

    fn pass_tag(&mut self, length: usize, next: State) {
        self.held.drain(..length);
        self.gap.clear();
        (self.after_tag, self.interrupted, self.state) = (true, self.said_anything, next);
    }

    fn hold_leading_space(&mut self) {
        let space = self.held.len() - self.held.trim_start().len();
        self.gap.extend(self.held.drain(..space));
    }

    /// Passes on `held[..end]`, less the white space that may turn out to stand beside a tag.
    fn say(&mut self, end: usize, out: &mut Vec<Piece>) {
        let (words, space) = self.held[..end].split_at(self.held[..end].trim_end().len());
        if !words.is_empty() {
            let mut text = std::mem::take(&mut self.gap) + words;
            if std::mem::take(&mut self.after_tag) {
                text = text.trim_start_matches(['\n', '\r']).into();
            }
            // Chat has one text for all that a reply says.
            if !self.is_thinking() && std::mem::take(&mut self.interrupted) {
                text.insert_str(0, "\n\n");
            }
            self.said_anything |= !self.is_thinking();
            out.push(if self.is_thinking() { Piece::Thinking(text) } else { Piece::Text(text) });
        }
        self.gap.push_str(space);
        self.held.drain(..end);
    }
}
