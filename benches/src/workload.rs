//! What the agents send and the engine answers, in each workload.

use std::time::Duration;

use crate::api::Api;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Workload {
    /// Chat, 1 KB, not streamed
    Small,
    /// Chat, 60 turns with the whole history, streamed
    Agent,
    /// As agent, in Messages to a Chat engine
    Translate,
    /// As agent, in Responses to a Chat engine
    Responses,
    /// As agent, to an engine that speaks token ids
    Tito,
    /// 256 slow streams at once
    Paced,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub api: Api,
    pub sessions: usize,
    /// Calls of a session in one round.
    pub turns: usize,
    pub system_bytes: usize,
    pub turn_bytes: usize,
    pub keeps_history: bool,
    pub streamed: bool,
    pub reply_tokens: usize,
    pub token_gap: Duration,
}

const AGENT: Shape = Shape {
    api: Api::Chat,
    sessions: 32,
    turns: 60,
    system_bytes: 20_000,
    turn_bytes: 4_000,
    keeps_history: true,
    streamed: true,
    reply_tokens: 50,
    token_gap: Duration::ZERO,
};

const SHORT: Shape = Shape { system_bytes: 200, turn_bytes: 800, keeps_history: false, ..AGENT };

impl Workload {
    pub fn shape(self) -> Shape {
        match self {
            Self::Small => Shape { turns: 400, streamed: false, reply_tokens: 20, ..SHORT },
            Self::Agent | Self::Tito => AGENT,
            Self::Translate => Shape { api: Api::Messages, ..AGENT },
            Self::Responses => Shape { api: Api::Responses, ..AGENT },
            Self::Paced => Shape {
                sessions: 256,
                turns: 1,
                reply_tokens: 200,
                token_gap: Duration::from_millis(20),
                ..SHORT
            },
        }
    }
}

impl Shape {
    /// Fewer calls of the same sizes, for a contender that would take minutes over a round.
    pub fn shortened(self) -> Self {
        if self.keeps_history {
            Self { sessions: self.sessions / 8, ..self }
        } else {
            Self { turns: self.turns.div_ceil(40), ..self }
        }
    }
}
