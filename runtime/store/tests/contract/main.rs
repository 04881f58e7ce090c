//! What every store must do, and what each of the two must do besides.
//!
//! | File | Holds |
//! | --- | --- |
//! | `model` | A run as a store should have it, and the writes that make it so |
//! | `rules` | The checks that every store must pass |
//! | `sqlite`, `postgres` | Those checks on each store, and the tests of its own machinery |

#[path = "../../../../tests/hub/support/database.rs"]
mod database;
mod model;
mod postgres;
mod rules;
mod sqlite;
