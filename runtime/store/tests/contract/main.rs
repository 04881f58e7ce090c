//! What every store must do, and what each of the two must do besides.
//!
//! | File | Holds |
//! | --- | --- |
//! | `model` | A run as a store should have it, and the writes that make it so |
//! | `rules` | The checks that every store must pass |
//! | `ledger` | The usage ledger and users' accounts, on both stores |
//! | `sqlite`, `postgres` | Those checks on each store, and the tests of its own machinery |
//! | `postgres_faults`, `postgres_sharing`, `postgres_tls` | Silence and failures; poolers and publications; encryption |

#[path = "../../../../tests/hub/support/database.rs"]
mod database;
mod ledger;
mod model;
#[path = "../../../../tests/hub/support/pooler.rs"]
mod pooler;
mod postgres;
mod postgres_faults;
mod postgres_sharing;
mod postgres_tls;
#[path = "../../../../tests/hub/support/proxy.rs"]
mod proxy;
mod rules;
mod sqlite;
