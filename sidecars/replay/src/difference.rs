//! Says where a request first differs from a recorded one.

use serde_json::Value;

use crate::fingerprint::usual_number;
use crate::ignore::{Ignore, Scope};

/// How much is shown before a difference, and in all.
const LEAD_CHARS: usize = 30;
const SHOWN_CHARS: usize = 120;

pub fn first_difference(recorded: &[u8], asked: &[u8], ignore: &Ignore) -> Option<String> {
    let as_text = |body| Value::from(String::from_utf8_lossy(body));
    let parsed = serde_json::from_slice(recorded).ok().zip(serde_json::from_slice(asked).ok());
    let (recorded, asked) = parsed.unwrap_or_else(|| (as_text(recorded), as_text(asked)));
    let Found { mut path, sides } = compare(Some(&recorded), Some(&asked), ignore, ignore.root())?;
    path.reverse();
    let place = if path.is_empty() { "the body".into() } else { format!("`{}`", path.join(".")) };
    let [recorded, asked] = excerpts(sides);
    Some(format!("at {place} it has {recorded}, and the request has {asked}"))
}

struct Found<'a> {
    /// From the inside out.
    path: Vec<String>,
    sides: [Option<&'a Value>; 2],
}

fn compare<'a>(
    recorded: Option<&'a Value>,
    asked: Option<&'a Value>,
    ignore: &Ignore,
    scope: Scope,
) -> Option<Found<'a>> {
    let inside = |step: String, one, other, scope| {
        let mut found = compare(one, other, ignore, scope)?;
        found.path.push(step);
        Some(found)
    };
    match (recorded, asked) {
        (Some(Value::Object(one)), Some(Value::Object(other))) => {
            let added = other.keys().filter(|key| !one.contains_key(*key));
            one.keys().chain(added).find_map(|key| {
                inside(
                    key.clone(),
                    one.get(key),
                    other.get(key),
                    ignore.field(scope, key.as_bytes())?,
                )
            })
        }
        (Some(Value::Array(one)), Some(Value::Array(other))) => (0..one.len().max(other.len()))
            .find_map(|at| {
                inside(at.to_string(), one.get(at), other.get(at), ignore.item(scope, at)?)
            }),
        (Some(Value::Number(one)), Some(Value::Number(other)))
            if usual_number(&one.to_string()) == usual_number(&other.to_string()) =>
        {
            None
        }
        _ => (recorded != asked).then(|| Found { path: Vec::new(), sides: [recorded, asked] }),
    }
}

/// Each side, from shortly before the first character in which they differ.
fn excerpts(sides: [Option<&Value>; 2]) -> [String; 2] {
    let [one, other] = sides.map(|side| side.map_or("nothing".into(), Value::to_string));
    let same = one.chars().zip(other.chars()).take_while(|(one, other)| one == other).count();
    let skipped = same.saturating_sub(LEAD_CHARS);
    [one, other].map(|text| {
        let mut rest = text.chars().skip(skipped);
        let shown: String = rest.by_ref().take(SHOWN_CHARS).collect();
        let dots = |is_cut| if is_cut { "…" } else { "" };
        format!("{}{shown}{}", dots(skipped > 0), dots(rest.next().is_some()))
    })
}
