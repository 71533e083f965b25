//! Polls something only when it has been woken.
//!
//! A connection's task polls all that it holds at each token, several times over, and hyper's
//! channels wake the very task that is reading them. Both would cost more than the token does.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;
use tokio_util::sync::CancellationToken;

/// It is being polled, or was ready and so will be polled again.
const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const WOKEN: u8 = 2;

pub(super) struct Sleeper {
    alarm: Arc<Alarm>,
    waker: Waker,
}

#[derive(Default)]
struct Alarm {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(WOKEN, SeqCst) == ASLEEP {
            self.task.wake();
        }
    }
}

impl Sleeper {
    pub fn new() -> Self {
        let alarm = Arc::<Alarm>::default();
        Self { waker: alarm.clone().into(), alarm }
    }

    pub fn poll<T>(&self, cx: &Context, poll: impl FnOnce(&mut Context) -> Poll<T>) -> Poll<T> {
        let Alarm { state, task } = &*self.alarm;
        task.register(cx.waker());
        if state.load(SeqCst) == ASLEEP {
            return Poll::Pending;
        }
        state.store(AWAKE, SeqCst);
        let polled = poll(&mut Context::from_waker(&self.waker));
        if polled.is_pending() && state.compare_exchange(AWAKE, ASLEEP, SeqCst, SeqCst).is_err() {
            cx.waker().wake_by_ref();
        }
        polled
    }
}

/// Waits for `token`, without taking its lock at each poll.
pub(super) async fn cancelled(token: CancellationToken) {
    let (sleeper, mut cancelled) = (Sleeper::new(), pin!(token.cancelled()));
    std::future::poll_fn(|cx| sleeper.poll(cx, |cx| cancelled.as_mut().poll(cx))).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_polls_again_only_after_a_wake_and_loses_none() {
        let (sleeper, task) = (Sleeper::new(), Arc::<Alarm>::default());
        let task_waker = task.clone().into();
        let cx = Context::from_waker(&task_waker);
        let task_was_woken = || task.state.swap(AWAKE, SeqCst) == WOKEN;
        let wake_then = |polled: Poll<()>| {
            sleeper.poll(&cx, |cx| {
                cx.waker().wake_by_ref();
                polled
            })
        };

        assert!(wake_then(Poll::Ready(())).is_ready() && !task_was_woken());
        assert!(wake_then(Poll::Pending).is_pending() && task_was_woken());
        assert!(sleeper.poll(&cx, |_| Poll::<()>::Pending).is_pending() && !task_was_woken());
        assert!(sleeper.poll(&cx, |_| Poll::Ready(())).is_pending());
        sleeper.waker.wake_by_ref();
        assert!(task_was_woken() && sleeper.poll(&cx, |_| Poll::Ready(())).is_ready());
    }
}
