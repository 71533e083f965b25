//! Reads a session's requests, at the cost of what is new in each.
//!
//! A request is cut into pieces: each system block, message and tool. A piece that an earlier
//! request had in the same place is recognised by comparing bytes, and is not parsed again. So a
//! change in one piece, such as a moved `cache_control`, costs only that piece.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;

use super::piece::{Grammar, Piece, Section};
use super::{chat, messages, responses, settings};
use crate::form::{Conversation, Message, Part, Role, Tool, ToolChoice};
use crate::json::{Cursor, Doc, Invalid, Parsed};
use crate::{Api, Error, SessionState};

/// How many pieces are remembered for one place, since sub-agents take turns in a session.
const BRANCHES: usize = 4;

/// Remembers a few times the bytes of the largest request that it has read, up to a bound.
#[derive(Default)]
pub struct Decoder {
    /// For each API and section, and each place in it, the pieces last seen there.
    places: [[Vec<Vec<Known>>; 3]; 3],
    held_bytes: usize,
    largest_body: usize,
}

struct Known {
    raw: Bytes,
    piece: Arc<Piece>,
}

impl SessionState for Decoder {
    const TOPIC: &'static str = "decoder";

    fn apply(&mut self, _: Bytes) {}
}

impl Decoder {
    /// What the form cannot hold is named in the conversation's `losses`.
    pub fn decode(&mut self, api: Api, body: &Bytes) -> Result<Conversation, Error> {
        let body = &body.slice_ref(body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(body));
        self.largest_body = self.largest_body.max(body.len());
        if self.held_bytes > crate::body::MAX_BYTES.min(2 * BRANCHES * self.largest_body) {
            *self = Self::default();
        }
        self.read(api, body).map_err(|invalid| {
            // Only a parse from the start knows the line and column of a slip in the syntax.
            let invalid = Doc::parse(body.clone()).err().unwrap_or(invalid);
            Error::bad_request("invalid_request", invalid.0)
        })
    }

    fn read(&mut self, api: Api, body: &[u8]) -> Parsed<Conversation> {
        let grammar = match api {
            Api::Chat => &chat::request_in::GRAMMAR,
            Api::Messages => &messages::request_in::GRAMMAR,
            Api::Responses => &responses::request_in::GRAMMAR,
        };
        let mut sections: [Option<Vec<Arc<Piece>>>; 3] = Default::default();
        let mut settings = b"{".to_vec();
        Cursor(body).members(|key, cursor| {
            let name = &key[1..key.len() - 1];
            match grammar.sections().find(|(_, section)| section.name.as_bytes() == name) {
                Some((at, section)) => sections[at] = self.section(api, at, section, cursor)?,
                None => settings.extend([key, b":", cursor.value()?, b","].concat()),
            }
            Ok(())
        })?;
        settings.pop_if(|last| *last == b',');
        settings.push(b'}');
        assemble(grammar, sections, &Doc::named(settings.into(), String::new()))
    }

    fn section(
        &mut self,
        api: Api,
        at: usize,
        section: &Section,
        cursor: &mut Cursor,
    ) -> Parsed<Option<Vec<Arc<Piece>>>> {
        let first = cursor.peek();
        let places = &mut self.places[api as usize][at];
        let mut pieces = Vec::with_capacity(places.len() + 4);
        let mut read = |cursor: &mut Cursor| {
            let index = pieces.len();
            if places.len() == index {
                places.push(Vec::new());
            }
            let place = &mut places[index];
            match place.iter().position(|known| cursor.skip(&known.raw)) {
                Some(found) => place[..=found].rotate_right(1),
                None => {
                    // A copy, since a slice would keep every turn's whole body alive.
                    let raw = Bytes::copy_from_slice(cursor.value()?);
                    let piece =
                        section.decode(raw.clone(), (first == Some(b'[')).then_some(index))?;
                    self.held_bytes += raw.len();
                    place.insert(0, Known { raw, piece: Arc::new(piece) });
                    if place.len() > BRANCHES {
                        self.held_bytes -= place.pop().map_or(0, |oldest| oldest.raw.len());
                    }
                }
            }
            pieces.push(place[0].piece.clone());
            Ok(())
        };
        match first {
            Some(b'[') => cursor.each(b'[', b']', read)?,
            Some(b'"') if section.takes_string => read(cursor)?,
            _ if cursor.value()? == b"null" => return Ok(None),
            _ => {
                let string = if section.takes_string { "a string or " } else { "" };
                return Err(Invalid(format!("`{}` must be {string}a list", section.name)));
            }
        }
        Ok(Some(pieces))
    }
}

fn assemble(
    grammar: &Grammar,
    [system, messages, tools]: [Option<Vec<Arc<Piece>>>; 3],
    settings: &Doc,
) -> Parsed<Conversation> {
    let mut conversation = Conversation::default();
    let fields = settings.root().object()?;
    (grammar.settings)(&fields, &mut conversation)?;
    if messages.is_none() && conversation.previous_response_id.is_none() {
        return Err(Invalid(format!("`{}` is required", grammar.messages.name)));
    }
    let [system, messages, tools] = [system, messages, tools].map(Option::unwrap_or_default);
    conversation.instructions = system.iter().map(|piece| piece.messages.len()).sum();
    conversation.messages.reserve(system.len() + messages.len());
    for message in system.iter().chain(&messages).flat_map(|piece| &piece.messages) {
        match conversation.messages.last_mut() {
            Some(last) if is_one_turn(grammar, last, message) => {
                let parts = &mut Arc::make_mut(last).parts;
                if let (Some(Part::Text(_)), Some(Part::Text(_))) =
                    (parts.last(), message.parts.first())
                {
                    parts.push(Part::Text("\n\n".into()));
                }
                parts.extend_from_slice(&message.parts);
            }
            _ => conversation.messages.push(message.clone()),
        }
    }
    let is_open =
        |last: &Arc<Message>| last.role == Role::Assistant && last.texts().next().is_some();
    conversation.prefill = grammar.prefills && conversation.messages.last().is_some_and(is_open);
    let pieces = || tools.iter().chain(&system).chain(&messages);
    pieces().for_each(|piece| conversation.losses.extend(&piece.losses));
    offer(&mut conversation, pieces().flat_map(|piece| &piece.tools));
    settings::keep_allowed_tools(&fields, &mut conversation)?;
    if conversation.tools.is_empty() {
        // With other tools on offer a hosted one is a spare. Alone, it is the point of the call.
        for hosted in pieces().flat_map(|piece| &piece.hosted) {
            conversation.losses.refuse(&format!("the hosted tool `{hosted}` as its only tool"));
        }
    }
    match &conversation.tool_choice {
        Some(ToolChoice::Named(name))
            if conversation.tools.iter().all(|tool| tool.name != *name) =>
        {
            conversation
                .losses
                .refuse(&format!("a `tool_choice` of `{name}`, which is no function in `tools`"));
        }
        Some(ToolChoice::Required) if conversation.tools.is_empty() => {
            conversation
                .losses
                .refuse("a `tool_choice` that demands a call, with no function in `tools`");
        }
        _ => {}
    }
    Ok(conversation)
}

/// No server lets a message come between tool calls and their results.
fn is_one_turn(grammar: &Grammar, one: &Message, next: &Message) -> bool {
    one.role == Role::Assistant
        && next.role == Role::Assistant
        && (grammar.splits_replies || one.tool_calls().next().is_some())
}

/// A tool that is declared again replaces the earlier one.
fn offer<'a>(conversation: &mut Conversation, tools: impl Iterator<Item = &'a Arc<Tool>>) {
    let mut places = HashMap::new();
    for tool in tools {
        let place = *places.entry(tool.name.escaped()).or_insert(conversation.tools.len());
        match conversation.tools.get_mut(place) {
            None => conversation.tools.push(tool.clone()),
            Some(earlier) if earlier.own_name == tool.own_name => *earlier = tool.clone(),
            Some(_) => conversation.losses.refuse(&format!("two tools named `{}`", tool.name)),
        }
    }
}
