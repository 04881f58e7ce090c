//! Converts the threads of an earlier version, before any node joins the cluster.

use super::link::Part;
use super::pool::Connection;
use super::read::THREAD;
use super::rows::{self, Columns, text};
use super::schema::LOCK;
use super::statement::sql;
use super::{Postgres, write};
use crate::convert::{OldThreads, THREADS_PER_COMMIT};
use crate::{StoreError, ThreadKey, Write};

/// Each group of threads is chosen and written in one transaction, under the lock for which every
/// other starting node waits.
pub(super) struct Unconverted<'c> {
    pub store: &'c Postgres,
    pub connection: &'c mut Connection,
}

impl OldThreads for Unconverted<'_> {
    fn count(&mut self) -> Result<u64, StoreError> {
        let query = sql!("SELECT count(*) FROM unconverted");
        Ok(self.store.one(query, |row| Ok(row.count("count")))?.unwrap_or(0))
    }

    fn next(&mut self) -> Result<Vec<ThreadKey>, StoreError> {
        let lock = sql!(
            "SELECT pg_advisory_xact_lock($1), set_config('idle_in_transaction_session_timeout', '5min', true)",
            LOCK,
        );
        let query = sql!(
            "SELECT tenant, thread_id FROM unconverted JOIN threads ON no = thread ORDER BY thread LIMIT $1",
            i64::from(THREADS_PER_COMMIT),
        );
        let rows = self.store.block_on(self.connection.send(&[lock, query], Part::Beginning))?;
        if rows.is_empty() {
            self.commit(&[])?;
        }
        Ok(rows
            .iter()
            .map(|row| ThreadKey::new(row.text("tenant"), row.text("thread_id")))
            .collect())
    }

    fn transcript(&mut self, thread: &ThreadKey) -> Result<Option<String>, StoreError> {
        let query = format!("SELECT json FROM transcripts WHERE thread = {THREAD}");
        self.store.one(sql!(query, text(&thread.tenant), text(&thread.thread_id)), rows::document)
    }

    fn commit(&mut self, writes: &[Write]) -> Result<(), StoreError> {
        let mut statements = vec![sql!("SELECT set_config('runbus.node', '0', true)")];
        write::add_statements(writes, &mut statements);
        Ok(self.store.block_on(self.connection.send(&statements, Part::End)).map(drop)?)
    }
}
