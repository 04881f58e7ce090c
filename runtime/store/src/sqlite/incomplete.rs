//! Refusing a directory that holds only a part of a store. SQLite would make a new database there,
//! and the hub would look healthy with all its threads gone.

use std::path::Path;

use super::{journal, open};
use crate::OpenError;

/// A backup gives its database this name until everything else has been copied.
pub(super) const UNFINISHED_BACKUP: &str = "partial";
/// A database of one page has no tables. They are then in its WAL, if anywhere.
const PAGE_BYTES: u64 = 4096;

/// Fails if `directory` shows that it has held a database which it now lacks.
///
/// A first start writes the database's first page, then the tables to the WAL, and only then makes
/// the journal. So whatever it leaves when it crashes passes this check.
///
/// Only sizes are read, since closing a database's file would release this process's locks on it.
pub(super) fn check(directory: &Path) -> Result<(), OpenError> {
    let size_of = |name: &str| match directory.join(name).metadata() {
        Ok(file) => Ok(Some(file.len())),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(OpenError::Directory(directory.to_owned(), error)),
    };
    let has_journal = size_of(journal::FILE)?.is_some();
    let has_wal = size_of(&format!("{}-wal", open::FILE))?.is_some_and(|size| size > 0);
    let cause = match size_of(open::FILE)? {
        None if size_of(UNFINISHED_BACKUP)?.is_some() => "it is a backup that was cut short",
        None if has_journal || has_wal => "runbus.db is missing, though its journal is there",
        Some(..PAGE_BYTES) if has_journal || has_wal => "runbus.db has been truncated",
        Some(PAGE_BYTES) if has_journal && !has_wal => {
            "runbus.db has no tables, so it has been truncated or runbus.db-wal is missing"
        }
        _ => return Ok(()),
    };
    Err(OpenError::Incomplete(directory.to_owned(), cause))
}
