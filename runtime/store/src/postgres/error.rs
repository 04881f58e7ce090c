//! Why a statement failed, and whether it is worth sending again.

use std::error::Error;
use std::fmt::Display;
use std::time::Duration;

use tokio_postgres::error::SqlState;

use crate::{OpenError, StoreError};

/// The codes that the functions in `migrations` raise.
pub(super) const LEASE_LOST: &str = "RB001";
pub(super) const ALREADY_COMMITTED: &str = "RB002";
pub(super) const COMMITS_LOST: &str = "RB003";
/// Outside a commit, a node that has been expelled gets this when it adds a row that refers to its
/// lease. Within one, the fence holds the lease in place.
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

/// The classes of codes with which a server that is well turns down what a statement brings.
const REFUSALS: [&str; 7] = [
    "21", // One statement would change a row twice.
    "22", // A value does not fit its type.
    "23", // A constraint would be broken.
    "27", // A trigger has changed the same row.
    "44", // A row fails a view's check.
    "54", // Something is too large, such as an entry of an index.
    "P0", // A function or a trigger has raised an error.
];

/// The classes of codes that end a start-up for a reason other than its options.
const START_UP_FAILURES: [&str; 4] = [
    "28", // The login was refused.
    "3D", // There is no such database.
    "53", // There are too many connections.
    "57", // The server is starting or stopping.
];

/// Why a statement was not seen to succeed. It may have been committed all the same.
#[derive(Debug, thiserror::Error)]
pub(super) enum QueryError {
    #[error("{}", explain(.0))]
    Database(#[from] tokio_postgres::Error),
    #[error("{0}")]
    Unreachable(String),
    #[error("the database did not answer in {0:?}")]
    TimedOut(Duration),
    #[error("a connection to the database fell silent")]
    Silent,
    #[error("the connection has no backend of its own")]
    Pooled,
}

impl QueryError {
    pub fn unreachable(cause: impl Display) -> Self {
        Self::Unreachable(cause.to_string())
    }

    pub fn code(&self) -> Option<&str> {
        let Self::Database(error) = self else { return None };
        error.code().map(SqlState::code)
    }

    /// Whether the same statement may succeed once the database is back.
    pub fn is_transient(&self) -> bool {
        !matches!(self, Self::Database(_)) || self.is_connection_lost() || self.is_in(&TRANSIENT)
    }

    /// Whether the statement may succeed at once on another connection.
    pub fn is_connection_lost(&self) -> bool {
        let Self::Database(error) = self else { return matches!(self, Self::Silent) };
        error.is_closed() || self.io_error().is_some() || self.is_in(&["08", "57P"])
    }

    /// Whether the transaction was rolled back because of its content.
    pub fn is_refusal(&self) -> bool {
        self.is_in(&REFUSALS)
    }

    /// Whether a start-up may succeed without the options of a direct connection. Poolers refuse
    /// those with many different codes.
    pub fn may_be_from_pooler(&self) -> bool {
        matches!(self, Self::Pooled) || (self.code().is_some() && !self.is_in(&START_UP_FAILURES))
    }

    /// Whether a start-up may succeed with TLS if it had none, or the other way round. A wrong
    /// password has another code, so it is not sent again in the clear.
    pub fn may_be_about_encryption(&self) -> bool {
        let cause = self.io_error().and_then(std::io::Error::get_ref);
        self.code() == Some(SqlState::INVALID_AUTHORIZATION_SPECIFICATION.code())
            || cause.is_some_and(|cause| cause.is::<rustls::Error>())
    }

    fn is_in(&self, classes: &[&str]) -> bool {
        self.code().is_some_and(|code| classes.iter().any(|class| code.starts_with(class)))
    }

    fn io_error(&self) -> Option<&std::io::Error> {
        let Self::Database(error) = self else { return None };
        error.source()?.downcast_ref()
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

/// Gives the result of `work`, unless that takes longer than `limit`.
pub(super) async fn in_time<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, QueryError>>,
) -> Result<T, QueryError> {
    tokio::time::timeout(limit, work).await.unwrap_or(Err(QueryError::TimedOut(limit)))
}

/// The server's own message, or else the client's with its cause. This leaves out the server's
/// detail, which may quote a row.
fn explain(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(reported), _) => format!("{} ({})", reported.message(), reported.code().code()),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
