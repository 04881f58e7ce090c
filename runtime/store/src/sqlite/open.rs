//! Opening a store: locking its directory, setting up connections, migrating and recovering.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::hooks::Wal;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use rusqlite_migration::{M, MigrationDefinitionError, Migrations};

use super::Sqlite;
use super::convert::Unconverted;
use super::journal::Journal;
use super::writer::Writer;
use crate::convert::convert_all;
use crate::{OpenError, READERS};

pub(super) const FILE: &str = "runbus.db";
const MIGRATIONS: &[M<'static>] = &[
    M::up(include_str!("migrations/1.sql")),
    M::up(include_str!("migrations/2.sql")),
    M::up(include_str!("migrations/3.sql")),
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
        let file = std::path::absolute(directory.join(FILE)).map_err(unusable)?;
        make_durable(&file.with_extension("db-wal")).map_err(unusable)?;
        Self::from_connection(Connection::open(&file)?, Some(file), Some(lock))
    }

    /// A store that keeps nothing once it is closed. What outgrows its cache goes to a nameless
    /// temporary file, so its memory is bounded too.
    pub fn temporary() -> Result<Self, OpenError> {
        Self::from_connection(Connection::open("")?, None, None)
    }

    /// Whether `directory` holds a store.
    pub fn exists(directory: impl AsRef<Path>) -> bool {
        directory.as_ref().join(FILE).exists()
    }

    fn from_connection(
        mut connection: Connection,
        file: Option<PathBuf>,
        lock: Option<File>,
    ) -> Result<Self, OpenError> {
        // If opening fails, closing must leave the WAL alone, for the reason given in `writing`.
        connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.execute_batch(WRITER_SETTINGS)?;
        // This pragma commits after it has returned its row, so `execute_batch` would miss a
        // failure.
        let mode: String =
            connection.query_one("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
        if file.is_some() && mode != "wal" {
            return Err(OpenError::Database(format!("its journal is in {mode} mode, not WAL")));
        }
        connection.wal_hook(Some(checkpoint))?;
        connection.set_prepared_statement_cache_capacity(128);
        migrate(&mut connection)?;
        let secret = connection.query_one("SELECT secret FROM meta", [], |row| row.get(0))?;
        let directory = file.as_deref().and_then(Path::parent);
        let journal = directory
            .map(|directory| Journal::open(directory, &mut connection))
            .transpose()
            .map_err(|error| OpenError::Database(format!("its journal: {error}")))?;
        let writer = Writer::new(connection, journal)
            .map_err(|error| OpenError::Database(error.to_string()))?;
        // Readers are opened now, because clients may have taken every file descriptor later.
        let readers = file.iter().flat_map(|file| (0..READERS).map(|_| reader(file)));
        let idle_readers = Mutex::new(readers.collect::<Result<_, _>>()?);
        writer.connection.lock().set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        let store = Self {
            open_runs: writer.open_runs.clone(),
            unflushed: writer.unflushed.clone(),
            writer: Mutex::new(Some(writer)),
            file,
            idle_readers,
            secret,
            lock: Mutex::new(lock),
        };
        convert_all(&store, &mut Unconverted(&store))
            .map_err(|error| OpenError::Database(error.to_string()))?;
        Ok(store)
    }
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

/// Replaces SQLite's own checkpoints, which ignore a failed write or sync. This one fails the
/// commit, so that the hub stops.
fn checkpoint(wal: &mut Wal, pages: i32) -> rusqlite::Result<()> {
    if pages >= CHECKPOINT_PAGES
        && let Err(error) = wal.checkpoint()
        && error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy)
    {
        return Err(error);
    }
    Ok(())
}

/// Writes the whole of `wal` again, and syncs it. After a failed sync, Linux keeps the bytes
/// readable but never writes them, and SQLite would build on them as if they were on disk.
fn make_durable(wal: &Path) -> std::io::Result<()> {
    let wal = match File::options().read(true).write(true).open(wal) {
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
    connection.set_prepared_statement_cache_capacity(128);
    // SQLite opens the WAL only at the first read, and no later read should need a file descriptor.
    connection.query_one("PRAGMA user_version", [], |_| Ok(()))?;
    Ok(connection)
}
