//! The queue through which the viewers on one OS thread are woken.
//!
//! One commit can have events for thousands of viewers. If all were woken at once, every other
//! request on the OS thread would wait until the last had been served, and so would the reply to
//! the run's own publisher. So they are woken a few at a time. A viewer who has to wait gets
//! everything that has come meanwhile in one write.

use std::cell::RefCell;
use std::sync::Arc;
use std::task::{Context, Waker};

use futures::task::{ArcWake, AtomicWaker, waker_ref};
use tokio::sync::mpsc::{self, Receiver, Sender};

/// How many viewers are woken before the OS thread's other work gets to run. Each viewer is two
/// tasks, its actor and its connection, and Tokio runs 61 tasks before it looks for new requests. A
/// group that does not fit into those leaves a backlog, behind which every request then waits.
const GROUP_SIZE: usize = 24;
/// How many viewers the queue holds. One who finds it full is woken at once.
const CAPACITY: usize = 65_536;

thread_local! {
    static QUEUE: RefCell<Option<Sender<Waker>>> = const { RefCell::new(None) };
}

/// Wakes one viewer through the queue of the OS thread on which it was made.
pub(super) struct QueuedWaker(Arc<Shared>);

struct Shared {
    queue: Sender<Waker>,
    task: AtomicWaker,
}

impl QueuedWaker {
    pub fn new() -> Self {
        let queue = QUEUE.with_borrow_mut(|queue| {
            // An OS thread can outlive its runtime and get another, which needs a new queue.
            queue.take_if(|queue| queue.is_closed());
            queue.get_or_insert_with(start_queue).clone()
        });
        Self(Arc::new(Shared { queue, task: AtomicWaker::new() }))
    }

    /// Calls `poll` with a context that wakes `task` through the queue.
    pub fn poll<T>(&self, task: &Context<'_>, poll: impl FnOnce(&mut Context<'_>) -> T) -> T {
        self.0.task.register(task.waker());
        poll(&mut Context::from_waker(&waker_ref(&self.0)))
    }
}

impl ArcWake for Shared {
    fn wake_by_ref(shared: &Arc<Self>) {
        let Some(task) = shared.task.take() else { return };
        if let Err(refused) = shared.queue.try_send(task) {
            refused.into_inner().wake();
        }
    }
}

fn start_queue() -> Sender<Waker> {
    let (sender, receiver) = mpsc::channel(CAPACITY);
    actix::spawn(wake_in_groups(receiver));
    sender
}

async fn wake_in_groups(mut queue: Receiver<Waker>) {
    let mut group = Vec::with_capacity(GROUP_SIZE);
    while queue.recv_many(&mut group, GROUP_SIZE).await > 0 {
        for waker in group.drain(..) {
            waker.wake();
        }
        if !queue.is_empty() {
            tokio::task::yield_now().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::poll_fn;
    use std::rc::Rc;

    use futures::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    /// Wakes `count` viewers and then starts another task. Checks that every viewer is served, and
    /// returns how many were served before that task ran.
    async fn served_before_other_work(count: usize) -> usize {
        let served = Rc::new(Cell::new(0));
        let viewer = |_| {
            let (sender, mut event) = oneshot::channel::<()>();
            let served = served.clone();
            let task = actix::spawn(async move {
                let waker = QueuedWaker::new();
                poll_fn(|task| waker.poll(task, |queued| event.poll_unpin(queued))).await.unwrap();
                served.set(served.get() + 1);
            });
            (sender, task)
        };
        let (senders, viewers): (Vec<_>, Vec<_>) = (0..count).map(viewer).unzip();
        // Tasks start in order, so once this one has run, every viewer is waiting.
        actix::spawn(async {}).await.unwrap();
        for sender in senders {
            sender.send(()).unwrap();
        }
        let seen = served.clone();
        let ahead = actix::spawn(async move { seen.get() }).await.unwrap();
        let all = futures::future::try_join_all(viewers);
        tokio::time::timeout(std::time::Duration::from_secs(30), all).await.unwrap().unwrap();
        assert_eq!(served.get(), count);
        ahead
    }

    #[test]
    fn other_work_waits_for_one_group_at_most() {
        let ahead = actix::System::new().block_on(served_before_other_work(1000));
        assert!(ahead <= GROUP_SIZE, "{ahead} viewers went first");
    }

    #[test]
    fn viewers_who_find_the_queue_full_are_served_at_once() {
        let ahead = actix::System::new().block_on(served_before_other_work(CAPACITY + 100));
        assert!((100..=100 + GROUP_SIZE).contains(&ahead), "{ahead} viewers went first");
    }

    #[test]
    fn the_second_runtime_of_an_os_thread_gets_a_queue_too() {
        for _ in 0..2 {
            let ahead = actix::System::new().block_on(served_before_other_work(1000));
            assert!(ahead <= GROUP_SIZE, "{ahead} viewers went first");
        }
    }
}
