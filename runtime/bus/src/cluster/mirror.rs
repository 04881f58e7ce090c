//! Runs that are live on other nodes. Each is read from the store once, into a feed that all of this
//! node's viewers share. A mirror knows nothing of homes, so it outlasts its run's move.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use uuid::Uuid;

use super::Errand;
use crate::core::Core;
use crate::error::HubError;
use crate::hub::Hub;
use crate::run::Feed;
use runbus_store::RunKey;
use runbus_store::cluster::Tail;

pub(crate) struct Mirror {
    pub key: RunKey,
    pub feed: Feed,
    /// Whether its run is cancelled unless its home hears that it has viewers.
    needs_viewers: bool,
}

#[derive(Default)]
pub(crate) struct Mirrors {
    state: Mutex<State>,
    has_due: Notify,
}

#[derive(Default)]
struct State {
    /// Viewers keep them alive.
    by_id: HashMap<Uuid, Weak<Mirror>>,
    due: HashSet<Uuid>,
}

impl Mirrors {
    /// The mirror of `run`. A new one begins after `last_seq`.
    pub fn follow(&self, run: RunKey, last_seq: u64, needs_viewers: bool) -> Arc<Mirror> {
        let mut state = self.state.lock();
        state.by_id.get(&run.id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let mirror = Arc::new(Mirror { key: run, feed: Feed::new(last_seq), needs_viewers });
            state.by_id.insert(mirror.key.id, Arc::downgrade(&mirror));
            // A hint may have come since `last_seq` was read.
            state.due.insert(mirror.key.id);
            self.has_due.notify_one();
            mirror
        })
    }

    pub(super) fn refresh(&self, runs: impl IntoIterator<Item = Uuid>) {
        let State { by_id, due } = &mut *self.state.lock();
        due.extend(runs.into_iter().filter(|id| by_id.contains_key(id)));
        if !due.is_empty() {
            self.has_due.notify_one();
        }
    }

    pub(super) fn refresh_all(&self) {
        let mut state = self.state.lock();
        state.by_id.retain(|_, mirror| mirror.strong_count() > 0);
        let all: Vec<Uuid> = state.by_id.keys().copied().collect();
        drop(state);
        self.refresh(all);
    }

    pub(super) fn needing_viewers(&self) -> Vec<RunKey> {
        let mirrors: Vec<_> = self.state.lock().by_id.values().filter_map(Weak::upgrade).collect();
        mirrors
            .iter()
            .filter(|mirror| mirror.needs_viewers)
            .map(|mirror| mirror.key.clone())
            .collect()
    }

    fn take_due(&self) -> HashMap<Uuid, Arc<Mirror>> {
        let State { by_id, due } = &mut *self.state.lock();
        due.drain().filter_map(|id| Some((id, by_id.get(&id)?.upgrade()?))).collect()
    }

    fn show(&self, mirror: &Mirror, Tail { run, batches, last_seq, is_closed }: Tail) {
        batches.into_iter().for_each(|batch| mirror.feed.show(batch.frames, batch.last_seq, false));
        let reached = mirror.feed.last_seq();
        match last_seq {
            Some(stored) if stored > reached => return self.refresh([run]),
            Some(_) if !is_closed => return,
            Some(stored) if stored == reached => {
                mirror.feed.show(Default::default(), reached, true)
            }
            _ => mirror.feed.abandon(HubError::UnknownRun),
        }
        self.state.lock().by_id.remove(&run);
    }
}

/// Reads what is new of the mirrors that are due, all in one query. After a failure, the heartbeat
/// makes them due again.
pub(super) async fn read(core: Arc<Core>) {
    let (Some(cluster), mirrors) = (core.store.cluster(), &core.node.mirrors) else { return };
    loop {
        mirrors.has_due.notified().await;
        let due = mirrors.take_due();
        let positions: Vec<_> =
            due.iter().map(|(id, mirror)| (*id, mirror.feed.last_seq())).collect();
        if !positions.is_empty() {
            for tail in cluster.tail(positions).await.unwrap_or_default() {
                core.metrics.mirrored(tail.batches.len());
                mirrors.show(&due[&tail.run], tail);
            }
        }
    }
}

/// These runs have viewers on the node that says so.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Watching(pub Vec<RunKey>);

impl Errand for Watching {
    const NAME: &str = "watching";
    type Answer = ();

    async fn run(self, hub: Hub) -> Result<(), HubError> {
        let live = self
            .0
            .iter()
            .filter_map(|run| hub.core().registry.find(&run.thread, &run.id.to_string()));
        live.for_each(|run| run.feed.note_remote_viewer());
        Ok(())
    }
}
