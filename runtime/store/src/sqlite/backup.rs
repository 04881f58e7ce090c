//! Copying a store while a hub uses it.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::incomplete::{self, UNFINISHED_BACKUP};
use super::{Sqlite, journal, open};
use crate::OpenError;

impl Sqlite {
    /// Copies the store in `directory`, which a hub may be using, to the new directory `copy`. The
    /// copy has every commit that was made before this was called, and none in part. If this fails
    /// or is cut short, [`Self::open`] refuses the copy.
    pub fn backup(directory: impl AsRef<Path>, copy: impl AsRef<Path>) -> Result<(), OpenError> {
        Self::backup_with(directory, copy, &[])
    }

    /// The same, with those of the caller's own `files` that `directory` has. The copy cannot be
    /// opened until it has them too.
    pub fn backup_with(
        directory: impl AsRef<Path>,
        copy: impl AsRef<Path>,
        files: &[&str],
    ) -> Result<(), OpenError> {
        let directory = directory.as_ref();
        let copy = copy.as_ref();
        let unreadable = |error| OpenError::Directory(directory.to_owned(), error);
        let unwritable = |error| OpenError::Directory(copy.to_owned(), error);
        incomplete::check(directory)?;
        let source = open::reader(&directory.join(open::FILE).canonicalize().map_err(unreadable)?)?;
        let partial = std::path::absolute(copy.join(UNFINISHED_BACKUP)).map_err(unwritable)?;
        begin(copy, &partial).map_err(unwritable)?;
        // The journal is read first, so that a row that is flushed meanwhile is in the database.
        let journal = fs::read(directory.join(journal::FILE)).map_err(unreadable)?;
        fs::write(copy.join(journal::FILE), journal).map_err(unwritable)?;
        for file in files.iter().filter(|file| directory.join(file).exists()) {
            fs::copy(directory.join(file), copy.join(file)).map_err(unwritable)?;
        }
        source.execute("VACUUM INTO CAST(? AS TEXT)", [partial.as_os_str().as_encoded_bytes()])?;
        finish(copy, &partial).map_err(unwritable)
    }
}

/// Makes the directory, and shows in it that it is not whole before anything else is written.
fn begin(copy: &Path, partial: &Path) -> io::Result<()> {
    open::private_directory().create(copy)?;
    File::create(partial)?;
    File::open(copy)?.sync_all()
}

/// Gives the database its real name, once everything is on disk.
fn finish(copy: &Path, partial: &Path) -> io::Result<()> {
    for file in fs::read_dir(copy)? {
        File::open(file?.path())?.sync_all()?;
    }
    File::open(copy)?.sync_all()?;
    fs::rename(partial, copy.join(open::FILE))?;
    File::open(copy)?.sync_all()?;
    // The directory's own name is in its parent.
    File::open(copy.join(".."))?.sync_all()
}
