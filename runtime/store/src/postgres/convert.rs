//! Converts the threads of an earlier version, before any node joins the cluster.

use super::pool::{Connection, sql};
use super::read::THREAD;
use super::rows::{self, Columns, text};
use super::{Postgres, write};
use crate::convert::{OldThreads, THREADS_PER_COMMIT};
use crate::{StoreError, ThreadKey, Write};

/// `connection` holds the lock for which every other starting node waits, so it also does the writing.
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
        let query = sql!(
            "SELECT tenant, thread_id FROM unconverted JOIN threads ON no = thread ORDER BY thread LIMIT $1",
            i64::from(THREADS_PER_COMMIT),
        );
        self.store.all(query, |row| Ok(ThreadKey::new(row.text("tenant"), row.text("thread_id"))))
    }

    fn transcript(&mut self, thread: &ThreadKey) -> Result<Option<String>, StoreError> {
        let query = format!("SELECT json FROM transcripts WHERE thread = {THREAD}");
        self.store.one(sql!(query, text(&thread.tenant), text(&thread.thread_id)), rows::document)
    }

    fn commit(&mut self, writes: &[Write]) -> Result<(), StoreError> {
        let mut statements = vec![sql!("SELECT set_config('runbus.node', '0', true)")];
        write::add_statements(writes, &mut statements);
        Ok(self.store.block_on(self.connection.transact(&statements))?)
    }
}
