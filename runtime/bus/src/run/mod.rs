//! One live run: its actor, and the three meeting points that other threads share with it.
//!
//! - Producers put items in the `inbox`, and wait while it is full.
//! - The `actor` passes them through the protocol pipeline and leaves frames in the `outbox`.
//! - The log writer commits the outbox, and only then shows its frames in the `feed`.

mod actor;
mod feed;
mod inbox;
mod outbox;
mod recorder;
pub(crate) mod recovery;

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use actix::Addr;
pub(crate) use actor::{Begin, Detach, End, HandedOver, Inspect, RunActor, Steer};
pub(crate) use feed::{Feed, Next};
pub(crate) use inbox::{Counted, Delivery, Drain, Inbox, Publish, Published};
pub(crate) use outbox::{Outbox, Pending};
use parking_lot::Mutex;
pub(crate) use recorder::{Recorder, standing_of};
use runbus_protocol::Ending;
use tokio_util::sync::CancellationToken;

use crate::agent::AgentSpec;
use crate::core::Core;
use crate::deadline::Progress;
use crate::tenant::Tenant;
use runbus_store::RunKey;
use runbus_store::RunRecord;

/// What everyone who deals with a live run holds.
pub(crate) struct Run {
    pub key: RunKey,
    /// The client's id for it.
    pub run_id: Box<str>,
    pub user: Option<Box<str>>,
    pub project: Option<Box<str>>,
    pub fingerprint: Option<u64>,
    pub agent: Option<Box<str>>,
    /// Whether its agent answers by publishing.
    pub calls_back: bool,
    /// Absent for a run with no agent, and for one whose agent was attached to an earlier process.
    pub spec: Option<Arc<AgentSpec>>,
    pub tenant: Arc<Tenant>,
    /// The log writer's term in which this node had the right to it.
    pub term: u64,
    pub max_event_bytes: usize,
    pub inbox: Inbox,
    pub outbox: Outbox,
    pub feed: Feed,
    pub progress: Mutex<Progress>,
    /// Set before anyone else can find the run.
    pub actor: OnceLock<Addr<RunActor>>,
    /// Fires when the run takes no more items. It is the agent's signal to stop.
    pub stopped: CancellationToken,
}

impl Run {
    pub fn new(
        core: &Core,
        record: &RunRecord,
        spec: Option<Arc<AgentSpec>>,
        term: u64,
    ) -> (Arc<Self>, Drain) {
        let (inbox, drain) = Inbox::new(core.limits.max_queue_bytes);
        let run = Self {
            key: record.into(),
            run_id: record.run_id.as_str().into(),
            user: record.user.as_deref().map(Into::into),
            project: record.project.as_deref().map(Into::into),
            calls_back: record.calls_back,
            fingerprint: record.fingerprint,
            agent: record.agent.as_deref().map(Into::into),
            spec,
            term,
            tenant: core.tenants.get(&record.tenant),
            max_event_bytes: core.limits.max_event_bytes,
            inbox,
            outbox: Outbox::default(),
            feed: Feed::new(record.last_seq),
            progress: Mutex::new(Progress::new(Instant::now())),
            actor: OnceLock::new(),
            stopped: CancellationToken::new(),
        };
        (Arc::new(run), drain)
    }

    /// Whether its items come by publishing, so that it carries on after a restart.
    pub fn is_published(&self) -> bool {
        self.agent.is_none() || self.calls_back
    }

    /// Whether the run counts as ended, though its agent's stream may still be being read.
    pub fn has_terminal_event(&self) -> bool {
        self.progress.lock().settled.is_some()
    }

    /// Tells the run to end. This overtakes its producer, but not what has been queued.
    pub fn end(&self, ending: Ending) {
        self.tell(End(ending));
    }

    /// Sends a control message. Their number is bounded by the requests that wait for them.
    pub fn tell<M>(&self, message: M)
    where
        M: actix::Message<Result = ()> + Send + 'static,
        RunActor: actix::Handler<M>,
    {
        if let Some(actor) = self.actor.get() {
            actor.do_send(message);
        }
    }

    /// Turns producers away and tells the agent to stop.
    pub fn stop_producers(&self) {
        // In this order, so that the end of an agent that has been told to stop is not taken as the run's.
        self.inbox.close();
        self.stopped.cancel();
    }
}

/// An ending for which the hub is responsible.
pub(crate) fn failure(code: &str, message: &str) -> Ending {
    Ending::Failed { code: code.into(), message: message.into() }
}
