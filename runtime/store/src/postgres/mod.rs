//! The store that many nodes share: PostgreSQL, which does the replication and the locking.
//!
//! | File | Job |
//! | --- | --- |
//! | `migrations`, `schema` | The layout, in the schema `runbus`, and getting a database to it |
//! | `address`, `pool`, `rows` | Reaching the server; sending statements; values in columns |
//! | `write`, `commit`, `read` | Writes as statements; committing them once; queries |
//! | `cluster`, `hints` | Leases, homes, slots and letters; notifications |
//! | `transfer` | Taking over all that a SQLite store holds |

mod address;
mod cluster;
mod commit;
mod pool;
mod read;
mod rows;
mod schema;
#[cfg(feature = "sqlite")]
mod transfer;
mod wakeups;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use crate::cluster::Cluster;
use crate::{Attachment, Batch, READERS, RunKey, RunSelector, Store, StoreError, ThreadKey, Write};
use crate::{Filter, Page, Project, RunRecord, ThreadRecord, Totals};
use address::Address;
use pool::{Fault, Pool, Statement, sql};
use read::{RUN, THREAD};
use rows::{Columns, text};
use runbus_protocol::Finding;
use tokio::runtime::{Handle, Runtime};
use tokio_postgres::Row;
use tokio_util::context::TokioContext;
use tokio_util::sync::CancellationToken;

use crate::OpenError;
use crate::columns::attachment_kind;

/// How long a query may take, with its wait for a connection.
const PATIENCE: Duration = Duration::from_secs(20);
const BEAT_PATIENCE: Duration = Duration::from_secs(3);
/// One each for the heartbeat, hints, letters and remote runs, so that none waits behind requests.
/// With the readers, one for commits and one for notifications, a node has 14 connections at most.
const PROMPT: usize = 4;
/// One step of housekeeping removes this many batches.
const TIDY_BATCHES: i64 = 500;

/// One node's connections to the database of a cluster.
pub struct Postgres {
    address: Address,
    /// What the server calls this node's connections.
    name: String,
    secret: [u8; 32],
    writer: Pool,
    readers: Pool,
    prompt: Arc<Pool>,
    node: AtomicI64,
    /// The number of the last commit under this node's id.
    commits: AtomicI64,
    is_stalled: AtomicBool,
    has_garbage: AtomicBool,
    grown: Arc<wakeups::Grown>,
    has_left: CancellationToken,
    has_closed: CancellationToken,
    /// Drives the connections. Callers poll their own queries.
    runtime: Option<Runtime>,
    handle: Handle,
}

impl Postgres {
    /// Connects to the database at a `postgres://` URL, migrates it if need be, and joins its cluster.
    pub fn connect(url: &str) -> Result<Self, OpenError> {
        let store = Self::open(url)?;
        store.rejoin().map_err(|error| OpenError::Database(error.to_string()))?;
        store.handle.spawn(store.grown.clone().announce(store.prompt.clone()));
        Ok(store)
    }

    fn open(url: &str) -> Result<Self, OpenError> {
        let (mut address, name) = (
            Address::parse(url).map_err(OpenError::Database)?,
            format!("runbus-{}", uuid::Uuid::new_v4().simple()),
        );
        address.config.application_name(&name);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("runbus-postgres")
            .enable_all()
            .build();
        let runtime = runtime.map_err(|error| OpenError::Database(error.to_string()))?;
        let mut store = Self {
            writer: Pool::new(&address, 1),
            readers: Pool::new(&address, READERS),
            prompt: Arc::new(Pool::new(&address, PROMPT)),
            address,
            name,
            secret: [0; 32],
            node: AtomicI64::new(0),
            commits: AtomicI64::new(0),
            is_stalled: AtomicBool::new(false),
            has_garbage: AtomicBool::new(true),
            grown: Arc::default(),
            has_left: CancellationToken::new(),
            has_closed: CancellationToken::new(),
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        };
        let secret: Vec<u8> = store.block_on(async {
            let mut connection = store.writer.connection().await?;
            schema::migrate(&connection).await?;
            schema::report_durability(&mut connection).await?;
            Ok::<_, OpenError>(connection.query(sql!("SELECT secret FROM meta")).await?[0].get(0))
        })?;
        store.secret =
            secret.try_into().map_err(|_| OpenError::Database("its secret is damaged".into()))?;
        Ok(store)
    }

    fn in_runtime<F: Future>(&self, work: F) -> TokioContext<F> {
        TokioContext::new(work, self.handle.clone())
    }

    fn block_on<F: Future>(&self, work: F) -> F::Output {
        futures::executor::block_on(tokio::task::unconstrained(self.in_runtime(work)))
    }

    fn all<T>(
        &self,
        statement: Statement<'_>,
        read: impl Fn(&Row) -> Result<T, StoreError>,
    ) -> Result<Vec<T>, StoreError> {
        self.block_on(self.readers.query(PATIENCE, statement))?.iter().map(read).collect()
    }

    fn one<T>(
        &self,
        statement: Statement<'_>,
        read: impl Fn(&Row) -> Result<T, StoreError>,
    ) -> Result<Option<T>, StoreError> {
        Ok(self.all(statement, read)?.pop())
    }

    fn page<T>(
        &self,
        statement: Statement<'_>,
        filter: &Filter,
        read: fn(&Row) -> Result<T, StoreError>,
    ) -> Result<Page<T>, StoreError> {
        let rows = self.all(statement, |row| Ok(((row.get("at"), row.get("no")), read(row)?)))?;
        Ok(Page::from_rows(rows, filter.page_size()))
    }
}

impl Store for Postgres {
    fn commit(&self, writes: &[Write]) -> Result<(), StoreError> {
        self.block_on(self.commit_fenced(writes))?;
        self.has_garbage
            .fetch_or(writes.iter().any(|write| matches!(write, Write::DeleteThread(_))), Relaxed);
        self.grown.add(writes.iter().filter_map(|write| match write {
            Write::Append(append) => Some(append.run.id),
            _ => None,
        }));
        Ok(())
    }

    fn clean_up(&self) -> Result<bool, StoreError> {
        if !self.has_garbage.load(Relaxed) {
            return Ok(false);
        }
        let step = sql!(
            "WITH next AS (SELECT run FROM deleted_runs LIMIT 64 FOR UPDATE SKIP LOCKED), removed AS (
                 DELETE FROM batches WHERE (run, last_seq) IN (SELECT run, last_seq FROM batches JOIN next USING (run) LIMIT $1)
                 RETURNING 1
             ), done AS (DELETE FROM deleted_runs WHERE run IN (SELECT run FROM next) AND (SELECT count(*) FROM removed) < $1)
             SELECT EXISTS (SELECT FROM next), set_config('synchronous_commit', 'off', true)",
            TIDY_BATCHES,
        );
        match self.block_on(self.writer.query(BEAT_PATIENCE, step)) {
            Ok(rows) => self.has_garbage.store(rows[0].get(0), Relaxed),
            // The next commit asks again.
            Err(fault) if fault.may_pass() => return Ok(false),
            Err(fault) => return Err(fault.into()),
        }
        Ok(self.has_garbage.load(Relaxed))
    }

    fn close(&self) {
        self.has_left.cancel();
        self.has_closed.cancel();
        [&self.writer, &self.readers, &self.prompt].into_iter().for_each(Pool::close);
    }

    fn secret(&self) -> [u8; 32] {
        self.secret
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }

    fn read(&self, run: &RunKey, after: u64, max_bytes: usize) -> Result<Vec<Batch>, StoreError> {
        self.all(read::batches(run, after, max_bytes), rows::batch)
    }

    fn run(
        &self,
        thread: &ThreadKey,
        selector: RunSelector<'_>,
    ) -> Result<Option<RunRecord>, StoreError> {
        self.one(read::run(thread, selector), rows::run)
    }

    fn attachment(&self, run: &RunKey, which: Attachment) -> Result<Option<String>, StoreError> {
        let query = format!("SELECT json FROM attachments WHERE run = {RUN} AND kind = $3");
        self.one(
            sql!(query, text(&run.thread.tenant), run.id, attachment_kind(which)),
            rows::document,
        )
    }

    fn findings(&self, run: &RunKey) -> Result<Vec<Finding>, StoreError> {
        let query = format!("SELECT json FROM findings WHERE run = {RUN} ORDER BY no");
        self.all(sql!(query, text(&run.thread.tenant), run.id), |row| row.json("json"))
    }

    fn open_runs(&self) -> Result<Vec<RunRecord>, StoreError> {
        self.all(sql!("SELECT * FROM records WHERE ended_at IS NULL ORDER BY no"), rows::run)
    }

    fn runs(&self, tenant: &str, filter: &Filter) -> Result<Page<RunRecord>, StoreError> {
        self.page(read::runs(tenant, filter), filter, rows::run)
    }

    fn thread(&self, thread: &ThreadKey) -> Result<Option<ThreadRecord>, StoreError> {
        let query = "SELECT * FROM thread_records WHERE tenant = $1 AND thread_id = $2";
        self.one(sql!(query, text(&thread.tenant), text(&thread.thread_id)), rows::thread)
    }

    fn transcript(&self, thread: &ThreadKey) -> Result<Option<String>, StoreError> {
        let query = format!("SELECT json FROM transcripts WHERE thread = {THREAD}");
        self.one(sql!(query, text(&thread.tenant), text(&thread.thread_id)), rows::document)
    }

    fn is_retired(&self, thread: &ThreadKey) -> Result<bool, StoreError> {
        let query = sql!("SELECT FROM retired_thread_ids WHERE digest = $1", thread.retired_id());
        Ok(self.one(query, |_| Ok(()))?.is_some())
    }

    fn is_answered(&self, thread: &ThreadKey, interrupt_id: &str) -> Result<bool, StoreError> {
        let query = format!(
            "SELECT FROM answers WHERE thread = {THREAD} AND md5(interrupt_id) = md5($3::text)"
        );
        let query = sql!(query, text(&thread.tenant), text(&thread.thread_id), text(interrupt_id));
        Ok(self.one(query, |_| Ok(()))?.is_some())
    }

    fn threads(&self, tenant: &str, filter: &Filter) -> Result<Page<ThreadRecord>, StoreError> {
        self.page(read::threads(tenant, filter), filter, rows::thread)
    }

    fn projects(&self, tenant: &str, user: Option<&str>) -> Result<Vec<Project>, StoreError> {
        self.all(read::projects(tenant, user), |row| {
            let mut project = Project::default();
            (project.name, project.threads) = (row.text("project"), row.count("threads"));
            project.updated_at = row.time("updated_at").unwrap_or_default();
            Ok(project)
        })
    }

    fn totals(&self, tenant: &str) -> Result<Totals, StoreError> {
        let read = |row: &Row| {
            let mut totals = Totals::default();
            (totals.threads, totals.runs) = (row.count("threads"), row.count("runs"));
            (totals.events, totals.stored_bytes) = (row.count("events"), row.count("bytes"));
            (totals.input_tokens, totals.output_tokens) =
                (row.count("input_tokens"), row.count("output_tokens"));
            Ok(totals)
        };
        Ok(self.one(read::totals(tenant), read)?.unwrap_or_default())
    }

    fn tenants(&self) -> Result<Vec<String>, StoreError> {
        self.all(sql!("SELECT tenant FROM totals GROUP BY tenant HAVING sum(threads) > 0"), |row| {
            Ok(row.text("tenant"))
        })
    }

    fn notices(&self) -> Result<Vec<String>, StoreError> {
        let taking =
            sql!("UPDATE notices SET node = $1 WHERE node IS NULL RETURNING json", self.node());
        self.all(taking, |row| Ok(row.text("json")))
    }

    fn settings(&self, kind: &str) -> Result<Vec<(String, String)>, StoreError> {
        self.all(sql!("SELECT key, value FROM settings WHERE kind = $1", kind), |row| {
            Ok((row.text("key"), row.text("value")))
        })
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Waiting for it would panic on a thread of another runtime.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl From<Fault> for OpenError {
    fn from(fault: Fault) -> Self {
        Self::Database(fault.to_string())
    }
}

/// The server's own message, or the client's with its cause. A server's detail may quote a row.
fn explained(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(said), _) => format!("{} ({})", said.message(), said.code().code()),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
