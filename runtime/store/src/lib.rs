//! The [`Store`] trait, what it keeps, and its two implementations.
//!
//! | Store | Feature | For |
//! | --- | --- | --- |
//! | `Sqlite` | `sqlite` | One hub, in one directory |
//! | `Postgres` | `postgres` | Any number of nodes that are one hub |

#[doc(hidden)]
pub mod cluster;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod columns;
mod contract;
mod error;
mod keys;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod packing;
#[cfg(feature = "postgres")]
mod postgres;
mod records;
#[cfg(feature = "sqlite")]
mod sqlite;
mod write;

pub use contract::{MAX_DOCUMENT_BYTES, READERS, Store};
pub use error::{OpenError, StoreError};
pub use keys::{DEFAULT_TENANT, RunKey, RunSelector, ThreadKey};
#[cfg(feature = "postgres")]
pub use postgres::Postgres;
pub use records::{
    Filter, Page, Project, RunFailure, RunRecord, RunStatus, ThreadChange, ThreadRecord, Totals,
};
#[cfg(feature = "sqlite")]
pub use sqlite::Sqlite;
pub use write::{Append, Attachment, Batch, Changes, Close, NewRun, RunState, Write};
