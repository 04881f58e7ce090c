//! Threads. Everything that adds a run to a thread, or removes the thread, is done by that thread's
//! actor, one command after another. A thread has an actor only while it has commands or live runs.
//!
//! | File | Job |
//! | --- | --- |
//! | `request` | What a start asks for |
//! | `plan` | The rules of a start, as pure functions |
//! | `prepare`, `private_state` | Reads what those rules need from the store |
//! | `from_memory` | Applies them with no read, to a thread that its last run has left in memory |
//! | `ownership`, `single_node` | Whether this node may write a thread, and which runs were left open on it |
//! | `registry` | Each busy thread's actor and live runs |
//! | `actor` | The thread actor, which queues commands and watches the active run |
//! | `busy_thread`, `start`, `recovery`, `change`, `delete` | What the actor does for each command |
//! | `tombstone` | Keeps a stale tab from bringing a deleted thread back |
//! | `agent_threads` | The ids under which agents may remember a thread |
//! | `budgets` | The limits that are checked against the store |
//! | `launcher` | Gets a run its permit, its actor and its agent |
//! | `live_runs` | Finds, cancels, steers and feeds runs, which never waits for the thread's actor |
//! | `exported_run` | Ends a live run for an export, and leaves the run itself alone |
//! | `import`, `imported_run`, `imported_tree` | Replays an exported thread |
//! | `import_writes` | Keeps the writes of an import small |

mod actor;
mod agent_threads;
mod budgets;
mod busy_thread;
mod change;
mod delete;
mod exported_run;
mod from_memory;
mod import;
mod import_writes;
mod imported_run;
mod imported_tree;
mod launcher;
mod live_runs;
mod ownership;
mod plan;
mod prepare;
mod private_state;
mod recovery;
mod registry;
mod request;
mod single_node;
mod start;
mod tombstone;

use std::sync::Arc;

use actix::ArbiterHandle;
use actor::{Command, Reply, ThreadActor};
pub(crate) use budgets::Budgets;
pub(crate) use change::check_labels;
pub(crate) use delete::DeleteIf;
pub(crate) use exported_run::ExportedRun;
use futures::StreamExt;
pub use import::Importer;
pub(crate) use launcher::Launcher;
pub(crate) use live_runs::{Found, LiveThread, ThreadForm};
pub(crate) use ownership::{HERE, Ownership, ThreadError};
pub(crate) use prepare::Preparer;
pub(crate) use private_state::PrivateState;
pub(crate) use registry::{LiveRun, Registry};
pub use request::RunRequest;
pub(crate) use request::{ClientHints, Start, new_record};
use runbus_store::{RunKey, RunRecord, ThreadKey};
pub(crate) use single_node::SingleNode;
pub(crate) use start::Started;
use tokio::sync::oneshot;
use uuid::Uuid;

use crate::caller::Caller;
use crate::error::HubError;
use crate::log::{LogReader, LogWriter};
use crate::os_threads::ArbiterPool;
use crate::shutdown::Shutdown;

/// How many threads are taken over at once, and so share commits.
const CONCURRENT_TAKEOVERS: usize = 32;

/// The way to the threads of this node, and the parts that their actors work with.
pub(crate) struct Threads {
    registry: Arc<Registry>,
    arbiters: ArbiterPool,
    ownership: Arc<dyn Ownership>,
    preparer: Arc<Preparer>,
    launcher: Launcher,
    reader: LogReader,
    writer: LogWriter,
    shutdown: Shutdown,
}

impl Threads {
    pub fn new(
        registry: Arc<Registry>,
        arbiters: ArbiterPool,
        ownership: Arc<dyn Ownership>,
        preparer: Preparer,
        launcher: Launcher,
        writer: LogWriter,
        shutdown: Shutdown,
    ) -> Arc<Self> {
        let reader = preparer.reader().clone();
        let preparer = Arc::new(preparer);
        Arc::new(Self {
            registry,
            arbiters,
            ownership,
            preparer,
            launcher,
            reader,
            writer,
            shutdown,
        })
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Fails if this node starts no more runs.
    pub fn check_accepts_runs(&self) -> Result<(), HubError> {
        self.writer.check_accepts_runs()
    }

    pub fn is_draining(&self) -> bool {
        self.shutdown.is_draining()
    }

    /// Gives a thread whose runs are all published to whichever node claims it next.
    pub async fn hand_over(self: &Arc<Self>, thread: &ThreadKey) -> Result<(), ThreadError> {
        self.ask(thread, Command::HandOver).await
    }

    /// Starts a run, unless the same request has started one already.
    pub async fn start(self: &Arc<Self>, start: &Arc<Start>) -> Result<Started, ThreadError> {
        self.ask_until_drained(&start.thread(), |reply| Command::Start(start.clone(), reply)).await
    }

    /// Frees a thread so that `start` can be made on another node. It checks the start in full
    /// first.
    pub async fn free(self: &Arc<Self>, start: Start) -> Result<(), ThreadError> {
        self.ask_until_drained(&start.thread(), |reply| Command::Free(Arc::new(start), reply)).await
    }

    /// Creates a run that has no agent, unless the thread has one with its client's id. Gives its
    /// id.
    pub async fn create_published(
        self: &Arc<Self>,
        caller: &Caller,
        record: RunRecord,
        arbiter: Option<ArbiterHandle>,
    ) -> Result<Uuid, ThreadError> {
        let thread = RunKey::from(&record).thread;
        let run = Box::new(start::NewPublished { caller: caller.clone(), record, arbiter });
        self.ask_until_drained(&thread, |reply| Command::CreatePublished(run, reply)).await
    }

    /// Cancels a thread's runs and deletes it, if it exists and meets the `condition`.
    pub async fn delete(
        self: &Arc<Self>,
        thread: &ThreadKey,
        condition: DeleteIf,
    ) -> Result<bool, ThreadError> {
        self.ask(thread, |reply| Command::Delete(condition, reply)).await
    }

    /// Takes over the threads whose runs were left open by a process or an epoch that is over. A
    /// thread whose run the store refuses to end is left for the next call.
    pub async fn claim_orphans(self: &Arc<Self>) -> Result<(), HubError> {
        let mut orphans = self.ownership.orphans().await?;
        orphans.retain(|thread| !self.registry.has_actor(thread));
        let claims = futures::stream::iter(orphans).map(|thread| {
            let threads = self.clone();
            async move { threads.claim(&thread).await }
        });
        let mut results: Vec<_> = claims.buffer_unordered(CONCURRENT_TAKEOVERS).collect().await;
        results.retain(|result| !result.as_ref().is_err_and(ThreadError::is_refused_by_store));
        Ok(results.into_iter().collect::<Result<(), _>>()?)
    }

    /// Reads again how much a tenant has stored, after something has been deleted or imported.
    pub async fn recount_storage(&self, tenant: &Arc<str>) -> Result<(), HubError> {
        let name = tenant.clone();
        let totals = self.reader.read(move |store| store.totals(&name)).await?;
        self.launcher.tenants().get(tenant).set_stored_bytes(totals.stored_bytes);
        self.budgets().recount_storage(Some(tenant)).await
    }

    pub fn budgets(&self) -> &Budgets {
        self.launcher.budgets()
    }

    /// Sends a command to the thread's actor, which is started if need be. The command is carried
    /// out to its end even if the caller stops waiting.
    async fn ask<T>(
        self: &Arc<Self>,
        thread: &ThreadKey,
        command: impl FnOnce(Reply<T>) -> Command,
    ) -> Result<T, ThreadError> {
        let (reply, answer) = oneshot::channel();
        let command = command(reply);
        let arbiter = command.lent_arbiter().cloned();
        self.registry.send(thread, command, || ThreadActor::spawn(self, thread, arbiter))?;
        answer.await.unwrap_or(Err(HubError::ShuttingDown.into()))
    }

    /// The same for a start. It may be behind a long import, and is sure to be refused after
    /// shutdown.
    async fn ask_until_drained<T>(
        self: &Arc<Self>,
        thread: &ThreadKey,
        command: impl FnOnce(Reply<T>) -> Command,
    ) -> Result<T, ThreadError> {
        let answer = self.shutdown.unless_drained(self.ask(thread, command)).await;
        answer.unwrap_or(Err(HubError::ShuttingDown.into()))
    }
}
