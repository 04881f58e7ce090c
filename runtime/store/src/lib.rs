//! Implementations of [`runbus_bus::store::Store`].
//!
//! | Store | Feature | For |
//! | --- | --- | --- |
//! | `Sqlite` | `sqlite` | One hub, in one directory |
//! | `Postgres` | `postgres` | Any number of nodes that are one hub |

mod columns;
mod error;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod packing;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

pub use error::OpenError;
#[cfg(feature = "postgres")]
pub use postgres::Postgres;
#[cfg(feature = "sqlite")]
pub use sqlite::Sqlite;
