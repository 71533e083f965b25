//! What `attach` learns of the sandbox at the other end of its pipes.

use std::sync::Arc;

use parking_lot::Mutex;
use tonic::Status;

use super::large::SMALL_MESSAGE;
use super::proto::agent_report::Event;
use super::proto::attachment_server::{Attachment, AttachmentServer};
use super::proto::{AgentReport, Reported};
use super::server::{named, with_services};
use crate::net::Door;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Sandbox {
    #[default]
    Silent,
    /// It has spoken gRPC, and says nothing of an agent.
    Connected,
    AgentStarting,
    AgentExited(u8),
}

#[derive(Clone, Default)]
pub struct Attached(Arc<Mutex<Sandbox>>);

impl Attached {
    /// The door to serve on the pipes, in front of `forward`.
    pub async fn door(&self, forward: Door) -> Door {
        let grpc = with_services(
            forward,
            vec![named(
                AttachmentServer::new(self.clone()).max_decoding_message_size(SMALL_MESSAGE),
            )],
        )
        .await;
        let attached = self.clone();
        Door::from_fn(move |request| {
            if let sandbox @ Sandbox::Silent = &mut *attached.0.lock() {
                *sandbox = Sandbox::Connected;
            }
            grpc.send(request)
        })
    }

    pub fn sandbox(&self) -> Sandbox {
        *self.0.lock()
    }
}

#[tonic::async_trait]
impl Attachment for Attached {
    async fn report(
        &self,
        report: tonic::Request<AgentReport>,
    ) -> Result<tonic::Response<Reported>, Status> {
        *self.0.lock() = match report.into_inner().event {
            Some(Event::Starting(_)) => Sandbox::AgentStarting,
            Some(Event::Exited(code @ ..256)) => Sandbox::AgentExited(code as u8),
            _ => {
                return Err(Status::invalid_argument(
                    "report `starting`, or `exited` with 0 to 255",
                ));
            }
        };
        Ok(Reported {}.into())
    }
}
