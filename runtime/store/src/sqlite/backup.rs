//! Copying a store while a hub uses it.

use std::fs::{self, File};
use std::path::Path;

use super::{Sqlite, journal, open};
use crate::OpenError;

impl Sqlite {
    /// Copies the store in `directory`, which a hub may be using, to the new directory `copy`. The
    /// copy has every commit that was made before this was called, and none in part.
    pub fn backup(directory: impl AsRef<Path>, copy: impl AsRef<Path>) -> Result<(), OpenError> {
        let directory = directory.as_ref();
        let copy = copy.as_ref();
        let unreadable = |error| OpenError::Directory(directory.to_owned(), error);
        let unwritable = |error| OpenError::Directory(copy.to_owned(), error);
        let source = open::reader(&directory.join(open::FILE).canonicalize().map_err(unreadable)?)?;
        open::private_directory().create(copy).map_err(unwritable)?;
        // The database gets its real name last, so that a copy that was cut short has none.
        let partial = std::path::absolute(copy.join("partial")).map_err(unwritable)?;
        // The journal is read first, so that a row that is flushed meanwhile is in the database.
        let journal = fs::read(directory.join(journal::FILE)).map_err(unreadable)?;
        source.execute("VACUUM INTO CAST(? AS TEXT)", [partial.as_os_str().as_encoded_bytes()])?;
        finish(copy, &partial, &journal).map_err(unwritable)
    }
}

fn finish(copy: &Path, database: &Path, journal: &[u8]) -> std::io::Result<()> {
    fs::write(copy.join(journal::FILE), journal)?;
    File::open(copy.join(journal::FILE))?.sync_all()?;
    File::open(database)?.sync_all()?;
    fs::rename(database, copy.join(open::FILE))?;
    File::open(copy)?.sync_all()
}
