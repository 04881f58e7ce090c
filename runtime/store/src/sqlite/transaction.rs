//! The writing connection, whose transaction stays open from one flush to the next.
//!
//! A commit's statements are run here before the journal gets them, so the journal never holds a
//! write that the database refuses. After a failure the transaction is rolled back, and its next
//! use runs the journal's statements again.

use std::sync::Arc;

use rusqlite::Connection;

use super::error::WriteError;
use super::journal::BatchRow;
use super::statements;

pub(super) struct Transaction {
    pub connection: Connection,
    /// The statements that the journal has, and no committed transaction.
    journalled: Vec<u8>,
    /// How many of the unflushed batches the open transaction has.
    inserted: usize,
}

impl Transaction {
    pub fn new(connection: Connection) -> Self {
        Self { connection, journalled: Vec::new(), inserted: 0 }
    }

    /// Does `work` in the transaction, which then has all of the journal's statements. If `work`
    /// fails, nothing of it stays.
    pub fn attempt<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, WriteError>,
    ) -> Result<T, WriteError> {
        let result = self.resume().and_then(|()| work(self));
        if result.is_err() {
            self.roll_back()?;
        }
        result
    }

    pub fn is_open(&self) -> bool {
        !self.connection.is_autocommit()
    }

    pub fn note_journalled(&mut self, statements: &[u8]) {
        self.journalled.extend_from_slice(statements);
    }

    /// Inserts those of the `unflushed` batches that the transaction lacks.
    pub fn insert(&mut self, unflushed: &[Arc<BatchRow>]) -> Result<(), WriteError> {
        for row in &unflushed[self.inserted..] {
            row.insert(&self.connection).map_err(WriteError::of_own_rows)?;
        }
        self.inserted = unflushed.len();
        Ok(())
    }

    pub fn commit(&mut self) -> Result<(), WriteError> {
        self.run("COMMIT").map_err(WriteError::of_own_rows)?;
        self.journalled.clear();
        Ok(())
    }

    /// This loses nothing that the journal has.
    pub fn roll_back(&mut self) -> Result<(), WriteError> {
        if !self.is_open() {
            return Ok(());
        }
        self.run("ROLLBACK").map_err(|error| WriteError::Broken(error.into()))
    }

    fn resume(&mut self) -> Result<(), WriteError> {
        if self.is_open() {
            return Ok(());
        }
        // Only a transaction that begins as a writer waits for another process's lock.
        self.run("BEGIN IMMEDIATE").map_err(WriteError::of_own_rows)?;
        self.inserted = 0;
        statements::replay(&self.connection, &self.journalled).map_err(WriteError::of_own_rows)
    }

    fn run(&self, sql: &str) -> rusqlite::Result<()> {
        self.connection.prepare_cached(sql)?.execute([]).map(drop)
    }
}
