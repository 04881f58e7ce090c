//! Opening a store: locking its directory, setting up connections, migrating and recovering.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::hooks::Wal;
use rusqlite::{Connection, OpenFlags, TransactionBehavior};
use rusqlite_migration::{M, MigrationDefinitionError, Migrations};

use super::Sqlite;
use super::convert::Unconverted;
use super::database::Database;
use super::error::is_blocked;
use super::journal::Journal;
use super::writer::Writer;
use crate::OpenError;
use crate::convert::convert_all;

pub(super) const FILE: &str = "runbus.db";
const MIGRATIONS: &[M<'static>] = &[
    M::up(include_str!("migrations/1.sql")),
    M::up(include_str!("migrations/2.sql")),
    M::up(include_str!("migrations/3.sql")),
    M::up(include_str!("migrations/4.sql")),
    M::up(include_str!("migrations/5.sql")),
];

/// A commit waits for every page that it touches to reach the disk, so pages are small.
const WRITER_SETTINGS: &str = "
    PRAGMA page_size = 4096;
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA foreign_keys = ON;
    PRAGMA secure_delete = FAST;
    PRAGMA journal_size_limit = 16777216;
";

/// SQLite would otherwise keep what it needs to undo a statement, or to sort, in the system's
/// temporary directory. That may be read-only, and a file there takes a file descriptor.
const NO_TEMPORARY_FILES: &str = "PRAGMA temp_store = MEMORY";
/// How long one attempt at a write waits for another process's lock.
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(1);

/// The transaction that brings the WAL to this many pages, or 1 MB, copies it into the database.
const CHECKPOINT_PAGES: i32 = 250;

impl From<rusqlite::Error> for OpenError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.to_string())
    }
}

impl Sqlite {
    /// Opens the store in `directory`, making both if need be. A new directory is private to its
    /// user.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, OpenError> {
        let directory = directory.as_ref();
        let unusable = |error| OpenError::Directory(directory.to_owned(), error);
        private_directory().recursive(true).create(directory).map_err(unusable)?;
        // The system releases the lock when its process dies, however it dies.
        let lock = File::create(directory.join("lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::InUse(directory.to_owned()),
            TryLockError::Error(error) => unusable(error),
        })?;
        super::incomplete::check(directory)?;
        let file = std::path::absolute(directory.join(FILE)).map_err(unusable)?;
        make_durable(&file).map_err(unusable)?;
        Self::new(open_file(&file)?, Some(file), Some(lock))
    }

    /// A store that keeps nothing once it is closed. What outgrows its cache goes to a nameless
    /// temporary file, so its memory is bounded too. Where no such file can be made, all of it
    /// stays in memory.
    pub fn temporary() -> Result<Self, OpenError> {
        if !can_make_temporary_files() {
            tracing::warn!("no temporary directory is writable, so all data stays in memory");
            let in_memory = Connection::open_in_memory()?;
            in_memory.execute_batch(NO_TEMPORARY_FILES)?;
            return Self::new(set_up(in_memory, None)?, None, None);
        }
        Self::new(set_up(Connection::open("")?, None)?, None, None)
    }

    /// Whether `directory` holds a store.
    pub fn exists(directory: impl AsRef<Path>) -> bool {
        directory.as_ref().join(FILE).exists()
    }

    fn new(
        database: Database,
        file: Option<PathBuf>,
        lock: Option<File>,
    ) -> Result<Self, OpenError> {
        let secret = database.reading(|connection| {
            connection.query_one("SELECT secret FROM meta", [], |row| row.get(0))
        })?;
        let store =
            Self { database: RwLock::new(Some(database)), file, secret, lock: Mutex::new(lock) };
        convert_all(&store, &mut Unconverted(&store))
            .map_err(|error| OpenError::Database(error.to_string()))?;
        Ok(store)
    }

    /// Closes every connection and opens the files as a new process would. It keeps the
    /// directory's lock.
    pub(super) fn open_again(&self) -> Result<(), OpenError> {
        let Some(file) = self.file.as_deref().filter(|_| !self.is_closed()) else {
            return Err(OpenError::Database("it is closed or temporary".into()));
        };
        // This fails for as long as syncs do, and the old connections serve reads meanwhile.
        make_durable(file).map_err(|error| OpenError::Database(format!("its WAL: {error}")))?;
        let mut database = self.database.write();
        *database = None;
        *database = Some(open_file(file)?);
        Ok(())
    }
}

fn can_make_temporary_files() -> bool {
    let outgrow_cache = "PRAGMA cache_size = 1; CREATE TABLE trial AS SELECT zeroblob(100000)";
    Connection::open("").and_then(|trial| trial.execute_batch(outgrow_cache)).is_ok()
}

fn open_file(file: &Path) -> Result<Database, OpenError> {
    let connection = Connection::open(file)?;
    connection.execute_batch(NO_TEMPORARY_FILES)?;
    set_up(connection, Some(file))
}

/// Migrates the database of `connection`, and recovers what its journal holds.
fn set_up(mut connection: Connection, file: Option<&Path>) -> Result<Database, OpenError> {
    // If opening fails, closing must leave the WAL alone. A `Database` decides that for itself.
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.execute_batch(WRITER_SETTINGS)?;
    // This pragma commits after it has returned its row, so `execute_batch` would miss a failure.
    let mode: String = connection.query_one("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
    if file.is_some() && mode != "wal" {
        return Err(OpenError::Database(format!("its journal is in {mode} mode, not WAL")));
    }
    connection.wal_hook(Some(checkpoint))?;
    connection.set_prepared_statement_cache_capacity(128);
    // Only a transaction that begins as a writer waits for another process's lock.
    connection.set_transaction_behavior(TransactionBehavior::Immediate);
    migrate(&mut connection)?;
    let journal = (file.and_then(Path::parent))
        .map(|directory| Journal::open(directory, &mut connection))
        .transpose()
        .map_err(|error| OpenError::Database(format!("its journal: {error}")))?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    Ok(Database::new(Writer::new(connection, journal)?, file)?)
}

fn migrate(connection: &mut Connection) -> Result<(), OpenError> {
    match Migrations::from_slice(MIGRATIONS).to_latest(connection) {
        Ok(()) => Ok(()),
        Err(rusqlite_migration::Error::MigrationDefinition(
            MigrationDefinitionError::DatabaseTooFarAhead,
        )) => Err(OpenError::TooNew),
        Err(error) => Err(OpenError::Database(error.to_string())),
    }
}

/// Replaces SQLite's own checkpoints, which ignore a failed sync. One that is only blocked has
/// harmed nothing, and the next commit tries again.
fn checkpoint(wal: &mut Wal, pages: i32) -> rusqlite::Result<()> {
    if pages >= CHECKPOINT_PAGES
        && let Err(error) = wal.checkpoint()
        && !is_blocked(&error)
    {
        // SQLite tells the commit only that this hook failed.
        tracing::error!(%error, "a checkpoint failed");
        return Err(error);
    }
    Ok(())
}

/// Writes the whole WAL of the database `file` again, and syncs it. After a failed sync, Linux
/// keeps the bytes readable but never writes them, and SQLite would build on them as if they were
/// on disk.
fn make_durable(file: &Path) -> std::io::Result<()> {
    let wal = match File::options().read(true).write(true).open(file.with_extension("db-wal")) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    let mut piece = vec![0; 1 << 20];
    let mut offset = 0;
    while let length @ 1.. = wal.read_at(&mut piece, offset)? {
        wal.write_all_at(&piece[..length], offset)?;
        offset += length as u64;
    }
    wal.sync_data()
}

pub(super) fn private_directory() -> fs::DirBuilder {
    let mut builder = fs::DirBuilder::new();
    builder.mode(0o700);
    builder
}

/// Opens a connection that only reads.
pub(super) fn reader(file: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(
        file,
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    connection.execute_batch(NO_TEMPORARY_FILES)?;
    connection.set_prepared_statement_cache_capacity(128);
    // SQLite opens the WAL only at the first read, and no later read should need a file descriptor.
    connection.query_one("PRAGMA user_version", [], |_| Ok(()))?;
    Ok(connection)
}
