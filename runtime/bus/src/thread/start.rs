//! How a thread's actor starts a run. It plans the start and has it admitted. Only if the input
//! also fits the thread does it cancel the runs that the new one supersedes, and create that run.

use std::sync::Arc;
use std::time::Duration;

use actix::ArbiterHandle;
use runbus_protocol::Ending;
use runbus_store::{Attachment, NewRun, RunRecord, RunSelector, RunStatus, Write};
use uuid::Uuid;

use super::busy_thread::BusyThread;
use super::plan::{Plan, Planned, ReadyRun};
use super::{LiveRun, Start, ThreadError, Threads};
use crate::agent::AgentSpec;
use crate::caller::Caller;
use crate::error::HubError;
use crate::log::{Abandoned, FeedCursor, Uncommitted};
use crate::memory::{COPIES_AT_WORK, Reservation};
use crate::run::{Beginning, NewActor, Prepared, Recorder, RunHandle, end_all, failure};
use crate::supervisor::RunPermit;

pub(crate) enum Started {
    /// A new run on this node. The cursor was opened before its agent began, so the feed has every
    /// frame.
    Here(FeedCursor),
    /// A run that must be looked up, because it is a repeat or on another node, and where its
    /// viewer begins.
    Existing { id: Uuid, after: u64 },
}

/// A run that a publisher wants created.
pub(super) struct NewPublished {
    pub caller: Caller,
    pub record: RunRecord,
    /// Where to put the run's actor, if not on one of the hub's own OS threads.
    pub arbiter: Option<ArbiterHandle>,
}

/// The right to create a run.
struct Admitted {
    permit: RunPermit,
    epoch: u64,
    /// The size of the input that is kept for the run's agent.
    input_bytes: usize,
}

impl BusyThread {
    pub async fn start(&mut self, start: Arc<Start>) -> Result<Started, ThreadError> {
        let epoch = self.claim().await?;
        if let Some(id) = self.earlier_attempt(&start).await? {
            return Ok(Started::Existing { id, after: start.resume_after.unwrap_or(0) });
        }
        let busy = self.busy_runs(&start.caller).await?;
        let Threads { launcher, preparer, .. } = &*self.threads;
        let input_bytes = start.input.size();

        let planned = match *self.plan(&start, &busy).await? {
            Plan::Begin(planned) => planned,
            Plan::Enqueue(queued) => {
                let _memory = self.room_to_start(input_bytes).await?;
                launcher.check_agent_is_present(&start)?;
                let permit =
                    launcher.admit(&queued.run.record, &start.spec, &[], busy.len()).await?;
                let admitted = Admitted { permit, epoch, input_bytes };
                for earlier in &busy {
                    earlier.log().note_later_run();
                }
                let arbiter = start.arbiter.as_ref();
                let run = self
                    .create(queued.run, queued.prepared, &start.spec, admitted, arbiter)
                    .await?;
                self.queue.push_back((run.clone(), start));
                return Ok(Started::Here(run.feed().cursor(0)));
            }
        };
        let _memory = self.room_to_start(planned.bytes).await?;
        let agent = launcher.choose_agent(&start, &busy)?;
        let (permit, mut ready) = self.admit_and_prepare(&start, &planned, &busy).await?;
        if !busy.is_empty() {
            end_all(&busy, &Ending::Cancelled).await?;
            // The cancelled run may have said more since the new one was prepared.
            ready =
                preparer.prepare(start.clone(), RunStatus::Running, None, planned.bytes).await?;
        }
        let ReadyRun { run, prepared, agent_input } = *ready;
        let admitted = Admitted { permit, epoch, input_bytes };
        let arbiter = start.arbiter.as_ref();
        let run = self.create(run, prepared, &start.spec, admitted, arbiter).await?;
        let cursor = run.feed().cursor(0);
        launcher.start_agent(&run, agent, agent_input, &start.spec, arbiter);
        Ok(Started::Here(cursor))
    }

    /// Frees the thread so that `start` can be made on another node. A run cannot wait in the queue
    /// of a node that cannot serve it, so the start's agent must either supersede or reject.
    pub async fn free(&mut self, start: Arc<Start>) -> Result<(), ThreadError> {
        self.claim().await?;
        let busy = self.busy_runs(&start.caller).await?;
        if !busy.is_empty()
            && let Plan::Begin(planned) = *self.threads.preparer.plan(start.clone(), true).await?
        {
            let _memory = self.room_to_start(planned.bytes).await?;
            // The cluster's slot for this run is given back when the thread is released.
            match self.admit_and_prepare(&start, &planned, &busy).await {
                // A draining node admits nothing. The run will have the place of those it cancels.
                Err(ThreadError::Refused(HubError::ShuttingDown)) => {
                    self.threads.launcher.tenants().get(&self.key.tenant).check_storage()?;
                    self.prepare_over(&start, planned.bytes, &busy).await?;
                }
                admitted => drop(admitted?),
            }
            end_all(&busy, &Ending::Cancelled).await?;
        }
        Ok(())
    }

    /// Creates a run that has no agent. It supersedes another such run, and never an agent's.
    pub async fn create_published(&mut self, new: NewPublished) -> Result<Uuid, ThreadError> {
        let epoch = self.claim().await?;
        let preparer = &self.threads.preparer;
        let caller = new.caller.clone();
        let loading = preparer.read(&self.key.tenant, 0, move |preparer, store| {
            preparer.load_record(store, &caller, new.record)
        });
        let thread = loading.await?;
        if !thread.is_new
            && let Some(found) =
                self.threads.find_run(&new.caller, &self.key, &thread.run.run_id).await?
        {
            return Ok(found.key().id);
        }
        let busy = self.busy_runs(&new.caller).await?;
        if busy.iter().any(|run| run.info().agent.is_some()) {
            return Err(HubError::ThreadBusy.into());
        }
        let spec = preparer.agents().published();
        let _memory = self.room_to_start(thread.bytes).await?;
        let permit = self.threads.launcher.admit(&thread.run, spec, &busy, 0).await?;
        end_all(&busy, &Ending::Cancelled).await?;
        let (run, prepared) =
            *preparer.prepare_published(new.caller, thread.run, thread.bytes).await?;
        let admitted = Admitted { permit, epoch, input_bytes: 0 };
        Ok(self.create(run, prepared, spec, admitted, new.arbiter.as_ref()).await?.key().id)
    }

    async fn plan(&self, start: &Arc<Start>, busy: &[RunHandle]) -> Result<Box<Plan>, HubError> {
        let preparer = &self.threads.preparer;
        if self.may_use_memory(busy, start.input.size())
            && let Some(plan) = preparer.plan_from_memory(start)
        {
            return plan.map(Box::new);
        }
        preparer.plan(start.clone(), !busy.is_empty()).await
    }

    /// A recent thread is worked on by this actor's own OS thread, so the work must be light.
    fn may_use_memory(&self, busy: &[RunHandle], bytes: usize) -> bool {
        busy.is_empty() && !self.threads.launcher.tenants().get(&self.key.tenant).is_heavy(bytes)
    }

    /// Takes `run` out of the queue, or ends it if it can no longer begin.
    pub async fn begin_queued(&self, run: &RunHandle, start: Arc<Start>) {
        let launcher = &self.threads.launcher;
        // The runs ahead of it may have spent the budget.
        if let Err(error) = launcher.budgets().check(&self.key.tenant, run.log().user()).await {
            return run.end(failure(error.code(), &error.to_string()));
        }
        let bytes = start.input.weight();
        let ready =
            self.threads.preparer.prepare(start.clone(), RunStatus::Queued, None, bytes).await;
        match ready.and_then(|ready| Ok((ready, launcher.choose_agent(&start, &[])?))) {
            // The run was cancelled while it was being prepared.
            _ if run.queue().is_closed() => {}
            Ok((ready, agent)) => {
                let NewRun { input, opening, tree, .. } = ready.run;
                run.begin(ready.prepared, Beginning { input, opening, tree });
                launcher.start_agent(run, agent, ready.agent_input, &start.spec, None);
            }
            Err(error) => run.end(failure(error.code(), &error.to_string())),
        }
    }

    /// The run that the same request has started. One that has ended counts only for a client that
    /// resumes.
    async fn earlier_attempt(&self, start: &Start) -> Result<Option<Uuid>, HubError> {
        let Some(fingerprint) = start.record.fingerprint else { return Ok(None) };
        for run in self.threads.registry.on_thread(&self.key) {
            if run.info().fingerprint == Some(fingerprint) && !run.has_terminal_event() {
                return Ok(Some(run.key().id));
            }
        }
        if start.resume_after.is_none() {
            return Ok(None);
        }
        let thread = self.key.clone();
        let reading = self.threads.reader.read(move |store| {
            let Some(run) = store.run(&thread, RunSelector::Fingerprint(fingerprint))? else {
                return Ok(None);
            };
            // A large input is stored after its run. If the hub failed between the two, that start
            // was never answered, and the thread lacks its messages.
            let input = store.attachment(&(&run).into(), Attachment::Input)?;
            Ok::<_, HubError>(input.map(|_| run.id))
        });
        reading.await
    }

    /// The thread's active and queued runs. One that has had its terminal event is closed first.
    pub async fn busy_runs(&self, caller: &Caller) -> Result<Vec<RunHandle>, ThreadError> {
        let live = self.threads.registry.on_thread(&self.key);
        if !live.iter().all(|run| caller.may_reach(run.info().user.as_deref())) {
            return Err(HubError::UnknownThread.into());
        }
        let (ended, busy): (Vec<_>, _) = live.into_iter().partition(RunHandle::has_terminal_event);
        end_all(&ended, &Ending::Complete).await?;
        Ok(busy)
    }

    /// Waits for the memory to prepare a run from this many `bytes`, and to commit it.
    async fn room_to_start(&self, bytes: usize) -> Result<Reservation, HubError> {
        let tenant = self.threads.launcher.tenants().get(&self.key.tenant);
        tenant.memory().reserve(COPIES_AT_WORK * bytes.max(1)).await
    }

    /// Makes the checks that follow the plan, and cancels nothing.
    async fn admit_and_prepare(
        &self,
        start: &Arc<Start>,
        Planned { record, bytes }: &Planned,
        busy: &[RunHandle],
    ) -> Result<(RunPermit, Box<ReadyRun>), ThreadError> {
        let launcher = &self.threads.launcher;
        let (permit, limits) = launcher.admit_on_node(record, &start.spec, busy, 0).await?;
        let ready = self.prepare_over(start, *bytes, busy).await?;
        launcher.take_slot(record, limits, busy).await?;
        Ok((permit, ready))
    }

    /// Prepares the run from the thread as the `busy` runs would leave it.
    async fn prepare_over(
        &self,
        start: &Arc<Start>,
        bytes: usize,
        busy: &[RunHandle],
    ) -> Result<Box<ReadyRun>, ThreadError> {
        if self.may_use_memory(busy, bytes)
            && let Some(ready) = self.threads.preparer.prepare_from_memory(start, bytes)
        {
            return Ok(ready?);
        }
        let if_cancelled = match busy.first() {
            Some(active) => active.thread_if_cancelled().await?,
            None => None,
        };
        Ok(self
            .threads
            .preparer
            .prepare(start.clone(), RunStatus::Running, if_cancelled, bytes)
            .await?)
    }

    /// Starts the run's actor, and returns once the run is durable.
    async fn create(
        &self,
        mut new: NewRun,
        prepared: Prepared,
        spec: &Arc<AgentSpec>,
        admitted: Admitted,
        arbiter: Option<&ArbiterHandle>,
    ) -> Result<RunHandle, HubError> {
        let Admitted { permit, epoch, input_bytes } = admitted;
        let limits = self.threads.preparer.limits();
        let actor = NewActor {
            recorder: Recorder::new(prepared, &new.record, limits.max_findings),
            timeouts: spec.timeouts(limits, Duration::ZERO),
            epoch,
            input_bytes,
            permit: Box::new(permit),
            on_crash: self.actor.clone().recipient(),
        };
        let beginning = Beginning::take_if_large(&mut new);
        let run = self.threads.launcher.runs().spawn_new(&new, actor, arbiter);
        // These are queued before anyone can find the run, so that no append can come ahead of them.
        let writer = &self.threads.writer;
        let at = new.record.created_at;
        let durable = writer.write(&self.key.tenant, Write::CreateRun(new.into()), Some(epoch));
        let begun = beginning.map(|beginning| {
            let mut first_append = Box::new(Uncommitted { at, ..Uncommitted::default() });
            beginning.add_to(&mut first_append);
            writer.append_and_wait(run.log(), first_append)
        });
        self.threads.registry.add(LiveRun { handle: run.clone(), spec: spec.clone() });
        durable.await.inspect_err(|error| run.abandon(Abandoned::Failed(error.clone().into())))?;
        if let Some(begun) = begun
            && !begun.await
        {
            return Err(HubError::unavailable("the run's input could not be stored"));
        }
        Ok(run)
    }
}
