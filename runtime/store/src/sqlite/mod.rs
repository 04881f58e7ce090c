//! The embedded store: one SQLite file in WAL mode and a small journal, synced at every commit.
//!
//! - `migrations` add up to the layout. `PRAGMA user_version` is its version, and the journal's too.
//! - Events are appended to one table with no index, by way of the `journal` and a `fold`.
//!   `index` is how a run's are found.
//! - `writer` is the one writing connection, `write` its statements and `garbage` its housekeeping.
//! - `read` and `list` are the queries of the other connections.

mod clean_up;
mod flush;
mod index;
mod journal;
mod list;
mod read;
mod write;
mod writer;

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use crate::{Attachment, Batch, READERS, RunKey, RunSelector, Store, StoreError, ThreadKey, Write};
use crate::{Filter, Page, Project, RunRecord, ThreadRecord, Totals};
use index::Recent;
use journal::{Journal, Waiting};
use parking_lot::Mutex;
use runbus_protocol::Finding;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::hooks::Wal;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use rusqlite_migration::{M, MigrationDefinitionError, Migrations};
use writer::Writer;

use crate::OpenError;

const FILE: &str = "runbus.db";
const MIGRATIONS: &[M<'static>] =
    &[M::up(include_str!("migrations/1.sql")), M::up(include_str!("migrations/2.sql"))];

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

/// The WAL is copied back at 1 MB, by the transaction that takes it there.
const CHECKPOINT_PAGES: i32 = 250;

/// An error of SQLite's, or of the journal's file.
type Fault = Box<dyn std::error::Error + Send + Sync>;

/// A store in one directory, which no other hub may use meanwhile.
pub struct Sqlite {
    /// `None` once the store is closed.
    writer: Mutex<Option<Writer>>,
    /// Without a file, reads share the writer's connection.
    file: Option<PathBuf>,
    idle_readers: Mutex<Vec<Connection>>,
    recent: Recent,
    waiting: Waiting,
    secret: [u8; 32],
    lock: Mutex<Option<File>>,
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
        private_directory().recursive(true).create(directory).map_err(unusable)?;
        // The system releases the lock when its process dies, however it dies.
        let lock = File::create(directory.join("lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::InUse(directory.to_owned()),
            TryLockError::Error(error) => unusable(error),
        })?;
        let file = std::path::absolute(directory.join(FILE)).map_err(unusable)?;
        make_durable(&file.with_extension("db-wal")).map_err(unusable)?;
        Self::with(Connection::open(&file)?, Some(file), Some(lock))
    }

    /// A store that keeps nothing once it is closed. What outgrows its cache goes to a nameless
    /// temporary file, so its memory is bounded too.
    pub fn temporary() -> Result<Self, OpenError> {
        Self::with(Connection::open("")?, None, None)
    }

    /// Copies the store in `directory`, which a hub may be using, to the new directory `copy`. The copy
    /// has every commit that was made before this was called, and none in part.
    pub fn backup(directory: impl AsRef<Path>, copy: impl AsRef<Path>) -> Result<(), OpenError> {
        let (directory, copy) = (directory.as_ref(), copy.as_ref());
        let unusable = |place: &Path| {
            let place = place.to_owned();
            move |error| OpenError::Directory(place.clone(), error)
        };
        let source =
            open_reader(&directory.join(FILE).canonicalize().map_err(unusable(directory))?)?;
        private_directory().create(copy).map_err(unusable(copy))?;
        // Under its own name only once it is whole, so that a copy that was cut short cannot be opened.
        let partial = std::path::absolute(copy.join("partial")).map_err(unusable(copy))?;
        // Ahead of the database, which then has whatever is folded meanwhile.
        let journal = fs::read(directory.join(journal::FILE)).map_err(unusable(directory))?;
        source.execute("VACUUM INTO CAST(? AS TEXT)", [partial.as_os_str().as_encoded_bytes()])?;
        fs::write(copy.join(journal::FILE), journal)
            .and_then(|()| File::open(copy.join(journal::FILE))?.sync_all())
            .and_then(|()| File::open(&partial)?.sync_all())
            .and_then(|()| fs::rename(&partial, copy.join(FILE)))
            .and_then(|()| File::open(copy)?.sync_all())
            .map_err(unusable(copy))
    }

    /// Whether `directory` holds a store.
    pub fn exists(directory: impl AsRef<Path>) -> bool {
        directory.as_ref().join(FILE).exists()
    }

    /// The text columns that a query gives.
    #[cfg(feature = "postgres")]
    pub(crate) fn table<const COLUMNS: usize>(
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
        self.reading(|connection| {
            connection.prepare_cached(sql)?.query_map(values, texts)?.collect()
        })
    }

    fn with(
        mut connection: Connection,
        file: Option<PathBuf>,
        lock: Option<File>,
    ) -> Result<Self, OpenError> {
        // Until all that follows has succeeded. `writing` says why.
        connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.execute_batch(WRITER_SETTINGS)?;
        // This commits after it has given its row, which is where `execute_batch` stops looking.
        let mode: String =
            connection.query_one("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
        if file.is_some() && mode != "wal" {
            return Err(OpenError::Database(format!("its journal is in {mode} mode, not WAL")));
        }
        connection.wal_hook(Some(checkpoint))?;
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
        let directory = file.as_deref().and_then(Path::parent);
        let journal = directory.map(|directory| Journal::open(directory, &mut connection));
        let journal = journal
            .transpose()
            .map_err(|fault| OpenError::Database(format!("its journal: {fault}")))?;
        let writer = Writer::new(connection, journal)
            .map_err(|fault| OpenError::Database(fault.to_string()))?;
        // Now, since connections may have taken every descriptor by the time that one is needed.
        let readers = file.iter().flat_map(|file| (0..READERS).map(|_| open_reader(file)));
        let idle_readers = Mutex::new(readers.collect::<Result<_, _>>()?);
        writer.connection.lock().set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        Ok(Self {
            recent: writer.recent.clone(),
            waiting: writer.waiting.clone(),
            writer: Mutex::new(Some(writer)),
            file,
            idle_readers,
            secret,
            lock: Mutex::new(lock),
        })
    }

    fn writing<T>(
        &self,
        write: impl FnOnce(&mut Writer) -> Result<T, Fault>,
    ) -> Result<T, StoreError> {
        let mut writer = self.writer.lock();
        let writer = writer.as_mut().ok_or_else(closed)?;
        write(writer).map_err(|error| {
            // A sync that follows a failed one can succeed and save nothing. So closing must not
            // trust one, and delete the WAL.
            let _ = writer.connection.lock().set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
            StoreError::new(error)
        })
    }

    /// The hub bounds how many reads run at once, and so the number of connections.
    fn reading<T>(
        &self,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let Some(file) = &self.file else {
            return self.writing(|writer| Ok(read(&writer.connection.lock())?));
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

/// SQLite's own checkpoints ignore a failed write or sync. This one fails the commit, so the hub stops.
fn checkpoint(wal: &mut Wal, pages: i32) -> rusqlite::Result<()> {
    match (pages >= CHECKPOINT_PAGES).then(|| wal.checkpoint()) {
        Some(Err(error)) if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) => {
            Err(error)
        }
        _ => Ok(()),
    }
}

/// Writes what can be read of `wal` again, and syncs it. After a failed sync, Linux keeps the bytes
/// readable and never writes them, and SQLite would build on them.
fn make_durable(wal: &Path) -> std::io::Result<()> {
    let wal = match File::options().read(true).write(true).open(wal) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    let (mut piece, mut offset) = (vec![0; 1 << 20], 0);
    while let length @ 1.. = wal.read_at(&mut piece, offset)? {
        wal.write_all_at(&piece[..length], offset)?;
        offset += length as u64;
    }
    wal.sync_data()
}

fn private_directory() -> fs::DirBuilder {
    let mut builder = fs::DirBuilder::new();
    builder.mode(0o700);
    builder
}

fn open_reader(file: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(
        file,
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    connection.set_prepared_statement_cache_capacity(64);
    // The first read is what opens the WAL.
    connection.query_one("PRAGMA user_version", [], |_| Ok(()))?;
    Ok(connection)
}

fn closed() -> StoreError {
    StoreError::new("the store is closed")
}

impl Store for Sqlite {
    fn commit(&self, writes: &[Write]) -> Result<(), StoreError> {
        if writes.is_empty() { Ok(()) } else { self.writing(|writer| writer.commit(writes)) }
    }

    fn clean_up(&self) -> Result<bool, StoreError> {
        self.writing(Writer::clean_up)
    }

    fn close(&self) {
        // If this cannot be done, or a write has failed before, the next to open the store does it.
        let _ = self.writing(|writer| {
            let has_failed =
                writer.connection.lock().db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)?;
            if has_failed { Ok(()) } else { writer.fold() }
        });
        // The last connection to close copies the WAL into the database, and only a writing one can.
        self.idle_readers.lock().clear();
        self.writer.lock().take();
        self.lock.lock().take();
    }

    fn secret(&self) -> [u8; 32] {
        self.secret
    }

    fn read(&self, run: &RunKey, after: u64, max_bytes: usize) -> Result<Vec<Batch>, StoreError> {
        self.reading(|connection| {
            read::batches(connection, &self.recent, &self.waiting, run, after, max_bytes)
        })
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

    fn is_retired(&self, thread: &ThreadKey) -> Result<bool, StoreError> {
        self.reading(|connection| read::is_retired(connection, thread))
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
