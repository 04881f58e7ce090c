//! Finding a run, and acting on one that is live.
//!
//! None of this adds a run to a thread, so it reads the registry and does not wait for the thread's
//! actor. A Stop therefore overtakes a slow start. Everywhere here, `run_id` is the hub's id for a
//! run, or else the client's, which means its newest run on the thread.

use std::sync::Arc;

use bytes::Bytes;
use runbus_protocol::{Ending, Message};
use runbus_store::{RunKey, RunRecord, RunSelector, ThreadKey, ThreadRecord};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::actor::Command;
use super::{HERE, LiveRun, ThreadError, Threads};
use crate::caller::Caller;
use crate::error::HubError;
use crate::history::UnfinishedImports;
use crate::log::Abandoned;
use crate::run::{PublishAnswer, PublishedPart, Recorder, RunHandle, end_all};

pub(crate) enum Found {
    Live(LiveRun),
    /// If the run is open, it is live on another node, is being imported, or has yet to be
    /// recovered.
    Stored(Box<RunRecord>),
}

/// A thread as its active run has it.
pub(crate) struct LiveThread {
    pub run: Uuid,
    /// The run's last event that `content` includes.
    pub last_seq: u64,
    /// Frames that restate the thread, or the JSON of its transcript.
    pub content: Bytes,
}

/// The form in which a live thread is read.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum ThreadForm {
    Json,
    /// Frames for a viewer who reaches the hub at `base_url`, and who may hold another branch.
    Frames {
        base_url: Arc<str>,
        holds_other_path: bool,
    },
}

impl Found {
    pub fn key(&self) -> RunKey {
        match self {
            Self::Live(run) => run.handle.key().clone(),
            Self::Stored(run) => RunKey::from(&**run),
        }
    }

    pub fn is_open(&self) -> bool {
        !matches!(self, Self::Stored(run) if run.ended_at.is_some())
    }
}

impl Threads {
    pub fn has_peers(&self) -> bool {
        self.ownership.has_peers()
    }

    pub async fn record(&self, thread: &ThreadKey) -> Result<Option<ThreadRecord>, HubError> {
        let thread = thread.clone();
        self.reader.read(move |store| store.thread(&thread)).await
    }

    /// The thread's record. Another user's thread does not exist for `caller`, and neither does
    /// one that is still being imported.
    pub async fn reachable_record(
        &self,
        caller: &Caller,
        thread: &ThreadKey,
    ) -> Result<ThreadRecord, HubError> {
        let key = thread.clone();
        let reading =
            self.reader.read(move |store| UnfinishedImports::around(store, || store.thread(&key)));
        let (record, unfinished) = reading.await?;
        record
            .filter(|_| !unfinished.has(&thread.tenant, &thread.thread_id))
            .filter(|record| caller.may_reach(record.user.as_deref()))
            .ok_or(HubError::UnknownThread)
    }

    pub async fn find_run(
        &self,
        caller: &Caller,
        thread: &ThreadKey,
        run_id: &str,
    ) -> Result<Option<Found>, HubError> {
        let may_reach = |run: &LiveRun| caller.may_reach(run.handle.info().user.as_deref());
        let live = || self.registry.find(thread, run_id).filter(may_reach).map(Found::Live);
        if let Some(run) = live() {
            return Ok(Some(run));
        }
        let mut stored = self.stored_run(caller, thread, run_id).await?;
        if stored.as_ref().is_some_and(|run| run.ended_at.is_none()) {
            // The run was created while the store was read, and it may have been closed since.
            if let Some(run) = live() {
                return Ok(Some(run));
            }
            if !self.has_peers() {
                stored = self.stored_run(caller, thread, run_id).await?;
            }
        }
        Ok(stored.map(|run| Found::Stored(Box::new(run))))
    }

    pub async fn stored_run(
        &self,
        caller: &Caller,
        thread: &ThreadKey,
        run_id: &str,
    ) -> Result<Option<RunRecord>, HubError> {
        let thread = thread.clone();
        let run_id = run_id.to_owned();
        let reading = self.reader.read(move |store| {
            // Every new published run is looked for in vain first, so that costs only one read.
            let Some(run) = store.run(&thread, RunSelector::Id(&run_id))? else { return Ok(None) };
            let is_hidden = UnfinishedImports::read(store)?.has(&thread.tenant, &thread.thread_id);
            Ok::<_, HubError>((!is_hidden).then_some(run))
        });
        Ok(reading.await?.filter(|run| caller.may_reach(run.user.as_deref())))
    }

    /// Cancels a run unless it has ended, and gives the hub's id for it.
    pub async fn cancel_run(
        self: &Arc<Self>,
        caller: &Caller,
        thread: &ThreadKey,
        run_id: &str,
    ) -> Result<Uuid, ThreadError> {
        let found = self.find_here(caller, thread, run_id).await?;
        if let Found::Live(LiveRun { handle, .. }) = &found {
            let ending =
                if handle.has_terminal_event() { Ending::Complete } else { Ending::Cancelled };
            end_all(std::slice::from_ref(handle), &ending).await?;
        }
        Ok(found.key().id)
    }

    /// Cancels the thread's runs, or those with the client's id `run_id`. Says whether there were
    /// any.
    pub async fn cancel_thread(
        self: &Arc<Self>,
        caller: &Caller,
        thread: &ThreadKey,
        run_id: Option<&str>,
    ) -> Result<bool, ThreadError> {
        let mut runs = self.runs_here(thread).await?;
        runs.retain(|run| {
            caller.may_reach(run.info().user.as_deref())
                && !run.has_terminal_event()
                && run_id.is_none_or(|id| *run.info().run_id == *id)
        });
        end_all(&runs, &Ending::Cancelled).await?;
        Ok(!runs.is_empty())
    }

    pub async fn steer(
        self: &Arc<Self>,
        caller: &Caller,
        thread: &ThreadKey,
        run_id: &str,
        message: Message,
    ) -> Result<(), ThreadError> {
        match self.find_here(caller, thread, run_id).await? {
            Found::Live(run) => Ok(run.handle.steer(message).await?),
            Found::Stored(_) => Err(HubError::RunEnded.into()),
        }
    }

    /// Gives a run a publisher's items. It gives `None` if the run was closed before it came to
    /// them.
    pub async fn publish(
        self: &Arc<Self>,
        caller: &Caller,
        run: &RunKey,
        part: PublishedPart,
    ) -> Result<Option<PublishAnswer>, ThreadError> {
        match self.find_here(caller, &run.thread, &run.id.to_string()).await? {
            // The items may have been committed even if the run has moved, so there is no redirect:
            // only their publisher can safely send them again.
            Found::Live(live) if live.handle.key() == run => Ok(live.handle.publish(part).await?),
            _ => Ok(None),
        }
    }

    /// The thread as its active run has it, if it has one, once that much is durable.
    pub async fn read_live(
        self: &Arc<Self>,
        caller: &Caller,
        thread: &ThreadKey,
        form: &ThreadForm,
    ) -> Result<Option<LiveThread>, ThreadError> {
        while let Some(run) = self.runs_here(thread).await?.first() {
            if !caller.may_reach(run.info().user.as_deref()) {
                return Err(HubError::UnknownThread.into());
            }
            if let Some((last_seq, content)) = run.inspect(self.reader_of(thread, form)).await {
                return Ok(Some(LiveThread { run: run.key().id, last_seq, content }));
            }
            // The run's actor has stopped. Once its log is closed, a queued run may be the active
            // one.
            if let Err(abandoned @ (Abandoned::Detached | Abandoned::Failed(_))) =
                run.feed().closed().await
            {
                return Err(abandoned.into());
            }
        }
        Ok(None)
    }

    fn reader_of(
        &self,
        thread: &ThreadKey,
        form: &ThreadForm,
    ) -> impl FnOnce(&Recorder) -> (u64, Bytes) + use<> {
        let limits = self.preparer.limits().of_stream();
        let for_viewer = match form {
            ThreadForm::Json => None,
            ThreadForm::Frames { base_url, holds_other_path } => {
                Some((self.preparer.keys().linker(thread, base_url), *holds_other_path))
            }
        };
        move |recorder| {
            let content = match for_viewer {
                Some((linker, holds_other_path)) => {
                    recorder.catch_up(&limits, &linker, holds_other_path).bytes().clone()
                }
                None => recorder.pipeline().conversation().to_json().into(),
            };
            (recorder.pipeline().last_seq(), content)
        }
    }

    /// What to answer about a thread that has an open run which is not live on this node.
    pub async fn redirect(self: &Arc<Self>, thread: &ThreadKey) -> ThreadError {
        // If the claim succeeds, the run has been taken over, and asking again will find it.
        self.claim(thread).await.err().unwrap_or(ThreadError::Redirect(HERE))
    }

    /// Takes over the thread's open runs, unless another node has them.
    pub async fn claim(self: &Arc<Self>, thread: &ThreadKey) -> Result<(), ThreadError> {
        self.ask(thread, Command::Claim).await
    }

    /// A run that is live on this node, or closed. One that is live on another node gives a
    /// redirect.
    async fn find_here(
        self: &Arc<Self>,
        caller: &Caller,
        thread: &ThreadKey,
        run_id: &str,
    ) -> Result<Found, ThreadError> {
        match self.find_run(caller, thread, run_id).await?.ok_or(HubError::UnknownRun)? {
            Found::Stored(run) if run.ended_at.is_none() => Err(self.redirect(thread).await),
            found => Ok(found),
        }
    }

    /// The thread's live runs. If they are on another node, it gives a redirect.
    async fn runs_here(
        self: &Arc<Self>,
        thread: &ThreadKey,
    ) -> Result<Vec<RunHandle>, ThreadError> {
        let runs = self.registry.on_thread(thread);
        if runs.is_empty() && self.ownership.has_remote_runs(thread).await? {
            return Err(self.redirect(thread).await);
        }
        Ok(runs)
    }
}
