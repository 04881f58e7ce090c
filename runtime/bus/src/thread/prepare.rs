//! Reads a thread from the store, and makes from it what a run begins with.
//!
//! Threads can be large, so all of this happens on the reader's OS threads and never on an actor's.

use std::sync::Arc;

use jiff::Timestamp;
use runbus_protocol::{RunInput, SavedThread, Starter, Violation};
use runbus_store::{
    Attachment, DEFAULT_TENANT, RunKey, RunRecord, RunStatus, Store, StoreError, ThreadRecord,
};
use uuid::Uuid;

use super::plan::{Plan, ReadyRun, StoredThread, owner_of, plan_start, prepare_run};
use super::{PrivateState, Start};
use crate::agent::{AgentInput, AgentSpec, Agents};
use crate::caller::Caller;
use crate::error::HubError;
use crate::history::saved_thread;
use crate::keys::Keys;
use crate::limits::Limits;
use crate::log::LogReader;
use crate::run::{Prepared, Recorder, replay};

pub(crate) struct Preparer {
    reader: LogReader,
    limits: Arc<Limits>,
    keys: Keys,
    agents: Agents,
    private_state: PrivateState,
}

/// What is durable of an open run, made ready to go on.
pub(super) struct Rebuilt {
    pub recorder: Recorder,
    /// The input for an agent that calls back and has not been seen to get it.
    pub undelivered: Option<AgentInput>,
}

impl Preparer {
    pub fn new(
        reader: LogReader,
        limits: Arc<Limits>,
        keys: Keys,
        agents: Agents,
        private_state: PrivateState,
    ) -> Self {
        Self { reader, limits, keys, agents, private_state }
    }

    pub(super) fn reader(&self) -> &LogReader {
        &self.reader
    }

    pub(super) fn limits(&self) -> &Limits {
        &self.limits
    }

    pub(super) fn agents(&self) -> &Agents {
        &self.agents
    }

    /// Plans `start`. This reads the thread's messages only if the start brings answers.
    pub(super) async fn plan(
        self: &Arc<Self>,
        start: Arc<Start>,
        is_busy: bool,
    ) -> Result<Box<Plan>, HubError> {
        self.read(move |preparer, store| {
            let mut thread = preparer.load_record(store, &start.caller, start.record.clone())?;
            let mut answered = Vec::new();
            let answer_ids = start.input.answer_ids();
            if !answer_ids.is_empty() {
                thread.saved = saved_thread(store, &start.thread())?;
            }
            for id in answer_ids {
                if store.is_answered(&start.thread(), &id)? {
                    answered.push(id);
                }
            }
            let is_new = thread.is_new;
            let now = Timestamp::now();
            let mut plan = plan_start(&start, thread, is_busy, &answered, &preparer.limits, now)?;
            // A new thread costs no more than the input, so its run is not worth a second read.
            if is_new && let Plan::Begin { ready, .. } = &mut plan {
                let thread =
                    preparer.load(store, &start.caller, start.record.clone(), &start.spec)?;
                *ready = Some(Box::new(prepare_run(&start, thread, &preparer.limits, now)?));
            }
            Ok(plan)
        })
        .await
    }

    /// Prepares the run of `start`, whose `status` says whether it has waited in the queue. It
    /// begins from the stored thread, or from the JSON `if_cancelled`, which is what the active run
    /// would leave.
    pub(super) async fn prepare(
        self: &Arc<Self>,
        start: Arc<Start>,
        status: RunStatus,
        if_cancelled: Option<String>,
    ) -> Result<Box<ReadyRun>, HubError> {
        self.read(move |preparer, store| {
            let record = RunRecord { status, ..start.record.clone() };
            let mut thread = preparer.load(store, &start.caller, record, &start.spec)?;
            if let Some(json) = if_cancelled {
                thread.saved = SavedThread::from_json(&json, || Ok::<_, Violation>(true))?;
            }
            prepare_run(&start, thread, &preparer.limits, Timestamp::now())
        })
        .await
    }

    /// Runs `read` on one of the reader's OS threads. The result is boxed because it is large, and
    /// passes through several futures.
    pub(super) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&Self, &dyn Store) -> Result<T, HubError> + Send + 'static,
    ) -> Result<Box<T>, HubError> {
        let preparer = self.clone();
        self.reader.read(move |store| read(&preparer, store).map(Box::new)).await
    }

    /// The thread that `run` is about to join, if `caller` may use it.
    pub(super) fn load(
        &self,
        store: &dyn Store,
        caller: &Caller,
        run: RunRecord,
        spec: &AgentSpec,
    ) -> Result<StoredThread, HubError> {
        let key = RunKey::from(&run).thread;
        let mut thread = self.load_record(store, caller, run)?;
        if !thread.is_new {
            thread.saved = saved_thread(store, &key)?;
        }
        thread.state_keys = self.private_state.visible_keys(store, &key, spec)?;
        Ok(thread)
    }

    /// The same without `saved` and `state_keys`, so that its cost does not grow with the thread.
    pub(super) fn load_record(
        &self,
        store: &dyn Store,
        caller: &Caller,
        mut run: RunRecord,
    ) -> Result<StoredThread, HubError> {
        let key = RunKey::from(&run).thread;
        let stored = store.thread(&key)?;
        let is_new = stored.is_none();
        let record = match stored {
            Some(record) => record,
            None => new_thread(store, &run)?,
        };
        if !caller.may_reach(record.user.as_deref()) {
            return Err(HubError::UnknownThread);
        }
        let agent_thread_id = self.keys.agent_thread_id(&run.tenant, &record);
        run.user = record.user;
        run.project = run.project.or(record.project);
        Ok(StoredThread {
            is_new,
            new_agent_thread_id: record.agent_thread_id.filter(|_| is_new),
            agent_thread_id: agent_thread_id.filter(|_| run.agent.is_some()),
            run,
            ..StoredThread::default()
        })
    }

    /// Rebuilds an open run from the store. It gives `None`, and logs why, if the run is damaged.
    pub(super) async fn rebuild(
        self: &Arc<Self>,
        record: &RunRecord,
        spec: &Arc<AgentSpec>,
    ) -> Result<Option<Rebuilt>, HubError> {
        let record = record.clone();
        let spec = spec.clone();
        let preparer = self.clone();
        let rebuilding = self.reader.read_long(move |store| {
            preparer.replay(store, &record, &spec).map_err(|error| match error {
                HubError::Unavailable(_) => error,
                _ => StoreError::new(format!("run {} cannot be recovered: {error:?}", record.id))
                    .into(),
            })
        });
        match rebuilding.await {
            Ok(rebuilt) => Ok(Some(rebuilt)),
            Err(HubError::Store(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn replay(
        &self,
        store: &dyn Store,
        record: &RunRecord,
        spec: &AgentSpec,
    ) -> Result<Rebuilt, HubError> {
        let key = RunKey::from(record);
        let thread = self.load(store, &Caller::tenant(&*record.tenant), record.clone(), spec)?;
        let parse =
            |json: String| RunInput::parse(json.as_bytes(), "", &runbus_protocol::Limits::LOOSEST);
        let mut input = store.attachment(&key, Attachment::Input)?.map(parse).transpose()?;
        let mut starter = Starter::default();
        starter.agent.clone_from(&record.agent);
        starter.state_keys = thread.state_keys;
        let begun = match &mut input {
            Some(input) => thread.saved.begin(input, &starter)?,
            None => thread.saved.begin_published(),
        };
        let mut settings = spec.pipeline_settings(record, &self.limits);
        settings.agent_thread_id = thread.agent_thread_id;
        let mut prepared = Prepared::new(begun, settings, record);
        replay(store, record, &mut prepared.pipeline)?;

        let is_undelivered = record.calls_back
            && record.next_offset == 0
            && store.attachment(&key, Attachment::Handover)?.is_none();
        let for_agent = |input| AgentInput::new(&prepared, input, owner_of(record), Vec::new());
        let undelivered = input.filter(|_| is_undelivered).map(for_agent);
        Ok(Rebuilt {
            recorder: Recorder::new(prepared, record, self.limits.max_findings),
            undelivered,
        })
    }
}

/// The record of a new thread, made from its `first` run.
///
/// Agents keep memory by thread id. In the tenant `default` they are given the client's own id,
/// unless the thread is a user's or a deleted thread had that id. Then it gets an id that nobody
/// can choose.
fn new_thread(store: &dyn Store, first: &RunRecord) -> Result<ThreadRecord, StoreError> {
    let needs_own_id = first.tenant == DEFAULT_TENANT
        && (first.user.is_some() || store.is_retired(&RunKey::from(first).thread)?);
    Ok(ThreadRecord {
        thread_id: first.thread_id.clone(),
        user: first.user.clone(),
        created_at: first.created_at,
        agent_thread_id: needs_own_id.then(|| Uuid::new_v4().to_string()),
        ..ThreadRecord::default()
    })
}
