//! The flags of a replay.

use std::path::Path;

use rollway_replay::{Config, Match, Pace, Pattern};

use super::flags::word;

/// Each needs the snapshot, whose flag has the id `replay`.
#[derive(clap::Args)]
#[group(requires = "replay")]
pub struct ReplayFlags {
    /// How a request finds its recorded reply: exact or order [default: exact]
    #[arg(long = "match", value_name = "HOW", value_parser = word::<Match>)]
    matching: Option<Match>,
    /// Replay this many calls, and go live from the next
    #[arg(long, value_name = "K")]
    pub fork_after: Option<usize>,
    /// Replay only this session of the snapshot
    #[arg(long, value_name = "ID")]
    from_session: Option<String>,
    /// A request's field that an exact match leaves out, such as seed or messages.*.name
    #[arg(long, value_name = "FIELD")]
    ignore: Vec<String>,
    /// A pattern that the snapshot was exported with, to mask requests in the same way
    #[arg(long, value_name = "PATTERN")]
    redact: Vec<Pattern>,
    /// How fast replies come: fast or recorded [default: fast]
    #[arg(long, value_name = "PACE", value_parser = word::<Pace>)]
    pace: Option<Pace>,
}

impl ReplayFlags {
    pub fn config(&self, snapshot: &Path) -> Config {
        Config {
            from: snapshot.into(),
            session: self.from_session.clone(),
            matching: self.matching.unwrap_or_default(),
            ignore: self.ignore.clone(),
            redact: self.redact.clone(),
            pace: self.pace.unwrap_or_default(),
            fork_after: self.fork_after,
        }
    }
}
