//! Responses' `item_reference`, which stands for an item of an earlier reply.
//!
//! A piece of a request is read without its session, so a reference is first a placeholder.

use std::sync::Arc;

use super::names::{Issuer, MINTED_DIGITS};
use crate::form::{Message, Part, Text};

const RESPONSE: &str = "resp_";

/// An item's id names its response and its place there.
pub fn item_id(prefix: &str, response: &Text, index: usize) -> Text {
    format!("{prefix}_{}{index}", response.after(RESPONSE).unwrap_or_default()).into()
}

fn place_of(item_id: &str) -> Option<(String, usize)> {
    let (response, index) = item_id.split_once('_')?.1.split_at_checked(MINTED_DIGITS)?;
    Some((format!("{RESPONSE}{response}"), index.parse().ok()?))
}

pub fn placeholder(id: &Text) -> Part {
    Part::Thinking { text: Text::default(), seal: Issuer::REFERENCE.mark(id) }
}

fn referred_id(part: &Part) -> Option<Text> {
    match part {
        Part::Thinking { seal, .. } => Issuer::REFERENCE.unmark(seal.as_ref()),
        _ => None,
    }
}

pub fn has_reference(message: &Message) -> bool {
    message.parts.iter().any(|part| referred_id(part).is_some())
}

/// Puts each item in place of its reference. `reply_of` gives a response's reply by its id.
///
/// Returns the id of an item that was not found. A mark stands for each of those.
pub fn resolve_references<'a>(
    messages: &mut [Arc<Message>],
    reply_of: impl Fn(&str) -> Option<&'a Arc<Message>>,
) -> Option<Text> {
    let mut unknown = None;
    let referring = messages.iter_mut().filter(|message| has_reference(message));
    for part in referring.flat_map(|message| &mut Arc::make_mut(message).parts) {
        let Some(id) = referred_id(part) else { continue };
        let item = place_of(&id.to_str())
            .and_then(|(response, index)| reply_of(&response)?.parts.get(index).cloned());
        *part =
            item.unwrap_or_else(|| Part::Text(format!("[the item {}]", unknown.insert(id)).into()));
    }
    unknown
}
