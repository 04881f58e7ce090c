//! Why a statement failed, and whether it is worth sending again.

use std::error::Error;

use tokio_postgres::error::SqlState;

use crate::{OpenError, StoreError};

/// The codes that the functions in `migrations` raise.
pub(super) const LEASE_LOST: &str = "RB001";
pub(super) const ALREADY_COMMITTED: &str = "RB002";
pub(super) const COMMITS_LOST: &str = "RB003";
/// A node that has been expelled gets this when it adds a row that refers to its lease.
const FOREIGN_KEY_VIOLATION: &str = "23503";

/// The codes, and classes of codes, after which the same statement may succeed.
const TRANSIENT: [&str; 8] = [
    "08",    // The connection failed.
    "40",    // The transaction was rolled back, as after a deadlock.
    "53",    // The server is short of a resource.
    "57",    // An operator intervened, as by a shutdown.
    "58",    // The server had an I/O error.
    "25006", // The server is a standby.
    "25P03", // The transaction stood idle for too long.
    "55P03", // A lock was not granted in time.
];

/// Why a statement was not seen to succeed. It may have been committed all the same.
#[derive(Debug, thiserror::Error)]
pub(super) enum QueryError {
    #[error("{}", explain(.0))]
    Database(#[from] tokio_postgres::Error),
    #[error("{0}")]
    Unreachable(String),
}

impl QueryError {
    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Database(error) => error.code().map(SqlState::code),
            Self::Unreachable(_) => None,
        }
    }

    /// Whether the same statement may succeed once the database is back.
    pub fn is_transient(&self) -> bool {
        let Self::Database(error) = self else { return true };
        match self.code() {
            Some(code) => TRANSIENT.iter().any(|class| code.starts_with(class)),
            None => error.is_closed() || error.source().is_some_and(|it| it.is::<std::io::Error>()),
        }
    }
}

impl From<QueryError> for StoreError {
    fn from(error: QueryError) -> Self {
        let is_expelled = matches!(error.code(), Some(LEASE_LOST | FOREIGN_KEY_VIOLATION));
        if is_expelled || error.is_transient() {
            Self::unavailable(error)
        } else {
            Self::new(error)
        }
    }
}

impl From<QueryError> for OpenError {
    fn from(error: QueryError) -> Self {
        Self::Database(error.to_string())
    }
}

/// The server's own message, or else the client's with its cause. This leaves out the server's
/// detail, which may quote a row.
pub(super) fn explain(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(reported), _) => format!("{} ({})", reported.message(), reported.code().code()),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
