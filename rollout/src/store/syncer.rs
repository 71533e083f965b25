//! Brings written logs to the disk within 100 ms, off the path of calls.

use std::fs::{File, OpenOptions};
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use super::descriptor::{self, Descriptor};
use crate::Error;

/// How long writes gather. The rest of the 100 ms is for the disk.
const GATHER: Duration = Duration::from_millis(80);
/// Syncs that run side by side share the file system's journal commits.
const FILES_PER_THREAD: usize = 16;
const MAX_THREADS: usize = 16;

/// A file or folder that the syncer looks after. It is open only from a write to its sync.
pub(super) struct Synced {
    file: Mutex<Option<Descriptor>>,
    pub path: PathBuf,
    scheduled: AtomicBool,
    /// The kernel reports a failed sync only once, so it is remembered here.
    failure: OnceLock<io::ErrorKind>,
    /// Held through a sync. Otherwise one could succeed while another has yet to note its failure.
    turn: Mutex<()>,
    /// The latest sync in the background could not open it.
    put_off: AtomicBool,
}

type Queue = mpsc::Sender<Option<Arc<Synced>>>;

impl Synced {
    pub fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            file: None.into(),
            path,
            scheduled: false.into(),
            failure: OnceLock::new(),
            turn: Mutex::default(),
            put_off: false.into(),
        })
    }

    /// After a write, the descriptor goes to [`Syncer::schedule`].
    pub fn open(&self, options: &OpenOptions) -> Result<Descriptor, Error> {
        let kept = self.file.lock().take();
        kept.map_or_else(|| Descriptor::open(&self.path, options), Ok)
            .map_err(Error::at(&self.path))
    }

    pub fn sync(&self) -> Result<(), Error> {
        let _turn = self.turn.lock();
        self.scheduled.store(false, Ordering::SeqCst);
        if let Err(error) = self.open(File::options().read(true))?.file.sync_data() {
            self.failure.get_or_init(|| error.kind());
        }
        self.check()
    }

    pub fn check(&self) -> Result<(), Error> {
        self.failure.get().map_or(Ok(()), |&kind| Err(Error::at(&self.path)(kind.into())))
    }

    /// A file is in the queue at most once, which bounds the queue.
    fn join(self: &Arc<Self>, queue: &Queue) {
        if !self.scheduled.swap(true, Ordering::SeqCst) {
            let _ = queue.send(Some(self.clone()));
        }
    }

    /// One that cannot be opened, as when no descriptor is left, waits for the next round.
    fn sync_or_rejoin(self: &Arc<Self>, queue: &Queue) {
        // A session may have been deleted since its write.
        let error = self.sync().err().filter(|_| !matches!(self.path.try_exists(), Ok(false)));
        let put_off = error.is_some() && self.failure.get().is_none();
        let was_put_off = self.put_off.swap(put_off, Ordering::Relaxed);
        if let Some(error) = error.filter(|_| !(put_off && was_put_off)) {
            tracing::error!("cannot sync {error}");
        }
        if put_off {
            self.join(queue);
        }
    }
}

pub(super) struct Syncer {
    queue: Queue,
    thread: Option<JoinHandle<()>>,
    failing: AtomicBool,
}

impl Syncer {
    pub fn start() -> io::Result<Self> {
        descriptor::set_spares_aside();
        let (queue, scheduled) = mpsc::channel();
        let again = queue.clone();
        let thread = thread::Builder::new().name("syncer".into()).spawn(move || {
            while let Ok(Some(first)) = scheduled.recv() {
                thread::park_timeout(GATHER);
                let batch: Vec<_> = [Some(first)].into_iter().chain(scheduled.try_iter()).collect();
                let stopped = batch.iter().any(Option::is_none);
                sync_all(&batch.into_iter().flatten().collect::<Vec<_>>(), &again);
                if stopped {
                    break;
                }
            }
        })?;
        Ok(Self { queue, thread: Some(thread), failing: false.into() })
    }

    pub fn schedule(&self, file: &Arc<Synced>, opened: Option<Descriptor>) {
        *file.file.lock() = opened.filter(Descriptor::may_be_kept);
        file.join(&self.queue);
    }

    /// Notes whether the latest write worked.
    pub fn report(&self, worked: bool) {
        if self.failing() == worked {
            self.failing.store(!worked, Ordering::Relaxed);
        }
    }

    pub fn failing(&self) -> bool {
        self.failing.load(Ordering::Relaxed)
    }
}

impl Drop for Syncer {
    fn drop(&mut self) {
        let _ = self.queue.send(None);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

fn sync_all(files: &[Arc<Synced>], again: &Queue) {
    let sync = |files: &[Arc<Synced>]| files.iter().for_each(|file| file.sync_or_rejoin(again));
    let mut shares = files.chunks(files.len().div_ceil(MAX_THREADS).max(FILES_PER_THREAD));
    let own = shares.next().unwrap_or_default();
    thread::scope(|scope| {
        for share in shares {
            if thread::Builder::new().spawn_scoped(scope, move || sync(share)).is_err() {
                sync(share);
            }
        }
        sync(own);
    });
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_file_that_cannot_be_opened_is_tried_again_and_a_failed_sync_is_remembered() {
        let folder = tempfile::tempdir().unwrap();
        let file = Synced::new(folder.path().join("1.log"));
        let (queue, scheduled) = mpsc::channel();
        let rejoins_as_link_to = |target: &str| {
            symlink(target, &file.path).unwrap();
            file.sync_or_rejoin(&queue);
            std::fs::remove_file(&file.path).unwrap();
            scheduled.try_recv().is_ok()
        };
        assert!(!rejoins_as_link_to("deleted") && file.check().is_ok());
        assert!(rejoins_as_link_to("1.log") && file.check().is_ok());
        // It opens, and cannot be synced.
        assert!(!rejoins_as_link_to("/dev/null"));
        std::fs::write(&file.path, "whole").unwrap();
        assert!(file.sync().is_err());
    }
}
