//! Why a write failed, by what may be done next.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use rusqlite::{ErrorCode, ffi};

use crate::StoreError;

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub(super) enum WriteError {
    /// The database will not take these rows. Nothing was written.
    #[error("{0}")]
    Refused(Cause),
    /// Something is in the way, such as a full disk or another process's lock. Nothing was
    /// written, so the same write can be tried again.
    #[error("{0}")]
    Blocked(Cause),
    /// Nobody knows what is on the disk. After a failed sync, Linux keeps the bytes readable but
    /// never writes them, so a later sync can succeed and save nothing.
    #[error("{0}")]
    Broken(Cause),
}

/// What has broken a database, which then writes nothing more.
#[derive(Default)]
pub(super) struct Breakage(OnceLock<String>);

impl Breakage {
    pub fn has_happened(&self) -> bool {
        self.0.get().is_some()
    }

    /// Calls `write` unless the database is broken, and notes if the call breaks it.
    pub fn guard<T>(&self, write: impl FnOnce() -> Result<T, WriteError>) -> Result<T, WriteError> {
        if let Some(cause) = self.0.get() {
            return Err(WriteError::Broken(cause.clone().into()));
        }
        let result = catch_unwind(AssertUnwindSafe(write))
            .unwrap_or_else(|_| Err(WriteError::Broken("a write panicked".into())));
        if let Err(WriteError::Broken(cause)) = &result {
            let _ = self.0.set(cause.to_string());
        }
        result
    }
}

impl WriteError {
    pub fn of_write(error: io::Error) -> Self {
        Self::Blocked(error.into())
    }

    pub fn of_sync(error: io::Error) -> Self {
        Self::Broken(error.into())
    }

    /// The same for the store's own rows, for which no caller can be blamed.
    pub fn of_own_rows(error: rusqlite::Error) -> Self {
        match error.into() {
            Self::Refused(cause) | Self::Broken(cause) => Self::Broken(cause),
            Self::Blocked(cause) => Self::Blocked(cause),
        }
    }
}

impl From<rusqlite::Error> for WriteError {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::{ConstraintViolation, TooBig, TypeMismatch};
        match error.sqlite_error_code() {
            _ if is_blocked(&error) => Self::Blocked(error.into()),
            // An error with no code is about a value or a missing row.
            None | Some(ConstraintViolation | TooBig | TypeMismatch) => Self::Refused(error.into()),
            Some(_) => Self::Broken(error.into()),
        }
    }
}

impl From<WriteError> for StoreError {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Refused(cause) => Self::refused(cause),
            WriteError::Blocked(cause) | WriteError::Broken(cause) => Self::new(cause),
        }
    }
}

/// A read that was blocked says nothing about the data, so its caller may try again.
pub(super) fn of_read(error: rusqlite::Error) -> StoreError {
    if is_blocked(&error) { StoreError::unavailable(error) } else { StoreError::new(error) }
}

pub(super) fn is_blocked(error: &rusqlite::Error) -> bool {
    use ErrorCode::{
        CannotOpen, DatabaseBusy, DatabaseLocked, DiskFull, FileLockingProtocolFailed, OutOfMemory,
    };
    let Some(error) = error.sqlite_error() else { return false };
    let is_locked = matches!(error.code, DatabaseBusy | DatabaseLocked | FileLockingProtocolFailed);
    // A quota, or a limit on the size of files, shows as an error of the write.
    let is_full = error.code == DiskFull
        || matches!(error.extended_code, ffi::SQLITE_IOERR_WRITE | ffi::SQLITE_IOERR_SHMSIZE);
    is_locked || is_full || matches!(error.code, CannotOpen | OutOfMemory)
}
