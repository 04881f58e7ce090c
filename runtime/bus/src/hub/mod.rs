//! The handle through which everything is done.
//!
//! | File | What a caller does |
//! | --- | --- |
//! | `lifecycle` | Builds a hub and shuts it down |
//! | `start`, `publish` | Starts a run that has an agent; feeds one that has none |
//! | `prepare` | Continues its thread with its input, and checks its answers |
//! | `place` | Starts it on the right node of a cluster |
//! | `runs` | Watches, cancels, steers and reads a run |
//! | `threads`, `delete` | Joins, lists and changes threads; deletes them |
//! | `rewind`, `search`, `usage` | Reads a thread at any event; finds threads; reads what it has in use |
//! | `export`, `import` | Moves a thread between hubs |
//! | `operate` | Changes agents and tenants, and reads health and metrics |

mod delete;
mod export;
mod import;
mod lifecycle;
mod operate;
mod place;
mod prepare;
mod publish;
mod rewind;
mod runs;
mod search;
mod start;
mod threads;
mod usage;

use std::sync::Arc;

pub(crate) use delete::recount_storage;
pub use import::Importer;
pub(crate) use import::discard_unfinished;
pub use lifecycle::Builder;
pub(crate) use lifecycle::Running;
pub use operate::Health;
pub(crate) use prepare::Prepared;
pub use publish::{Publisher, Receipt};
pub use runs::StoredEvent;
pub use search::FoundThread;
pub use start::{RunRequest, StartedRun};
pub use threads::ThreadView;
pub use usage::{Usage, UsageMeter};

use crate::caller::Caller;
use crate::core::Core;
use crate::error::HubError;
use crate::limits::Limits;
use crate::subscription::Subscription;
use runbus_store::ThreadKey;

/// What other nodes may ask of this one.
pub(crate) mod errands {
    pub(crate) use super::delete::DeleteThread;
    pub(crate) use super::place::{FindWorker, MakeWay, StartRun};
    pub(crate) use super::publish::{CreateRun, Deliver};
    pub(crate) use super::runs::{CancelRun, SteerRun};
    pub(crate) use super::threads::{CancelThread, Look};
}

/// A running hub, as one [`Caller`] sees it. Clones are cheap.
///
/// Another tenant's threads, and another user's, do not exist for it. Dropping the last clone and
/// the last subscription stops the hub at once; [`Hub::shutdown`] lets runs finish.
#[derive(Clone)]
pub struct Hub {
    running: Arc<lifecycle::Running>,
    caller: Caller,
}

impl Hub {
    /// The same hub, for another tenant or user.
    #[must_use]
    pub fn for_caller(&self, caller: Caller) -> Self {
        Self { running: self.running.clone(), caller }
    }

    /// Who this handle acts for.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// The hub's limits.
    pub fn limits(&self) -> &Limits {
        &self.core().limits
    }

    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.running.core
    }

    fn thread_key(&self, thread_id: &str) -> ThreadKey {
        ThreadKey::new(self.caller.tenant.clone(), thread_id)
    }

    /// Takes a place among the tenant's viewers, for a run of `thread`.
    async fn new_subscription(&self, thread: &ThreadKey) -> Result<Subscription, HubError> {
        let seat = self.core().tenants.get(&self.caller.tenant).seat()?;
        Ok(Subscription::empty(self, seat, self.visible_state_keys(thread).await?))
    }

    /// Refuses an id or a name that is empty, too long, or lost in a URL.
    pub(crate) fn check_id(&self, what: &str, id: &str) -> Result<(), HubError> {
        let limit = self.limits().max_id_bytes;
        if matches!(id, "." | "..") {
            return Err(HubError::InvalidInput(format!(
                "{what} must not be {id:?}, which a URL cannot hold"
            )));
        }
        // URL builders drop tabs and line ends, and so would name something else.
        if id.contains(char::is_control) {
            return Err(HubError::InvalidInput(format!(
                "{what} must not have a control character"
            )));
        }
        if id.is_empty() || id.len() > limit {
            return Err(HubError::InvalidInput(format!(
                "{what} must have from 1 to {limit} bytes"
            )));
        }
        Ok(())
    }
}

impl Core {
    /// A handle for `caller`, unless the hub is stopping.
    pub fn hub(&self, caller: Caller) -> Result<Hub, HubError> {
        let running = self.running.get().and_then(std::sync::Weak::upgrade);
        Ok(Hub { running: running.ok_or(HubError::ShuttingDown)?, caller })
    }
}

impl std::fmt::Debug for Hub {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Hub").field("caller", &self.caller).finish_non_exhaustive()
    }
}
