//! The handle through which everything is done.
//!
//! | File | What a caller does |
//! | --- | --- |
//! | `lifecycle` | Builds a hub and shuts it down |
//! | `start`, `publish` | Starts a run that has an agent; feeds one that has none |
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
mod publish;
mod rewind;
mod runs;
mod search;
mod start;
mod threads;
mod usage;

use std::sync::Arc;

pub use import::Importer;
pub use lifecycle::Builder;
pub use operate::Health;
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
use crate::store::ThreadKey;
use crate::subscription::Subscription;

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

    /// Takes a place among the tenant's viewers.
    fn new_subscription(&self) -> Result<Subscription, HubError> {
        Ok(Subscription::empty(self, self.core().tenants.get(&self.caller.tenant).seat()?))
    }

    /// Refuses an id or a name that is empty, too long, or lost in a URL.
    pub(crate) fn check_id(&self, what: &str, id: &str) -> Result<(), HubError> {
        let limit = self.limits().max_id_bytes;
        if matches!(id, "." | "..") {
            return Err(HubError::InvalidInput(format!(
                "{what} must not be {id:?}, which a URL cannot hold"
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

impl std::fmt::Debug for Hub {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Hub").field("caller", &self.caller).finish_non_exhaustive()
    }
}
