//! How far shutdown has come, and what it still waits for.
//!
//! A hub first *drains*: it admits no more runs, and ends the live ones. Reads still work after
//! that, until the hub *stops* its OS threads and closes its store.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

#[derive(Clone, Default)]
pub(crate) struct Shutdown {
    draining: CancellationToken,
    drained: CancellationToken,
    starts: TaskTracker,
    adapters: TaskTracker,
}

impl Shutdown {
    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    pub fn is_drained(&self) -> bool {
        self.drained.is_cancelled()
    }

    /// Resolves once the hub has drained.
    pub fn drained(&self) -> impl Future<Output = ()> {
        self.drained.cancelled()
    }

    /// Gives the result of `work`, or `None` if the hub has drained first.
    pub async fn unless_drained<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            result = work => Some(result),
            () = self.drained.cancelled() => None,
        }
    }

    /// Whoever may add a live run holds this token, so that draining does not miss that run.
    pub fn track_start(&self) -> TaskTrackerToken {
        self.starts.token()
    }

    /// An adapter actor holds this token, so that no agent's process outlives the hub.
    pub fn track_adapter(&self) -> TaskTrackerToken {
        self.adapters.token()
    }

    /// Refuses new runs from now on, and waits for the starts that are under way.
    pub async fn begin_draining(&self) {
        self.draining.cancel();
        self.starts.close();
        self.starts.wait().await;
    }

    pub async fn adapters_stopped(&self) {
        self.adapters.close();
        self.adapters.wait().await;
    }

    pub fn finish_draining(&self) {
        self.drained.cancel();
    }
}
