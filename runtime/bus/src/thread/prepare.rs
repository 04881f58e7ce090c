//! Reads a thread from the store, and makes from it what a run begins with.
//!
//! Threads can be large, so all of this happens on the reader's OS threads and never on an actor's.
//! `from_memory` has the way of a small thread that needs no read.

use std::sync::Arc;

use jiff::Timestamp;
use runbus_protocol::pieces::Packer;
use runbus_protocol::{
    History, RunInput, SavedThread, Starter, StoredThread, ThreadRows, TreeChange,
};
use runbus_store::{
    Attachment, DEFAULT_TENANT, InStore, NewRun, RunKey, RunRecord, RunStatus, Store, StoreError,
    ThreadKey, ThreadRecord,
};
use uuid::Uuid;

use super::plan::{
    Plan, ReadyRun, ThreadOfRun, agent_branch_id, owner_of, plan_start, prepare_run,
};
use super::tombstone::check_not_deleted;
use super::{PrivateState, Start};
use crate::agent::{AgentInput, AgentSpec, Agents};
use crate::caller::Caller;
use crate::error::HubError;
use crate::keys::Keys;
use crate::limits::Limits;
use crate::log::{LogReader, LongRead, RecentThreads, ThreadSummary};
use crate::run::{Prepared, Recorder, replay};

pub(crate) struct Preparer {
    reader: LogReader,
    recent: RecentThreads,
    limits: Arc<Limits>,
    keys: Keys,
    agents: Agents,
    private_state: PrivateState,
    /// The base of the links in a run that no client has started in this process.
    public_url: Arc<str>,
}

/// What is durable of an open run, made ready to go on.
pub(super) struct Rebuilt {
    pub recorder: Recorder,
    /// Whether the run has an input. A large one is stored only after the run has been.
    pub has_input: bool,
    /// The input for an agent that calls back and has not been seen to get it.
    pub undelivered: Option<AgentInput>,
}

impl Preparer {
    pub fn new(
        reader: LogReader,
        recent: RecentThreads,
        limits: Arc<Limits>,
        keys: Keys,
        agents: Agents,
        private_state: PrivateState,
        public_url: Arc<str>,
    ) -> Self {
        Self { reader, recent, limits, keys, agents, private_state, public_url }
    }

    pub(super) fn reader(&self) -> &LogReader {
        &self.reader
    }

    pub(super) fn recent(&self) -> &RecentThreads {
        &self.recent
    }

    pub(super) fn private_state(&self) -> &PrivateState {
        &self.private_state
    }

    pub(super) fn limits(&self) -> &Limits {
        &self.limits
    }

    pub(super) fn keys(&self) -> &Keys {
        &self.keys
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
        let tenant = start.caller.tenant.clone();
        self.read(&tenant, start.input.size(), move |preparer, store| {
            let mut thread = preparer.load_record(store, &start.caller, start.record.clone())?;
            let mut answered = Vec::new();
            let answer_ids = start.input.answer_ids();
            if !answer_ids.is_empty() {
                thread.stored =
                    StoredThread::load(&InStore::new(store, &start.thread()), thread.head)?;
            }
            for id in answer_ids {
                if store.is_answered(&start.thread(), &id)? {
                    answered.push(id);
                }
            }
            let now = Timestamp::now();
            let mut plan = plan_start(&start, thread, is_busy, &answered, &preparer.limits, now)?;
            if let Plan::Enqueue(queued) = &mut plan {
                pack_queued_input(store, &start.thread(), &mut queued.run)?;
            }
            Ok(plan)
        })
        .await
    }

    /// Prepares the run of `start`, whose `status` says whether it has waited in the queue. It
    /// begins from the stored thread, or from `if_cancelled`, which is what the active run
    /// would leave. `bytes` is about how much that is.
    pub(super) async fn prepare(
        self: &Arc<Self>,
        start: Arc<Start>,
        status: RunStatus,
        if_cancelled: Option<SavedThread>,
        bytes: usize,
    ) -> Result<Box<ReadyRun>, HubError> {
        let tenant = start.caller.tenant.clone();
        self.read(&tenant, bytes, move |preparer, store| {
            let record = RunRecord { status, ..start.record.clone() };
            let mut thread = preparer.load(store, &start.caller, record, &start.spec)?;
            let key = start.thread();
            let may_be_kept = status == RunStatus::Running && if_cancelled.is_none();
            if let Some(path) = if_cancelled {
                thread.stored.assume_path(path);
            }
            if start.history == History::Auto {
                let user = thread.run.user.as_deref();
                let has_tombstone =
                    check_not_deleted(store, &key, user, &start.input, &thread.stored)?;
                thread.is_to_be_kept =
                    may_be_kept && !has_tombstone && preparer.recent.would_keep(bytes);
            }
            let Preparer { keys, limits, .. } = preparer;
            prepare_run(&start, thread, &InStore::new(store, &key), keys, limits, Timestamp::now())
        })
        .await
    }

    /// Prepares a run that has no agent and no input.
    pub(super) async fn prepare_published(
        self: &Arc<Self>,
        caller: Caller,
        record: RunRecord,
        thread_bytes: usize,
    ) -> Result<Box<(NewRun, Prepared)>, HubError> {
        let tenant = caller.tenant.clone();
        self.read(&tenant, thread_bytes, move |preparer, store| {
            let key = RunKey::from(&record).thread;
            let spec = preparer.agents.published();
            let thread = preparer.load(store, &caller, record, spec)?;
            let begun =
                thread.stored.go_on(&InStore::new(store, &key), None, &Starter::default())?;
            let mut settings = spec.pipeline_settings(&thread.run, &preparer.limits);
            settings.linker = Some(Box::new(preparer.keys.linker(&key, &preparer.public_url)));
            let prepared = Prepared::new(begun, settings, &thread.run);
            let run = NewRun {
                record: thread.run,
                agent_thread_id: thread.new_agent_thread_id,
                ..NewRun::default()
            };
            Ok((run, prepared))
        })
        .await
    }

    /// Runs `read`, which works on about this many `bytes`, on one of the reader's OS threads. The
    /// result is boxed because it is large, and passes through several futures.
    pub(super) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        tenant: &Arc<str>,
        bytes: usize,
        read: impl FnOnce(&Self, &dyn Store) -> Result<T, HubError> + Send + 'static,
    ) -> Result<Box<T>, HubError> {
        let preparer = self.clone();
        let read = move |store: &dyn Store| read(&preparer, store).map(Box::new);
        self.reader.read_for_start(tenant, bytes, read).await
    }

    /// The thread that `run` is about to join, if `caller` may use it.
    pub(super) fn load(
        &self,
        store: &dyn Store,
        caller: &Caller,
        run: RunRecord,
        spec: &AgentSpec,
    ) -> Result<ThreadOfRun, HubError> {
        let key = RunKey::from(&run).thread;
        let mut thread;
        if let Some(recent) = self.recent.take(&key) {
            thread = ThreadOfRun::of(recent.summary, caller, run)?;
            thread.stored = recent.stored;
        } else {
            thread = self.load_record(store, caller, run)?;
            if !thread.is_new {
                thread.stored = StoredThread::load(&InStore::new(store, &key), thread.head)?;
            }
        }
        thread.state_keys = self.private_state.visible_keys(store, &key, spec)?;
        Ok(thread)
    }

    /// The same without `stored` and `state_keys`, so that its cost does not grow with the thread.
    pub(super) fn load_record(
        &self,
        store: &dyn Store,
        caller: &Caller,
        run: RunRecord,
    ) -> Result<ThreadOfRun, HubError> {
        let key = RunKey::from(&run).thread;
        let stored = store.thread(&key)?;
        let is_new = stored.is_none();
        let record = match stored {
            Some(record) => record,
            None => new_thread(store, &run)?,
        };
        let summary = ThreadSummary {
            agent_thread_id: self.keys.agent_thread_id(&run.tenant, &record),
            user: record.user,
            project: record.project,
            bytes: self.limits.path_bytes(&record.position),
        };
        Ok(ThreadOfRun {
            is_new,
            head: record.position.head,
            new_agent_thread_id: record.agent_thread_id.filter(|_| is_new),
            ..ThreadOfRun::of(summary, caller, run)?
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
        let tenant = record.tenant.as_str().into();
        let rebuilding = self.reader.read_long(&tenant, LongRead::Page, move |store| {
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
        let key = RunKey::from(record).thread;
        let head = store.thread(&key)?.unwrap_or_default().position.head;
        self.replay_on(store, StoredThread::load(&InStore::new(store, &key), head)?, record, spec)
    }

    /// Rebuilds an open run on `stored`, which is its thread as the run's beginning left it.
    pub(super) fn replay_on(
        &self,
        store: &dyn Store,
        stored: StoredThread,
        record: &RunRecord,
        spec: &AgentSpec,
    ) -> Result<Rebuilt, HubError> {
        let key = RunKey::from(record);
        let thread = self.load_record(store, &Caller::tenant(&*record.tenant), record.clone())?;
        let parse =
            |json: String| RunInput::parse(json.as_bytes(), "", &runbus_protocol::Limits::LOOSEST);
        let mut input = store.document(&key, Attachment::Input)?.map(parse).transpose()?;
        let mut starter = Starter::default();
        starter.agent.clone_from(&record.agent);
        starter.state_keys = self.private_state.visible_keys(store, &key.thread, spec)?;
        let begun = stored.go_on(&InStore::new(store, &key.thread), input.as_mut(), &starter)?;
        let mut settings = spec.pipeline_settings(record, &self.limits);
        settings.linker = Some(Box::new(self.keys.linker(&key.thread, &self.public_url)));
        settings.agent_thread_id =
            agent_branch_id(&self.keys, spec, record, &begun).or(thread.agent_thread_id);
        let mut prepared = Prepared::new(begun, settings, record);
        replay(store, record, &mut prepared.pipeline)?;

        let is_undelivered = record.calls_back
            && record.next_offset == 0
            && store.attachment(&key, Attachment::Handover)?.is_none();
        let for_agent = |input| AgentInput::new(&prepared, input, owner_of(record), Vec::new());
        let has_input = input.is_some();
        let undelivered = input.filter(|_| is_undelivered).map(for_agent);
        Ok(Rebuilt {
            recorder: Recorder::new(prepared, record, self.limits.max_findings),
            has_input,
            undelivered,
        })
    }
}

/// A queued run keeps its input as it came, until it begins.
fn pack_queued_input(
    store: &dyn Store,
    thread: &ThreadKey,
    run: &mut NewRun,
) -> Result<(), StoreError> {
    let rows = InStore::new(store, thread);
    let mut packer = Packer::new(rows.key(), rows.piece_ids()?);
    run.input = run.input.as_deref().map(|input| packer.pack(input));
    run.tree = Some(TreeChange { pieces: packer.take_new(), ..TreeChange::default() });
    Ok(())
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
