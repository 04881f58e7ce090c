//! Why a store could not be opened, or has failed.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A store's failure. Its text may name files and servers, so it goes to the log only.
#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
#[error("{cause}")]
pub struct StoreError {
    cause: Arc<str>,
    /// Nodes of different versions send errors to each other, so the name in JSON is fixed.
    #[serde(rename = "passes")]
    is_transient: bool,
    #[serde(default)]
    is_refusal: bool,
}

impl StoreError {
    /// A failure of the store itself. When a commit returns one, it may or may not have been made.
    pub fn new(cause: impl std::fmt::Display) -> Self {
        Self { cause: cause.to_string().into(), is_transient: false, is_refusal: false }
    }

    /// A transient error: the store cannot be reached just now. When a commit returns one, this
    /// node has lost its lease, and with it every run that it had.
    pub fn unavailable(cause: impl std::fmt::Display) -> Self {
        Self { is_transient: true, ..Self::new(cause) }
    }

    /// The store is well, but will not take something in this commit, and has made none of it.
    pub fn refused(cause: impl std::fmt::Display) -> Self {
        Self { is_refusal: true, ..Self::new(cause) }
    }

    /// Whether the error was made by [`Self::refused`].
    pub fn is_refusal(&self) -> bool {
        self.is_refusal
    }

    /// Whether the error was made by [`Self::unavailable`].
    pub fn is_transient(&self) -> bool {
        self.is_transient
    }
}

impl From<runbus_protocol::Violation> for StoreError {
    /// Stored events that are not valid AG-UI mean that the store is damaged.
    fn from(violation: runbus_protocol::Violation) -> Self {
        Self::new(violation)
    }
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
    #[error("the data directory {} is not whole: {}; restore it from a whole copy, or remove it to begin with no data", .0.display(), .1)]
    Incomplete(PathBuf, &'static str),
    #[error("cannot open the database: {0}")]
    Database(String),
}
