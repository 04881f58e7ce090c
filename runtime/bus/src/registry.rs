//! The live runs, by thread. A run is here from its admission until its log is closed.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::{Mutex, OwnedMutexGuard};
use uuid::Uuid;

use crate::core::Core;
use crate::run::Run;
use runbus_store::ThreadKey;

#[derive(Default)]
pub(crate) struct Registry {
    /// Oldest first. All but the first are queued.
    runs: DashMap<ThreadKey, Vec<Arc<Run>>>,
    turns: DashMap<ThreadKey, Arc<Mutex<()>>>,
}

/// The sole right to start a run on a thread, or to delete or import it.
pub(crate) struct Turn {
    registry: Arc<Registry>,
    thread: ThreadKey,
    guard: Option<OwnedMutexGuard<()>>,
    /// The log writer's term in which the right was given.
    pub term: u64,
    /// In a cluster: who is to let go of the thread afterwards, if it is idle.
    pub releaser: Option<Arc<Core>>,
}

impl Registry {
    pub fn add(&self, run: &Arc<Run>) {
        self.runs
            .entry(run.key.thread.clone())
            .or_insert_with(|| Vec::with_capacity(1))
            .push(run.clone());
    }

    /// A run that has been taken up again has the same id, and stays.
    pub fn remove(&self, run: &Run) {
        self.runs.remove_if_mut(&run.key.thread, |_, runs| {
            runs.retain(|other| !std::ptr::eq(&**other, run));
            runs.is_empty()
        });
    }

    /// The run with the hub's id `run_id`, or else the newest with that client's id.
    pub fn find(&self, thread: &ThreadKey, run_id: &str) -> Option<Arc<Run>> {
        let (id, runs) = (Uuid::try_parse(run_id).ok(), self.runs.get(thread)?);
        let by_hub_id = runs.iter().find(|run| Some(run.key.id) == id);
        by_hub_id.or_else(|| runs.iter().rfind(|run| *run.run_id == *run_id)).cloned()
    }

    pub fn on_thread(&self, thread: &ThreadKey) -> Vec<Arc<Run>> {
        self.runs.get(thread).map(|runs| runs.clone()).unwrap_or_default()
    }

    pub fn all(&self) -> Vec<Arc<Run>> {
        let mut all = Vec::new();
        self.for_each(|run| all.push(run.clone()));
        all
    }

    /// `visit` must not touch the registry.
    pub fn for_each(&self, mut visit: impl FnMut(&Arc<Run>)) {
        self.runs.iter().for_each(|runs| runs.iter().for_each(&mut visit));
    }

    pub fn is_turn_taken(&self, thread: &ThreadKey) -> bool {
        self.turns.contains_key(thread)
    }

    /// The turn among this process's callers alone. See [`Core::turn`].
    pub async fn turn(self: &Arc<Self>, thread: &ThreadKey) -> Turn {
        let mut turn = Turn {
            registry: self.clone(),
            thread: thread.clone(),
            guard: None,
            term: 0,
            releaser: None,
        };
        let lock = self.turns.entry(thread.clone()).or_default().clone();
        turn.guard = Some(lock.lock_owned().await);
        turn
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.guard = None;
        self.registry.turns.remove_if(&self.thread, |_, lock| Arc::strong_count(lock) == 1);
        self.releaser.iter().for_each(|core| core.release_if_idle(&self.thread));
    }
}
