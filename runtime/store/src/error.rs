//! What can go wrong before a store is in use.

use std::path::PathBuf;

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
