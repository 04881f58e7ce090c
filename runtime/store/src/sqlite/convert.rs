//! Converts the threads of an earlier version, when the store is opened.

use rusqlite::OptionalExtension;

use super::Sqlite;
use super::read::THREAD;
use super::unflushed::Scope;
use crate::convert::{OldThreads, THREADS_PER_COMMIT};
use crate::{Store, StoreError, ThreadKey, Write};

pub(super) struct Unconverted<'s>(pub &'s Sqlite);

impl OldThreads for Unconverted<'_> {
    fn count(&mut self) -> Result<u64, StoreError> {
        self.0.reading(Scope::All, |connection| {
            connection.query_one("SELECT count(*) FROM unconverted", [], |row| {
                row.get(0).map(i64::cast_unsigned)
            })
        })
    }

    fn next(&mut self) -> Result<Vec<ThreadKey>, StoreError> {
        self.0.reading(Scope::All, |connection| {
            let mut select = connection
                .prepare("SELECT tenant, thread_id FROM unconverted CROSS JOIN threads ON no = thread LIMIT ?")?;
            let keys = select.query_map([THREADS_PER_COMMIT], |row| {
                Ok(ThreadKey::new(row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_str()?))
            })?;
            keys.collect()
        })
    }

    fn transcript(&mut self, thread: &ThreadKey) -> Result<Option<String>, StoreError> {
        self.0.reading(Scope::All, |connection| {
            let mut select = connection
                .prepare_cached(&format!("SELECT json FROM transcripts WHERE thread = {THREAD}"))?;
            select.query_row([&thread.tenant, &thread.thread_id], |row| row.get(0)).optional()
        })
    }

    fn commit(&mut self, writes: &[Write]) -> Result<(), StoreError> {
        self.0.commit(writes)
    }
}
