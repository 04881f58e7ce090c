//! Where a hub keeps its threads, runs and events: the [`Store`] trait and its two implementations.
//!
//! `Sqlite` (feature `sqlite`) serves one hub from one directory. `Postgres` (feature `postgres`)
//! serves any number of nodes that together are one hub.
//!
//! | Module | Job |
//! | --- | --- |
//! | `error` | Why a store could not be opened, or has failed |
//! | `trace` | Where a run stands in a distributed trace |
//! | `records`, `keys` | What is known about a thread or a run; how one is named |
//! | `ledger` | What each run has used, and what each user has used and stored |
//! | `paging` | Which threads or runs to list, and one page of the list |
//! | `words` | The search index |
//! | `write` | [`Write`]: every change that a hub can commit |
//! | `segment` | The form in which the batches of a closed run are kept |
//! | `cluster`, `contract` | What a shared store offers its nodes; the [`Store`] trait |
//! | `unpacked` | Reading what a thread has stored, with its pieces put back |
//! | `compaction` | Replacing batches with segments, and reading either |
//! | `convert` | Giving trees to the threads of an earlier version |
//! | `columns`, `compression`, `ledger_sql` | Values, events and a query that both stores have in the same form |
//! | `sqlite`, `postgres` | The two stores |
//!
//! # Changing what is stored
//!
//! Both stores match every variant of these types, take every struct apart without `..`, and build
//! every record from a full literal. So when you add a variant or a field, the compiler lists each
//! place that has to handle it. Keep it that way: where a store has no use for a field, it writes
//! `field: _`. `tests/contract` then checks that the two stores answer alike.
#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

#[doc(hidden)]
pub mod cluster;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod columns;
mod compaction;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod compression;
mod contract;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod convert;
mod error;
mod keys;
mod ledger;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod ledger_sql;
mod paging;
#[cfg(feature = "postgres")]
mod postgres;
mod records;
mod segment;
#[cfg(feature = "sqlite")]
mod sqlite;
mod trace;
mod unpacked;
mod words;
mod write;

pub use contract::{MAX_DOCUMENT_BYTES, READERS, SettingChanges, Store, note_low_priority};
pub use error::{OpenError, StoreError};
pub use keys::{DEFAULT_TENANT, NodeSelector, RunKey, RunSelector, ThreadKey, UserKey};
pub use ledger::{
    AgentThread, Charge, Day, UsageCounts, UsageKey, UsageQuery, UsageRow, UserSelector, UserTotals,
};
pub use paging::{Filter, Page};
#[cfg(feature = "postgres")]
pub use postgres::Postgres;
pub use records::{
    Project, RunFailure, RunRecord, RunStatus, ThreadChange, ThreadPosition, ThreadRecord, Totals,
};
#[cfg(feature = "sqlite")]
pub use sqlite::Sqlite;
pub use trace::TraceContext;
pub use unpacked::InStore;
pub use words::{NewTerms, Posting, Term, ThreadNumber, Unindexed};
pub use write::{
    Append, Attachment, Batch, Changes, Close, Compaction, ConvertedThread, Erasure, NewRun,
    RunState, Segment, TOMBSTONE_LIFE, Tombstone, Uncompacted, Write,
};
