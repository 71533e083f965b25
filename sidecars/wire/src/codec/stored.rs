//! Answers `previous_response_id` and `item_reference` from the session.
//!
//! Each stored response is one note. It names an earlier response that it shares its start with,
//! and holds only the rest, so that storage is linear even if the agent resends its history.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{references, shared_out};
use crate::form::{Conversation, Message, Part, Text};
use crate::{Call, Error, SessionState};

/// How many of the latest responses are searched for a shared start.
const RECENT: usize = 8;

#[derive(Default)]
struct Stored {
    /// Each response's input and output, without its instructions.
    histories: Vec<Vec<Arc<Message>>>,
    places: HashMap<String, usize>,
}

#[derive(Default, Serialize, Deserialize)]
struct Entry {
    id: String,
    /// The place of an earlier response, and how many of its messages come first.
    shares: (usize, usize),
    rest: Vec<Message>,
}

impl SessionState for Stored {
    const TOPIC: &'static str = "responses";

    fn apply(&mut self, note: Bytes) {
        // A note that cannot be read still takes its place, and its id is then unknown.
        let Entry { id, shares: (base, count), rest } =
            serde_json::from_slice(&note).unwrap_or_default();
        let shared = self.histories.get(base).into_iter().flatten().take(count).cloned();
        let history = shared.chain(rest.into_iter().map(Arc::new)).collect();
        self.places.insert(id, self.histories.len());
        self.histories.push(history);
    }
}

impl Stored {
    fn resolve(&self, conversation: &mut Conversation) -> Result<(), Error> {
        let reply_of = |id: &str| self.histories[*self.places.get(id)?].last();
        references::resolve_references(&mut conversation.messages, reply_of).map_or(Ok(()), |id| {
            let message = format!(
                "an `item_reference` names `{id}`, which is in no stored response of this \
                 session: send the whole item"
            );
            Err(Error::bad_request("item_not_found", message))
        })
    }
}

/// Stores a response once it is whole.
pub struct Keeper {
    call: Call,
    entry: Entry,
}

/// Puts the history that `previous_response_id` names into `conversation`.
pub fn recall(
    conversation: &mut Conversation,
    call: Option<&Call>,
) -> Result<Option<Keeper>, Error> {
    let previous = conversation.previous_response_id.as_ref().map(Text::to_string);
    let refers = conversation.messages.iter().any(|message| references::has_reference(message));
    let Some(call) = call.filter(|_| conversation.store || previous.is_some() || refers) else {
        if refers {
            Stored::default().resolve(conversation)?;
        }
        return previous.map_or(Ok(None), |id| Err(unknown(&id)));
    };
    call.with_state(|stored: &mut Stored| {
        if refers {
            stored.resolve(conversation)?;
        }
        let at = conversation.instructions;
        let mut bases = stored.histories.len().saturating_sub(RECENT)..stored.histories.len();
        if let Some(id) = previous {
            let place = *stored.places.get(&id).ok_or_else(|| unknown(&id))?;
            conversation.messages.splice(at..at, stored.histories[place].iter().cloned());
            bases = place..place + 1;
        }
        let history = &conversation.messages[at..];
        let shared = |base: usize| {
            (
                base,
                stored.histories[base]
                    .iter()
                    .zip(history)
                    .take_while(|(old, new)| old == new)
                    .count(),
            )
        };
        Ok(conversation.store.then(|| {
            let shares = bases.map(shared).max_by_key(|(_, count)| *count).unwrap_or_default();
            let rest = history[shares.1..].iter().map(|message| Message::clone(message)).collect();
            Keeper { call: call.clone(), entry: Entry { id: String::new(), shares, rest } }
        }))
    })
}

fn unknown(id: &str) -> Error {
    let message = format!(
        "`previous_response_id` is `{id}`, which is no stored response of this session: send the \
         whole conversation in `input`"
    );
    Error::bad_request("previous_response_not_found", message)
}

impl Keeper {
    pub fn keep(mut self, id: &Text, reply: &Message) {
        self.entry.id = id.to_string();
        let mut reply = reply.clone();
        for part in &mut reply.parts {
            if let Part::ToolCall(call) = part {
                call.arguments = shared_out::past_arguments(&call.arguments);
            }
        }
        self.entry.rest.push(reply);
        self.call.note::<Stored>(serde_json::to_vec(&self.entry).expect("messages serialise"));
    }
}
