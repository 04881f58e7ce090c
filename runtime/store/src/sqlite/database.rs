//! A database while it is open: the connection that writes, and those that read.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;

use super::error::WriteError;
use super::index::OpenRuns;
use super::journal::Unflushed;
use super::open;
use super::writer::Writer;
use crate::{READERS, Write};

/// How long a commit outwaits what blocks it. Producers wait meanwhile, and no run fails.
const BLOCKED_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Database {
    /// A temporary store has no file, so its reads share the writer's connection.
    file: Option<PathBuf>,
    /// These are dropped first. The last connection to close copies the WAL into the database, and
    /// only the writer can.
    idle_readers: Mutex<Vec<Connection>>,
    writer: Mutex<Writer>,
    /// What broke the writer, which then writes nothing more.
    breakage: Mutex<Option<Cow<'static, str>>>,
    pub open_runs: OpenRuns,
    pub unflushed: Unflushed,
}

impl Database {
    pub fn new(writer: Writer, file: Option<&Path>) -> rusqlite::Result<Self> {
        // Readers are opened now, because clients may have taken every file descriptor later.
        let readers = file.iter().flat_map(|file| (0..READERS).map(|_| open::reader(file)));
        Ok(Self {
            file: file.map(Path::to_owned),
            idle_readers: Mutex::new(readers.collect::<Result<_, _>>()?),
            open_runs: writer.open_runs.clone(),
            unflushed: writer.unflushed.clone(),
            writer: Mutex::new(writer),
            breakage: Mutex::new(None),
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

    pub fn is_broken(&self) -> bool {
        self.breakage.lock().is_some()
    }

    pub fn writing<T>(
        &self,
        write: impl FnOnce(&mut Writer) -> Result<T, WriteError>,
    ) -> Result<T, WriteError> {
        let mut writer = self.writer.lock();
        let mut breakage = self.breakage.lock();
        if let Some(cause) = &*breakage {
            return Err(WriteError::Broken(cause.clone().into()));
        }
        // A panic leaves this in place.
        *breakage = Some(Cow::Borrowed("a write panicked"));
        let result = write(&mut writer);
        *breakage = match &result {
            Err(WriteError::Broken(cause)) => Some(cause.to_string().into()),
            _ => None,
        };
        result
    }

    /// Lends `read` a connection. The hub bounds how many reads run at once, so this pool need not.
    pub fn reading<T>(
        &self,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        let Some(file) = &self.file else { return read(&self.writer.lock().connection.lock()) };
        let idle = self.idle_readers.lock().pop();
        let connection = idle.map_or_else(|| open::reader(file), Ok)?;
        let result = read(&connection);
        self.idle_readers.lock().push(connection);
        result
    }
}

impl Drop for Database {
    /// After a failed sync, closing must not copy the WAL into the database and then delete it.
    fn drop(&mut self) {
        let is_broken = self.writing(Writer::wait_for_flusher).is_err();
        let connection = self.writer.get_mut().connection.lock();
        let _ = connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, is_broken);
    }
}
