//! The right to change a thread. On one node that is its turn; in a cluster, also its home.

use std::sync::Arc;

use super::HERE;
use crate::core::Core;
use crate::error::HubError;
use crate::registry::Turn;
use crate::run::{Run, recovery};
use runbus_store::{ThreadKey, Write};

/// A claim whose outcome is not known gives no right, and must still be released.
const UNCONFIRMED: u64 = u64::MAX;

impl Core {
    /// Waits for the sole right to start a run on `thread`, or to delete or import it. Fails with
    /// [`HubError::Elsewhere`] if another node has that.
    pub async fn turn(self: &Arc<Self>, thread: &ThreadKey) -> Result<Turn, HubError> {
        let mut turn = self.registry.turn(thread).await;
        turn.term = self.writer.term();
        if self.store.cluster().is_none() {
            return Ok(turn);
        }
        turn.releaser = Some(self.clone());
        if self.node.homes.get(thread).is_some_and(|term| *term == turn.term) {
            return Ok(turn);
        }
        self.check_open()?;
        // Recovery must not stop halfway because its request was dropped.
        self.detached(Box::pin(claim(self.clone(), thread.clone(), turn))).await
    }

    /// What to answer when `thread` has an open run that is not live here.
    pub async fn redirect(self: &Arc<Self>, thread: &ThreadKey) -> HubError {
        match self.store.cluster() {
            Some(_) => self.turn(thread).await.err().unwrap_or(HubError::Elsewhere(HERE)),
            None => self.unavailable(),
        }
    }

    /// Fails with a redirect if `thread` has open runs, and none of them here.
    pub async fn check_none_elsewhere(
        self: &Arc<Self>,
        thread: &ThreadKey,
    ) -> Result<(), HubError> {
        match self.store.cluster().filter(|_| self.registry.on_thread(thread).is_empty()) {
            Some(cluster) if !cluster.open_runs_on(thread).await?.is_empty() => {
                Err(self.redirect(thread).await)
            }
            _ => Ok(()),
        }
    }

    pub fn is_home_of(&self, thread: &ThreadKey) -> bool {
        self.node.homes.contains_key(thread)
    }

    /// Lets go of `thread`, unless it has live runs by the time that it is this call's turn.
    pub fn release_if_idle(self: &Arc<Self>, thread: &ThreadKey) {
        if !self.is_home_of(thread) || !self.registry.on_thread(thread).is_empty() {
            return;
        }
        let (core, thread) = (self.clone(), thread.clone());
        self.runtime.spawn(async move {
            let _turn = core.registry.turn(&thread).await;
            if core.registry.on_thread(&thread).is_empty()
                && core.node.homes.remove(&thread).is_some()
            {
                // If this fails the lease is gone, and the home with it.
                let _ = core.write(Write::ReleaseThread(thread)).await;
            }
        });
    }

    /// Drops a run of a lease that has been lost. Another node has it, and its viewers follow it there.
    pub fn shed(self: &Arc<Self>, run: &Run) {
        run.feed.abandon(HubError::Elsewhere(HERE));
        run.tell(crate::run::Detach);
        self.registry.remove(run);
        self.release_if_idle(&run.key.thread);
    }
}

async fn claim(core: Arc<Core>, thread: ThreadKey, turn: Turn) -> Result<Turn, HubError> {
    let Some(cluster) = core.store.cluster() else { return Ok(turn) };
    let (live, stale): (Vec<_>, Vec<_>) =
        core.registry.on_thread(&thread).into_iter().partition(|run| run.term == turn.term);
    stale.iter().for_each(|run| core.shed(run));
    core.node.homes.insert(thread.clone(), UNCONFIRMED);
    let home = cluster.claim(&thread).await?;
    if home != Some(cluster.node()) {
        core.node.homes.remove(&thread);
        return Err(HubError::Elsewhere(home.unwrap_or(HERE)));
    }
    let mut left = cluster.open_runs_on(&thread).await?;
    left.retain(|record| live.iter().all(|run| run.key.id != record.id));
    recovery::recover(&core, left, turn.term).await?;
    core.node.homes.insert(thread, turn.term);
    Ok(turn)
}
