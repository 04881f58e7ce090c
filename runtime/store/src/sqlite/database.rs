//! A database while it is open: its writer, its flusher, and the connections that read.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rusqlite::Connection;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;

use super::error::{self, Breakage, WriteError};
use super::flusher::Flusher;
use super::journal::Journal;
use super::staging::Staging;
use super::statements::Statements;
use super::transaction::Transaction;
use super::unflushed::Scope;
use super::write::Commit;
use super::writer::Writer;
use super::{index, open, read};
use crate::contract::has_low_priority;
use crate::{OpenError, READERS, StoreError, Write};

/// How long a commit outwaits what blocks it. Producers wait meanwhile, and no run fails.
const BLOCKED_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// All of a thread of this size is read in about half a millisecond.
const MAX_SHORT_READ_BYTES: i64 = 256 << 10;

pub(super) struct Database {
    /// A temporary store has no file, so its reads share the writer's connection.
    file: Option<PathBuf>,
    /// These are dropped first. The last connection to close copies the WAL into the database, and
    /// only the writer's can.
    idle_readers: Mutex<Vec<Connection>>,
    writer: Mutex<Writer>,
    flusher: Arc<Flusher>,
    pub staging: Arc<Staging>,
}

impl Database {
    pub fn new(
        connection: Connection,
        journal: Option<Journal>,
        file: Option<&Path>,
    ) -> Result<Self, OpenError> {
        // Readers are opened now, because clients may have taken every file descriptor later.
        let readers = file.iter().flat_map(|file| (0..READERS).map(|_| open::reader(file)));
        let readers = readers.collect::<Result<_, _>>()?;
        let staging = Arc::new(Staging {
            checkpointer: Mutex::new(file.map(open::checkpointer).transpose()?),
            open_runs: Mutex::new(index::load(&connection)?),
            transaction: Mutex::new(Transaction::new(connection)),
            journal: Mutex::new(journal),
            unflushed: Mutex::default(),
            breakage: Breakage::default(),
        });
        let flusher = Flusher::start(staging.clone());
        let flusher = Arc::new(flusher.map_err(|error| OpenError::Database(error.to_string()))?);
        Ok(Self {
            file: file.map(Path::to_owned),
            idle_readers: Mutex::new(readers),
            writer: Mutex::new(Writer::new(staging.clone(), flusher.clone())?),
            flusher,
            staging,
        })
    }

    pub fn commit(&self, writes: &[Write]) -> Result<(), WriteError> {
        let mut blocked_since = None;
        loop {
            match self.writing(|writer| writer.commit(writes)) {
                Err(WriteError::Blocked(cause)) => {
                    let since = blocked_since.get_or_insert_with(|| {
                        tracing::warn!(%cause, "commits are waiting for the store");
                        Instant::now()
                    });
                    if since.elapsed() >= BLOCKED_TIMEOUT {
                        return Err(WriteError::Blocked(cause));
                    }
                    std::thread::sleep(RETRY_PAUSE);
                }
                result => return result,
            }
        }
    }

    /// This goes round the writer, which can commit events meanwhile.
    pub fn commit_upkeep(&self, write: &Write) -> Result<(), WriteError> {
        let Staging { transaction, open_runs, breakage, .. } = &*self.staging;
        if !matches!(write, Write::Index(_) | Write::Compact(_)) {
            return Err(WriteError::Refused("this write is no upkeep".into()));
        }
        breakage.guard(|| {
            let mut transaction = transaction.lock();
            transaction.attempt(|transaction| {
                self.staging.insert_batches(transaction)?;
                let statements = Statements::new(&transaction.connection, 0);
                Ok(Commit::new(statements, open_runs, 0).apply(write)?)
            })?;
            self.staging.flush_aside(&mut transaction)?;
            self.flusher.ask_for_checkpoint_if_due(&transaction);
            Ok(())
        })
    }

    pub fn is_broken(&self) -> bool {
        self.staging.breakage.has_happened()
    }

    pub fn writing<T>(
        &self,
        write: impl FnOnce(&mut Writer) -> Result<T, WriteError>,
    ) -> Result<T, WriteError> {
        let mut writer = self.writer.lock();
        self.staging.breakage.guard(|| write(&mut writer))
    }

    /// Lends `read` a connection that has every commit within `scope`. The hub bounds how many reads
    /// run at once, so this pool need not.
    pub fn reading<T>(
        &self,
        scope: Scope<'_>,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let Some(file) = &self.file else {
            return read(&self.staging.transaction.lock().connection).map_err(error::of_read);
        };
        if self.staging.unflushed.lock().has_changes_in(scope) {
            if let Some(transaction) = self.transaction_for_short_read(scope) {
                return read(&transaction.connection).map_err(error::of_read);
            }
            if !self.flusher.wait_for_flush() {
                return self.read_unflushed(read);
            }
        }
        let idle = self.idle_readers.lock().pop();
        let connection = idle.map_or_else(|| open::reader(file), Ok).map_err(error::of_read)?;
        let result = read(&connection);
        self.idle_readers.lock().push(connection);
        result.map_err(error::of_read)
    }

    /// The open transaction, if the read is sure to be over soon. That spares a flush, but a start or
    /// an end waits meanwhile.
    fn transaction_for_short_read(&self, scope: Scope<'_>) -> Option<MutexGuard<'_, Transaction>> {
        let thread = match scope {
            _ if has_low_priority() => return None,
            Scope::Thread(thread) => Some(thread),
            Scope::Sums(_) => None,
            Scope::Nothing | Scope::Tenant(_) | Scope::All => return None,
        };
        let mut transaction = self.staging.transaction.lock();
        let measure = |transaction: &mut Transaction| {
            let connection = &transaction.connection;
            Ok(thread.map_or(Some(0), |thread| read::thread_bytes(connection, thread).ok()))
        };
        // After a flush the usual connections have everything.
        let has_changes = self.staging.unflushed.lock().has_changes_in(scope);
        let bytes = has_changes.then(|| transaction.attempt(measure).ok())???;
        (bytes <= MAX_SHORT_READ_BYTES).then_some(transaction)
    }

    /// While no flush can be made, as on a full disk, only the open transaction has every commit.
    fn read_unflushed<T>(
        &self,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let mut transaction = self.staging.transaction.lock();
        let reading = transaction.attempt(|transaction| Ok(read(&transaction.connection)));
        reading.map_err(StoreError::unavailable)?.map_err(error::of_read)
    }
}

impl Drop for Database {
    /// After a failed sync, closing must not copy the WAL into the database and then delete it.
    fn drop(&mut self) {
        self.flusher.stop();
        let connection = &self.staging.transaction.lock().connection;
        let _ = connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, self.is_broken());
    }
}
