//! The one actor that sees all runs. It admits them, times them out, and ends those that crash.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, MessageResult};

use crate::admission::{Admission, Ceilings, Claim, Leaving};
use crate::core::Core;
use crate::error::HubError;
use crate::run::{Detach, Run, recovery};
use runbus_store::StoreError;

/// How often deadlines are checked. One sweep serves all runs, so an idle run needs no timer.
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct Supervisor {
    pub core: Weak<Core>,
    pub admission: Admission,
}

/// A run's place under the limits. Dropping it gives the place back, also during a panic.
pub(crate) struct Slot {
    claim: Claim,
    supervisor: Addr<Supervisor>,
}

/// Asks for a slot.
pub(crate) struct Admit {
    pub claim: Claim,
    pub agent_ceiling: Option<usize>,
    pub leaving: Leaving,
}

/// Gives a slot to a published run that was admitted before a restart, whatever the limits.
pub(crate) struct Readmit(pub Claim);

struct Released(Claim);

/// A run's actor has panicked.
pub(crate) struct RunLost(pub Arc<Run>);

/// A commit has failed, and nothing more will be written.
pub(crate) struct StoreFailed(pub StoreError);

impl Actor for Supervisor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(SWEEP_INTERVAL, |supervisor, _| supervisor.end_overdue_runs());
    }
}

impl Supervisor {
    fn end_overdue_runs(&self) {
        let Some(core) = self.core.upgrade() else { return };
        let (now, term, mut stale) = (Instant::now(), core.writer.term(), Vec::new());
        core.registry.for_each(|run| {
            // It was being recovered while the lease was lost.
            stale.extend((run.term != term).then(|| run.clone()));
            let progress = *run.progress.lock();
            let overdue =
                progress.overdue(now, core.limits.producer_timeout, run.spec.as_deref(), || {
                    if core.node.is_out_of_touch(now) {
                        run.feed.note_remote_viewer();
                    }
                    run.feed.alone_since()
                });
            if let Some(ending) = overdue {
                run.end(ending);
            }
        });
        stale.iter().for_each(|run| core.shed(run));
    }

    fn grant(&mut self, claim: Claim, context: &Context<Self>) -> Slot {
        self.admission.add(&claim);
        Slot { claim, supervisor: context.address() }
    }
}

impl Message for Admit {
    type Result = Result<Slot, HubError>;
}

impl Handler<Admit> for Supervisor {
    type Result = Result<Slot, HubError>;

    fn handle(
        &mut self,
        Admit { claim, agent_ceiling, leaving }: Admit,
        context: &mut Context<Self>,
    ) -> Self::Result {
        let core = self.core.upgrade().ok_or(HubError::ShuttingDown)?;
        core.check_open()?;
        let tenant = core.tenants.get(&claim.tenant);
        let ceilings = Ceilings {
            hub: core.limits.max_concurrent_runs,
            tenant: tenant.limits().max_concurrent_runs,
            agent: agent_ceiling,
            has_tenants: core.tenants.are_several(),
        };
        self.admission.check(&claim, ceilings, leaving)?;
        tenant.check_storage()?;
        tenant.count_start()?;
        Ok(self.grant(claim, context))
    }
}

impl Message for Readmit {
    type Result = Slot;
}

impl Handler<Readmit> for Supervisor {
    type Result = MessageResult<Readmit>;

    fn handle(&mut self, Readmit(claim): Readmit, context: &mut Context<Self>) -> Self::Result {
        MessageResult(self.grant(claim, context))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.supervisor.do_send(Released(self.claim.clone()));
    }
}

impl Message for Released {
    type Result = ();
}

impl Handler<Released> for Supervisor {
    type Result = ();

    fn handle(&mut self, Released(claim): Released, _: &mut Context<Self>) {
        self.admission.remove(&claim);
    }
}

impl Message for RunLost {
    type Result = ();
}

impl Handler<RunLost> for Supervisor {
    type Result = ();

    fn handle(&mut self, RunLost(run): RunLost, _: &mut Context<Self>) {
        let Some(core) = self.core.upgrade() else { return };
        tracing::error!(run = %run.key.id, "a run's actor panicked; ending the run");
        actix::spawn(async move {
            if let Err(error) = recovery::end_lost(&core, &run).await {
                tracing::error!(run = %run.key.id, ?error, "the run stays open until a restart");
                core.registry.remove(&run);
                run.feed.abandon(error);
                core.release_if_idle(&run.key.thread);
            }
        });
    }
}

impl Message for StoreFailed {
    type Result = ();
}

impl Handler<StoreFailed> for Supervisor {
    type Result = ();

    /// No ending can be made durable, so viewers are cut off. A restart ends the runs properly.
    fn handle(&mut self, StoreFailed(error): StoreFailed, _: &mut Context<Self>) {
        let Some(core) = self.core.upgrade() else { return };
        for run in core.registry.all() {
            run.feed.abandon(error.clone().into());
            run.tell(Detach);
            core.registry.remove(&run);
        }
        // Other nodes can still end them.
        actix::spawn(async move { core.store.cluster()?.leave().await.ok() });
    }
}
