//! The store that many nodes share: PostgreSQL, which does the replication and the locking.
//!
//! | File | Job |
//! | --- | --- |
//! | `error`, `statement` | Why a statement failed; a statement with its values |
//! | `url`, `certificate`, `tls`, `address` | The store's URL, as libpq reads it |
//! | `socket`, `names`, `link`, `connector` | One connection, direct or through a pooler; making one |
//! | `silence`, `watchdog`, `pool` | Giving up on a silent connection; keeping the others for reuse |
//! | `migrations`, `schema`, `convert` | The tables, which are in the schema `runbus`; bringing them and their threads up to date |
//! | `rows`, `read`, `list` | Values in columns; reading one run or thread; listing them |
//! | `tree` | A thread's nodes, path states and pieces, and the search index |
//! | `segments` | The compacted logs of closed runs |
//! | `ledger` | Charges, their sums, and users' accounts |
//! | `settings` | Settings, and their latest changes |
//! | `write`, `lease`, `commit` | Each [`Write`] as statements; committing them exactly once, under a lease |
//! | `announcer`, `listener` | Sending and hearing wakeups |
//! | `sealing`, `cluster` | What else nodes need to work together |
//! | `transfer` | Copying a whole SQLite store into an empty database |
//!
//! Some names in the database differ from those in the code:
//!
//! | In the database | Is |
//! | --- | --- |
//! | `homes` | The node that owns each busy thread |
//! | `letters`, and the channel `runbus_letters` | Messages between nodes, and their wakeups |
//! | `messages` | The nodes of threads' trees, since `nodes` are the members of the cluster |
//! | `nodes.beats` | How many times a node has renewed its lease |
//! | The column `owner`, and `slot_owners` | The user of a thread or run, since `user` is a reserved word |
//! | `leaving`, in `take_slot` | The runs that a new one supersedes |
//! | The view `records` | Runs, with the current position and size of those that are open |

mod address;
mod announcer;
mod certificate;
mod cluster;
mod commit;
mod connector;
mod convert;
mod error;
mod lease;
mod ledger;
mod link;
mod list;
mod listener;
mod names;
mod pool;
mod read;
mod rows;
mod schema;
mod sealing;
mod segments;
mod settings;
mod silence;
mod socket;
mod statement;
mod tls;
#[cfg(feature = "sqlite")]
mod transfer;
mod tree;
mod url;
mod watchdog;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use address::Address;
use announcer::Announcer;
use backon::{BlockingRetryable, ConstantBuilder};
use connector::Connector;
use jiff::Timestamp;
use pool::Pool;
use read::{RUN, THREAD};
use rows::{Columns, text};
use runbus_protocol::pieces::{Piece, PieceId};
use runbus_protocol::{Finding, NodeId, NodeRow};
use sealing::KeyPair;
use statement::{Statement, sql};
use tokio::runtime::{Handle, Runtime};
use tokio_postgres::Row;
use tokio_util::context::TokioContext;
use tokio_util::sync::CancellationToken;
use watchdog::Watchdog;

use crate::cluster::Cluster;
use crate::columns::{attachment_kind, digests_from_bytes};
use crate::convert::convert_all;
use crate::{
    AgentThread, Attachment, Batch, Day, Filter, NodeSelector, OpenError, Page, Posting, Project,
    READERS, RunKey, RunRecord, RunSelector, Segment, SettingChanges, Store, StoreError, Term,
    ThreadKey, ThreadNumber, ThreadRecord, Totals, Uncompacted, Unindexed, UsageQuery, UsageRow,
    UserKey, UserSelector, UserTotals, Write,
};

/// How long a query may take, including its wait for a connection.
const QUERY_TIMEOUT: Duration = Duration::from_secs(20);
/// The limit for a query that is better repeated than waited for, such as the renewal of a lease.
const SHORT_TIMEOUT: Duration = Duration::from_secs(3);
/// One connection each for the lease, wakeups, messages and remote runs. With the readers, one for
/// commits, one that listens and one that checks on the others, a node uses 15 connections.
const URGENT_CONNECTIONS: usize = 4;
/// One step of clean-up removes this many batches.
const BATCHES_PER_STEP: i64 = 500;

/// One node's connections to the database of a cluster.
pub struct Postgres {
    watchdog: Arc<Watchdog>,
    key_pair: KeyPair,
    secret: [u8; 32],
    writer: Pool,
    readers: Pool,
    /// The connections for the cluster's own queries, which must not wait behind clients' requests.
    urgent: Arc<Pool>,
    node: Arc<AtomicI64>,
    /// The number of the last commit under this node's id.
    commits: AtomicI64,
    /// Whether deleted runs may have left batches behind.
    needs_clean_up: AtomicBool,
    may_hold_unseen_notices: AtomicBool,
    announcer: Arc<Announcer>,
    has_left: CancellationToken,
    has_closed: CancellationToken,
    /// The runtime that drives the connections. Callers poll their own queries.
    runtime: Option<Runtime>,
    handle: Handle,
}

impl Postgres {
    /// Connects to the database at a `postgres://` URL, migrates it if need be, and joins its
    /// cluster.
    pub fn connect(url: &str) -> Result<Self, OpenError> {
        let store = Self::open(url)?;
        in_a_few_attempts(|| store.reopen())?;
        store.handle.spawn(store.announcer.clone().run(store.urgent.clone(), store.node.clone()));
        Ok(store)
    }

    /// Connects and migrates, but does not join the cluster.
    fn open(url: &str) -> Result<Self, OpenError> {
        let address = Address::parse(url).map_err(OpenError::Database)?;
        let watchdog = Watchdog::new(Connector::new(address));
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("runbus-postgres")
            .enable_all()
            .build()
            .map_err(|error| OpenError::Database(error.to_string()))?;
        let mut store = Self {
            writer: Pool::new(&watchdog, 1),
            readers: Pool::new(&watchdog, READERS),
            urgent: Arc::new(Pool::new(&watchdog, URGENT_CONNECTIONS)),
            watchdog,
            key_pair: KeyPair::new(),
            secret: [0; 32],
            node: Arc::default(),
            commits: AtomicI64::new(0),
            needs_clean_up: AtomicBool::new(true),
            may_hold_unseen_notices: AtomicBool::new(false),
            announcer: Arc::default(),
            has_left: CancellationToken::new(),
            has_closed: CancellationToken::new(),
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        };
        store.block_on(schema::migrate(&store.writer))?;
        let secret = in_a_few_attempts(|| store.inspect())?;
        store.secret =
            secret.try_into().map_err(|_| OpenError::Database("its secret is damaged".into()))?;
        in_a_few_attempts(|| store.convert())?;
        Ok(store)
    }

    /// Reports how durable the database is, and reads its secret.
    fn inspect(&self) -> Result<Vec<u8>, StoreError> {
        self.block_on(async {
            let mut connection = self.writer.connection().await?;
            schema::report_durability(&mut connection).await?;
            Ok(connection.query(sql!("SELECT secret FROM meta")).await?[0].get(0))
        })
    }

    fn convert(&self) -> Result<(), StoreError> {
        let connection = &mut self.block_on(self.writer.connection())?;
        convert_all(self, &mut convert::Unconverted { store: self, connection })
    }

    /// Lets `work` use this store's timers and sockets, whichever executor polls it.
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
        self.block_on(self.readers.query(QUERY_TIMEOUT, statement))?.iter().map(read).collect()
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

/// Takes a step of the start again if the database was away for it, as when a connection is lost.
fn in_a_few_attempts<T>(step: impl FnMut() -> Result<T, StoreError>) -> Result<T, OpenError> {
    let attempts = ConstantBuilder::new().with_delay(Duration::from_millis(100)).with_max_times(2);
    let result =
        step.retry(attempts).sleep(std::thread::sleep).when(StoreError::is_transient).call();
    result.map_err(|error| OpenError::Database(error.to_string()))
}

impl Store for Postgres {
    fn commit(&self, writes: &[Write]) -> Result<(), StoreError> {
        self.block_on(self.commit_fenced(writes))?;
        self.needs_clean_up.fetch_or(writes.iter().any(Write::needs_clean_up), Relaxed);
        self.announcer.add(writes.iter().filter_map(Write::as_append).map(|append| append.run.id));
        self.announcer
            .add(writes.iter().filter_map(Write::followed_thread).map(|thread| thread.wakeup_id()));
        Ok(())
    }

    fn commit_upkeep(&self, write: &Write) -> Result<(), StoreError> {
        let mut statements = Vec::new();
        write::add_statements(std::slice::from_ref(write), &mut statements);
        match self.block_on(self.readers.transact_once(QUERY_TIMEOUT, &statements)) {
            Err(error) if error.is_refusal() => Err(StoreError::refused(error)),
            result => Ok(result.map(drop)?),
        }
    }

    fn reopen(&self) -> Result<(), StoreError> {
        self.block_on(self.join())
    }

    fn clean_up(&self) -> Result<bool, StoreError> {
        if !self.needs_clean_up.load(Relaxed) {
            return Ok(false);
        }
        let step = sql!(
            "WITH next AS (SELECT run FROM deleted_runs LIMIT 64 FOR UPDATE SKIP LOCKED), removed AS (
                 DELETE FROM batches WHERE (run, last_seq) IN (SELECT run, last_seq FROM batches JOIN next USING (run) LIMIT $1)
                 RETURNING 1
             ), done AS (DELETE FROM deleted_runs WHERE run IN (SELECT run FROM next) AND (SELECT count(*) FROM removed) < $1)
             SELECT EXISTS (SELECT FROM next), set_config('synchronous_commit', 'off', true)",
            BATCHES_PER_STEP,
        );
        match self.block_on(self.writer.query(SHORT_TIMEOUT, step)) {
            Ok(rows) => self.needs_clean_up.store(rows[0].get(0), Relaxed),
            // The flag stays set, so a later call tries again.
            Err(error) if error.is_transient() => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        Ok(self.needs_clean_up.load(Relaxed))
    }

    fn close(&self) {
        self.has_left.cancel();
        self.has_closed.cancel();
        self.writer.close();
        self.readers.close();
        self.urgent.close();
    }

    fn secret(&self) -> [u8; 32] {
        self.secret
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }

    fn batches(
        &self,
        run: &RunKey,
        after: u64,
        max_bytes: usize,
    ) -> Result<Vec<Batch>, StoreError> {
        self.all(read::batches(run, after, max_bytes), rows::batch)
    }

    fn segment(&self, run: &RunKey, after: u64) -> Result<Option<Segment>, StoreError> {
        self.one(segments::first_after(run, after), segments::segment)
    }

    fn uncompacted(&self, limit: u32) -> Result<Vec<Uncompacted>, StoreError> {
        self.all(segments::uncompacted(limit), segments::uncompacted_run)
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
        self.page(list::runs(tenant, filter), filter, rows::run)
    }

    fn thread(&self, thread: &ThreadKey) -> Result<Option<ThreadRecord>, StoreError> {
        let query = "SELECT * FROM thread_records WHERE tenant = $1 AND thread_id = $2";
        self.one(sql!(query, text(&thread.tenant), text(&thread.thread_id)), rows::thread)
    }

    fn run_number(&self, run: &RunKey) -> Result<Option<u64>, StoreError> {
        let query = sql!(
            "SELECT no FROM runs WHERE tenant = $1 AND id = $2",
            text(&run.thread.tenant),
            run.id
        );
        self.one(query, |row| Ok(row.count("no")))
    }

    fn next_run(
        &self,
        thread: &ThreadKey,
        after: u64,
    ) -> Result<Option<(u64, RunRecord)>, StoreError> {
        self.one(read::next_run(thread, after), |row| Ok((row.count("no"), rows::run(row)?)))
    }

    fn nodes(
        &self,
        thread: &ThreadKey,
        selector: NodeSelector,
    ) -> Result<Vec<NodeRow>, StoreError> {
        self.all(tree::nodes(thread, selector), tree::node_row)
    }

    fn children(
        &self,
        thread: &ThreadKey,
        parents: &[NodeId],
    ) -> Result<Vec<(NodeId, NodeId)>, StoreError> {
        self.all(tree::children(thread, parents), |row| Ok((row.node("parent"), row.node("node"))))
    }

    fn path_state(&self, thread: &ThreadKey, node: NodeId) -> Result<Option<String>, StoreError> {
        let query = format!("SELECT json FROM path_states WHERE thread = {THREAD} AND node = $3");
        self.one(
            sql!(query, text(&thread.tenant), text(&thread.thread_id), i64::from(node)),
            rows::document,
        )
    }

    fn state_nodes(&self, thread: &ThreadKey) -> Result<Vec<NodeId>, StoreError> {
        let query = format!("SELECT node FROM path_states WHERE thread = {THREAD} ORDER BY node");
        self.all(sql!(query, text(&thread.tenant), text(&thread.thread_id)), |row| {
            Ok(row.node("node"))
        })
    }

    fn piece_ids(&self, thread: &ThreadKey) -> Result<Vec<PieceId>, StoreError> {
        let query = format!("SELECT id FROM pieces WHERE thread = {THREAD} ORDER BY id");
        self.all(sql!(query, text(&thread.tenant), text(&thread.thread_id)), tree::piece_id)
    }

    fn pieces(&self, thread: &ThreadKey, ids: &[PieceId]) -> Result<Vec<Piece>, StoreError> {
        self.all(tree::pieces(thread, ids), tree::piece)
    }

    fn deleted_messages(&self, digest: i64, since: Timestamp) -> Result<Vec<u64>, StoreError> {
        // Adding nothing to the time keeps the planner from choosing the index on it.
        let query = "SELECT message_digests FROM tombstones WHERE digest = $1 AND at + 0 > $2";
        let lists = self.all(sql!(query, digest, since.as_millisecond()), |row| {
            Ok(digests_from_bytes(row.get(0)))
        })?;
        Ok(lists.concat())
    }

    fn unindexed(&self, tenant: Option<&str>, limit: u32) -> Result<Vec<Unindexed>, StoreError> {
        self.all(tree::unindexed(tenant, limit), tree::unindexed_node)
    }

    fn terms(&self, thread: &ThreadKey) -> Result<Vec<String>, StoreError> {
        let query = format!(
            "SELECT tsvector_to_array(terms) FROM words WHERE thread = {THREAD} AND node > 0"
        );
        let lists = self
            .all(sql!(query, text(&thread.tenant), text(&thread.thread_id)), |row| {
                Ok(row.get::<_, Vec<String>>(0))
            })?;
        Ok(lists.concat())
    }

    fn postings(
        &self,
        term: &Term,
        below: ThreadNumber,
        limit: u32,
    ) -> Result<Vec<Posting>, StoreError> {
        self.all(tree::postings(term, below, limit), tree::posting)
    }

    fn numbered_thread(
        &self,
        tenant: &str,
        number: ThreadNumber,
    ) -> Result<Option<ThreadRecord>, StoreError> {
        // Joining the tenant with nothing keeps the planner from choosing an index on it.
        let query = "SELECT * FROM thread_records WHERE no = $1 AND tenant || '' = $2";
        self.one(sql!(query, number, text(tenant)), rows::thread)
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
        self.page(list::threads(tenant, filter), filter, rows::thread)
    }

    fn projects(&self, tenant: &str, user: Option<&str>) -> Result<Vec<Project>, StoreError> {
        self.all(list::projects(tenant, user), rows::project)
    }

    fn totals(&self, tenant: &str) -> Result<Totals, StoreError> {
        Ok(self.one(read::totals(tenant), rows::totals)?.unwrap_or_default())
    }

    fn usage(&self, tenant: Option<&str>, query: &UsageQuery) -> Result<Vec<UsageRow>, StoreError> {
        self.all(ledger::usage(tenant, query), |row| ledger::usage_row(query, row))
    }

    fn tokens_on(&self, tenant: &str, day: Day) -> Result<u64, StoreError> {
        Ok(self.one(ledger::tokens_on(tenant, day), |row| Ok(row.count("tokens")))?.unwrap_or(0))
    }

    fn users(
        &self,
        tenant: &str,
        selector: UserSelector<'_>,
        day: Day,
    ) -> Result<Vec<UserTotals>, StoreError> {
        self.all(ledger::users(tenant, selector, day), ledger::user_totals)
    }

    fn agent_threads(&self, user: &UserKey, limit: u32) -> Result<Vec<AgentThread>, StoreError> {
        self.all(ledger::agent_threads(user, limit), ledger::agent_thread)
    }

    fn tenants(&self) -> Result<Vec<String>, StoreError> {
        self.all(sql!("SELECT tenant FROM totals GROUP BY tenant HAVING sum(threads) > 0"), |row| {
            Ok(row.text("tenant"))
        })
    }

    fn notices(&self) -> Result<Vec<String>, StoreError> {
        // After a lost answer, this node may hold notices of which it has not heard. Delivering the
        // others twice is the lesser harm.
        let query = sql!(
            "UPDATE notices SET node = $1 WHERE node IS NULL OR (node = $1 AND $2) RETURNING json",
            self.node(),
            self.may_hold_unseen_notices.swap(true, Relaxed),
        );
        let rows = self.block_on(self.readers.transact_once(QUERY_TIMEOUT, &[query]))?;
        self.may_hold_unseen_notices.store(false, Relaxed);
        Ok(rows.iter().map(|row| row.text("json")).collect())
    }

    fn settings(&self, kind: &str) -> Result<Vec<(String, String)>, StoreError> {
        self.all(sql!("SELECT key, value FROM settings WHERE kind = $1", kind), |row| {
            Ok((row.text("key"), row.text("value")))
        })
    }

    fn changed_settings(
        &self,
        kind: &str,
        version: Option<u64>,
    ) -> Result<SettingChanges, StoreError> {
        let rows = self.all(settings::changes_after(kind, version), |row| Ok(row.clone()))?;
        Ok(settings::changes(&rows, version))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Dropping a runtime waits for it, which panics on an OS thread of another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
