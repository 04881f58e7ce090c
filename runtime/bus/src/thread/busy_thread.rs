//! The state of a thread that has commands or live runs: this node's claim on it, and its queue.

use std::collections::VecDeque;
use std::sync::Arc;

use actix::Addr;
use runbus_store::ThreadKey;

use super::actor::{Command, ThreadActor};
use super::{Start, ThreadError, Threads};
use crate::error::HubError;
use crate::run::RunHandle;

pub(super) struct BusyThread {
    pub key: ThreadKey,
    pub threads: Arc<Threads>,
    pub actor: Addr<ThreadActor>,
    /// The runs that have not begun, oldest first, each with the request that it will begin from.
    pub queue: VecDeque<(RunHandle, Arc<Start>)>,
    claim: Claim,
}

#[derive(Clone, Copy, PartialEq)]
enum Claim {
    None,
    /// The claim may have been stored. It gives no right to write, and must still be released.
    Unconfirmed,
    Held {
        epoch: u64,
    },
}

impl BusyThread {
    pub fn new(key: ThreadKey, threads: Arc<Threads>, actor: Addr<ThreadActor>) -> Self {
        Self { key, threads, actor, queue: VecDeque::new(), claim: Claim::None }
    }

    /// The futures of the rarer commands are boxed, so that a start does not pay for their size.
    pub async fn execute(&mut self, command: Command) {
        // Shutdown waits for this token. An import may last for long and adds no run, so it holds
        // none.
        let is_import = matches!(command, Command::Import(_));
        let _tracked = (!is_import).then(|| self.threads.shutdown.track_start());
        match command {
            Command::Start(start, reply) => drop(reply.send(self.start(start).await)),
            Command::Free(start, reply) => drop(reply.send(Box::pin(self.free(start)).await)),
            Command::CreatePublished(run, reply) => {
                drop(reply.send(self.create_published(*run).await))
            }
            Command::Claim(reply) => drop(reply.send(self.claim().await.map(drop))),
            Command::HandOver(reply) => {
                Box::pin(self.hand_over()).await;
                let _ = reply.send(Ok(()));
            }
            Command::SwitchBranch(caller, node, reply) => {
                drop(reply.send(Box::pin(self.switch_branch(&caller, node)).await))
            }
            Command::Delete(condition, reply) => drop(reply.send(self.delete(condition).await)),
            Command::Import(reply) => Box::pin(self.lock_for_import(reply)).await,
        }
    }

    /// Makes sure that this node owns the thread, takes over any runs that were left open on it,
    /// and discards an import that was left unfinished. Gives the epoch in which that holds.
    pub async fn claim(&mut self) -> Result<u64, ThreadError> {
        let epoch = self.threads.writer.epoch();
        if self.claim == (Claim::Held { epoch }) {
            return Ok(epoch);
        }
        self.drop_lost_runs();
        // A run that is live now must not be recovered. It may close while the store is being read.
        let live = self.threads.registry.on_thread(&self.key);
        let before = std::mem::replace(&mut self.claim, Claim::Unconfirmed);
        let mut open =
            self.threads.ownership.claim(&self.key).await.inspect_err(|error| match error {
                ThreadError::Redirect(_) => self.claim = Claim::None,
                ThreadError::Refused(HubError::ShuttingDown) => self.claim = before,
                ThreadError::Refused(_) => {}
            })?;
        open.retain(|record| live.iter().all(|run| run.key().id != record.id));
        if self.discard_unfinished_import(epoch).await? {
            open.clear();
        }
        for record in open {
            Box::pin(self.recover(record, epoch)).await?;
        }
        self.claim = Claim::Held { epoch };
        Ok(epoch)
    }

    /// Releases the thread with its runs open, if they are all published, so that another node
    /// carries them on.
    async fn hand_over(&mut self) {
        let runs = self.threads.registry.on_thread(&self.key);
        if runs.is_empty() || !runs.iter().all(|run| run.info().is_published()) {
            return;
        }
        for run in &runs {
            run.detach();
        }
        for run in &runs {
            let _ = run.feed().closed().await;
        }
        self.threads.registry.remove_runs(&self.key);
        self.claim = Claim::None;
        self.threads.ownership.release(&self.key).await;
    }

    /// Has the next command claim the thread anew.
    pub fn doubt_claim(&mut self) {
        self.claim = Claim::Unconfirmed;
    }

    /// Forgets the runs that are over, begins the next queued run, and releases an idle thread.
    pub async fn advance(&mut self) {
        self.drop_lost_runs();
        for run in self.threads.registry.remove_over(&self.key) {
            // The log writer may have abandoned the run, in which case its actor is still there.
            run.handle.detach();
        }
        self.queue.retain(|(run, _)| !run.queue().is_closed());
        let first = self.threads.registry.first(&self.key).map(|run| run.key().id);
        if let Some((run, start)) = self.queue.pop_front_if(|(run, _)| Some(run.key().id) == first)
        {
            Box::pin(self.begin_queued(&run, start)).await;
        }
        if self.claim != Claim::None && self.threads.registry.is_idle(&self.key) {
            self.claim = Claim::None;
            self.threads.ownership.release(&self.key).await;
        }
    }

    /// Gives up the runs of an earlier epoch. In a cluster, their viewers follow them to another node.
    fn drop_lost_runs(&self) {
        for run in self.threads.registry.on_thread(&self.key) {
            if run.log().epoch() != self.threads.writer.epoch() {
                run.abandon(self.threads.writer.why_abandoned());
            }
        }
    }
}
