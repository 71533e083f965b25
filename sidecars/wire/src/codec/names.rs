//! Names, ids and seals that one API allows and another does not.

use std::hash::{BuildHasher, RandomState};

use crate::form::Text;
use crate::json::{Node, Object, Parsed};

const MAX_TOOL_NAME: usize = 64;
/// Codex puts its plain tools in this namespace.
const DEFAULT_NAMESPACE: &str = "functions";
const ESCAPED_ID: &str = "rollway-";

pub const MINTED_DIGITS: usize = 24;

/// `prefix`, then 24 hex digits that no other id has.
pub fn mint_id(prefix: &str) -> Text {
    let random = RandomState::new();
    format!("{prefix}{:016x}{:08x}", random.hash_one(0), random.hash_one(1) as u32).into()
}

fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

/// A tool's name as one word that every API takes. It depends on nothing else in the request, so
/// a past call gets the same name as its tool.
pub fn flat(namespace: Option<&Text>, name: &Text) -> Text {
    match namespace.filter(|namespace| *namespace != DEFAULT_NAMESPACE && !namespace.is_empty()) {
        Some(namespace) => {
            let separator = if namespace.escaped().ends_with(b"__") { "" } else { "__" };
            fit(&Text::join([namespace, name], separator), MAX_TOOL_NAME)
        }
        None => fit(name, MAX_TOOL_NAME),
    }
}

/// The flat name of the tool that a Responses item names.
pub fn of_item(item: &Object) -> Parsed<Text> {
    Ok(flat(item.maybe("namespace", Node::text)?.as_ref(), &item.text("name")?))
}

/// `word` if it is plain and short enough. If not, its start and a hash of the whole.
pub fn fit(word: &Text, limit: usize) -> Text {
    if word.escaped().len() <= limit && word.escaped().iter().copied().all(is_plain) {
        return word.clone();
    }
    let word = word.to_str();
    // FNV-1a, since the name must be the same after a restart or an upgrade.
    let hash = word
        .bytes()
        .fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let start = word.bytes().take(limit - 9).map(|byte| if is_plain(byte) { byte } else { b'_' });
    format!("{}_{hash:08x}", start.map(char::from).collect::<String>()).into()
}

/// A tool call's id in the characters that Messages allows. Kimi's `functions.ls:0` is not, and
/// must return to the model as it was sampled.
pub fn escape_id(id: &Text) -> Text {
    let is_allowed = !id.is_empty() && id.escaped().iter().copied().all(is_plain);
    if is_allowed && id.after(ESCAPED_ID).is_none() {
        return id.clone();
    }
    let hex: String = id.to_str().bytes().map(|byte| format!("{byte:02x}")).collect();
    format!("{ESCAPED_ID}{hex}").into()
}

pub fn unescape_id(id: Text) -> Text {
    let unescaped = |hex: Text| {
        let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        String::from_utf8(hex.escaped().chunks(2).map(byte).collect::<Option<_>>()?).ok()
    };
    id.after(ESCAPED_ID).and_then(unescaped).map_or(id, Text::from)
}

/// Marks a seal with where it came from, so that no other API's server is ever given it.
#[derive(Clone, Copy)]
pub struct Issuer(&'static str);

impl Issuer {
    pub const SIGNATURE: Self = Self("rollway:signature:");
    pub const REDACTED: Self = Self("rollway:redacted:");
    pub const ENCRYPTED: Self = Self("rollway:encrypted:");
    pub const DETAILS: Self = Self("rollway:details:");
    pub const REFERENCE: Self = Self("rollway:reference:");

    pub fn mark(self, seal: &Text) -> Option<Text> {
        (!seal.is_empty()).then(|| Text::join([&self.0.into(), seal], ""))
    }

    pub fn unmark(self, seal: Option<&Text>) -> Option<Text> {
        seal?.after(self.0)
    }

    /// What an agent sent back, if it is a seal that rollway gave it.
    pub fn echoed(seal: Text) -> Option<Text> {
        seal.after("rollway:").map(|_| seal)
    }
}
