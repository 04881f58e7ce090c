//! The embedded store: one SQLite file in WAL mode and a small journal, synced at every commit.
//!
//! The events of all runs are appended to the one table `batches`. Nearly every commit goes to the
//! journal first, which is faster. A flush later moves many at once into the database.
//!
//! | File | Job |
//! | --- | --- |
//! | `migrations` | The tables. `PRAGMA user_version` is their version, and the journal's too |
//! | `error` | Whether a failed write was refused, was blocked, or may have broken something |
//! | `index` | Finding a run's batches, in memory and in *extents*: stored lists of where they are |
//! | `statements`, `journal` | A commit's statements, as they are run and written down; the journal's file |
//! | `transaction`, `unflushed` | The transaction that stays open between flushes; what readers must know of it |
//! | `staging`, `checkpoint`, `flusher` | A flush; copying the WAL into the database; the OS thread that does both |
//! | `rows`, `read`, `list` | Rows as records; reading one run or thread; listing them |
//! | `tree`, `words` | A thread's nodes, path states and pieces; the search index |
//! | `segments` | The compacted logs of closed runs |
//! | `ledger` | Charges, their sums, and users' accounts |
//! | `write`, `clean_up` | Each [`Write`] as statements; removing the events of deleted runs |
//! | `writer` | Sends each commit to the journal, or makes it with a flush |
//! | `database` | The open connections, and outwaiting what blocks a commit |
//! | `incomplete` | Refusing a directory that has lost its database, or a backup that was cut short |
//! | `open`, `convert`, `backup` | Opening a directory, also again after a failure; bringing its threads up to date; copying one that is in use |

mod backup;
mod checkpoint;
mod clean_up;
mod convert;
mod database;
mod error;
mod flusher;
mod incomplete;
mod index;
mod journal;
mod ledger;
mod list;
mod open;
mod read;
mod rows;
mod segments;
mod staging;
mod statements;
mod transaction;
mod tree;
mod unflushed;
mod words;
mod write;
mod writer;

use std::fs::File;
use std::path::PathBuf;

use database::Database;
use error::WriteError;
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use runbus_protocol::pieces::{Piece, PieceId};
use runbus_protocol::{Finding, NodeId, NodeRow};
use rusqlite::Connection;
use staging::Staging;
use unflushed::Scope;
use writer::Writer;

use crate::{
    AgentThread, Attachment, Batch, Day, Filter, NodeSelector, Page, Posting, Project, RunKey,
    RunRecord, RunSelector, Segment, Store, StoreError, Term, ThreadKey, ThreadNumber,
    ThreadRecord, Totals, Uncompacted, Unindexed, UsageQuery, UsageRow, UserKey, UserSelector,
    UserTotals, Write,
};

/// A store in one directory, which no other hub may use meanwhile.
pub struct Sqlite {
    /// This is `None` once the store is closed, and while it cannot be opened again.
    database: RwLock<Option<Database>>,
    /// A temporary store has no file.
    file: Option<PathBuf>,
    secret: [u8; 32],
    /// The locked file that keeps other hubs out of the directory until the store is closed.
    lock: Mutex<Option<File>>,
}

impl Sqlite {
    /// Runs any query whose columns are all text, for a transfer to PostgreSQL.
    #[cfg(feature = "postgres")]
    pub(crate) fn text_rows<const COLUMNS: usize>(
        &self,
        sql: &str,
        values: impl rusqlite::Params,
    ) -> Result<Vec<[String; COLUMNS]>, StoreError> {
        let texts = |row: &rusqlite::Row<'_>| {
            let mut texts = [const { String::new() }; COLUMNS];
            for (column, text) in texts.iter_mut().enumerate() {
                *text = row.get(column)?;
            }
            Ok(texts)
        };
        self.reading(Scope::All, |connection| {
            connection.prepare_cached(sql)?.query_map(values, texts)?.collect()
        })
    }

    fn with_database<T>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        match &*self.database.read() {
            Some(database) => work(database),
            None if self.is_closed() => Err(StoreError::new("the store is closed")),
            None => Err(StoreError::unavailable("the store is being opened again")),
        }
    }

    fn is_closed(&self) -> bool {
        self.lock.lock().is_none()
    }

    fn reading<T>(
        &self,
        scope: Scope<'_>,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        self.reading_log(scope, |connection, _| read(connection))
    }

    /// The same for a read that also needs what only memory has of the log.
    fn reading_log<T>(
        &self,
        scope: Scope<'_>,
        read: impl FnOnce(&Connection, &Staging) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        self.with_database(|database| {
            database.reading(scope, |connection| read(connection, &database.staging))
        })
    }
}

impl Store for Sqlite {
    fn commit(&self, writes: &[Write]) -> Result<(), StoreError> {
        if writes.is_empty() {
            return Ok(());
        }
        self.with_database(|database| Ok(database.commit(writes)?))
    }

    fn commit_upkeep(&self, write: &Write) -> Result<(), StoreError> {
        self.with_database(|database| match database.commit_upkeep(write) {
            Err(WriteError::Blocked(cause)) => Err(StoreError::unavailable(cause)),
            result => Ok(result?),
        })
    }

    fn reopen(&self) -> Result<(), StoreError> {
        // A write that was only blocked has left the connections as good as new ones, and they go
        // on serving reads for as long as the cause lasts.
        if self.database.read().as_ref().is_none_or(Database::is_broken) {
            self.open_again().map_err(StoreError::new)?;
        }
        self.with_database(|database| Ok(database.writing(Writer::probe)?))
    }

    fn clean_up(&self) -> Result<bool, StoreError> {
        self.with_database(|database| match database.writing(Writer::clean_up) {
            // Nobody waits for this, and a later call tries again.
            Err(WriteError::Blocked(_) | WriteError::Refused(_)) => Ok(false),
            result => Ok(result?),
        })
    }

    fn close(&self) {
        if let Some(database) = self.database.write().take() {
            // If this fails, the journal is flushed at the next opening.
            let _ = database.writing(Writer::flush);
        }
        self.lock.lock().take();
    }

    fn secret(&self) -> [u8; 32] {
        self.secret
    }

    fn batches(
        &self,
        run: &RunKey,
        after: u64,
        max_bytes: usize,
    ) -> Result<Vec<Batch>, StoreError> {
        self.reading_log(Scope::Thread(&run.thread), |connection, log| {
            read::batches(connection, log, run, after, max_bytes)
        })
    }

    fn segment(&self, run: &RunKey, after: u64) -> Result<Option<Segment>, StoreError> {
        self.reading(Scope::Nothing, |connection| segments::first_after(connection, run, after))
    }

    fn uncompacted(&self, limit: u32) -> Result<Vec<Uncompacted>, StoreError> {
        self.reading(Scope::All, |connection| segments::uncompacted(connection, limit))
    }

    fn run(
        &self,
        thread: &ThreadKey,
        selector: RunSelector<'_>,
    ) -> Result<Option<RunRecord>, StoreError> {
        self.reading_log(Scope::Thread(thread), |connection, log| {
            read::run(connection, &log.open_runs, thread, selector)
        })
    }

    fn attachment(&self, run: &RunKey, which: Attachment) -> Result<Option<String>, StoreError> {
        self.reading(Scope::Thread(&run.thread), |connection| {
            read::attachment(connection, run, which)
        })
    }

    fn findings(&self, run: &RunKey) -> Result<Vec<Finding>, StoreError> {
        self.reading(Scope::Thread(&run.thread), |connection| read::findings(connection, run))
    }

    fn open_runs(&self) -> Result<Vec<RunRecord>, StoreError> {
        self.reading_log(Scope::All, |connection, log| read::open_runs(connection, &log.open_runs))
    }

    fn runs(&self, tenant: &str, filter: &Filter) -> Result<Page<RunRecord>, StoreError> {
        let thread = filter.thread_id.as_deref().map(|id| ThreadKey::new(tenant, id));
        let scope = thread.as_ref().map_or(Scope::Tenant(tenant), Scope::Thread);
        self.reading_log(scope, |connection, log| {
            list::runs(connection, &log.open_runs, tenant, filter)
        })
    }

    fn thread(&self, thread: &ThreadKey) -> Result<Option<ThreadRecord>, StoreError> {
        self.reading(Scope::Thread(thread), |connection| read::thread(connection, thread))
    }

    fn run_number(&self, run: &RunKey) -> Result<Option<u64>, StoreError> {
        self.reading(Scope::Thread(&run.thread), |connection| read::run_number(connection, run))
    }

    fn next_run(
        &self,
        thread: &ThreadKey,
        after: u64,
    ) -> Result<Option<(u64, RunRecord)>, StoreError> {
        self.reading_log(Scope::Thread(thread), |connection, log| {
            read::next_run(connection, &log.open_runs, thread, after)
        })
    }

    fn nodes(
        &self,
        thread: &ThreadKey,
        selector: NodeSelector,
    ) -> Result<Vec<NodeRow>, StoreError> {
        self.reading(Scope::Thread(thread), |connection| tree::nodes(connection, thread, selector))
    }

    fn children(
        &self,
        thread: &ThreadKey,
        parents: &[NodeId],
    ) -> Result<Vec<(NodeId, NodeId)>, StoreError> {
        self.reading(Scope::Thread(thread), |connection| {
            tree::children(connection, thread, parents)
        })
    }

    fn path_state(&self, thread: &ThreadKey, node: NodeId) -> Result<Option<String>, StoreError> {
        self.reading(Scope::Thread(thread), |connection| tree::path_state(connection, thread, node))
    }

    fn state_nodes(&self, thread: &ThreadKey) -> Result<Vec<NodeId>, StoreError> {
        self.reading(Scope::Thread(thread), |connection| tree::state_nodes(connection, thread))
    }

    fn piece_ids(&self, thread: &ThreadKey) -> Result<Vec<PieceId>, StoreError> {
        self.reading(Scope::Thread(thread), |connection| tree::piece_ids(connection, thread))
    }

    fn pieces(&self, thread: &ThreadKey, ids: &[PieceId]) -> Result<Vec<Piece>, StoreError> {
        self.reading(Scope::Thread(thread), |connection| tree::pieces(connection, thread, ids))
    }

    fn deleted_messages(&self, digest: i64, since: Timestamp) -> Result<Vec<u64>, StoreError> {
        self.reading(Scope::Nothing, |connection| read::deleted_messages(connection, digest, since))
    }

    fn unindexed(&self, tenant: Option<&str>, limit: u32) -> Result<Vec<Unindexed>, StoreError> {
        self.reading(tenant.map_or(Scope::All, Scope::Tenant), |connection| {
            words::unindexed(connection, tenant, limit)
        })
    }

    fn terms(&self, thread: &ThreadKey) -> Result<Vec<String>, StoreError> {
        self.reading(Scope::Nothing, |connection| words::terms(connection, thread))
    }

    fn postings(
        &self,
        term: &Term,
        below: ThreadNumber,
        limit: u32,
    ) -> Result<Vec<Posting>, StoreError> {
        self.reading(Scope::Nothing, |connection| words::postings(connection, term, below, limit))
    }

    fn numbered_thread(
        &self,
        tenant: &str,
        number: ThreadNumber,
    ) -> Result<Option<ThreadRecord>, StoreError> {
        self.reading(Scope::Tenant(tenant), |connection| {
            read::numbered_thread(connection, tenant, number)
        })
    }

    fn is_retired(&self, thread: &ThreadKey) -> Result<bool, StoreError> {
        self.reading(Scope::Nothing, |connection| read::is_retired(connection, thread))
    }

    fn is_answered(&self, thread: &ThreadKey, interrupt_id: &str) -> Result<bool, StoreError> {
        self.reading(Scope::Thread(thread), |connection| {
            read::is_answered(connection, thread, interrupt_id)
        })
    }

    fn threads(&self, tenant: &str, filter: &Filter) -> Result<Page<ThreadRecord>, StoreError> {
        self.reading(Scope::Tenant(tenant), |connection| list::threads(connection, tenant, filter))
    }

    fn projects(&self, tenant: &str, user: Option<&str>) -> Result<Vec<Project>, StoreError> {
        self.reading(Scope::Tenant(tenant), |connection| list::projects(connection, tenant, user))
    }

    fn totals(&self, tenant: &str) -> Result<Totals, StoreError> {
        self.reading_log(Scope::Tenant(tenant), |connection, log| {
            read::totals(connection, &log.open_runs, tenant)
        })
    }

    fn usage(&self, tenant: Option<&str>, query: &UsageQuery) -> Result<Vec<UsageRow>, StoreError> {
        let scope = tenant.map_or(Scope::All, Scope::Tenant);
        self.reading(scope, |connection| ledger::usage(connection, tenant, query))
    }

    fn tokens_on(&self, tenant: &str, day: Day) -> Result<u64, StoreError> {
        self.reading(Scope::Sums(tenant), |connection| ledger::tokens_on(connection, tenant, day))
    }

    fn users(
        &self,
        tenant: &str,
        selector: UserSelector<'_>,
        day: Day,
    ) -> Result<Vec<UserTotals>, StoreError> {
        let is_one = matches!(selector, UserSelector::Named([_]));
        let scope = if is_one { Scope::Sums(tenant) } else { Scope::Tenant(tenant) };
        self.reading(scope, |connection| ledger::users(connection, tenant, selector, day))
    }

    fn agent_threads(&self, user: &UserKey, limit: u32) -> Result<Vec<AgentThread>, StoreError> {
        self.reading(Scope::Nothing, |connection| ledger::agent_threads(connection, user, limit))
    }

    fn tenants(&self) -> Result<Vec<String>, StoreError> {
        self.reading(Scope::All, |connection| {
            connection
                .prepare_cached("SELECT tenant FROM totals")?
                .query_map([], |row| row.get(0))?
                .collect()
        })
    }

    fn notices(&self) -> Result<Vec<String>, StoreError> {
        self.reading(Scope::All, |connection| {
            connection
                .prepare("SELECT json FROM notices ORDER BY rowid")?
                .query_map([], |row| row.get(0))?
                .collect()
        })
    }

    fn settings(&self, kind: &str) -> Result<Vec<(String, String)>, StoreError> {
        self.reading(Scope::Nothing, |connection| {
            let mut query =
                connection.prepare_cached("SELECT key, value FROM settings WHERE kind = ?")?;
            query.query_map([kind], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
        })
    }
}
