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
    /// It is cancelled when the time that was given for draining is up.
    out_of_time: CancellationToken,
    starts: TaskTracker,
    publishers: TaskTracker,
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

    /// A publisher holds this token, so that a node of a cluster does not cut its request short.
    pub fn track_publisher(&self) -> TaskTrackerToken {
        self.publishers.token()
    }

    pub fn has_publishers(&self) -> bool {
        !self.publishers.is_empty()
    }

    pub fn is_out_of_time(&self) -> bool {
        self.out_of_time.is_cancelled()
    }

    pub fn run_out_of_time(&self) {
        self.out_of_time.cancel();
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
