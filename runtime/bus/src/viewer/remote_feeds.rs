//! The feeds of runs that are live on other nodes.
//!
//! Such a run is read from the store once, into a feed that all of this node's viewers share. The
//! feed does not depend on which node owns the run, so it goes on when the run moves.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use runbus_protocol::pieces::has_references;
use runbus_protocol::sse::Frames;
use runbus_store::RunKey;
use runbus_store::cluster::{Cluster, Tail};
use tokio::sync::Notify;
use uuid::Uuid;

use crate::error::HubError;
use crate::log::{Abandoned, Feed, LogReader};
use crate::telemetry::Telemetry;

#[derive(Default)]
pub(crate) struct RemoteFeeds {
    state: Mutex<State>,
    has_due: Notify,
}

#[derive(Default)]
struct State {
    by_run: HashMap<Uuid, RemoteFeed>,
    /// The runs of which the store may have more.
    due: HashSet<Uuid>,
    are_read: bool,
}

struct RemoteFeed {
    /// The feed's viewers keep it alive.
    feed: Weak<Feed>,
    /// Whether the run is cancelled unless its owner hears that it has viewers.
    needs_viewers: bool,
}

impl RemoteFeeds {
    /// The feed of `run`. A new one begins after `last_seq`.
    pub fn follow(&self, run: &RunKey, last_seq: u64, needs_viewers: bool) -> Arc<Feed> {
        let mut state = self.state.lock();
        if let Some(feed) = state.by_run.get(&run.id).and_then(|remote| remote.feed.upgrade()) {
            return feed;
        }
        let feed = Arc::new(Feed::new(run.clone(), last_seq));
        state.by_run.insert(run.id, RemoteFeed { feed: Arc::downgrade(&feed), needs_viewers });
        // A wakeup for the run may have come since `last_seq` was read.
        state.due.insert(run.id);
        self.has_due.notify_one();
        feed
    }

    /// Whether the feeds are filled, as they are on a node of a cluster.
    pub fn are_read(&self) -> bool {
        self.state.lock().are_read
    }

    /// Has the store asked for more of these runs, as far as they have viewers here.
    pub fn refresh(&self, runs: impl IntoIterator<Item = Uuid>) {
        let State { by_run, due, .. } = &mut *self.state.lock();
        due.extend(runs.into_iter().filter(|id| by_run.contains_key(id)));
        if !due.is_empty() {
            self.has_due.notify_one();
        }
    }

    pub fn refresh_all(&self) {
        let mut state = self.state.lock();
        state.by_run.retain(|_, remote| remote.feed.strong_count() > 0);
        let all: Vec<Uuid> = state.by_run.keys().copied().collect();
        drop(state);
        self.refresh(all);
    }

    pub fn runs_needing_viewers(&self) -> Vec<RunKey> {
        let state = self.state.lock();
        let needing = state.by_run.values().filter(|remote| remote.needs_viewers);
        needing.filter_map(|remote| Some(remote.feed.upgrade()?.key().clone())).collect()
    }

    /// Reads what is new of the runs that are due, all in one query, for as long as it is polled.
    /// After a failed read, the heartbeat makes them due again.
    pub async fn keep_reading(
        &self,
        cluster: &dyn Cluster,
        reader: &LogReader,
        telemetry: &Telemetry,
    ) {
        self.state.lock().are_read = true;
        loop {
            self.has_due.notified().await;
            let due = self.take_due();
            if due.is_empty() {
                continue;
            }
            let positions = due.iter().map(|(id, feed)| (*id, feed.last_seq())).collect();
            for tail in cluster.tail(positions).await.unwrap_or_default() {
                telemetry.remote_batches_read(tail.batches.len());
                let feed = &due[&tail.run];
                if let Ok(tail) = unpacked(tail, feed, reader).await {
                    self.show(feed, tail);
                }
            }
        }
    }

    fn take_due(&self) -> HashMap<Uuid, Arc<Feed>> {
        let State { by_run, due, .. } = &mut *self.state.lock();
        due.drain().filter_map(|id| Some((id, by_run.get(&id)?.feed.upgrade()?))).collect()
    }

    fn show(&self, feed: &Feed, Tail { run, batches, last_seq, is_closed }: Tail) {
        for batch in batches {
            feed.show(batch.frames, batch.last_seq, false);
        }
        match last_seq {
            Some(stored) if stored > feed.last_seq() => return self.refresh([run]),
            Some(_) if !is_closed => return,
            Some(stored) if stored == feed.last_seq() => feed.show(Frames::default(), stored, true),
            _ => feed.abandon(Abandoned::Failed(Box::new(HubError::UnknownRun))),
        }
        self.state.lock().by_run.remove(&run);
    }
}

/// Reads the batches of `tail` again if they refer to pieces, or if the next ones have been
/// compacted.
async fn unpacked(mut tail: Tail, feed: &Feed, reader: &LogReader) -> Result<Tail, HubError> {
    const READ_BYTES: usize = 1 << 20;
    let after = feed.last_seq();
    let is_compacted = tail.is_closed
        && tail.last_seq > Some(after)
        && !tail.batches.first().is_some_and(|first| first.holds(after + 1));
    if is_compacted || tail.batches.iter().any(|batch| has_references(batch.frames.bytes())) {
        let run = feed.key().clone();
        tail.batches = reader.read(move |store| store.events(&run, after, READ_BYTES)).await?;
        tail.batches.retain(|batch| Some(batch.last_seq) <= tail.last_seq);
    }
    Ok(tail)
}
