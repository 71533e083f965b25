//! The protocol's steps: start an agent, open a session, and take a turn in it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use rollway_wire::Error;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::mpsc;

use crate::cause;
use crate::connection::Connection;
use crate::protocol::{Permissions, Stop, Update};

const VERSION: u64 = 1;
/// For every request but a prompt. A first `npx` downloads the agent within it.
const PATIENCE: Duration = Duration::from_secs(120);

/// One agent process. It ends when this and its sessions are dropped.
#[derive(Clone)]
pub struct Client {
    connection: Arc<Connection>,
    permissions: Permissions,
    pub(crate) takes_images: bool,
    pub(crate) closes_sessions: bool,
}

pub struct Session {
    pub(crate) client: Client,
    id: String,
}

/// Dropping it before its [`Update::Stop`] cancels it.
pub struct Turn {
    connection: Arc<Connection>,
    session: String,
    updates: mpsc::UnboundedReceiver<Update>,
    end: BoxFuture<'static, Result<Ended, Error>>,
    /// How it ended, while updates from before that are still to be read.
    ended: Option<Result<Stop, Error>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ended {
    stop_reason: Stop,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Opened {
    session_id: String,
    #[serde(default)]
    modes: Value,
}

impl Client {
    pub async fn start(command: Command, permissions: Permissions) -> Result<Self, Error> {
        let connection = Arc::new(Connection::open(command, permissions)?);
        let offer = json!({
            "protocolVersion": VERSION,
            "clientCapabilities": {
                "fs": {"readTextFile": false, "writeTextFile": false},
                "terminal": false,
            },
            "clientInfo": {"name": "rollway", "version": env!("CARGO_PKG_VERSION")},
        });
        let greeted = connection.request::<Value>("initialize", offer, PATIENCE).await;
        let agent = greeted.map_err(|error| match error.cause {
            cause::DIED => {
                Error::bad_gateway(cause::SPAWN_FAILED, format!("before it was ready, {error}"))
            }
            _ => error,
        })?;
        let version = &agent["protocolVersion"];
        if *version != VERSION {
            let message =
                format!("the agent speaks version {version} of ACP, and rollway {VERSION}");
            return Err(connection.error(cause::PROTOCOL, message));
        }
        let can = &agent["agentCapabilities"];
        Ok(Self {
            connection,
            permissions,
            takes_images: can["promptCapabilities"]["image"] == true,
            closes_sessions: can["sessionCapabilities"]["close"].is_object(),
        })
    }

    /// `meta` holds options that are particular to one agent.
    pub async fn new_session(&self, folder: &Path, meta: Option<Value>) -> Result<Session, Error> {
        let mut wanted = json!({"cwd": folder.to_string_lossy(), "mcpServers": []});
        meta.into_iter().for_each(|meta| wanted["_meta"] = meta);
        let Opened { session_id, modes } =
            self.connection.request("session/new", wanted, PATIENCE).await?;
        let offered = || modes["availableModes"].as_array().into_iter().flatten();
        let mut asking = self.permissions.asking_modes().into_iter();
        if let Some(mode) = asking.find(|mode| offered().any(|offered| offered["id"] == *mode))
            && modes["currentModeId"] != mode
        {
            let change = json!({"sessionId": session_id, "modeId": mode});
            self.connection.request::<IgnoredAny>("session/set_mode", change, PATIENCE).await?;
        }
        Ok(Session { client: self.clone(), id: session_id })
    }

    pub async fn stop(&self) {
        self.connection.close().await;
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.connection.is_open()
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.connection, &other.connection)
    }
}

impl Session {
    /// `blocks` are ACP content blocks, and `limit` is for the whole turn.
    pub fn prompt(&self, blocks: Vec<Value>, limit: Duration) -> Turn {
        let connection = self.client.connection.clone();
        let updates = connection.listen(&self.id);
        let prompt = json!({"sessionId": self.id, "prompt": blocks});
        let end = Box::pin(connection.request("session/prompt", prompt, limit));
        Turn { connection, session: self.id.clone(), updates, end, ended: None }
    }

    pub(crate) async fn close(self) -> Result<(), Error> {
        let session = json!({"sessionId": self.id});
        self.client
            .connection
            .request("session/close", session, PATIENCE)
            .await
            .map(|IgnoredAny| ())
    }
}

impl Turn {
    pub async fn next(&mut self) -> Result<Update, Error> {
        loop {
            if let Some(ended) = &self.ended {
                return self.updates.try_recv().or_else(|_| ended.clone().map(Update::Stop));
            }
            tokio::select! {
                biased;
                ended = &mut self.end => {
                    self.connection.stop_listening(&self.session);
                    self.ended = Some(ended.map(|ended| ended.stop_reason));
                }
                Some(update) = self.updates.recv() => return Ok(update),
            }
        }
    }

    pub(crate) fn error(&self, cause: &'static str, message: String) -> Error {
        self.connection.error(cause, message)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // After its stop, the session may already be in another turn.
        if !matches!(self.ended, Some(Ok(_))) {
            self.connection.stop_listening(&self.session);
            self.connection.notify("session/cancel", json!({"sessionId": self.session}));
        }
    }
}
