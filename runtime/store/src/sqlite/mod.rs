//! The embedded store: one SQLite file in WAL mode, synced at every commit.
//!
//! - `migrations/1.sql` is the layout. `PRAGMA user_version` is its version.
//! - Events are appended to one table with no index. `index` is how a run's batches are found.
//! - `write` is the one writing connection, and `garbage` its housekeeping; `read` and `list` are the queries of the others.

mod garbage;
mod index;
mod list;
mod read;
mod write;

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use index::Recent;
use parking_lot::Mutex;
use runbus_bus::store::{
    Attachment, Batch, RunKey, RunSelector, Store, StoreError, ThreadKey, Write,
};
use runbus_bus::{Filter, Page, Project, RunRecord, ThreadRecord, Totals};
use runbus_protocol::Finding;
use rusqlite::{Connection, OpenFlags};
use rusqlite_migration::{M, MigrationDefinitionError, Migrations};
use write::Writer;

const MIGRATIONS: &[M<'static>] = &[M::up(include_str!("migrations/1.sql"))];

/// SQLite makes four system calls for each page that it logs and folds back, so pages are large.
/// It folds the WAL back at 4 MB, which is 250 of them.
const WRITER_SETTINGS: &str = "
    PRAGMA page_size = 16384;
    PRAGMA wal_autocheckpoint = 250;
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA foreign_keys = ON;
    PRAGMA secure_delete = FAST;
    PRAGMA journal_size_limit = 16777216;
";

/// A store in one directory, which no other hub may use meanwhile.
pub struct Sqlite {
    /// `None` once the store is closed.
    writer: Mutex<Option<Writer>>,
    /// Without a file, reads share the writer's connection.
    file: Option<PathBuf>,
    idle_readers: Mutex<Vec<Connection>>,
    recent: Recent,
    secret: [u8; 32],
    lock: Mutex<Option<File>>,
}

/// Why a store could not be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum OpenError {
    #[error("another hub is using the data directory {}", .0.display())]
    InUse(PathBuf),
    #[error("the data was written by a newer runbus; upgrade to open it")]
    TooNew,
    #[error("cannot use the data directory {}: {}", .0.display(), .1)]
    Directory(PathBuf, std::io::Error),
    #[error("cannot open the database: {0}")]
    Database(String),
}

impl From<rusqlite::Error> for OpenError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.to_string())
    }
}

impl Sqlite {
    /// Opens the store in `directory`, making both if need be. A new directory is private to its user.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, OpenError> {
        let directory = directory.as_ref();
        let unusable = |error| OpenError::Directory(directory.to_owned(), error);
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(directory).map_err(unusable)?;
        // The system releases the lock when its process dies, however it dies.
        let lock = File::create(directory.join("lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::InUse(directory.to_owned()),
            TryLockError::Error(error) => unusable(error),
        })?;
        let file = std::path::absolute(directory.join("runbus.db")).map_err(unusable)?;
        Self::with(Connection::open(&file)?, Some(file), Some(lock))
    }

    /// A store that keeps nothing once it is closed. What outgrows its cache goes to a nameless
    /// temporary file, so its memory is bounded too.
    pub fn temporary() -> Result<Self, OpenError> {
        Self::with(Connection::open("")?, None, None)
    }

    fn with(
        mut connection: Connection,
        file: Option<PathBuf>,
        lock: Option<File>,
    ) -> Result<Self, OpenError> {
        connection.execute_batch(WRITER_SETTINGS)?;
        connection.set_prepared_statement_cache_capacity(64);
        Migrations::from_slice(MIGRATIONS).to_latest(&mut connection).map_err(
            |error| match error {
                rusqlite_migration::Error::MigrationDefinition(
                    MigrationDefinitionError::DatabaseTooFarAhead,
                ) => OpenError::TooNew,
                other => OpenError::Database(other.to_string()),
            },
        )?;
        let secret = connection.query_one("SELECT secret FROM meta", [], |row| row.get(0))?;
        let writer = Writer::new(connection)?;
        Ok(Self {
            recent: writer.recent(),
            writer: Mutex::new(Some(writer)),
            file,
            idle_readers: Mutex::default(),
            secret,
            lock: Mutex::new(lock),
        })
    }

    fn writing<T>(
        &self,
        write: impl FnOnce(&mut Writer) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        write(self.writer.lock().as_mut().ok_or_else(closed)?).map_err(StoreError::new)
    }

    /// The hub bounds how many reads run at once, and so the number of connections.
    fn reading<T>(
        &self,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let Some(file) = &self.file else {
            return self.writing(|writer| read(writer.connection()));
        };
        let idle = self.idle_readers.lock().pop();
        let connection = match idle {
            Some(connection) => connection,
            None if self.lock.lock().is_none() => return Err(closed()),
            None => open_reader(file).map_err(StoreError::new)?,
        };
        let result = read(&connection).map_err(StoreError::new);
        self.idle_readers.lock().push(connection);
        result
    }
}

fn open_reader(file: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(
        file,
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    connection.set_prepared_statement_cache_capacity(64);
    Ok(connection)
}

fn closed() -> StoreError {
    StoreError::new("the store is closed")
}

impl Store for Sqlite {
    fn commit(&self, writes: &[Write]) -> Result<(), StoreError> {
        self.writing(|writer| writer.commit(writes))
    }

    fn tidy(&self) -> Result<bool, StoreError> {
        self.writing(Writer::tidy)
    }

    fn close(&self) {
        // The last connection to close folds the WAL into the database, and only a writing one can.
        self.idle_readers.lock().clear();
        self.writer.lock().take();
        self.lock.lock().take();
    }

    fn secret(&self) -> [u8; 32] {
        self.secret
    }

    fn read(&self, run: &RunKey, after: u64, max_bytes: usize) -> Result<Vec<Batch>, StoreError> {
        self.reading(|connection| read::batches(connection, &self.recent, run, after, max_bytes))
    }

    fn run(
        &self,
        thread: &ThreadKey,
        selector: RunSelector<'_>,
    ) -> Result<Option<RunRecord>, StoreError> {
        self.reading(|connection| read::run(connection, &self.recent, thread, selector))
    }

    fn attachment(&self, run: &RunKey, which: Attachment) -> Result<Option<String>, StoreError> {
        self.reading(|connection| read::attachment(connection, run, which))
    }

    fn findings(&self, run: &RunKey) -> Result<Vec<Finding>, StoreError> {
        self.reading(|connection| read::findings(connection, run))
    }

    fn open_runs(&self) -> Result<Vec<RunRecord>, StoreError> {
        self.reading(|connection| read::open_runs(connection, &self.recent))
    }

    fn runs(&self, tenant: &str, filter: &Filter) -> Result<Page<RunRecord>, StoreError> {
        self.reading(|connection| list::runs(connection, &self.recent, tenant, filter))
    }

    fn thread(&self, thread: &ThreadKey) -> Result<Option<ThreadRecord>, StoreError> {
        self.reading(|connection| read::thread(connection, thread))
    }

    fn transcript(&self, thread: &ThreadKey) -> Result<Option<String>, StoreError> {
        self.reading(|connection| read::transcript(connection, thread))
    }

    fn is_answered(&self, thread: &ThreadKey, interrupt_id: &str) -> Result<bool, StoreError> {
        self.reading(|connection| read::is_answered(connection, thread, interrupt_id))
    }

    fn threads(&self, tenant: &str, filter: &Filter) -> Result<Page<ThreadRecord>, StoreError> {
        self.reading(|connection| list::threads(connection, tenant, filter))
    }

    fn projects(&self, tenant: &str, user: Option<&str>) -> Result<Vec<Project>, StoreError> {
        self.reading(|connection| list::projects(connection, tenant, user))
    }

    fn totals(&self, tenant: &str) -> Result<Totals, StoreError> {
        self.reading(|connection| read::totals(connection, &self.recent, tenant))
    }

    fn tenants(&self) -> Result<Vec<String>, StoreError> {
        self.reading(|connection| {
            connection
                .prepare_cached("SELECT tenant FROM totals")?
                .query_map([], |row| row.get(0))?
                .collect()
        })
    }

    fn notices(&self) -> Result<Vec<String>, StoreError> {
        self.reading(|connection| {
            connection
                .prepare("SELECT json FROM notices ORDER BY rowid")?
                .query_map([], |row| row.get(0))?
                .collect()
        })
    }

    fn settings(&self, kind: &str) -> Result<Vec<(String, String)>, StoreError> {
        self.reading(|connection| {
            let mut query =
                connection.prepare_cached("SELECT key, value FROM settings WHERE kind = ?")?;
            query.query_map([kind], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
        })
    }
}

fn attachment_kind(which: Attachment) -> &'static str {
    match which {
        Attachment::Input => "input",
        Attachment::Carry => "carry",
        Attachment::Handover => "handover",
        _ => "checkpoint",
    }
}
