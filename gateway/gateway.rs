//! A running gateway: its store, its hops, and the tasks that look after them.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use rollway_rollout::Store;
use rollway_wire::{Error, Hop};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::config::Config;
use crate::control::{Control, Pauses, Running};
use crate::export::Export;
use crate::forward::Forward;
use crate::net::{Door, Listener, Server};
use crate::secret::Secret;
use crate::sessions::Sessions;
use crate::telemetry::{Scraper, Tally};
use crate::tunnel;
use crate::wiring::{Wiring, wire};

const UPKEEP_EVERY: Duration = Duration::from_millis(500);
const POLICY_SETTING: &str = "egress";

/// Dropping it ends its sidecars. [`Gateway::stop`] also waits for that.
pub struct Gateway {
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) forward: Door,
    hops: Hops,
    tally: Arc<Tally>,
    pauses: Arc<Pauses>,
    export: Option<Arc<Export>>,
    withheld: Vec<String>,
    _stop_export_on_drop: DropGuard,
}

/// The hops of a config, with their processes running.
pub(crate) struct Hops {
    pub wiring: Arc<Wiring>,
    tasks: TaskTracker,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
}

impl Hops {
    /// Each process may still be starting, or may have failed to.
    pub fn start(wiring: Wiring) -> Self {
        let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
        for process in wiring.hops.values().filter_map(|wired| wired.process.clone()) {
            tasks.spawn(process.supervise(stop.clone()));
        }
        Self { wiring: Arc::new(wiring), tasks, _stop_on_drop: stop.clone().drop_guard(), stop }
    }

    pub async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl Gateway {
    /// Opens the store in `data`, and starts the config's sidecars. `program` is the `rollway`
    /// binary, which stands between the gateway and each process that it supervises.
    pub async fn start(mut config: Config, data: &Path, program: &Path) -> anyhow::Result<Self> {
        let sessions = Sessions::new(Store::open(data)?);
        let key_variables = config.key_variables();
        let export = config.export.take();
        let (wiring, routes) = wire(config, program).await?;
        let withheld = crate::agent::secret_variables(key_variables);
        let tracer = wiring.tracer.clone();
        sessions.tracer.get_or_init(|| tracer.clone());
        let stop_export = CancellationToken::new();
        let _stop_export_on_drop = stop_export.clone().drop_guard();
        let policy = wiring.policy.clone();
        let export = export
            .map(|config| Export::start(config, policy, sessions.clone(), data, stop_export))
            .transpose()?;
        let hops = Hops::start(wiring);
        crate::viewer::keep_vocabularies(&sessions.store, &hops.wiring);
        let processes = hops.wiring.hops.values().filter_map(|wired| wired.process.as_ref());
        if let Err(error) =
            futures_util::future::try_join_all(processes.map(|process| process.running())).await
        {
            hops.stop().await;
            return Err(error.into());
        }
        hops.tasks.spawn(hops.stop.clone().run_until_cancelled_owned(keep_up(sessions.clone())));
        let tally = Arc::<Tally>::default();
        let forward =
            Hop::new(Forward { sessions: sessions.clone(), routes, tally: tally.clone(), tracer });
        let pauses = Pauses::new(hops.wiring.clone());
        Ok(Self { sessions, forward, hops, tally, pauses, export, withheld, _stop_export_on_drop })
    }

    /// Takes charge of the data folder: pauses outlive a restart, and abandoned sessions expire.
    /// Of the gateways that share a folder, one at most may do this.
    pub fn take_charge(&self) -> anyhow::Result<()> {
        let store = &self.sessions.store;
        store.set_setting(POLICY_SETTING, &self.hops.wiring.policy.describe().to_string())?;
        for url in store.release_exports_but(self.export.as_ref().map(|export| &*export.url))? {
            tracing::warn!(
                "the export to {url} lacks some trajectories, and this config does not have it: \
                 they are kept until another export has them"
            );
        }
        self.pauses.persist_in(self.sessions.clone())?;
        let expiry = expire(self.sessions.clone(), self.pauses.clone());
        self.hops.tasks.spawn(self.hops.stop.clone().run_until_cancelled_owned(expiry));
        Ok(())
    }

    /// Serves agents on `listener`: tunnels and direct HTTP.
    pub async fn serve_agents(&self, server: &Server, listener: Listener) {
        server.serve(listener, tunnel::with_grpc(self.forward.clone()).await);
    }

    /// Serves the control API on `listener`. New sessions are told to call `session_url`.
    pub fn serve_control(
        &self,
        server: &Server,
        listener: Listener,
        token: Secret,
        session_url: Option<String>,
    ) {
        server.serve(listener, self.control(session_url, server.draining()).door(Some(token)));
    }

    pub(crate) fn control(
        &self,
        session_url: Option<String>,
        draining: CancellationToken,
    ) -> Control {
        let (wiring, tally, pauses) =
            (self.hops.wiring.clone(), self.tally.clone(), self.pauses.clone());
        let scraper =
            Scraper::new(self.sessions.clone(), wiring.clone(), tally.clone(), self.export.clone());
        let (export, withheld) = (self.export.clone(), self.withheld.clone());
        Control {
            sessions: self.sessions.clone(),
            running: Some(Running { wiring, tally, pauses, scraper, export, withheld }),
            session_url,
            draining,
        }
    }

    /// Stops gathering batches for the export, in case the process is killed before it has stopped.
    pub fn hurry_export(&self) {
        self.export.iter().for_each(|export| export.hurry());
    }

    /// Records every call under way as cut, and tells its agent to try again.
    pub fn cancel_calls(&self) {
        let reason = Error::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "shutting_down",
            "the gateway is shutting down",
        );
        self.sessions.cancel_calls(&reason.retryable());
    }

    /// Ends the calls under way and the sidecars, syncs the store, and flushes the export. Open
    /// sessions stay open.
    pub async fn stop(self) -> anyhow::Result<()> {
        self.cancel_calls();
        self.hops.stop().await;
        let synced = self.sessions.blocking(Sessions::put_all_away).await;
        let flushed = match &self.export {
            Some(export) => export.flush().await,
            None => Ok(()),
        };
        if let Some(tracer) = self.hops.wiring.tracer.clone() {
            tracer.flush().await;
        }
        flushed.and(synced.map_err(Into::into))
    }
}

async fn keep_up(sessions: Arc<Sessions>) {
    loop {
        tokio::time::sleep(UPKEEP_EVERY).await;
        sessions.cut_stalled_readers();
        if let Err(error) = sessions.blocking(Sessions::put_idle_away).await {
            tracing::error!("cannot put an idle session away: {error}");
        }
    }
}

async fn expire(sessions: Arc<Sessions>, pauses: Arc<Pauses>) {
    let started = Timestamp::now();
    loop {
        tokio::time::sleep(UPKEEP_EVERY).await;
        if pauses.is_paused() {
            continue;
        }
        let pauses = pauses.clone();
        let idle_from = move |last_call: Timestamp| pauses.discount(last_call.max(started));
        if let Err(error) = sessions.blocking(|sessions| sessions.expire_abandoned(idle_from)).await
        {
            tracing::error!("cannot look for abandoned sessions: {error}");
        }
    }
}
