//! Each busy thread's actor and live runs. Only that actor changes the runs, and anyone may read
//! them.

use std::sync::Arc;

use actix::Addr;
use dashmap::DashMap;
use runbus_store::ThreadKey;
use uuid::Uuid;

use super::actor::{Command, ThreadActor};
use crate::agent::AgentSpec;
use crate::error::{HubError, Quota};
use crate::run::RunHandle;
use crate::supervisor::LiveRuns;

/// How many commands may wait for one thread's actor. Each holds its input meanwhile.
const MAX_WAITING_COMMANDS: usize = 1000;

#[derive(Default)]
pub(crate) struct Registry(DashMap<ThreadKey, Entry>);

struct Entry {
    actor: Addr<ThreadActor>,
    /// The commands that the actor has been sent and has not finished. It stops only at zero, which
    /// is how no command is sent to an actor that is stopping.
    unfinished: usize,
    /// Oldest first, so all but the first are queued. Those that are over stay until the actor
    /// notices.
    runs: Vec<LiveRun>,
}

/// A run from its admission until its log is closed.
#[derive(Clone)]
pub(crate) struct LiveRun {
    pub handle: RunHandle,
    /// The settings that the run began with.
    pub spec: Arc<AgentSpec>,
}

impl Entry {
    fn live(&self) -> impl DoubleEndedIterator<Item = &LiveRun> {
        self.runs.iter().filter(|run| !run.handle.feed().is_over())
    }

    fn is_idle(&self) -> bool {
        self.unfinished == 0 && self.runs.is_empty()
    }
}

impl Registry {
    /// The run with the hub's id `run_id`, or else the newest with that client's id.
    pub fn find(&self, thread: &ThreadKey, run_id: &str) -> Option<LiveRun> {
        let entry = self.0.get(thread)?;
        let id = Uuid::try_parse(run_id).ok();
        let by_hub_id = entry.live().find(|run| Some(run.handle.key().id) == id);
        by_hub_id
            .or_else(|| entry.live().rfind(|run| *run.handle.info().run_id == *run_id))
            .cloned()
    }

    /// The thread's live runs, oldest first.
    pub fn on_thread(&self, thread: &ThreadKey) -> Vec<RunHandle> {
        let Some(entry) = self.0.get(thread) else { return Vec::new() };
        entry.live().map(|run| run.handle.clone()).collect()
    }

    pub fn all(&self) -> Vec<RunHandle> {
        let mut all = Vec::new();
        self.for_each(&mut |run| all.push(run.clone()));
        all
    }

    pub(super) fn has_actor(&self, thread: &ThreadKey) -> bool {
        self.0.contains_key(thread)
    }

    /// Sends `command` to the thread's actor, which `spawn` starts if there is none.
    pub(super) fn send(
        &self,
        thread: &ThreadKey,
        command: Command,
        spawn: impl FnOnce() -> Addr<ThreadActor>,
    ) -> Result<(), HubError> {
        let new = || Entry { actor: spawn(), unfinished: 0, runs: Vec::with_capacity(1) };
        let mut entry = self.0.entry(thread.clone()).or_insert_with(new);
        if entry.unfinished > MAX_WAITING_COMMANDS {
            return Err(HubError::over(Quota::ThreadRequests, MAX_WAITING_COMMANDS));
        }
        entry.unfinished += 1;
        entry.actor.do_send(command);
        Ok(())
    }

    pub(super) fn finish_command(&self, thread: &ThreadKey) {
        self.0.alter(thread, |_, entry| Entry { unfinished: entry.unfinished - 1, ..entry });
    }

    pub(super) fn add(&self, run: LiveRun) {
        if let Some(mut entry) = self.0.get_mut(&run.handle.key().thread) {
            entry.runs.push(run);
        }
    }

    /// Removes the thread's runs that are over, and gives them.
    pub(super) fn remove_over(&self, thread: &ThreadKey) -> Vec<LiveRun> {
        let Some(mut entry) = self.0.get_mut(thread) else { return Vec::new() };
        entry.runs.extract_if(.., |run| run.handle.feed().is_over()).collect()
    }

    pub(super) fn remove_runs(&self, thread: &ThreadKey) {
        if let Some(mut entry) = self.0.get_mut(thread) {
            entry.runs.clear();
        }
    }

    /// The thread's oldest run, even if it is over.
    pub(super) fn first(&self, thread: &ThreadKey) -> Option<RunHandle> {
        Some(self.0.get(thread)?.runs.first()?.handle.clone())
    }

    pub(super) fn is_idle(&self, thread: &ThreadKey) -> bool {
        self.0.get(thread).is_none_or(|entry| entry.is_idle())
    }

    /// Removes the thread if it has no command and no run. If this gives `true`, its actor must
    /// stop.
    pub(super) fn remove_if_idle(&self, thread: &ThreadKey) -> bool {
        self.0.remove_if(thread, |_, entry| entry.is_idle()).is_some()
    }
}

impl LiveRuns for Registry {
    /// Part of the registry is locked meanwhile, so `visit` must not use it.
    fn for_each(&self, visit: &mut dyn FnMut(&RunHandle)) {
        for entry in &self.0 {
            for run in entry.live() {
                visit(&run.handle);
            }
        }
    }
}
