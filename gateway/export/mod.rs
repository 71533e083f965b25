//! Ships ended trajectories to a bucket or a folder as Parquet, in batches, each exactly once.
//!
//! The store keeps the progress. Of the processes on a data folder, one at a time ships a batch.

mod files;
mod s3;
mod target;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use jiff::Timestamp;
use parking_lot::Mutex;
use rollway_rollout::{self as rollout, Backlog, Due};
use serde::Serialize;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::files::Files;
pub use self::target::Target;
use crate::config::ExportConfig;
use crate::egress::Policy;
use crate::secret::redact_message;
use crate::sessions::Sessions;

const LOCK_FILE: &str = "export.lock";
const LOOK_AGAIN: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);
/// How often a flush looks at what another process has shipped.
const FLUSH_LOOK_AGAIN: Duration = Duration::from_millis(50);
const MAX_ERROR_BYTES: usize = 1000;

pub struct Export {
    /// The destination, as the store and `/status` name it.
    pub url: String,
    config: ExportConfig,
    target: Target,
    sessions: Arc<Sessions>,
    data: PathBuf,
    /// The last position in the store when this process began.
    began_at: u64,
    health: Mutex<Health>,
    /// Cancelled once a batch need not be full or old.
    hurried: CancellationToken,
    /// Cuts a wait between batches short.
    wake: Notify,
}

#[derive(Clone, Default, Serialize, schemars::JsonSchema)]
struct Health {
    /// Null again after a batch has gone.
    last_error: Option<String>,
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    last_success: Option<Timestamp>,
}

#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "ExportStatus")]
pub struct Status {
    url: String,
    #[serde(flatten)]
    backlog: Backlog,
    #[serde(flatten)]
    health: Health,
}

impl Status {
    pub fn pending(&self) -> u64 {
        self.backlog.pending
    }

    pub fn is_failing(&self) -> bool {
        self.health.last_error.is_some()
    }
}

impl Export {
    /// Ships on a thread of its own until `stop`.
    pub fn start(
        config: ExportConfig,
        policy: Arc<Policy>,
        sessions: Arc<Sessions>,
        data: &Path,
        stop: CancellationToken,
    ) -> anyhow::Result<Arc<Self>> {
        let export = Arc::new(Self {
            url: config.url.to_string(),
            target: Target::new(&config, policy)?,
            began_at: sessions.store.last_position()?,
            config,
            sessions,
            data: data.into(),
            health: Mutex::default(),
            hurried: CancellationToken::new(),
            wake: Notify::new(),
        });
        export.sessions.store.hold_for_export(&export.url)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let shipping = export.clone();
        crate::background::spawn(move || {
            runtime.block_on(stop.run_until_cancelled(shipping.keep_shipping(&stop)))
        });
        Ok(export)
    }

    /// It blocks.
    pub fn status(&self) -> Result<Status, rollout::Error> {
        let backlog = self.sessions.store.export_backlog(&self.url)?;
        Ok(Status { url: self.url.clone(), backlog, health: self.health.lock().clone() })
    }

    /// From now on, ships sessions as soon as they end.
    pub fn hurry(&self) {
        self.hurried.cancel();
        self.wake.notify_one();
    }

    /// Waits until every session that has ended by now is shipped, by any process.
    pub async fn flush(self: &Arc<Self>) -> anyhow::Result<()> {
        let patience = self.config.flush_timeout_s.0;
        let deadline = Instant::now() + patience;
        let goal = self.sessions.blocking(|sessions| sessions.store.last_position()).await?;
        self.hurry();
        loop {
            let export = self.clone();
            let Status { url, backlog, health } =
                self.sessions.blocking(move |_| export.status()).await?;
            if backlog.pending == 0 || backlog.through >= goal {
                self.sessions.blocking(|sessions| sessions.store.remove_discarded_logs()).await?;
                let ours = backlog.left_out.iter().find(|left| left.position > self.began_at);
                let Some(left) = ours else { return Ok(()) };
                bail!("the export to {url} lacks session {:?}: {}", left.session, left.problem);
            }
            if Instant::now() >= deadline {
                bail!(
                    "the export to {url} did not finish in {patience:?} (`flush_timeout_s`): {}. The \
                     trajectories that it lacks ({}) are in {}, and the next rollway with this \
                     export and that folder ships them",
                    health.last_error.as_deref().unwrap_or("it was still under way"),
                    backlog.pending,
                    self.data.display(),
                );
            }
            sleep(FLUSH_LOOK_AGAIN).await;
        }
    }

    async fn keep_shipping(&self, stop: &CancellationToken) {
        let (mut back_off, mut unsent) = (LOOK_AGAIN, None);
        loop {
            let shipped = self.ship(&mut unsent, stop).await;
            let hurried = self.hurried.is_cancelled();
            let wait = match shipped {
                Ok(true) => {
                    let last_success = Some(Timestamp::now());
                    *self.health.lock() = Health { last_error: None, last_success };
                    back_off = LOOK_AGAIN;
                    continue;
                }
                Ok(false) if hurried => FLUSH_LOOK_AGAIN,
                Ok(false) => LOOK_AGAIN,
                Err(error) => {
                    self.report(&error);
                    let doubled = (back_off * 2).min(LONGEST_BACK_OFF);
                    if hurried { LOOK_AGAIN } else { std::mem::replace(&mut back_off, doubled) }
                }
            };
            let _ = tokio::time::timeout(wait, self.wake.notified()).await;
        }
    }

    fn report(&self, error: &anyhow::Error) {
        let mut message = redact_message(&format!("{error:#}"));
        message.truncate(message.floor_char_boundary(MAX_ERROR_BYTES));
        let mut health = self.health.lock();
        if health.last_error.is_none() {
            tracing::warn!("the export to {} is delayed, and keeps trying: {message}", self.url);
        }
        health.last_error = Some(message);
    }

    /// Says whether it shipped a batch. `unsent` saves writing one again after a failed upload.
    async fn ship(
        &self,
        unsent: &mut Option<Files>,
        stop: &CancellationToken,
    ) -> anyhow::Result<bool> {
        let Some(_turn) = self.take_turn()? else { return Ok(false) };
        let (store, config) = (&self.sessions.store, &self.config);
        let age = if self.hurried.is_cancelled() { Duration::ZERO } else { config.interval_s.0 };
        let due = Due { bytes: u64::from(config.batch_mb.get()) << 20, age };
        let batch = store.next_batch(&self.url, due)?;
        let written = unsent.take().filter(|files| Some(&files.batch) == batch.as_ref());
        let Some(batch) = batch else {
            // Another process has shipped what this one failed to.
            self.health.lock().last_error = None;
            return Ok(false);
        };
        let write = || Files::write(store, batch, &config.views, &self.data, stop);
        let Files { batch, views, left_out } = unsent.insert(written.map_or_else(write, Ok)?);
        for (view, file) in views {
            self.target.put(&format!("{view}/{}.parquet", batch.name), file).await?;
        }
        store.finish_batch(&self.url, batch, left_out)?;
        for (_, problem) in left_out {
            tracing::error!("left out of the export to {}: {problem}", self.url);
        }
        *unsent = None;
        Ok(true)
    }

    /// None while another process has it. It ends with the file, and so with a process that dies.
    fn take_turn(&self) -> anyhow::Result<Option<File>> {
        let path = self.data.join(LOCK_FILE);
        let locked = File::create(&path).and_then(|file| match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        });
        locked.with_context(|| format!("cannot lock {}", path.display()))
    }
}
