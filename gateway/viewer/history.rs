//! The last hour of the counts that `/status` gives, for throughput and errors over time.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::Json;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Shared, Viewer};
use crate::control::{Control, State};

const EVERY: Duration = Duration::from_secs(5);
const MAX_READINGS: usize = 720;

pub(super) type History = Mutex<VecDeque<Reading>>;

#[derive(Clone, Serialize, JsonSchema)]
pub(super) struct Reading {
    /// Since the Unix epoch.
    at_ms: i64,
    /// The calls since the gateway started, by outcome, and those in flight.
    calls: Value,
}

#[derive(Serialize, JsonSchema)]
pub struct Readings {
    /// Oldest first, and the last is of this moment. There are none without a gateway.
    readings: Vec<Reading>,
}

fn read(control: &Control) -> Option<Reading> {
    Some(Reading {
        at_ms: jiff::Timestamp::now().as_millisecond(),
        calls: json!(control.running.as_ref()?.tally.calls),
    })
}

/// Ends when the control API is gone.
pub(super) async fn record(control: Weak<Control>, viewer: Arc<Viewer>) {
    while let Some(reading) = control.upgrade().and_then(|control| read(&control)) {
        {
            let mut history = viewer.history.lock();
            if history.len() == MAX_READINGS {
                history.pop_front();
            }
            history.push_back(reading);
        }
        tokio::time::sleep(EVERY).await;
    }
}

pub async fn history(control: State, viewer: Shared) -> Json<Readings> {
    let now = read(&control);
    Json(Readings { readings: viewer.history.lock().iter().cloned().chain(now).collect() })
}
