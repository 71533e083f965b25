//! Counts what translation leaves out, for `/status`, and logs each kind once.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use rollway_wire::Error;
use rollway_wire::form::Losses;
use serde::Serialize;
use serde_json::{Map, Value};

/// Names come from agents' requests, so past this many the rest count as one.
const MAX_NAMES: usize = 256;

#[derive(Default)]
pub struct Tally(Mutex<Counts>);

#[derive(Default, Serialize)]
struct Counts {
    translated: u64,
    /// Calls that were turned down, by the cause in their `x-rollway-error`.
    refused: BTreeMap<&'static str, u64>,
    /// For each thing left out, the number of calls that had it.
    dropped: BTreeMap<String, u64>,
}

impl Tally {
    pub fn translated(&self, losses: &Losses) {
        self.0.lock().translated += 1;
        losses.dropped.iter().for_each(|name| self.dropped(name));
    }

    pub fn rejected(&self, error: &Error) {
        *self.0.lock().refused.entry(error.cause).or_default() += 1;
    }

    pub fn dropped(&self, name: &str) {
        let dropped = &mut self.0.lock().dropped;
        let name =
            if dropped.len() < MAX_NAMES || dropped.contains_key(name) { name } else { "others" };
        match dropped.get_mut(name) {
            Some(count) => *count += 1,
            None => {
                tracing::info!("translate leaves out {name:?}: the upstream has no place for it");
                dropped.insert(name.into(), 1);
            }
        }
    }

    pub fn status(&self) -> Map<String, Value> {
        match serde_json::to_value(&*self.0.lock()) {
            Ok(Value::Object(fields)) => fields,
            _ => Map::new(),
        }
    }
}
