//! Adds a reply's events up to its parts.

use std::mem::discriminant;

use crate::form::{Answer, Event, Part, Text, ToolCall};

/// The parts so far. The last is open, and its text is gathered apart until it closes.
#[derive(Default)]
pub struct Parts {
    closed: Vec<Part>,
    open: Option<Part>,
    gathered: Vec<u8>,
    /// Whether a reply with no part gets an empty text.
    pub never_empty: bool,
}

/// Told of each step, to write it to a stream.
pub trait Observer {
    fn opened(&mut self, _index: usize, _part: &Part) {}
    fn grew(&mut self, _index: usize, _part: &Part, _piece: &Text) {}
    /// `cut` says that the reply was stopped inside this part.
    fn closed(&mut self, _index: usize, _part: &Part, _cut: bool) {}
}

impl Observer for () {}

impl Parts {
    /// Returns the whole answer at the last event.
    pub fn add(&mut self, event: Event, observer: &mut dyn Observer) -> Option<Answer> {
        let thinking = || Part::Thinking { text: Text::default(), seal: None };
        match event {
            Event::Start => {}
            Event::Text(piece) | Event::Thinking(piece) | Event::Arguments(piece)
                if piece.is_empty() => {}
            Event::Text(piece) => {
                self.continue_or_open(Part::Text(Text::default()), observer);
                self.grow(&piece, observer);
            }
            Event::Thinking(piece) => {
                self.continue_or_open(thinking(), observer);
                self.grow(&piece, observer);
            }
            Event::Seal(given) => {
                self.continue_or_open(thinking(), observer);
                if let Some(Part::Thinking { seal, .. }) = &mut self.open {
                    *seal = Some(given);
                }
                self.close(false, observer);
            }
            Event::ToolCall { id, name } => {
                self.close(false, observer);
                let call = ToolCall { id, name, arguments: Text::default() };
                self.continue_or_open(Part::ToolCall(call), observer);
            }
            Event::Arguments(piece) => self.grow(&piece, observer),
            Event::End { finish, usage } => {
                if self.never_empty && self.closed.is_empty() && self.open.is_none() {
                    self.continue_or_open(Part::Text(Text::default()), observer);
                }
                self.close(finish.is_cut(), observer);
                return Some(Answer::new(std::mem::take(&mut self.closed), finish, usage));
            }
        }
        None
    }

    fn continue_or_open(&mut self, part: Part, observer: &mut dyn Observer) {
        if self.open.as_ref().map(discriminant) != Some(discriminant(&part)) {
            self.close(false, observer);
            observer.opened(self.closed.len(), self.open.insert(part));
        }
    }

    fn grow(&mut self, piece: &Text, observer: &mut dyn Observer) {
        if let Some(open) = &self.open {
            self.gathered.extend_from_slice(piece.escaped());
            observer.grew(self.closed.len(), open, piece);
        }
    }

    fn close(&mut self, cut: bool, observer: &mut dyn Observer) {
        // Agents parse the arguments, also of a tool that takes none.
        if matches!(self.open, Some(Part::ToolCall(_))) && self.gathered.is_empty() && !cut {
            self.grow(&"{}".into(), observer);
        }
        let Some(mut part) = self.open.take() else { return };
        if let Part::Text(text)
        | Part::Thinking { text, .. }
        | Part::ToolCall(ToolCall { arguments: text, .. }) = &mut part
        {
            *text = Text::from_escaped(std::mem::take(&mut self.gathered));
        }
        observer.closed(self.closed.len(), &part, cut);
        self.closed.push(part);
    }
}
