//! Continuing a stored thread with a run's input: who may use it, its answers, and its history.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use runbus_protocol::types::Role;
use runbus_protocol::{
    Continuation, History, Pipeline, RunInput, SavedThread, Settings, Starter, Transcript,
};
use uuid::Uuid;

use super::Hub;
use crate::agent::AgentSpec;
use crate::caller::Caller;
use crate::core::Core;
use crate::error::HubError;
use runbus_store::{MAX_DOCUMENT_BYTES, RunKey, Store, StoreError, ThreadKey};
use runbus_store::{RunRecord, RunStatus, ThreadRecord};

/// The thread that a run is about to be added to.
#[derive(Clone)]
pub(super) struct Adopted {
    pub record: ThreadRecord,
    pub is_new: bool,
}

/// A run that is ready for its agent.
pub(crate) struct Prepared {
    pub pipeline: Pipeline,
    pub continuation: Continuation,
}

impl Prepared {
    /// For `run`, which has begun as [`SavedThread::begin`] says.
    pub fn new(
        (baseline, continuation): (Transcript, Continuation),
        mut settings: Settings,
        run: &RunRecord,
    ) -> Self {
        continuation.configure(&mut settings);
        Self { pipeline: Pipeline::new(settings, baseline, &run.id.to_string()), continuation }
    }
}

impl Adopted {
    /// For [`NewRun::agent_thread_id`](runbus_store::NewRun::agent_thread_id).
    pub fn new_agent_thread_id(&self) -> Option<String> {
        self.record.agent_thread_id.clone().filter(|_| self.is_new)
    }
}

impl Hub {
    /// Gives `run` its thread's owner and project, if the caller may use that thread. The caller
    /// holds the thread's turn.
    pub(super) async fn adopt_thread(&self, run: &mut RunRecord) -> Result<Adopted, HubError> {
        let first = run.clone();
        let find = move |store: &dyn Store| match store.thread(&RunKey::from(&first).thread)? {
            Some(record) => Ok::<_, StoreError>(Adopted { record, is_new: false }),
            None => Ok(Adopted { record: new_thread(store, &first)?, is_new: true }),
        };
        let thread = self.core().read(find).await?;
        if !self.caller.may_reach(thread.record.user.as_deref()) {
            return Err(HubError::UnknownThread);
        }
        run.user.clone_from(&thread.record.user);
        run.project = run.project.take().or_else(|| thread.record.project.clone());
        Ok(thread)
    }

    /// Fails if `input` has an answer that must not reach the agent. Gives the ids that its answers take.
    pub(super) async fn check_answers(
        &self,
        run: &RunRecord,
        spec: &AgentSpec,
        input: &RunInput,
    ) -> Result<Vec<String>, HubError> {
        if input.answer_ids().is_empty() {
            return Ok(Vec::new());
        }
        let (core, thread) = (self.core().clone(), RunKey::from(run).thread);
        let (input, starter) = (input.clone(), self.starter(run, spec));
        let check = move |store: &dyn Store| {
            let saved = core.saved_thread(store, &thread)?;
            let answers = saved.answers_in(&input)?;
            check_unanswered(store, &thread, &answers)?;
            saved.check_answers::<HubError>(&input, &starter, Timestamp::now())?;
            Ok::<_, HubError>(answers)
        };
        self.core().read(check).await
    }

    pub(super) fn starter(&self, run: &RunRecord, spec: &AgentSpec) -> Starter {
        let mut starter = Starter::default();
        starter.agent.clone_from(&run.agent);
        starter.is_end_user = self.is_end_user();
        starter.history = spec.history;
        starter
    }
}

/// Continues the thread with `input`, and gives the input that the run then begins with.
pub(super) async fn prepare(
    core: &Arc<Core>,
    run: &RunRecord,
    spec: &Arc<AgentSpec>,
    mut starter: Starter,
    thread: Adopted,
    mut input: RunInput,
) -> Result<(Prepared, RunInput), HubError> {
    let (shared, run, spec) = (core.clone(), run.clone(), spec.clone());
    let prepare = move |store: &dyn Store| {
        let key = RunKey::from(&run).thread;
        let saved = if thread.is_new {
            SavedThread::default()
        } else {
            shared.saved_thread(store, &key)?
        };
        // The runs that this one has superseded, or waited for, may have changed the questions.
        saved.check_answers::<HubError>(&input, &starter, Timestamp::now())?;
        if run.status == RunStatus::Queued {
            drop_partial_answers(&mut input, &saved)?;
            if starter.history == History::Replace {
                starter.history = History::Merge;
            }
        }
        starter.state_keys = shared.state_keys(store, &key, Some(&spec))?;
        let mut settings = shared.settings(&run, Some(&spec));
        settings.agent_thread_id = shared.agent_thread_id(&run.tenant, &thread.record);
        let prepared = Prepared::new(saved.begin(&mut input, &starter)?, settings, &run);
        let size = prepared.pipeline.conversation().check_size();
        size.map_err(|violation| HubError::TooLarge(violation.message))?;
        if input.size() > MAX_DOCUMENT_BYTES {
            return Err(HubError::TooLarge("the thread is too large to be stored".into()));
        }
        Ok((prepared, input))
    };
    core.read(prepare).await
}

/// The thread that `first` begins.
///
/// Agents keep memory by thread id. In the tenant `default` they are given the client's own id, unless
/// the thread is a user's or a deleted thread had that id. Then it gets one that nobody can choose.
fn new_thread(store: &dyn Store, first: &RunRecord) -> Result<ThreadRecord, StoreError> {
    let needs_own_id = first.tenant == Caller::DEFAULT_TENANT
        && (first.user.is_some() || store.is_retired(&RunKey::from(first).thread)?);
    Ok(ThreadRecord {
        thread_id: first.thread_id.clone(),
        user: first.user.clone(),
        created_at: first.created_at,
        agent_thread_id: needs_own_id.then(|| Uuid::new_v4().to_string()),
        ..ThreadRecord::default()
    })
}

pub(super) fn check_unanswered(
    store: &dyn Store,
    thread: &ThreadKey,
    answers: &[String],
) -> Result<(), HubError> {
    for id in answers {
        if store.is_answered(thread, id)? {
            return Err(HubError::AlreadyAnswered(id.clone()));
        }
    }
    Ok(())
}

/// A queued client saw only part of the answer before, and must not put that in its place.
fn drop_partial_answers(input: &mut RunInput, saved: &SavedThread) -> Result<(), HubError> {
    let answers = saved.messages().iter().filter(|held| held.role != Role::User);
    let answers: HashSet<&str> = answers.map(|held| &*held.id).collect();
    let mut sent = input.to_typed()?.messages;
    sent.retain(|message| !answers.contains(&*message.id));
    input.set("messages", &sent);
    Ok(())
}
