//! Implementations of [`runbus_bus::store::Store`].

mod sqlite;

pub use sqlite::{OpenError, Sqlite};
