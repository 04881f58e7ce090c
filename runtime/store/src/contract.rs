//! What a hub needs of its storage.
//!
//! Every method blocks. Only the log writer's OS thread calls [`Store::commit`] and
//! [`Store::clean_up`], while several OS threads may read at once. A read sees every commit that
//! has returned.

use runbus_protocol::Finding;

use crate::cluster;
use crate::error::StoreError;
use crate::keys::{RunKey, RunSelector, ThreadKey};
use crate::paging::{Filter, Page};
use crate::records::{Project, RunRecord, ThreadRecord, Totals};
use crate::write::{Attachment, Batch, Write};

/// The largest input, transcript or checkpoint that a hub stores. A value that the database refused
/// would fail every run in the same commit, and SQLite and PostgreSQL both stop at about 1 GB.
pub const MAX_DOCUMENT_BYTES: usize = 512 << 20;

/// The most reads that a hub has under way at once.
pub const READERS: usize = 8;

/// Durable storage for a hub.
pub trait Store: Send + Sync + 'static {
    /// Applies all of `writes`, in order, or none. Returns once they would survive power loss.
    /// `writes` may be empty. After an error that is not transient, the hub writes nothing more.
    fn commit(&self, writes: &[Write]) -> Result<(), StoreError>;

    /// Does one short step of housekeeping, such as giving back the space of what was deleted.
    /// Returns whether more is due. The hub calls this often, so it must be cheap when nothing is.
    fn clean_up(&self) -> Result<bool, StoreError>;

    /// Releases files and connections. Later calls may fail.
    fn close(&self);

    /// Random bytes that stay the same for as long as the data lasts. The hub derives its keys from
    /// them.
    fn secret(&self) -> [u8; 32];

    /// The store's side of a cluster, if several nodes share it.
    #[doc(hidden)]
    fn cluster(&self) -> Option<&dyn cluster::Cluster> {
        None
    }

    /// The batches that hold the run's events after the sequence number `after`. They add up to
    /// about `max_bytes`, but there is one even if it is larger. The first may begin before
    /// `after`.
    fn read(&self, run: &RunKey, after: u64, max_bytes: usize) -> Result<Vec<Batch>, StoreError>;

    /// The newest run on `thread` that `selector` matches.
    fn run(
        &self,
        thread: &ThreadKey,
        selector: RunSelector<'_>,
    ) -> Result<Option<RunRecord>, StoreError>;

    /// One of the JSON documents that are kept with a run.
    fn attachment(&self, run: &RunKey, which: Attachment) -> Result<Option<String>, StoreError>;

    /// A run's stored findings, oldest first.
    fn findings(&self, run: &RunKey) -> Result<Vec<Finding>, StoreError>;

    /// Every run whose log has not been closed, oldest first.
    fn open_runs(&self) -> Result<Vec<RunRecord>, StoreError>;

    /// A page of a tenant's runs.
    fn runs(&self, tenant: &str, filter: &Filter) -> Result<Page<RunRecord>, StoreError>;

    /// The record of one thread.
    fn thread(&self, thread: &ThreadKey) -> Result<Option<ThreadRecord>, StoreError>;

    /// The thread as its newest closed run left it, as JSON.
    fn transcript(&self, thread: &ThreadKey) -> Result<Option<String>, StoreError>;

    /// Whether agents may remember a deleted thread under this one's id. See
    /// [`Write::DeleteThread`].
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

    /// The JSON of every undelivered notice that no other node is delivering. In a cluster, the
    /// notices that are returned become this node's to deliver.
    fn notices(&self) -> Result<Vec<String>, StoreError>;

    /// The keys and values of one kind of [`Write::Setting`].
    fn settings(&self, kind: &str) -> Result<Vec<(String, String)>, StoreError>;
}
