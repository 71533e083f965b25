//! JSON-RPC with one agent, a message on each line of its stdin and stdout.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use rollway_wire::{Error, body};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::cause;
use crate::process::{LAST_WORDS, Output, Process};
use crate::protocol::{
    Incoming, Notification, PermissionRequest, Permissions, Refusal, Update, permission_outcome,
};

/// Messages that wait for the agent to read them.
const MAX_UNSENT: usize = 1024;
const SHOWN_CHARS: usize = 400;
const METHOD_NOT_FOUND: i64 = -32601;
const AUTH_REQUIRED: i64 = -32000;

type Outcome = Result<Option<Box<RawValue>>, Refusal>;

/// Dropping it ends the agent.
pub struct Connection {
    shared: Arc<Shared>,
    /// The task that owns the process holds the receiver until the process is gone.
    stop: watch::Sender<()>,
}

struct Shared {
    permissions: Permissions,
    output: Output,
    unsent: mpsc::Sender<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_id: u64,
    waiting: HashMap<u64, oneshot::Sender<Outcome>>,
    /// The turn in progress of each session.
    turns: HashMap<String, Listener>,
    ended: Option<Error>,
}

/// A slow caller must not hold up the other sessions, so a turn's size is bounded, not its queue.
struct Listener {
    updates: mpsc::UnboundedSender<Update>,
    bytes: usize,
}

impl Connection {
    pub fn open(command: Command, permissions: Permissions) -> Result<Self, Error> {
        let output = Output::default();
        let (process, stdin, stdout) = Process::spawn(command, output.clone())?;
        let (unsent, to_send) = mpsc::channel(MAX_UNSENT);
        let shared = Arc::new(Shared { permissions, output, unsent, state: Mutex::default() });
        let (stop, stopped) = watch::channel(());
        tokio::spawn(shared.clone().run(process, write(stdin, to_send), stdout, stopped));
        Ok(Self { shared, stop })
    }

    pub fn is_open(&self) -> bool {
        self.shared.state.lock().ended.is_none()
    }

    /// Ends the agent, and waits until it is gone.
    pub async fn close(&self) {
        self.stop.send_replace(());
        self.stop.closed().await;
    }

    pub fn error(&self, cause: &'static str, message: String) -> Error {
        self.shared.output.error(cause, message)
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.shared.send(json!({"method": method, "params": params}));
    }

    /// The request is sent at once, whether or not its answer is waited for.
    pub fn request<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: Value,
        limit: Duration,
    ) -> impl Future<Output = Result<T, Error>> + use<T> {
        let (answer, answered) = oneshot::channel();
        let shared = self.shared.clone();
        let mut state = self.shared.state.lock();
        state.last_id += 1;
        let id = state.last_id;
        state.waiting.retain(|_, waiter| !waiter.is_closed());
        if state.ended.is_none() {
            state.waiting.insert(id, answer);
        }
        drop(state);
        shared.send(json!({"id": id, "method": method, "params": params}));
        async move {
            let Ok(outcome) = timeout(limit, answered).await else {
                let message = format!("the agent did not answer {method} within {limit:?}");
                let error = shared.output.error(cause::TIMEOUT, message);
                return Err(Error { status: StatusCode::GATEWAY_TIMEOUT, ..error });
            };
            let ended = |_| shared.state.lock().ended.clone().expect("only its end drops a waiter");
            let result =
                outcome.map_err(ended)?.map_err(|refusal| shared.refused(method, refusal))?;
            let result = result.as_ref().map_or("null", |raw| raw.get());
            serde_json::from_str(result).map_err(|error| {
                shared.breach(&format!("its answer to {method} cannot be read ({error})"), result)
            })
        }
    }

    /// The updates of a session, until [`Self::stop_listening`].
    pub fn listen(&self, session: &str) -> mpsc::UnboundedReceiver<Update> {
        let (updates, received) = mpsc::unbounded_channel();
        self.shared.state.lock().turns.insert(session.into(), Listener { updates, bytes: 0 });
        received
    }

    pub fn stop_listening(&self, session: &str) {
        self.shared.state.lock().turns.remove(session);
    }
}

async fn write(mut stdin: ChildStdin, mut unsent: mpsc::Receiver<String>) {
    while let Some(line) = unsent.recv().await
        && stdin.write_all(line.as_bytes()).await.is_ok()
    {}
}

impl Shared {
    async fn run(
        self: Arc<Self>,
        mut process: Process,
        writing: impl Future<Output = ()>,
        stdout: ChildStdout,
        mut stopped: watch::Receiver<()>,
    ) {
        let mut reading = std::pin::pin!(self.read(stdout));
        let gone = async {
            tokio::select! {
                _ = process.child.wait() => {}
                () = writing => {}
            }
            tokio::time::sleep(LAST_WORDS).await;
        };
        let breach = tokio::select! {
            _ = stopped.changed() => {
                self.end(Error::bad_gateway(cause::DIED, "the agent was stopped"));
                return process.stop().await;
            }
            read = &mut reading => read.err(),
            () = gone => None,
        };
        let how = process.how_it_ended().await;
        self.end(match breach {
            Some((problem, line)) => self.breach(&problem, &line),
            None => {
                let when = if self.state.lock().turns.is_empty() { "" } else { " in mid-turn" };
                tracing::warn!("the agent {how}");
                self.output.error(cause::DIED, format!("the agent died{when}: it {how}"))
            }
        });
        process.stop().await;
    }

    fn end(&self, error: Error) {
        let mut state = self.state.lock();
        state.ended.get_or_insert(error);
        state.waiting.clear();
    }

    /// Reads until stdout ends. An error is what is wrong, and the line.
    async fn read(&self, stdout: ChildStdout) -> Result<(), (String, String)> {
        let mut stdout = BufReader::new(stdout);
        loop {
            let (mut line, mut limited) = (Vec::new(), (&mut stdout).take(body::MAX_BYTES as u64));
            let taken = match limited.read_until(b'\n', &mut line).await {
                Ok(body::MAX_BYTES) => Err("a message of it is over 64 MiB".into()),
                // Half a line is a sign of its death, which is the better thing to report.
                _ if !line.ends_with(b"\n") => return Ok(()),
                _ if line.trim_ascii().is_empty() => Ok(()),
                _ => self.take(&line),
            };
            taken.map_err(|problem| (problem, String::from_utf8_lossy(&line).into()))?;
        }
    }

    fn take(&self, line: &[u8]) -> Result<(), String> {
        let not_rpc = || "it wrote a line that is not JSON-RPC to stdout".to_string();
        let message: Incoming = serde_json::from_slice(line).map_err(|_| not_rpc())?;
        let params = message.params.as_ref().map_or("null", |raw| raw.get());
        let unreadable = |error| format!("a message of it cannot be read ({error})");
        match (message.method.as_deref(), message.id) {
            (Some("session/update"), None) => {
                let notification: Notification =
                    serde_json::from_str(params).map_err(unreadable)?;
                let session = notification.session_id.clone();
                let update = notification.update().map_err(unreadable)?;
                update.map_or(Ok(()), |update| self.report(&session, update))?;
            }
            (Some("session/request_permission"), Some(id)) => {
                let asked: PermissionRequest = serde_json::from_str(params).map_err(unreadable)?;
                // A turn that was cancelled is allowed nothing more.
                let is_running = self.state.lock().turns.contains_key(&asked.session_id);
                let picked = asked.pick(self.permissions).filter(|_| is_running);
                self.send(json!({"id": id, "result": permission_outcome(picked)}));
                if picked.is_none() || self.permissions == Permissions::Deny {
                    let title = asked.tool_call.title.unwrap_or("a tool".into());
                    self.report(&asked.session_id, Update::Denied(title))?;
                }
            }
            (Some(method), Some(id)) => {
                let message = format!("rollway does not offer {method}");
                self.send(
                    json!({"id": id, "error": {"code": METHOD_NOT_FOUND, "message": message}}),
                );
            }
            (Some(_), None) => {}
            (None, Some(id)) => {
                let mut state = self.state.lock();
                let id = id.as_u64().filter(|id| (1..=state.last_id).contains(id));
                let id = id.ok_or("it answered a request that was never sent")?;
                let outcome = message.error.map_or(Ok(message.result), Err);
                state.waiting.remove(&id).map(|waiter| waiter.send(outcome));
            }
            (None, None) => return Err(not_rpc()),
        }
        Ok(())
    }

    fn report(&self, session: &str, update: Update) -> Result<(), String> {
        let mut state = self.state.lock();
        let Some(turn) = state.turns.get_mut(session) else { return Ok(()) };
        if let Update::Text(text)
        | Update::Thinking(text)
        | Update::Tool(text)
        | Update::Denied(text) = &update
        {
            turn.bytes += size_of::<Update>() + text.escaped().len();
        }
        if turn.bytes > body::MAX_BYTES {
            return Err("a turn of it is over 64 MiB".into());
        }
        let _ = turn.updates.send(update);
        Ok(())
    }

    fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        if let Err(mpsc::error::TrySendError::Full(_)) =
            self.unsent.try_send(format!("{message}\n"))
        {
            self.end(
                self.output.error(cause::PROTOCOL, "the agent does not read its stdin".into()),
            );
        }
    }

    fn breach(&self, problem: &str, text: &str) -> Error {
        let shown: String = text.trim().chars().take(SHOWN_CHARS).collect();
        self.output
            .error(cause::PROTOCOL, format!("the agent broke the protocol: {problem}: {shown}"))
    }

    fn refused(&self, method: &str, Refusal { code, message, data }: Refusal) -> Error {
        let data = data.map(|data| format!(" {}", data.get())).unwrap_or_default();
        let said: String = format!("{message}{data}").chars().take(4 * SHOWN_CHARS).collect();
        let fix = match code {
            AUTH_REQUIRED => {
                "; log in with the agent's own command, or give it a key with pass_env"
            }
            _ => "",
        };
        self.output.error(cause::AGENT_ERROR, format!("the agent failed {method}: {said}{fix}"))
    }
}
