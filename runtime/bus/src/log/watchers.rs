//! Wakes those who follow a thread when it has a new run, another head, or has been deleted.

use std::sync::Arc;

use dashmap::DashMap;
use runbus_store::ThreadKey;
use tokio::sync::watch;
use uuid::Uuid;

/// The threads that have followers on this node, by their [`ThreadKey::wakeup_id`].
#[derive(Clone, Default)]
pub(crate) struct ThreadWatchers(Arc<DashMap<Uuid, watch::Sender<()>>>);

/// One follower's interest in one thread.
pub(crate) struct ThreadWatch {
    watchers: ThreadWatchers,
    id: Uuid,
    /// This is `None` only while the watch is being dropped.
    changes: Option<watch::Receiver<()>>,
}

impl ThreadWatchers {
    pub fn watch(&self, thread: &ThreadKey) -> ThreadWatch {
        let id = thread.wakeup_id();
        let changes = self.0.entry(id).or_default().subscribe();
        ThreadWatch { watchers: self.clone(), id, changes: Some(changes) }
    }

    pub fn wake(&self, id: Uuid) {
        if let Some(changes) = self.0.get(&id) {
            changes.send_replace(());
        }
    }

    /// For when changes may have gone unannounced.
    pub fn wake_all(&self) {
        for changes in self.0.iter() {
            changes.send_replace(());
        }
    }
}

impl ThreadWatch {
    /// Resolves once the thread has changed since the watch was made or this last resolved.
    pub async fn changed(&mut self) {
        if let Some(changes) = &mut self.changes {
            let _ = changes.changed().await;
        }
    }
}

impl Drop for ThreadWatch {
    fn drop(&mut self) {
        self.changes = None;
        self.watchers.0.remove_if(&self.id, |_, changes| changes.is_closed());
    }
}
