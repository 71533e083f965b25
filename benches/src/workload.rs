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
    /// As agent, with 600 turns
    Long,
    /// As tito, with 600 turns
    LongTito,
    /// As agent, with 320 sessions
    Wide,
    /// 10,000 streams at once, of a token a second
    Crowd,
    /// 1,000 streams at once, of 20 tokens a second
    Rush,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub api: Api,
    pub sessions: usize,
    /// How many of them share one HTTP/2 connection. Each of the others has its own.
    pub multiplexed: usize,
    /// The sessions' first calls are spread over this long.
    pub ramp: Duration,
    /// Whether the engine speaks token ids.
    pub by_ids: bool,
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
    multiplexed: 0,
    ramp: Duration::ZERO,
    by_ids: false,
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
    /// It is there to show how rollway grows, so it has no peers, and one round with no warm-up.
    pub fn is_large(self) -> bool {
        matches!(self, Self::Long | Self::LongTito | Self::Wide | Self::Crowd | Self::Rush)
    }

    pub fn shape(self) -> Shape {
        match self {
            Self::Small => Shape { turns: 400, streamed: false, reply_tokens: 20, ..SHORT },
            Self::Agent => AGENT,
            Self::Tito => Shape { by_ids: true, ..AGENT },
            Self::Long => Shape { sessions: 4, turns: 600, ..AGENT },
            Self::LongTito => Shape { by_ids: true, ..Self::Long.shape() },
            Self::Wide => Shape { sessions: 320, ..AGENT },
            // Two sockets for each of 10,000 would be over a common hard limit of 20,000 files.
            Self::Crowd => Shape {
                sessions: 10_000,
                multiplexed: 1000,
                reply_tokens: 40,
                token_gap: Duration::from_secs(1),
                ..Self::Rush.shape()
            },
            Self::Rush => Shape {
                sessions: 1000,
                ramp: Duration::from_secs(5),
                reply_tokens: 800,
                token_gap: Duration::from_millis(50),
                ..Self::Paced.shape()
            },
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
