//! Puts an upstream's deltas into parts that do not overlap.
//!
//! Servers interleave the arguments of parallel calls, number every call 0, leave out ids, repeat
//! names or send them in pieces. The call at the head streams live. What belongs behind it is held
//! only until its arguments are whole.

use std::collections::{HashMap, HashSet, VecDeque};
use std::mem::discriminant;
use std::sync::Arc;

use super::mint_id;
use crate::form::{Event, Text, Tool};
use crate::json::{Invalid, Parsed, Quotes};

/// A piece of a tool call. What it does not say is empty.
#[derive(Default)]
pub struct CallDelta {
    pub index: Option<u64>,
    pub id: Text,
    pub name: Text,
    pub arguments: Text,
}

#[derive(Default)]
pub struct Sequencer {
    /// The events that are ready.
    pub ready: VecDeque<Event>,
    tools: Vec<Arc<Tool>>,
    calls: Vec<Pending>,
    /// The first call that is not closed.
    head: usize,
    /// Text and thinking that came while a call was open.
    held: Vec<Event>,
    latest_by_index: HashMap<u64, usize>,
    by_id: HashMap<Vec<u8>, usize>,
    given_ids: HashSet<Vec<u8>>,
    /// The first half of a character that JavaScript cut in two.
    open_surrogate: Option<(Text, Piece)>,
}

/// Makes an event of one kind of text.
type Piece = fn(Text) -> Event;

#[derive(Default)]
struct Pending {
    index: Option<u64>,
    id: Text,
    name: Text,
    announced: bool,
    arguments: Vec<Text>,
    /// How many pieces of the arguments are out.
    sent: usize,
    nesting: Nesting,
}

impl Pending {
    /// Some servers open every call with `{}`, and send the real arguments after it.
    fn may_be_placeholder(&self) -> bool {
        self.sent == 0 && matches!(&self.arguments[..], [only] if only == "{}")
    }
}

/// Follows JSON far enough to tell when its outermost bracket closes.
#[derive(Default)]
struct Nesting {
    depth: usize,
    quotes: Quotes,
    whole: bool,
}

impl Nesting {
    fn follow(&mut self, piece: &Text) {
        for byte in piece.to_str().bytes().filter(|&byte| self.quotes.is_outside(byte)) {
            match byte {
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => {
                    self.depth = self.depth.saturating_sub(1);
                    self.whole |= self.depth == 0;
                }
                _ => {}
            }
        }
    }
}

fn same_json(one: &Text, other: &Text) -> bool {
    let parse = |text: &Text| serde_json::from_str::<serde_json::Value>(&text.to_str()).ok();
    one == other || parse(one).is_some_and(|one| Some(one) == parse(other))
}

impl Sequencer {
    pub fn new(tools: Vec<Arc<Tool>>) -> Self {
        Self { tools, ..Self::default() }
    }

    /// Takes text, thinking or a seal.
    pub fn say(&mut self, event: Event) {
        if matches!(&event, Event::Text(text) | Event::Thinking(text) if text.is_empty()) {
            return;
        }
        if self.head == self.calls.len() {
            return self.emit(event);
        }
        self.held.push(event);
        self.advance(false);
    }

    pub fn call(&mut self, delta: CallDelta) -> Parsed<()> {
        if self.is_repeat(&delta) {
            return Ok(());
        }
        let at = self.continued_by(&delta).unwrap_or_else(|| {
            self.calls.push(Pending { index: delta.index, ..Pending::default() });
            self.calls.len() - 1
        });
        self.latest_by_index.extend(delta.index.map(|index| (index, at)));
        let call = &mut self.calls[at];
        if call.id.is_empty() && !delta.id.is_empty() {
            self.by_id.insert(delta.id.escaped().into(), at);
            call.id = delta.id;
        }
        if !call.announced && call.name != delta.name {
            call.name = Text::join([&call.name, &delta.name], "");
        }
        if at < self.head {
            let more = !delta.arguments.to_str().trim().is_empty();
            return if more {
                Err(Invalid("a tool call went on after its arguments ended".into()))
            } else {
                Ok(())
            };
        }
        if !delta.arguments.is_empty() {
            if call.may_be_placeholder() && delta.arguments.after("{").is_some() {
                (call.arguments, call.nesting) = Default::default();
            }
            call.nesting.follow(&delta.arguments);
            call.arguments.push(delta.arguments);
        }
        self.advance(false);
        Ok(())
    }

    /// Some servers send a finished call once more, whole. An agent would run it twice.
    fn is_repeat(&self, delta: &CallDelta) -> bool {
        self.by_id.get(delta.id.escaped()).map(|&at| &self.calls[at]).is_some_and(|call| {
            call.nesting.whole
                && call.index == delta.index
                && delta.arguments.after("{").is_some()
                && same_json(&Text::join(&call.arguments, ""), &delta.arguments)
        })
    }

    /// The call that `delta` is a further piece of.
    fn continued_by(&self, delta: &CallDelta) -> Option<usize> {
        let same_id = self.by_id.get(delta.id.escaped()).copied();
        let same_id =
            same_id.filter(|&at| delta.index.is_none_or(|_| self.calls[at].index == delta.index));
        let at = same_id.or_else(|| match delta.index {
            Some(index) => self.latest_by_index.get(&index).copied(),
            None => self.calls.len().checked_sub(1),
        })?;
        let call = &self.calls[at];
        let another_id = same_id.is_none() && !delta.id.is_empty() && !call.id.is_empty();
        let another_name =
            delta.name != call.name && (call.announced || !call.arguments.is_empty());
        let replaces = same_id.is_some() && call.may_be_placeholder();
        let starts_over = call.nesting.whole && !replaces && delta.arguments.after("{").is_some();
        let both_named = !delta.name.is_empty() && !call.name.is_empty();
        let is_new = both_named && (another_id || another_name || starts_over);
        (!is_new).then_some(at)
    }

    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Whether a call's arguments have begun and not ended.
    pub fn is_inside_a_call(&self) -> bool {
        self.calls[self.head..].iter().any(|call| call.nesting.depth > 0)
    }

    /// Lets go of all that is held.
    pub fn finish(&mut self) -> Parsed<()> {
        // Some servers end with a call that is all empty fields.
        let is_filler = |call: &Pending| call.name.is_empty() && call.arguments.is_empty();
        let open = self.calls.split_off(self.head);
        self.calls.extend(open.into_iter().filter(|call| !is_filler(call)));
        if self.calls.iter().any(|call| call.name.is_empty()) {
            return Err(Invalid("a tool call has no name".into()));
        }
        self.advance(true);
        self.give_up_open_surrogate();
        Ok(())
    }

    fn advance(&mut self, ended: bool) {
        while self.head < self.calls.len() {
            let awaited = self.head + 1 < self.calls.len() || !self.held.is_empty();
            let call = &mut self.calls[self.head];
            if !call.announced {
                // A name is whole once arguments follow it, or if it can be only one tool's.
                let mut tools = self
                    .tools
                    .iter()
                    .filter(|tool| tool.name.escaped().starts_with(call.name.escaped()));
                let is_known = tools.next().is_some_and(|tool| tool.name == call.name)
                    && tools.next().is_none();
                let is_named =
                    ended || !call.arguments.is_empty() || (is_known && !call.id.is_empty());
                if call.name.is_empty() || !is_named {
                    return;
                }
                call.announced = true;
                let usable = !call.id.is_empty() && self.given_ids.insert(call.id.escaped().into());
                let id = if usable { call.id.clone() } else { mint_id("call_") };
                let name = call.name.clone();
                self.emit(Event::ToolCall { id, name });
            }
            let call = &mut self.calls[self.head];
            let closes = ended || call.nesting.whole && awaited;
            if closes || !call.may_be_placeholder() {
                let unsent = call.arguments[call.sent..].to_vec();
                call.sent = call.arguments.len();
                unsent.into_iter().for_each(|piece| self.emit(Event::Arguments(piece)));
            }
            if !closes {
                return;
            }
            self.head += 1;
        }
        std::mem::take(&mut self.held).into_iter().for_each(|event| self.emit(event));
    }

    /// Strict readers, Codex among them, refuse an event that holds half a character.
    fn emit(&mut self, event: Event) {
        let is_same_kind = |(_, kind): &mut (Text, Piece)| {
            discriminant(&kind(Text::default())) == discriminant(&event)
        };
        let first_half = self.open_surrogate.take_if(is_same_kind);
        self.give_up_open_surrogate();
        let (mut piece, kind): (Text, Piece) = match event {
            Event::Text(piece) => (piece, Event::Text),
            Event::Thinking(piece) => (piece, Event::Thinking),
            Event::Arguments(piece) => (piece, Event::Arguments),
            other => return self.ready.push_back(other),
        };
        if let Some((first_half, _)) = first_half {
            piece = Text::join([&first_half, &piece], "");
        }
        self.open_surrogate = piece.split_off_open_surrogate().map(|half| (half, kind));
        self.ready.push_back(kind(piece));
    }

    /// Its part has ended, so the other half will not come.
    fn give_up_open_surrogate(&mut self) {
        self.ready.extend(self.open_surrogate.take().map(|(_, kind)| kind("\u{FFFD}".into())));
    }
}
