//! The supervisor: the one actor that enforces the limits on runs.
//!
//! It alone counts runs, so a burst cannot overshoot a limit. It also ends the runs that are late,
//! too large or a blocked user's, and gives up those that this node can no longer commit. It has an OS thread of its
//! own, on which nothing is parsed and no agent's code runs, so that nothing can delay it.

mod admission;
mod user_starts;

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, Addr, ArbiterHandle, AsyncContext, Context, Handler, Message, StreamHandler};
use admission::{Admission, SlotKey};
pub(crate) use admission::{RunLimits, Superseded};
use runbus_protocol::Ending;
use runbus_store::{RunRecord, UserKey};
use user_starts::UserStarts;

use crate::error::{HubError, Quota};
use crate::log::LogWriter;
use crate::run::{RunHandle, failure};
use crate::tenants::Tenants;
use crate::users::User;

/// How often deadlines are checked. One sweep serves all runs, so an idle run needs no timer.
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// How often the users who have started no run lately are forgotten.
const FORGET_INTERVAL: Duration = Duration::from_secs(10);
/// How many runs may wait on one thread. Each holds its input meanwhile.
const MAX_QUEUED_RUNS: usize = 100;
/// After this long with no word from the cluster, which is two heartbeats, other nodes may have
/// viewers of which this one has not heard.
const OUT_OF_TOUCH_AFTER: Duration = Duration::from_secs(1);

/// The runs that the supervisor watches.
pub(crate) trait LiveRuns: Send + Sync {
    fn for_each(&self, visit: &mut dyn FnMut(&RunHandle));
}

/// A handle on the supervisor's actor.
#[derive(Clone)]
pub(crate) struct Supervisor(Addr<SupervisorActor>);

struct SupervisorActor {
    admission: Admission,
    user_starts: UserStarts,
    max_concurrent_runs: usize,
    tenants: Tenants,
    writer: LogWriter,
    runs: Arc<dyn LiveRuns>,
    last_heard_from_cluster: Option<Instant>,
    last_sweep: Instant,
}

/// Asks whether one more run may start.
pub(crate) struct Admit {
    key: SlotKey,
    user: Option<Arc<User>>,
    /// The agent's own limit on concurrent runs.
    agent_limit: Option<usize>,
    superseded: Superseded,
    /// How many runs of its thread the new one would wait for.
    runs_ahead: usize,
}

/// Counts one run toward the limits, until it is dropped. That also happens in a panic.
pub(crate) struct RunPermit {
    key: SlotKey,
    /// This keeps the count of the user's stored bytes until the run's log has it.
    _user: Option<Arc<User>>,
    supervisor: Supervisor,
}

/// Asks whether a user has a run that has been admitted, and has not ended.
struct HasRuns(UserKey);

/// The facts that the supervisor is told, to which it gives no reply.
enum Notification {
    Readmitted(SlotKey),
    Released(SlotKey),
    HeardFromCluster(Instant),
    #[cfg(test)]
    Panic,
}

impl Message for Admit {
    type Result = Result<(RunPermit, RunLimits), HubError>;
}

impl Message for HasRuns {
    type Result = bool;
}

impl Message for Notification {
    type Result = ();
}

impl Admit {
    pub fn new(
        run: &RunRecord,
        user: Option<Arc<User>>,
        agent_limit: Option<usize>,
        superseded: Superseded,
        runs_ahead: usize,
    ) -> Self {
        Self { key: run.into(), user, agent_limit, superseded, runs_ahead }
    }
}

impl Supervisor {
    pub fn start(
        arbiter: &ArbiterHandle,
        max_concurrent_runs: usize,
        tenants: Tenants,
        writer: LogWriter,
        runs: Arc<dyn LiveRuns>,
    ) -> Self {
        Self(SupervisorActor::start_in_arbiter(arbiter, move |_| SupervisorActor {
            admission: Admission::default(),
            user_starts: UserStarts::default(),
            max_concurrent_runs,
            tenants,
            writer,
            runs,
            last_heard_from_cluster: None,
            last_sweep: Instant::now(),
        }))
    }

    /// Gives a permit, and the limits that applied, or else names the limit that is in the way.
    pub async fn admit(&self, admit: Admit) -> Result<(RunPermit, RunLimits), HubError> {
        self.0.send(admit).await.unwrap_or(Err(HubError::ShuttingDown))
    }

    /// Gives a permit to a run that another process had admitted, whatever the limits.
    pub fn readmit(&self, run: &RunRecord) -> RunPermit {
        self.0.do_send(Notification::Readmitted(run.into()));
        RunPermit { key: run.into(), _user: None, supervisor: self.clone() }
    }

    /// Whether `user` has a run on this node, even one that is not stored yet.
    pub async fn has_runs(&self, user: UserKey) -> bool {
        self.0.send(HasRuns(user)).await.unwrap_or(false)
    }

    pub fn heard_from_cluster(&self, now: Instant) {
        self.0.do_send(Notification::HeardFromCluster(now));
    }

    pub fn is_alive(&self) -> bool {
        self.0.connected()
    }

    /// Makes the actor panic, and returns once it has.
    #[cfg(test)]
    pub async fn crash(&self) {
        let _ = self.0.send(Notification::Panic).await;
        while self.is_alive() {
            std::thread::yield_now();
        }
    }
}

impl Drop for RunPermit {
    fn drop(&mut self) {
        self.supervisor.0.do_send(Notification::Released(self.key.clone()));
    }
}

impl SupervisorActor {
    fn sweep(&mut self) {
        let now = Instant::now();
        let since_last_sweep = now - std::mem::replace(&mut self.last_sweep, now);
        let is_out_of_touch =
            self.last_heard_from_cluster.is_some_and(|then| now > then + OUT_OF_TOUCH_AFTER);
        let is_store_away = is_out_of_touch || self.writer.commit_has_taken() > SWEEP_INTERVAL;
        self.runs.for_each(&mut |run| {
            // A producer that waits for a commit, or cannot reach its run, is not silent.
            if is_store_away || run.queue().queued_bytes() > 0 {
                run.excuse_silence(since_last_sweep);
            }
            if run.log().epoch() != self.writer.epoch() {
                run.abandon(self.writer.why_abandoned());
            } else if run.log().take_refusal() {
                run.crash();
            } else if run.log().is_user_blocked() {
                run.end(Ending::Cancelled);
            } else if let Some(ending) = run.overdue(now, is_out_of_touch) {
                run.end(ending);
            }
        });
        self.end_overgrown_runs();
    }

    /// A start waits for memory, but a live run grows as its agent pleases.
    fn end_overgrown_runs(&self) {
        let Some(shares) = self.tenants.memory().shares_at_risk() else { return };
        let mut runs = Vec::new();
        self.runs.for_each(&mut |run| {
            runs.push((run.key().thread.tenant.clone(), run.held_bytes(), run.clone()));
        });
        for run in shares.overgrown(runs) {
            run.end(failure("overloaded", "the hub has run out of memory for this run"));
        }
    }
}

impl Actor for SupervisorActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(SWEEP_INTERVAL, |supervisor, _| supervisor.sweep());
        context.run_interval(FORGET_INTERVAL, |supervisor, _| {
            supervisor.user_starts.forget_rested(Instant::now());
        });
        context.add_stream(futures::stream::unfold(self.writer.clone(), async |writer| {
            writer.status_changed().await;
            Some(((), writer))
        }));
    }
}

/// A commit has failed, and its runs should not wait for the next sweep.
impl StreamHandler<()> for SupervisorActor {
    fn handle(&mut self, (): (), _: &mut Context<Self>) {
        self.sweep();
    }
}

impl Handler<Admit> for SupervisorActor {
    type Result = Result<(RunPermit, RunLimits), HubError>;

    fn handle(&mut self, admit: Admit, context: &mut Context<Self>) -> Self::Result {
        let Admit { key, user, agent_limit, superseded, runs_ahead } = admit;
        self.writer.check_accepts_runs()?;
        if user.as_ref().is_some_and(|user| user.is_blocked()) {
            return Err(HubError::UserBlocked);
        }
        if runs_ahead > MAX_QUEUED_RUNS {
            return Err(HubError::over(Quota::QueuedRuns, MAX_QUEUED_RUNS));
        }
        let tenant = self.tenants.get(&key.tenant);
        let of_user = user.as_ref().map(|user| user.limits(tenant.limits().each_user));
        let of_user = of_user.unwrap_or_default();
        let limits = RunLimits {
            hub: self.max_concurrent_runs,
            tenant: tenant.limits().max_concurrent_runs,
            agent: agent_limit,
            user: of_user.max_concurrent_runs,
            user_starts: of_user.max_run_starts_per_minute,
            has_tenants: self.tenants.are_several(),
        };
        self.admission.check(&key, limits, superseded)?;
        tenant.check_storage()?;
        // A start that one limit refuses must not count toward another.
        let check_start = |(user, limit): (&Arc<User>, _)| {
            self.user_starts.check(&user.key, limit, Instant::now())
        };
        let users_start = user.as_ref().zip(limits.user_starts).map(check_start).transpose()?;
        tenant.count_start()?;
        if let Some(start) = users_start {
            self.user_starts.count(start);
        }
        self.admission.add(&key);
        Ok((RunPermit { key, _user: user, supervisor: Supervisor(context.address()) }, limits))
    }
}

impl Handler<HasRuns> for SupervisorActor {
    type Result = bool;

    fn handle(
        &mut self,
        HasRuns(UserKey { tenant, user }): HasRuns,
        _: &mut Context<Self>,
    ) -> bool {
        self.admission.runs_of_user(&tenant, &Some(user), 0) > 0
    }
}

impl Handler<Notification> for SupervisorActor {
    type Result = ();

    fn handle(&mut self, report: Notification, _: &mut Context<Self>) {
        match report {
            Notification::Readmitted(key) => self.admission.add(&key),
            Notification::Released(key) => self.admission.remove(&key),
            Notification::HeardFromCluster(now) => self.last_heard_from_cluster = Some(now),
            #[cfg(test)]
            Notification::Panic => panic!("a test has made the supervisor panic"),
        }
    }
}
