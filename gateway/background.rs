//! Threads of low priority for views and exports, so that agents' calls never wait behind them.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::task::{JoinError, JoinHandle};

/// Only its pool of blocking threads is used.
static THREADS: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_current_thread()
        .thread_name("background")
        .on_thread_start(crate::os::lower_thread_priority)
        .build()
        .expect("a runtime with no drivers asks nothing of the system")
});

static TURNS: Semaphore = Semaphore::const_new(4);

/// Runs work that needs only the processor and the disk, a few jobs at a time.
pub async fn compute<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    let turn = TURNS.acquire().await;
    spawn(move || {
        let _turn = turn;
        work()
    })
    .await
}

/// Starts work that may wait long for a reader, and so must not hold up the rest.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    THREADS.spawn_blocking(work)
}
