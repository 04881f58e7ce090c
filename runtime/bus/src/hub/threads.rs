//! Threads: what they hold, joining them, listing and changing them.

use std::sync::Arc;

use runbus_protocol::sse::Frames;
use runbus_protocol::types::{Outcome, RunError, RunFinished, Value};
use runbus_protocol::{Ending, Event, Pipeline, Transcript};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::{Hub, start};
use crate::cluster::{Blob, Errand};
use crate::error::HubError;
use crate::run::{Inspect, Run};
use crate::subscription::Subscription;
use runbus_store::{
    Filter, Page, Project, RunRecord, RunStatus, ThreadChange, ThreadRecord, Totals,
};
use runbus_store::{Store, StoreError, ThreadKey, Write};

const MAX_NAME_BYTES: usize = 1024;

/// A thread with its messages, state and pending interrupts, as a client would hold them now.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ThreadView {
    /// What lists show.
    #[serde(flatten)]
    pub record: ThreadRecord,
    /// What it holds.
    #[serde(flatten)]
    pub transcript: Transcript,
    /// The value of the last of the transcript's `custom_interrupts`, which is the one that CopilotKit shows.
    #[serde(rename = "customInterrupt", skip_serializing_if = "Option::is_none")]
    pub custom_interrupt: Option<Value>,
}

impl Hub {
    /// A thread's record alone.
    pub async fn thread_record(&self, thread_id: &str) -> Result<ThreadRecord, HubError> {
        let key = self.thread_key(thread_id);
        let thread = self.core().read(move |store| store.thread(&key)).await?;
        thread
            .filter(|thread| self.caller.may_reach(thread.user.as_deref()))
            .ok_or(HubError::UnknownThread)
    }

    /// A thread as it stands, with what its live run has made durable.
    pub async fn thread(&self, thread_id: &str) -> Result<ThreadView, HubError> {
        let (record, key, core) =
            (self.thread_record(thread_id).await?, self.thread_key(thread_id), self.core().clone());
        let mut transcript = match self
            .inspect(&key, |pipeline| pipeline.conversation().clone().into_transcript())
            .await?
        {
            Some((_, transcript)) => transcript,
            None => match self.look_elsewhere(&key, false).await? {
                Some((.., Blob(json))) => Transcript::from_json(&String::from_utf8_lossy(&json))
                    .map_err(StoreError::new)?,
                None => {
                    let key = key.clone();
                    self.core()
                        .read(move |store| core.saved_thread(store, &key))
                        .await?
                        .into_transcript()
                }
            },
        };
        let thread_keys = self.visible_state_keys(&key).await?;
        let spec = self.spec_of(record.agent.as_deref());
        self.redaction(Uuid::nil(), spec.as_deref(), thread_keys.as_ref())
            .transcript(&mut transcript);
        let custom_interrupt =
            transcript.custom_interrupts.last().and_then(|event| event.get("value").cloned());
        Ok(ThreadView { record, transcript, custom_interrupt })
    }

    /// The thread as snapshots, then the rest of its live run if it has one.
    ///
    /// With `restates_failure`, a thread whose newest run failed ends with that `RUN_ERROR` again.
    pub async fn join_thread(
        &self,
        thread_id: &str,
        restates_failure: bool,
    ) -> Result<Subscription, HubError> {
        self.thread_record(thread_id).await?;
        let (key, core) = (self.thread_key(thread_id), self.core().clone());
        let subscription = self.new_subscription(&key).await?;
        if let Some((run, (snapshot, seq))) =
            self.inspect(&key, |pipeline| (pipeline.catch_up(), pipeline.last_seq())).await?
        {
            return Ok(subscription.with_snapshot(snapshot).following(&run, seq));
        }
        if let Some((run, seq, Blob(snapshot))) = self.look_elsewhere(&key, true).await? {
            let subscription = subscription.with_snapshot(Frames::from_written(snapshot));
            return self.attach(subscription, &key, &run.to_string(), seq).await;
        }
        let restate = move |store: &dyn Store| {
            let filter = Filter {
                thread_id: Some(key.thread_id.to_string()),
                limit: Some(1),
                ..Filter::default()
            };
            let newest = store.runs(&key.tenant, &filter)?.entries.pop().unwrap_or_default();
            let ending = ending_of(store, &newest)?
                .filter(|ending| restates_failure || !matches!(ending, Event::RunError(_)));
            let transcript = core.saved_thread(store, &key)?.into_joiners_transcript();
            let limits = core.limits.of_stream();
            let frames =
                transcript.to_frames(&key.thread_id, &newest.run_id, ending.as_ref(), &limits);
            Ok::<_, StoreError>((frames, newest))
        };
        let (snapshot, newest) = self.core().read(restate).await?;
        Ok(subscription.with_snapshot(snapshot).ending_as(&newest))
    }

    /// Cancels the thread's active and queued runs, or only those with the client's id `run_id`.
    /// Says whether there were any.
    pub async fn cancel_thread(
        &self,
        thread_id: &str,
        run_id: Option<&str>,
    ) -> Result<bool, HubError> {
        self.at_home(CancelThread { thread_id: thread_id.into(), run_id: run_id.map(Into::into) })
            .await
    }

    /// A page of threads, the most recently updated first.
    pub async fn threads(&self, filter: Filter) -> Result<Page<ThreadRecord>, HubError> {
        self.list(filter, |store, tenant, filter| store.threads(tenant, filter)).await
    }

    /// Renames, archives or brings back a thread.
    pub async fn change_thread(
        &self,
        thread_id: &str,
        change: ThreadChange,
    ) -> Result<ThreadRecord, HubError> {
        if change.name.as_ref().is_some_and(|name| name.len() > MAX_NAME_BYTES) {
            return Err(HubError::InvalidInput(format!(
                "a thread's name is limited to {MAX_NAME_BYTES} bytes"
            )));
        }
        self.thread_record(thread_id).await?;
        self.core().write(Write::ChangeThread(self.thread_key(thread_id), change)).await?;
        self.thread_record(thread_id).await
    }

    /// The projects that hold the caller's threads.
    pub async fn projects(&self) -> Result<Vec<Project>, HubError> {
        let caller = self.caller.clone();
        self.core().read(move |store| store.projects(&caller.tenant, caller.user.as_deref())).await
    }

    /// What the caller's tenant has stored, over all its users.
    pub async fn totals(&self) -> Result<Totals, HubError> {
        let tenant = self.caller.tenant.clone();
        self.core().read(move |store| store.totals(&tenant)).await
    }

    /// Lists within what the caller can reach.
    pub(super) async fn list<T: Send + 'static>(
        &self,
        mut filter: Filter,
        list: impl FnOnce(&dyn Store, &str, &Filter) -> Result<Page<T>, StoreError> + Send + 'static,
    ) -> Result<Page<T>, HubError> {
        if filter.cursor.is_some() && filter.position().is_none() {
            return Err(HubError::InvalidInput(
                "the cursor is not one that a list has given".into(),
            ));
        }
        if let Some(user) = self.caller.user.as_deref()
            && filter.user.get_or_insert_with(|| user.to_owned()) != user
        {
            return Ok(Page::from_rows(Vec::new(), 0));
        }
        let tenant = self.caller.tenant.clone();
        self.core().read(move |store| list(store, &tenant, &filter)).await
    }

    /// What [`Look`] gives, if the thread's live run is on another node.
    async fn look_elsewhere(
        &self,
        thread: &ThreadKey,
        as_frames: bool,
    ) -> Result<Option<Sight>, HubError> {
        let look = Look { thread_id: thread.thread_id.to_string(), as_frames };
        if self.core().store.cluster().is_some() { self.at_home(look).await } else { Ok(None) }
    }

    /// Asks the thread's live run, if it has one here, and answers once what it saw is durable.
    async fn inspect<T: Send + 'static>(
        &self,
        thread: &ThreadKey,
        look: fn(&Pipeline) -> T,
    ) -> Result<Option<(Arc<Run>, T)>, HubError> {
        while let Some(run) = self.core().registry.on_thread(thread).into_iter().next() {
            if !self.caller.may_reach(run.user.as_deref()) {
                return Err(HubError::UnknownThread);
            }
            let (reply, answer) = oneshot::channel();
            run.tell(Inspect(Box::new(move |pipeline| {
                let seen = look(pipeline);
                Box::new(move || drop(reply.send(seen)))
            })));
            match answer.await {
                Ok(seen) => return Ok(Some((run, seen))),
                Err(_) => match run.feed.closed().await {
                    Err(HubError::Elsewhere(_)) => break,
                    closed => closed?,
                },
            }
        }
        Ok(None)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CancelThread {
    thread_id: String,
    run_id: Option<String>,
}

impl Errand for CancelThread {
    const NAME: &str = "cancel_thread";
    type Answer = bool;

    async fn run(self, hub: Hub) -> Result<bool, HubError> {
        let thread = hub.thread_key(&self.thread_id);
        hub.core().check_none_elsewhere(&thread).await?;
        let mut runs = hub.core().registry.on_thread(&thread);
        runs.retain(|run| {
            hub.caller.may_reach(run.user.as_deref())
                && !run.has_terminal_event()
                && self.run_id.as_deref().is_none_or(|id| *run.run_id == *id)
        });
        start::end_all(&runs, &Ending::Cancelled).await.map(|()| !runs.is_empty())
    }
}

/// A thread as its live run has it, if it has one: as snapshot frames, or else as a transcript.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Look {
    thread_id: String,
    as_frames: bool,
}

/// The run, its last event, and what was seen.
type Sight = (Uuid, u64, Blob);

impl Errand for Look {
    const NAME: &str = "look";
    type Answer = Option<Sight>;

    async fn run(self, hub: Hub) -> Result<Option<Sight>, HubError> {
        let look: fn(&Pipeline) -> (u64, Blob) = match self.as_frames {
            true => |pipeline| (pipeline.last_seq(), Blob(pipeline.catch_up().bytes().clone())),
            false => {
                |pipeline| (pipeline.last_seq(), Blob(pipeline.conversation().to_json().into()))
            }
        };
        let thread = hub.thread_key(&self.thread_id);
        match hub.inspect(&thread, look).await? {
            Some((run, (seq, seen))) => Ok(Some((run.key.id, seq, seen))),
            None => hub.core().check_none_elsewhere(&thread).await.map(|()| None),
        }
    }
}

/// The terminal event to restate for a closed run.
fn ending_of(store: &dyn Store, run: &RunRecord) -> Result<Option<Event>, StoreError> {
    if let Some(failure) = &run.error {
        let mut error = RunError::new(&failure.message);
        error.code.clone_from(&failure.code);
        return Ok(Some(error.into()));
    }
    if run.status == RunStatus::Cancelled {
        let finished = RunFinished::new(&run.thread_id, &run.run_id);
        return Ok(Some(finished.with_outcome(Outcome::Cancelled).into()));
    }
    // Only the log has the run's result, and the calls that it left to the application.
    let newest =
        store.read(&run.into(), run.last_seq.saturating_sub(1), 1)?.pop().unwrap_or_default();
    let last = newest.frames.iter().last().and_then(|frame| Event::from_json(frame.json).ok());
    Ok(last.filter(|event| matches!(event, Event::RunFinished(_))))
}
