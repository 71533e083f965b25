//! OpenRouter's `reasoning_details`: signed or encrypted thinking, which a model needs back with
//! the results of its tool calls. Gemini refuses a request without. It travels as a seal.

use serde_json::Value;

use crate::Fields;
use crate::codec::names::Issuer;
use crate::form::{Message, Part, Text};
use crate::json::{Object, Parsed};

pub const FIELD: &str = "reasoning_details";

/// The details of a reply that are in no seal yet.
#[derive(Default)]
pub struct Details(Vec<Fields>);

impl Details {
    pub fn add(&mut self, delta: &Object) -> Parsed<()> {
        if let Some(node) = delta.filled(FIELD).filter(|list| list.is_list()) {
            let pieces: Vec<Fields> = node.json().parse().map_err(|error| node.invalid(error))?;
            pieces.into_iter().for_each(|piece| self.add_piece(piece));
        }
        Ok(())
    }

    /// A stream gives a text or a summary in pieces, and a text's signature with the last.
    fn add_piece(&mut self, piece: Fields) {
        let continues = |last: &&mut Fields| {
            !is_opaque(last)
                && ["type", "index"].iter().all(|key| last.get(*key) == piece.get(*key))
        };
        let Some(last) = self.0.last_mut().filter(continues) else { return self.0.push(piece) };
        for (name, value) in piece {
            match (last.get_mut(&name), value) {
                (Some(Value::String(text)), Value::String(more))
                    if name == "text" || name == "summary" =>
                {
                    text.push_str(&more);
                }
                (_, Value::Null) => {}
                (_, value) => _ = last.insert(name, value),
            }
        }
    }

    /// None while there is only plain thinking, which goes back as text.
    pub fn seal(&mut self) -> Option<Text> {
        let last = self.0.iter().rposition(is_opaque)?;
        let mut details: Vec<_> = self.0.drain(..=last).collect();
        // Providers refuse a text that has no signature.
        details.retain(|detail| is_opaque(detail) || !detail.contains_key("text"));
        Issuer::DETAILS.mark(&Value::from(details).to_string().into())
    }
}

fn is_opaque(detail: &Fields) -> bool {
    let filled = |name| detail.get(name).and_then(Value::as_str).is_some_and(|it| !it.is_empty());
    filled("signature") || filled("data")
}

/// The details that a past message's seals hold.
pub fn of(message: &Message) -> Option<Value> {
    let sealed = message.parts.iter().filter_map(|part| match part {
        Part::Thinking { seal, .. } => Issuer::DETAILS.unmark(seal.as_ref()),
        _ => None,
    });
    let lists = sealed.filter_map(|list| serde_json::from_str::<Vec<Value>>(&list.to_str()).ok());
    let details: Vec<_> = lists.flatten().collect();
    (!details.is_empty()).then(|| details.into())
}
