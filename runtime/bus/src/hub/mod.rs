//! The handle through which everything is done. Its methods check the caller, and then call the
//! part of the hub that owns the subject.
//!
//! | File | What a caller does |
//! | --- | --- |
//! | `builder`, `recovery`, `drain` | Starts a hub, recovers what its store holds, and shuts it down |
//! | `start`, `publish` | Starts a run that has an agent, or feeds one that has none |
//! | `watch` | Subscribes to a run, or joins a thread |
//! | `follow` | Follows a thread through all its later runs |
//! | `runs` | Cancels, steers and reads a run |
//! | `trace` | Reads a run as spans |
//! | `approvals` | Lists the questions that wait, and those that have been dealt with |
//! | `threads`, `delete` | Reads, lists, searches and changes threads, or deletes them |
//! | `messages` | Reads a thread's tree, and its large values |
//! | `export` | Moves a thread between hubs |
//! | `workers` | Connects a worker |
//! | `meter` | Reads how much of the hub it is using |
//! | `ledger` | Adds up the runs and tokens that it has used |
//! | `users` | Reads, limits and erases its users |
//! | `operate` | Changes agents and tenants, and reads health and metrics |
//! | `shares` | Takes its share of the hub's memory, readers and cores |
//! | `redaction` | What the methods above keep from an end user |

mod approvals;
mod builder;
mod delete;
mod drain;
mod export;
mod follow;
mod ledger;
mod messages;
mod meter;
mod operate;
mod publish;
mod recovery;
mod redaction;
mod runs;
mod shares;
mod start;
mod threads;
mod trace;
mod users;
mod watch;
mod workers;

use std::sync::Arc;

pub use approvals::{Approval, ApprovalCounter, ApprovalStatus};
pub use builder::Builder;
pub use follow::Follow;
pub use meter::{Usage, UsageMeter};
pub use operate::Health;
pub use publish::{Publisher, Receipt};
use runbus_store::TraceContext;
pub use start::StartedRun;
pub use threads::ThreadView;
use tokio_util::sync::CancellationToken;
pub use trace::RunTracer;
pub use users::{Erased, UserWatch};
pub use workers::WorkerLink;

use crate::agent::Agents;
use crate::caller::Caller;
use crate::cluster::{Node, Router};
use crate::history::RewindCache;
use crate::keys::Keys;
use crate::limits::Limits;
use crate::log::{LogReader, LogWriter, ThreadWatchers};
use crate::notices::Notifier;
use crate::os_threads::Background;
use crate::search::Indexer;
use crate::shutdown::Shutdown;
use crate::spans::{TraceParent, Tracing, place_run};
use crate::supervisor::Supervisor;
use crate::telemetry::Telemetry;
use crate::tenants::Tenants;
use crate::thread::{PrivateState, Threads};
use crate::viewer::{SharedBytes, ViewerContext};
use crate::worker::WorkerPool;

/// A running hub, as one [`Caller`] sees it. Clones are cheap.
///
/// Another tenant's threads, and another user's, do not exist for it. Dropping the last clone and
/// the last subscription stops the hub at once; [`Hub::shutdown`] lets runs finish.
#[derive(Clone)]
pub struct Hub {
    parts: Arc<Parts>,
    caller: Caller,
    /// What the links in this caller's streams begin with.
    base_url: Arc<str>,
    trace_parent: Option<Arc<TraceParent>>,
}

/// The handles that the hub's methods call. No part of the hub is ever given this struct.
struct Parts {
    limits: Arc<Limits>,
    keys: Keys,
    tenants: Tenants,
    telemetry: Arc<Telemetry>,
    tracing: Option<Tracing>,
    reader: LogReader,
    writer: LogWriter,
    viewer_context: Arc<ViewerContext>,
    thread_watchers: ThreadWatchers,
    shared_bytes: Arc<SharedBytes>,
    indexer: Arc<Indexer>,
    /// This is empty unless the hub has been given one.
    public_url: Arc<str>,
    rewind_cache: Arc<RewindCache>,
    agents: Agents,
    workers: Arc<WorkerPool>,
    notifier: Notifier,
    supervisor: Supervisor,
    private_state: PrivateState,
    threads: Arc<Threads>,
    router: Arc<Router>,
    node: Option<Arc<Node>>,
    imports: Background,
    shutdown: Shutdown,
    started_at: std::time::Instant,
    /// Cancelling `stop` stops the hub's OS threads, which then cancel `stopped`.
    stop: CancellationToken,
    stopped: CancellationToken,
}

impl Hub {
    /// The same hub, for another tenant or user.
    #[must_use]
    pub fn for_caller(&self, caller: Caller) -> Self {
        Self {
            parts: self.parts.clone(),
            caller,
            base_url: self.base_url.clone(),
            trace_parent: self.trace_parent.clone(),
        }
    }

    /// The same handle, for a caller who reaches the hub's routes at `url`. Links to large values
    /// begin with that, unless the hub has a [public URL](Builder::public_url).
    #[must_use]
    pub fn reached_at(&self, url: &str) -> Self {
        let base_url = if self.parts.public_url.is_empty() {
            url.into()
        } else {
            self.parts.public_url.clone()
        };
        Self { base_url, ..self.clone() }
    }

    /// The same handle, for a caller who is in a trace. The runs that it creates join that trace.
    #[must_use]
    pub fn in_trace(self, parent: TraceParent) -> Self {
        Self { trace_parent: Some(Arc::new(parent)), ..self }
    }

    /// The place in a trace of a run that this handle creates.
    fn new_trace(&self) -> Option<Box<TraceContext>> {
        place_run(self.parts.tracing.as_ref(), self.trace_parent.as_deref())
    }

    /// Who this handle acts for.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// The hub's limits.
    pub fn limits(&self) -> &Limits {
        &self.parts.limits
    }
}

impl std::fmt::Debug for Hub {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Hub").field("caller", &self.caller).finish_non_exhaustive()
    }
}
