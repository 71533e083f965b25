//! Who is measured, and the little that the measurement needs of one that is running.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;

use crate::Options;
use crate::client::Endpoint;
use crate::conversation::Call;
use crate::peers::Peer;
use crate::process::Process;
use crate::rollway::Rollway;
use crate::workload::Workload;

/// The folder, inside its own, where a contender that records is told to.
pub const DATA: &str = "data";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Contender {
    /// By direct HTTP
    Rollway,
    /// With a tunnel process for each session
    RollwayTunnel,
    /// By direct HTTP, and sending spans
    RollwayOtel,
    /// No peer but the floor: it only moves bytes
    Nginx,
    VllmRouter,
    Smg,
    Switchyard,
    Rllm,
    Litellm,
}

impl Contender {
    pub fn runs(self, workload: Workload) -> bool {
        match workload {
            _ if self == Self::RollwayOtel => workload == Workload::Agent,
            Workload::Small | Workload::Agent => true,
            Workload::Translate | Workload::Responses => {
                matches!(self, Self::Rollway | Self::Switchyard | Self::Litellm)
            }
            // A round would take LiteLLM minutes, and cannot be shortened.
            Workload::Paced => self != Self::Litellm,
            _ => self == Self::Rollway,
        }
    }

    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Rollway | Self::RollwayTunnel | Self::RollwayOtel | Self::Nginx)
    }

    pub fn is_slow(self) -> bool {
        matches!(self, Self::Rllm | Self::Litellm)
    }

    pub async fn start(
        self,
        workload: Workload,
        engine: SocketAddr,
        folder: &Path,
        options: &Options,
    ) -> Result<Running> {
        Ok(match self {
            Self::Rollway | Self::RollwayTunnel | Self::RollwayOtel => {
                Running::Rollway(Rollway::start(workload, self, engine, folder, options)?)
            }
            _ => {
                let streamed = workload.shape().streamed;
                Running::Peer(Peer::start(self, streamed, engine, folder, &options.tools).await?)
            }
        })
    }
}

pub enum Running {
    Rollway(Rollway),
    Peer(Peer),
}

impl Running {
    /// Where a new session's agent calls, and its tunnel if it has one.
    pub async fn open(&self, session: &str) -> Result<(Endpoint, Option<Process>)> {
        match self {
            Self::Rollway(rollway) => rollway.open(session).await,
            Self::Peer(peer) => Ok((peer.endpoint(session), None)),
        }
    }

    pub async fn finish(&self, session: &str) -> Result<()> {
        match self {
            Self::Rollway(rollway) => rollway.finish(session).await,
            Self::Peer(_) => Ok(()),
        }
    }

    /// Holds rollway's record of a session to what its agent sent and read. Peers are trusted.
    pub async fn check_record(&self, session: &str, calls: &[Call]) -> Result<()> {
        match self {
            Self::Rollway(rollway) => rollway.check_record(session, calls).await,
            Self::Peer(_) => Ok(()),
        }
    }
}
