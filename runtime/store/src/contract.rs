//! What a hub needs of its storage.
//!
//! Methods block. [`Store::commit`] and [`Store::clean_up`] are called from one OS thread, the log
//! writer's; the others from a few at once. Reads see every commit that has returned.

use runbus_protocol::Finding;

use crate::cluster;
use crate::error::StoreError;
use crate::keys::{RunKey, RunSelector, ThreadKey};
use crate::records::{Filter, Page, Project, RunRecord, ThreadRecord, Totals};
use crate::write::{Attachment, Batch, Write};

/// No input, transcript or checkpoint is larger. A value that a database refuses would fail the
/// commit of every run that shares it, and SQLite and PostgreSQL both stop at about 1 GB.
pub const MAX_DOCUMENT_BYTES: usize = 512 << 20;

/// The most reads that a hub has under way at once.
pub const READERS: usize = 8;

/// Durable storage for a hub.
pub trait Store: Send + Sync + 'static {
    /// Applies all of `writes`, in order, or none. Returns once they would survive power loss.
    /// After an error the hub writes nothing more, unless it is one that passes. There may be no writes.
    fn commit(&self, writes: &[Write]) -> Result<(), StoreError>;

    /// Does one short step of housekeeping, such as giving back the space of what was deleted.
    /// Says whether more is due. With nothing to do it must cost next to nothing.
    fn clean_up(&self) -> Result<bool, StoreError>;

    /// Lets go of files and connections. Later calls may fail.
    fn close(&self);

    /// Random bytes that are the same for as long as the data lasts.
    fn secret(&self) -> [u8; 32];

    /// Present if several nodes share the store.
    #[doc(hidden)]
    fn cluster(&self) -> Option<&dyn cluster::Cluster> {
        None
    }

    /// The batches that hold events after `after`, up to about `max_bytes`, and one at least.
    /// The first may begin earlier.
    fn read(&self, run: &RunKey, after: u64, max_bytes: usize) -> Result<Vec<Batch>, StoreError>;

    /// The newest run on `thread` that `selector` matches.
    fn run(
        &self,
        thread: &ThreadKey,
        selector: RunSelector<'_>,
    ) -> Result<Option<RunRecord>, StoreError>;

    /// What is kept with a run and is too large for its record.
    fn attachment(&self, run: &RunKey, which: Attachment) -> Result<Option<String>, StoreError>;

    /// A run's stored findings, oldest first.
    fn findings(&self, run: &RunKey) -> Result<Vec<Finding>, StoreError>;

    /// Every run whose log has not been closed, oldest first.
    fn open_runs(&self) -> Result<Vec<RunRecord>, StoreError>;

    /// A page of a tenant's runs.
    fn runs(&self, tenant: &str, filter: &Filter) -> Result<Page<RunRecord>, StoreError>;

    /// One thread.
    fn thread(&self, thread: &ThreadKey) -> Result<Option<ThreadRecord>, StoreError>;

    /// The thread as its newest closed run left it, as JSON.
    fn transcript(&self, thread: &ThreadKey) -> Result<Option<String>, StoreError>;

    /// Whether agents may remember a deleted thread under this one's id. See [`Write::DeleteThread`].
    fn is_retired(&self, thread: &ThreadKey) -> Result<bool, StoreError>;

    /// Whether a run has answered this interrupt, and no agent has raised it since.
    fn is_answered(&self, thread: &ThreadKey, interrupt_id: &str) -> Result<bool, StoreError>;

    /// A page of a tenant's threads.
    fn threads(&self, tenant: &str, filter: &Filter) -> Result<Page<ThreadRecord>, StoreError>;

    /// The projects that hold threads of the tenant, or of one of its users, by name.
    fn projects(&self, tenant: &str, user: Option<&str>) -> Result<Vec<Project>, StoreError>;

    /// What a tenant has stored.
    fn totals(&self, tenant: &str) -> Result<Totals, StoreError>;

    /// The tenants that have threads.
    fn tenants(&self) -> Result<Vec<String>, StoreError>;

    /// The JSON of every notice that has not been forgotten, and that no other node is delivering.
    fn notices(&self) -> Result<Vec<String>, StoreError>;

    /// The keys and values of one kind of [`Write::Setting`].
    fn settings(&self, kind: &str) -> Result<Vec<(String, String)>, StoreError>;
}
