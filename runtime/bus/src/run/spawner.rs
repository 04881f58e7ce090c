//! Starts run actors, and holds what they all share: the log writer, and those who are told of a
//! run's end.

use std::sync::Arc;
use std::time::Instant;

use actix::{ArbiterHandle, Recipient};
use jiff::Timestamp;
use runbus_store::{Charge, NewRun, RunRecord, RunState};

use super::active_run::ActiveRun;
use super::actor::RunActor;
use super::deadlines::Deadlines;
use super::queue::queue;
use super::{Recorder, RunCrashed, RunHandle, RunInfo, Timeouts};
use crate::log::{Budget, Feed, LogWriter, RunLog, Uncommitted};
use crate::os_threads::{ArbiterPool, Mailbox};
use crate::spans::{AgentFacts, RunSpans, Tracing};
use crate::telemetry::{EndedRun, Telemetry};
use crate::tenants::Tenants;

pub(crate) struct RunSpawner {
    arbiters: ArbiterPool,
    writer: LogWriter,
    tenants: Tenants,
    telemetry: Arc<Telemetry>,
    observer: Arc<dyn CloseObserver>,
    tracing: Option<RunTracing>,
    max_queue_bytes: u32,
}

/// What it takes to make runs' spans.
pub(crate) struct RunTracing {
    pub settings: Tracing,
    pub agents: Box<dyn DescribesAgents>,
}

pub(crate) trait DescribesAgents: Send + Sync {
    fn facts_of(&self, agent: Option<&str>) -> AgentFacts;
}

/// Something that adds to the commit which closes a run's log.
pub(crate) trait CloseObserver: Send + Sync {
    fn closing(&self, run: &RunInfo, recorder: &Recorder, uncommitted: &mut Uncommitted);
}

/// What is particular to one run's actor.
pub(crate) struct NewActor {
    pub recorder: Recorder,
    pub timeouts: Timeouts,
    pub epoch: u64,
    /// The size of the input that is kept for the run's agent.
    pub input_bytes: usize,
    /// The actor drops this at the run's terminal event.
    pub permit: Box<dyn Send>,
    pub on_crash: Recipient<RunCrashed>,
}

impl RunSpawner {
    pub fn new(
        arbiters: ArbiterPool,
        writer: LogWriter,
        tenants: Tenants,
        telemetry: Arc<Telemetry>,
        observer: Arc<dyn CloseObserver>,
        tracing: Option<RunTracing>,
        max_queue_bytes: u32,
    ) -> Arc<Self> {
        Arc::new(Self { arbiters, writer, tenants, telemetry, observer, tracing, max_queue_bytes })
    }

    /// Starts the actor of a run that is about to be stored, and counts the run.
    pub fn spawn_new(
        self: &Arc<Self>,
        run: &NewRun,
        new: NewActor,
        arbiter: Option<&ArbiterHandle>,
    ) -> RunHandle {
        let handle = self.spawn(&run.record, new, arbiter);
        handle.log().add_stored_bytes(run.bytes());
        self.telemetry.run_started(handle.key(), run.record.agent.as_deref());
        handle
    }

    /// Starts a run's actor on `arbiter`, or else on the next OS thread of the pool.
    pub fn spawn(
        self: &Arc<Self>,
        record: &RunRecord,
        new: NewActor,
        arbiter: Option<&ArbiterHandle>,
    ) -> RunHandle {
        let tenant = self.tenants.get(&record.tenant);
        let budget = Arc::new(Budget::new(self.max_queue_bytes).of_tenant(tenant));
        let (sender, receiver) = queue(budget.clone());
        let (address, mailbox) = Mailbox::new();
        let log = self.open_log(record, new.epoch, budget);
        let deadlines = Deadlines::new(new.timeouts, Instant::now());
        let on_crash = new.on_crash.clone();
        let run = RunHandle::new(RunInfo::of(record), sender, address, log, on_crash, deadlines);
        run.note_progress(new.recorder.stage(), false);
        let arbiter = arbiter.unwrap_or_else(|| self.arbiters.next());
        mailbox.start(
            RunActor::new(ActiveRun::new(run.clone(), receiver, self.clone(), new)),
            arbiter,
        );
        run
    }

    pub(super) fn open_log(
        &self,
        record: &RunRecord,
        epoch: u64,
        budget: Arc<Budget>,
    ) -> Arc<RunLog> {
        let feed = Feed::new(record.into(), record.last_seq);
        let tenant = self.tenants.get(&record.tenant);
        Arc::new(RunLog::new(feed, tenant, self.tenants.user_of(record), epoch, budget))
    }

    pub fn tenants(&self) -> &Tenants {
        &self.tenants
    }

    pub fn writer(&self) -> &LogWriter {
        &self.writer
    }

    /// Moves what is new in `recorder` to `uncommitted`, and reports the run's findings and its
    /// end.
    pub(super) fn flush(
        &self,
        run: &RunInfo,
        recorder: &mut Recorder,
        uncommitted: &mut Uncommitted,
    ) {
        recorder.flush(uncommitted, Timestamp::now());
        self.export_spans(run, recorder, uncommitted);
        let Some(changes) = &uncommitted.changes else { return };
        for finding in &changes.findings {
            self.telemetry.finding_stored(&run.key, finding);
        }
        if changes.close.is_some() {
            self.charge(run, recorder.state(), uncommitted);
            self.observer.closing(run, recorder, uncommitted);
        }
    }

    /// Adds a run that has ended in this `state` to the metrics, and to the usage ledger in the
    /// commit that closes its log. A log is closed once, so a run counts once.
    pub(super) fn charge(&self, run: &RunInfo, state: &RunState, closing: &mut Uncommitted) {
        let events = closing.last_seq;
        let Some(close) = &mut closing.changes().close else { return };
        close.charges = Charge::for_run(&state.usage, close.has_begun);
        self.telemetry.run_ended(&EndedRun {
            key: &run.key,
            user: run.user.as_deref(),
            agent: run.agent.as_deref(),
            trace_id: run.trace.as_ref().map(|trace| &*trace.trace_id),
            state,
            charges: &close.charges,
            events,
        });
    }

    fn export_spans(&self, run: &RunInfo, recorder: &mut Recorder, flushed: &Uncommitted) {
        let Some(RunTracing { settings, agents }) = &self.tracing else { return };
        if !run.is_sampled() {
            return;
        }
        let new = || {
            let agent = agents.facts_of(run.agent.as_deref());
            Some(RunSpans::new(run.trace_facts()?, agent, settings.captures_content))
        };
        for span in recorder.take_spans(flushed, new) {
            settings.exporter.export(span);
        }
    }
}
