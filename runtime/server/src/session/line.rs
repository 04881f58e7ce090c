//! The line in which a thread's viewers wait for their turn to be written to.
//!
//! One commit can have news for thousands. Were they all woken at once, every request on the thread
//! would wait until the last had been served, and so would the answer to the run's own publisher.
//! So they are woken a few at a time. One who waits gets what has come meanwhile in one write.

use std::cell::RefCell;
use std::sync::Arc;
use std::task::{Context, Waker};

use futures::task::{ArcWake, AtomicWaker, waker_ref};
use tokio::sync::mpsc::{self, Receiver, Sender};

/// How many viewers go ahead of the thread's other work.
const TURN: usize = 32;
/// How many viewers the line holds. One who finds it full is woken at once.
const LENGTH: usize = 65_536;

thread_local! {
    static LINE: RefCell<Option<Sender<Waker>>> = const { RefCell::new(None) };
}

/// One viewer's way into the line of the thread that made it.
pub(super) struct Place(Arc<Waiter>);

struct Waiter {
    line: Sender<Waker>,
    task: AtomicWaker,
}

impl Place {
    pub fn new() -> Self {
        let line = LINE.with_borrow_mut(|line| {
            // A thread can outlive its runtime, and get another.
            line.take_if(|line| line.is_closed());
            line.get_or_insert_with(open).clone()
        });
        Self(Arc::new(Waiter { line, task: AtomicWaker::new() }))
    }

    /// Calls `poll` with a context that wakes the task by way of the line.
    pub fn poll<T>(&self, task: &Context<'_>, poll: impl FnOnce(&mut Context<'_>) -> T) -> T {
        self.0.task.register(task.waker());
        poll(&mut Context::from_waker(&waker_ref(&self.0)))
    }
}

impl ArcWake for Waiter {
    fn wake_by_ref(waiter: &Arc<Self>) {
        let Some(task) = waiter.task.take() else { return };
        if let Err(refused) = waiter.line.try_send(task) {
            refused.into_inner().wake();
        }
    }
}

fn open() -> Sender<Waker> {
    let (line, waiting) = mpsc::channel(LENGTH);
    actix::spawn(serve(waiting));
    line
}

async fn serve(mut waiting: Receiver<Waker>) {
    let mut turn = Vec::with_capacity(TURN);
    while waiting.recv_many(&mut turn, TURN).await > 0 {
        turn.drain(..).for_each(Waker::wake);
        if !waiting.is_empty() {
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

    /// Gives news to `count` viewers, and then to another task. Says how many were served before that
    /// task, and how many in all.
    async fn serve_a_crowd(count: usize) -> (usize, usize) {
        let served = Rc::new(Cell::new(0));
        let viewer = |_| {
            let ((news, mut heard), served) = (oneshot::channel::<()>(), served.clone());
            let task = actix::spawn(async move {
                let place = Place::new();
                poll_fn(|task| place.poll(task, |line| heard.poll_unpin(line))).await.unwrap();
                served.set(served.get() + 1);
            });
            (news, task)
        };
        let (news, viewers): (Vec<_>, Vec<_>) = (0..count).map(viewer).unzip();
        // Tasks start in order, so by now every viewer waits.
        actix::spawn(async {}).await.unwrap();
        news.into_iter().for_each(|news| news.send(()).unwrap());
        let seen = served.clone();
        let ahead = actix::spawn(async move { seen.get() }).await.unwrap();
        let all = futures::future::try_join_all(viewers);
        tokio::time::timeout(std::time::Duration::from_secs(30), all).await.unwrap().unwrap();
        (ahead, served.get())
    }

    #[test]
    fn other_work_waits_for_one_turn_at_most_and_every_viewer_is_served() {
        let (ahead, served) = actix::System::new().block_on(serve_a_crowd(1000));
        assert!(ahead <= TURN, "{ahead} viewers went first");
        assert_eq!(served, 1000);
    }

    #[test]
    fn viewers_who_find_the_line_full_are_served_at_once() {
        let (ahead, served) = actix::System::new().block_on(serve_a_crowd(LENGTH + 100));
        assert!((100..=100 + TURN).contains(&ahead), "{ahead} viewers went first");
        assert_eq!(served, LENGTH + 100);
    }

    #[test]
    fn a_threads_second_runtime_gets_a_line_too() {
        for _ in 0..2 {
            assert_eq!(actix::System::new().block_on(serve_a_crowd(3)).1, 3);
        }
    }
}
