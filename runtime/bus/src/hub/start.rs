//! Starting a run: joining a repeat, clearing the thread, admission, and the first commit.
//!
//! Starts on one thread take turns, and each goes to its end even if its request is dropped.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use runbus_protocol::{Continuation, Ending, History, Message, RunAgentInput, RunInput};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Hub;
use super::prepare::{Adopted, Prepared, prepare};
use crate::admission::Leaving;
use crate::agent::{Agent, AgentSpec, OnBusyThread};
use crate::caller::Caller;
use crate::core::Core;
use crate::error::{HubError, Quota};
use crate::run::{Begin, Recorder, Run, RunActor, failure};
use crate::subscription::Subscription;
use crate::supervisor::{Admit, Slot};
use runbus_store::cluster::SlotRequest;
use runbus_store::{NewRun, RunKey, RunSelector, ThreadKey, Write};
use runbus_store::{RunRecord, RunStatus};

/// Runs that may wait on one thread. Each holds its input meanwhile.
const MAX_QUEUED_RUNS: usize = 100;

/// What a run is asked to do. Make one from a message's text, a [`RunAgentInput`], or JSON.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct RunRequest {
    pub(super) body: bytes::Bytes,
    /// The project to put the thread in.
    pub project: Option<String>,
    /// Values for the agent's [`AgentSpec::forward_headers`].
    pub headers: Vec<(String, String)>,
    /// The last event that the client saw. If it has made this request before, it rejoins that run.
    pub resume_after: Option<u64>,
    /// What its messages are, if not what the agent's [`AgentSpec::history`] says.
    pub history: Option<History>,
}

/// A run that is durable, with a subscription from its first event.
#[derive(Debug)]
#[non_exhaustive]
pub struct StartedRun {
    /// The hub's id for the run.
    pub id: Uuid,
    /// The thread, which may have been made up.
    pub thread_id: String,
    /// The input, completed, as the client would hold it.
    pub input: RunInput,
    /// Its events. Dropping this does not stop the run.
    pub subscription: Subscription,
}

impl RunRequest {
    /// A `RunAgentInput` as a client sent it. What may be left out is filled in.
    pub fn from_json(body: impl Into<bytes::Bytes>) -> Self {
        Self { body: body.into(), ..Self::default() }
    }
}

impl From<RunAgentInput> for RunRequest {
    fn from(input: RunAgentInput) -> Self {
        Self::from_json(serde_json::json!(input).to_string())
    }
}

impl From<&str> for RunRequest {
    /// One user message, on a new thread.
    fn from(text: &str) -> Self {
        RunAgentInput::new("", "", [Message::user("", text)]).into()
    }
}

/// A request that has been read, on its way to becoming a run.
struct Start {
    hub: Hub,
    agent: Arc<str>,
    spec: Arc<AgentSpec>,
    record: RunRecord,
    input: RunInput,
    headers: Vec<(String, String)>,
}

/// What a [`Start`] has been given once it has passed every check.
struct Admitted {
    slot: Slot,
    term: u64,
    thread: Adopted,
    /// The ids that its answers take.
    answers: Vec<String>,
    /// `None` while runs are `ahead` of it.
    agent: Option<Arc<dyn Agent>>,
    ahead: Vec<Arc<Run>>,
}

impl Hub {
    /// Starts a run of `agent`. The same request again joins that run while it is live.
    pub async fn start_run(
        &self,
        agent: &str,
        request: impl Into<RunRequest>,
    ) -> Result<StartedRun, HubError> {
        self.start_run_of(agent, self.agent(agent)?, request).await
    }

    /// As [`Self::start_run`], for an agent that need not be one of the hub's. `agent` goes in the record.
    pub async fn start_run_of(
        &self,
        agent: &str,
        spec: Arc<AgentSpec>,
        request: impl Into<RunRequest>,
    ) -> Result<StartedRun, HubError> {
        let (request, id) = (request.into(), Uuid::now_v7());
        match self.core().store.cluster() {
            Some(cluster) => {
                Box::pin(self.start_in_cluster(cluster, agent, spec, request, id)).await
            }
            None => self.start_here(agent, spec, request, id).await,
        }
    }

    /// The input of the run `id`, completed.
    pub(super) fn read_input(&self, request: &RunRequest, id: Uuid) -> Result<RunInput, HubError> {
        let input = RunInput::parse(&request.body, &id.to_string(), &self.limits().of_stream())?;
        self.check_id("a thread id", &input.thread_id()).map(|()| input)
    }

    pub(super) async fn start_here(
        &self,
        agent: &str,
        mut spec: Arc<AgentSpec>,
        request: RunRequest,
        id: Uuid,
    ) -> Result<StartedRun, HubError> {
        let input = self.read_input(&request, id)?;
        let RunRequest { body, project, headers, resume_after, history } = request;
        if let Some(history) = history {
            Arc::make_mut(&mut spec).history = history;
        }
        let asker = serde_json::json!([agent, self.caller.user]).to_string();
        let record = RunRecord {
            agent: Some(agent.to_owned()),
            calls_back: spec.agent.calls_back().is_some(),
            fingerprint: Some(xxh3_64_with_seed(&body, xxh3_64_with_seed(asker.as_bytes(), 0))),
            ..self.new_record(id, &input.thread_id(), &input.run_id(), project)?
        };
        let thread_id = record.thread_id.clone();
        let subscription = self.new_subscription(&self.thread_key(&thread_id)).await?;
        let start = Start {
            hub: self.clone(),
            agent: agent.into(),
            spec,
            record,
            input: input.clone(),
            headers,
        };
        let starting =
            self.core().starts.track_future(start.join_or_launch(subscription, resume_after));
        let (id, subscription) = self.core().detached(starting).await?;
        Ok(StartedRun { id, thread_id, input, subscription })
    }

    pub(super) fn new_record(
        &self,
        id: Uuid,
        thread_id: &str,
        run_id: &str,
        project: Option<String>,
    ) -> Result<RunRecord, HubError> {
        self.check_id("a thread id", thread_id)?;
        self.check_id("a run id", run_id)?;
        project.as_deref().map_or(Ok(()), |project| self.check_id("a project's name", project))?;
        self.caller.user.as_deref().map_or(Ok(()), |user| self.check_id("a user's name", user))?;
        Ok(RunRecord {
            id,
            tenant: self.caller.tenant.to_string(),
            thread_id: thread_id.to_owned(),
            run_id: run_id.to_owned(),
            user: self.caller.user.as_deref().map(str::to_owned),
            project,
            created_at: Timestamp::now(),
            ..RunRecord::default()
        })
    }

    /// Gets a slot, and only then cancels the runs that the new one supersedes.
    pub(super) async fn admit(
        &self,
        run: &RunRecord,
        agent_ceiling: Option<usize>,
        superseded: &[Arc<Run>],
    ) -> Result<Slot, HubError> {
        let (core, agent) = (self.core(), run.agent.as_deref());
        let of_agent = superseded.iter().filter(|run| run.agent.as_deref() == agent).count();
        let leaving = Leaving { all: superseded.len(), of_agent };
        let admit = Admit { claim: run.into(), agent_ceiling, leaving };
        let slot = core.supervisor.send(admit).await.map_err(|_| HubError::ShuttingDown)??;
        if let Some(cluster) = core.store.cluster() {
            let request = SlotRequest {
                run: &run.into(),
                agent,
                user: run.user.as_deref(),
                superseded: superseded.iter().map(|run| run.key.id).collect(),
                of_tenant: core.tenants.get(&run.tenant).limits().max_concurrent_runs,
                of_agent: agent_ceiling,
                of_hub: self.limits().max_concurrent_runs,
                has_tenants: core.tenants.are_several(),
            };
            if let Some((quota, limit)) = cluster.take_slot(&request).await? {
                return Err(HubError::over(quota.into(), limit));
            }
        }
        end_all(superseded, &Ending::Cancelled).await?;
        Ok(slot)
    }

    /// The thread's active and queued runs, once any that was only lingering has been closed.
    pub(super) async fn busy_runs(&self, thread: &ThreadKey) -> Result<Vec<Arc<Run>>, HubError> {
        let (settled, busy): (Vec<_>, Vec<_>) = self
            .core()
            .registry
            .on_thread(thread)
            .into_iter()
            .partition(|run| run.has_terminal_event());
        end_all(&settled, &Ending::Complete).await?;
        Ok(busy)
    }
}

impl Start {
    async fn join_or_launch(
        mut self,
        subscription: Subscription,
        resume_after: Option<u64>,
    ) -> Result<(Uuid, Subscription), HubError> {
        let (hub, key) = (self.hub.clone(), RunKey::from(&self.record));
        let turn = hub.core().turn_to_start(&key.thread).await?;
        let thread = hub.adopt_thread(&mut self.record).await?;
        if let Some(id) = self.earlier_attempt(&key.thread, resume_after.is_some()).await? {
            return Ok((
                id,
                hub.attach(subscription, &key.thread, &id.to_string(), resume_after.unwrap_or(0))
                    .await?,
            ));
        }

        let busy = hub.busy_runs(&key.thread).await?;
        let answers = hub.check_answers(&self.record, &self.spec, &self.input).await?;
        let (superseded, ahead) = match self.spec.on_busy_thread {
            OnBusyThread::Reject if !busy.is_empty() => return Err(HubError::ThreadBusy),
            OnBusyThread::Enqueue if busy.len() > MAX_QUEUED_RUNS => {
                return Err(HubError::over(Quota::QueuedRuns, MAX_QUEUED_RUNS));
            }
            OnBusyThread::Enqueue => (Vec::new(), busy),
            _ => (busy, Vec::new()),
        };
        if self.spec.is_worker {
            hub.core().check_open()?;
            hub.core().workers.check_present(&self.agent, &key.thread.tenant)?;
        }
        let agent =
            ahead.is_empty().then(|| agent_for(hub.core(), &self.record, &self.spec, &superseded));
        let agent = agent.transpose()?;
        let slot = hub.admit(&self.record, self.spec.max_concurrent_runs, &superseded).await?;
        let admitted = Admitted { slot, term: turn.term, thread, answers, agent, ahead };
        Ok((key.id, self.launch(admitted, subscription).await?))
    }

    async fn earlier_attempt(
        &self,
        thread: &ThreadKey,
        may_have_ended: bool,
    ) -> Result<Option<Uuid>, HubError> {
        let (core, fingerprint) = (self.hub.core(), self.record.fingerprint);
        let live = core
            .registry
            .on_thread(thread)
            .into_iter()
            .find(|run| run.fingerprint == fingerprint && !run.has_terminal_event());
        let (None, Some(fingerprint), true) = (&live, fingerprint, may_have_ended) else {
            return Ok(live.map(|run| run.key.id));
        };
        let thread = thread.clone();
        Ok(core
            .read(move |store| store.run(&thread, RunSelector::Fingerprint(fingerprint)))
            .await?
            .map(|run| run.id))
    }

    /// Makes the run durable, and starts its agent, or else waits until the runs ahead have ended.
    async fn launch(
        self,
        admitted: Admitted,
        subscription: Subscription,
    ) -> Result<Subscription, HubError> {
        let Self { hub, spec, mut record, mut input, headers, .. } = self;
        let Admitted { slot, term, thread, answers, agent, ahead } = admitted;
        let core = hub.core().clone();
        let starter = hub.starter(&record, &spec);
        let prepared;
        if ahead.is_empty() {
            (prepared, input) =
                prepare(&core, &record, &spec, starter.clone(), thread.clone(), input).await?;
        } else {
            record.status = RunStatus::Queued;
            let pipeline = core.blank_pipeline(&record, Some(&spec));
            prepared = Prepared { pipeline, continuation: Continuation::unbegun(answers) };
        }
        let new = NewRun {
            record: record.clone(),
            input: Some(input.to_json()),
            answers: prepared.continuation.answers().to_vec(),
            agent_thread_id: thread.new_agent_thread_id(),
        };
        let arbiter = core.run_threads.next();
        let run = create(&core, arbiter, new, Some(spec.clone()), prepared, slot, term).await?;
        let subscription = subscription.following(&run, 0);

        let caller = Caller { user: record.user.as_deref().map(Into::into), ..hub.caller.clone() };
        if let Some(agent) = agent {
            run.tell(Begin { agent, prepared: None, input, caller, headers });
            return Ok(subscription);
        }
        tokio::spawn(async move {
            let waiting = async {
                for earlier in ahead {
                    let _ = earlier.feed.closed().await;
                }
            };
            if run.stopped.run_until_cancelled(waiting).await.is_none() {
                return;
            }
            let ready = prepare(&core, &record, &spec, starter, thread, input).await;
            match ready.and_then(|ready| Ok((ready, agent_for(&core, &record, &spec, &[])?))) {
                Ok(((prepared, input), agent)) => {
                    let prepared = Some(Box::new(prepared));
                    run.tell(Begin { agent, prepared, input, caller, headers })
                }
                Err(error) => run.end(failure(error.code(), &error.to_string())),
            }
        });
        Ok(subscription)
    }
}

/// Who serves the run: its agent, or one of that agent's workers.
fn agent_for(
    core: &Core,
    record: &RunRecord,
    spec: &AgentSpec,
    superseded: &[Arc<Run>],
) -> Result<Arc<dyn Agent>, HubError> {
    match record.agent.as_deref().filter(|_| spec.is_worker) {
        Some(agent) => Ok(Arc::new(core.workers.assign(agent, &record.into(), superseded)?)),
        None => Ok(spec.agent.clone()),
    }
}

/// Starts a run's actor and makes the run durable. The caller holds the thread's turn, from `term`.
pub(super) async fn create(
    core: &Arc<Core>,
    arbiter: &actix::ArbiterHandle,
    new: NewRun,
    spec: Option<Arc<AgentSpec>>,
    prepared: Prepared,
    slot: Slot,
    term: u64,
) -> Result<Arc<Run>, HubError> {
    let (run, drain) = Run::new(core, &new.record, spec, term);
    let recorder = Recorder::new(prepared, &new.record, core.limits.max_findings);
    run.tenant
        .stored_bytes
        .fetch_add(new.input.as_ref().map_or(0, |input| input.len() as u64), Relaxed);
    core.metrics.run_started(&run.key, new.record.agent.as_deref());
    RunActor::spawn(core, arbiter, &run, drain, recorder, Some(slot));
    // Queued before anyone can find the run, so that no append can come ahead of it.
    let durable = core.writer.write(Write::CreateRun(Box::new(new)), Some(term));
    core.registry.add(&run);
    if durable.await.is_err() {
        core.registry.remove(&run);
        run.feed.abandon(core.unavailable());
        run.tell(crate::run::Detach);
        return Err(core.unavailable());
    }
    Ok(run)
}

/// Ends each of `runs`, and waits until their logs are closed.
pub(super) async fn end_all(runs: &[Arc<Run>], ending: &Ending) -> Result<(), HubError> {
    // Newest first, so that no queued run begins because the one ahead of it has ended.
    runs.iter().rev().for_each(|run| run.end(ending.clone()));
    futures::future::try_join_all(runs.iter().map(|run| run.feed.closed())).await.map(drop)
}
