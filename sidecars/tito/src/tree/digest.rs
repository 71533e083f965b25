//! Digests of messages and tools. They are stored, so what goes into each must never change.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use rollway_wire::form::{Message, Role, Text, Tool};
use rollway_wire::turn::Marks;
use serde_json::Value;

#[derive(Clone, Copy)]
pub struct Digest {
    /// All of the message but its thinking, which agents keep and drop as they please.
    pub whole: u64,
    pub role: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    System,
    Assistant(Marks),
    Other,
}

impl Digest {
    pub fn of(message: &Message) -> Self {
        let text = message.text();
        let text = text.to_str();
        let (name, role) = match &message.role {
            Role::System => ("system", Kind::System),
            Role::User => ("user", Kind::Other),
            Role::Tool { .. } => ("tool", Kind::Other),
            Role::Assistant => ("assistant", Kind::Assistant(marks(message))),
        };
        let mut hash = Hash::default();
        hash.add(name).add(&*text);
        if let Role::Tool { call_id, .. } = &message.role {
            hash.add(&*call_id.to_str());
        }
        if let Kind::Assistant(marks) = role {
            hash.add(marks.said.to_le_bytes()).add(marks.call_ids.unwrap_or(0).to_le_bytes());
        }
        Self { whole: hash.finish(), role }
    }
}

/// Agents trim a reply and respell its JSON, so neither counts.
pub fn marks(reply: &Message) -> Marks {
    let words = |text: Text| text.to_str().trim().to_owned();
    let (mut said, mut ids) = (Hash::default(), Hash::default());
    said.add(words(reply.text()));
    for call in reply.tool_calls() {
        said.add(&*call.name.to_str()).add(canonical(call.arguments.to_str().as_bytes()));
        ids.add(&*call.id.to_str());
    }
    let thinking = words(reply.thinking());
    Marks {
        said: said.finish(),
        call_ids: reply.tool_calls().next().map(|_| ids.finish()),
        thinking: (!thinking.is_empty()).then(|| of_bytes(thinking)),
    }
}

pub fn of_tool(tool: &Tool) -> u64 {
    let description = tool.description.as_ref().map(Text::to_str).unwrap_or_default();
    let schema = tool.parameters.as_ref().map(|schema| canonical(schema.as_bytes()));
    let mut hash = Hash::default();
    hash.add(&*tool.name.to_str()).add(&*description).add(schema.unwrap_or_default()).finish()
}

pub fn of_bytes(bytes: impl AsRef<[u8]>) -> u64 {
    Hash::default().add(bytes).finish()
}

/// One spelling for each JSON value. Anything else stays as it is.
pub fn canonical(json: &[u8]) -> Vec<u8> {
    serde_json::from_slice(json).map_or_else(
        |_| json.into(),
        |mut value: Value| {
            value.sort_all_objects();
            value.to_string().into()
        },
    )
}

#[derive(Default)]
struct Hash(blake3::Hasher);

impl Hash {
    fn add(&mut self, field: impl AsRef<[u8]>) -> &mut Self {
        let field = field.as_ref();
        self.0.update(field).update(&(field.len() as u64).to_le_bytes());
        self
    }

    fn finish(&self) -> u64 {
        u64::from_le_bytes(*self.0.finalize().as_bytes().first_chunk().expect("it has 32 bytes"))
    }
}

/// Remembers digests by address. A session's requests share the messages that they repeat, so
/// only new ones are read. The `Weak` keeps an address from being used again.
pub struct Cache<T, D> {
    known: HashMap<usize, (Weak<T>, D)>,
}

impl<T, D> Default for Cache<T, D> {
    fn default() -> Self {
        Self { known: HashMap::new() }
    }
}

impl<T, D: Copy> Cache<T, D> {
    pub fn all(&mut self, items: &[Arc<T>], digest: fn(&T) -> D) -> Vec<D> {
        self.known.retain(|_, (item, _)| item.strong_count() > 0);
        let digests = items.iter().map(|item| {
            let entry = self.known.entry(Arc::as_ptr(item).addr());
            entry.or_insert_with(|| (Arc::downgrade(item), digest(item))).1
        });
        digests.collect()
    }
}
