//! Opening a store: locking its directory, setting up connections, migrating and recovering.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use rusqlite::config::DbConfig::{SQLITE_DBCONFIG_ENABLE_QPSG, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE};
use rusqlite::{Connection, OpenFlags, TransactionBehavior};
use rusqlite_migration::{M, MigrationDefinitionError, Migrations};

use super::Sqlite;
use super::checkpoint::Checkpointer;
use super::convert::Unconverted;
use super::database::Database;
use super::journal::{self, Journal};
use super::unflushed::Scope;
use crate::OpenError;
use crate::convert::convert_all;

pub(super) const FILE: &str = "runbus.db";
const MIGRATIONS: &[M<'static>] = &[
    M::up(include_str!("migrations/1.sql")),
    M::up(include_str!("migrations/2.sql")),
    M::up(include_str!("migrations/3.sql")),
    M::up(include_str!("migrations/4.sql")),
    M::up(include_str!("migrations/5.sql")),
    M::up(include_str!("migrations/6.sql")),
    M::up(include_str!("migrations/7.sql")),
];

/// A flush waits for every page that it touches to reach the disk, so pages are small. The cache
/// has room for all pages that the commits between two flushes change.
const WRITER_SETTINGS: &str = "
    PRAGMA page_size = 4096;
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA foreign_keys = ON;
    PRAGMA secure_delete = FAST;
    PRAGMA journal_size_limit = 16777216;
    PRAGMA wal_autocheckpoint = 0;
    PRAGMA cache_size = -8192;
";

/// SQLite would otherwise keep what it needs to undo a statement, or to sort, in the system's
/// temporary directory. That may be read-only, and a file there takes a file descriptor.
const NO_TEMPORARY_FILES: &str = "PRAGMA temp_store = MEMORY";
/// How long one attempt at a write waits for another process's lock.
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(1);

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
        let secret = database.reading(Scope::Nothing, |connection| {
            connection.query_one("SELECT secret FROM meta", [], |row| row.get(0))
        });
        let secret = secret.map_err(|error| OpenError::Database(error.to_string()))?;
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

/// Recovers what the journal holds, and migrates the database of `connection`.
fn set_up(mut connection: Connection, file: Option<&Path>) -> Result<Database, OpenError> {
    // If opening fails, closing must leave the WAL alone. A `Database` decides that for itself.
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.execute_batch(WRITER_SETTINGS)?;
    // This pragma commits after it has returned its row, so `execute_batch` would miss a failure.
    let mode: String = connection.query_one("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
    if file.is_some() && mode != "wal" {
        return Err(OpenError::Database(format!("its journal is in {mode} mode, not WAL")));
    }
    keep_statements(&connection)?;
    // Only a transaction that begins as a writer waits for another process's lock.
    connection.set_transaction_behavior(TransactionBehavior::Immediate);
    let directory = file.and_then(Path::parent);
    let of_journal = |error| OpenError::Database(format!("its journal: {error}"));
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if let Some(directory) = directory
        && (1..=MIGRATIONS.len()).contains(&(version as usize))
    {
        journal::recover(directory, &mut connection).map_err(of_journal)?;
    }
    migrate(&mut connection)?;
    let journal = directory.map(|directory| Journal::open(directory, &connection));
    let journal = journal.transpose().map_err(of_journal)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    Database::new(connection, journal, file)
}

/// Has each statement compiled once. SQLite would otherwise do that again for each value of a
/// `LIMIT`.
fn keep_statements(connection: &Connection) -> rusqlite::Result<()> {
    connection.set_prepared_statement_cache_capacity(128);
    connection.set_db_config(SQLITE_DBCONFIG_ENABLE_QPSG, true).map(drop)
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

pub(super) fn checkpointer(file: &Path) -> rusqlite::Result<Checkpointer> {
    let connection = Connection::open(file)?;
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
    open_wal(&connection)?;
    Ok(Checkpointer(connection))
}

/// Opens a connection that only reads.
pub(super) fn reader(file: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(
        file,
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    connection.execute_batch(NO_TEMPORARY_FILES)?;
    keep_statements(&connection)?;
    open_wal(&connection)?;
    Ok(connection)
}

/// SQLite opens the WAL only at the first read, and no later use should need a file descriptor.
fn open_wal(connection: &Connection) -> rusqlite::Result<()> {
    connection.query_one("PRAGMA user_version", [], |_| Ok(()))
}
