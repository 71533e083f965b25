//! A sidecar that is a process: started, checked, restarted and ended. Calls wait through a restart.

mod next_door;
mod output;
mod process;
pub mod warden;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use http::StatusCode;
use rollway_wire::{Call, Error, Fields, Handler, Hop, Reply, Request, Response};
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use self::next_door::NextDoor;
use self::output::Output;
pub use self::process::inherited;
use self::process::{Launch, Process};
use crate::config::ProcessConfig;
use crate::egress::{BROKE, UNREACHABLE, Upstream};
use crate::secret::Secret;
use crate::wait::Backoff;

/// A process that lived this long was not part of a crash loop.
const STEADY: Duration = Duration::from_secs(10);
const CRASH_LOOP: u32 = 5;
/// How long after a failed connection the process's exit is waited for. One that lives on and
/// refuses connections for twice this long is restarted.
const EXIT_NOTICE: Duration = Duration::from_secs(1);
const DYING: Duration = Duration::from_millis(250);

pub struct Supervised {
    launch: Launch,
    state: watch::Sender<State>,
    /// Its process lives on, but no longer takes connections.
    deaf: Notify,
}

#[derive(Clone, Default)]
struct State {
    phase: Phase,
    pid: Option<u32>,
    restarts: u64,
    last_failure: Option<String>,
}

#[derive(Clone, Default)]
enum Phase {
    #[default]
    Starting,
    Running(Arc<Upstream>),
    Restarting,
    /// Restarts go on, but calls no longer wait for them.
    CrashLoop,
    Stopped,
}

impl Supervised {
    /// `program` is the rollway binary, which runs as the process's warden.
    pub async fn new(
        name: &str,
        config: ProcessConfig,
        program: PathBuf,
        next: Option<(Hop, Fields)>,
    ) -> anyhow::Result<Arc<Self>> {
        let next = match next {
            Some((next, forced)) => Some(NextDoor::open(name, next, forced).await?),
            None => None,
        };
        let key = config.mentions("{key}").then(Secret::generate);
        let launch =
            Launch { name: name.into(), config, program, next, key, output: Output::default() };
        Ok(Arc::new(Self { launch, state: watch::Sender::default(), deaf: Notify::new() }))
    }

    /// Keeps the process running until `stop`. A failure of its first start ends this too.
    pub async fn supervise(self: Arc<Self>, stop: CancellationToken) {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(15));
        let (mut quick_failures, mut has_run) = (0, false);
        while let Some(started) = stop.run_until_cancelled(self.start()).await {
            let failure = match started {
                Ok(mut process) => {
                    has_run = true;
                    let since = Instant::now();
                    let exit = tokio::select! {
                        exit = process.exited() => exit,
                        () = self.deaf.notified() => "it stopped taking connections".into(),
                        () = stop.cancelled() => {
                            process.stop().await;
                            break;
                        }
                    };
                    if since.elapsed() > STEADY {
                        quick_failures = 0;
                        backoff.reset();
                    }
                    exit
                }
                Err(error) => format!("{error:#}"),
            };
            quick_failures += 1;
            self.state.send_modify(|state| {
                (state.pid, state.last_failure) = (None, Some(failure));
                state.phase =
                    if quick_failures < CRASH_LOOP { Phase::Restarting } else { Phase::CrashLoop };
            });
            if !has_run {
                break;
            }
            tracing::warn!("{}", self.report(&self.state.borrow()));
            stop.run_until_cancelled(sleep(backoff.next_wait())).await;
            self.state.send_modify(|state| state.restarts += 1);
        }
        self.state.send_modify(|state| (state.phase, state.pid) = (Phase::Stopped, None));
    }

    async fn start(&self) -> anyhow::Result<Process> {
        let (process, upstream) = self.launch.start().await?;
        self.state.send_modify(|state| {
            (state.phase, state.pid) = (Phase::Running(upstream), Some(process.pid()))
        });
        Ok(process)
    }

    /// Waits while the process is starting.
    pub async fn running(&self) -> Result<Arc<Upstream>, Error> {
        let mut states = self.state.subscribe();
        let settled =
            states.wait_for(|state| !matches!(state.phase, Phase::Starting | Phase::Restarting));
        let state = settled.await.expect("this holds the sender");
        match &state.phase {
            Phase::Running(upstream) => Ok(upstream.clone()),
            _ => Err(Error::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "sidecar_down",
                self.report(&state),
            )
            .retryable()),
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state.borrow().phase, Phase::Running(_))
    }

    pub fn restarts(&self) -> u64 {
        self.state.borrow().restarts
    }

    fn report(&self, state: &State) -> String {
        let what = match state.phase {
            Phase::CrashLoop => "is in a crash loop",
            Phase::Restarting => "is being restarted",
            _ => "is not running",
        };
        let why = state.last_failure.as_deref().unwrap_or("it was stopped");
        let lines = self.launch.output.lines();
        let output = if lines.is_empty() {
            String::new()
        } else {
            format!(". Its last output:\n  {}", lines.join("\n  "))
        };
        format!("the sidecar {:?} {what}: {why}{output}", self.launch.name)
    }

    async fn call(&self, request: Request) -> Result<Response, Error> {
        match self.launch.next.as_ref().and_then(|next| next.expect(&request)) {
            Some(expected) => expected.during(self.deliver(request)).await,
            None => self.deliver(request).await,
        }
    }

    async fn deliver(&self, request: Request) -> Result<Response, Error> {
        let (mut resent, mut waited) = (false, false);
        loop {
            let (upstream, sent_at) = (self.running().await?, Instant::now());
            let error = match upstream.send(&request).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            let refused = error.cause == UNREACHABLE;
            // A process that is dying still accepts connections, and then resets them unread.
            let reset = error.cause == BROKE
                && sent_at.elapsed() < DYING
                && !std::mem::replace(&mut resent, true);
            if !(refused || reset) {
                return Err(error);
            }
            let mut states = self.state.subscribe();
            let gone = |state: &State| !matches!(&state.phase, Phase::Running(now) if Arc::ptr_eq(now, &upstream));
            let died = timeout(EXIT_NOTICE, states.wait_for(gone)).await.is_ok();
            let went_on = self.launch.next.is_some()
                && Call::of(&request).is_none_or(|call| call.remarks().mode.is_some());
            if reset && (!died || went_on) {
                return Err(error);
            }
            if !died && std::mem::replace(&mut waited, true) {
                self.deaf.notify_waiters();
            }
        }
    }
}

impl Handler for Supervised {
    fn handle(self: Arc<Self>, request: Request) -> Reply {
        Box::pin(async move { self.call(request).await })
    }

    fn status(&self) -> Fields {
        let state = self.state.borrow();
        let (phase, url) = match &state.phase {
            Phase::Starting => ("starting", None),
            Phase::Running(upstream) => {
                ("running", Some(upstream.status()["members"][0]["url"].clone()))
            }
            Phase::Restarting => ("restarting", None),
            Phase::CrashLoop => ("crash_loop", None),
            Phase::Stopped => ("stopped", None),
        };
        Fields::from_iter([
            ("state".into(), json!(phase)),
            ("pid".into(), json!(state.pid)),
            ("url".into(), json!(url)),
            ("restarts".into(), json!(state.restarts)),
            ("last_failure".into(), json!(state.last_failure)),
            ("last_output".into(), json!(self.launch.output.lines())),
        ])
    }

    fn check(self: Arc<Self>) -> BoxFuture<'static, Result<Vec<String>, Error>> {
        Box::pin(async move { self.running().await.map(|_| vec!["started, and healthy".into()]) })
    }
}
