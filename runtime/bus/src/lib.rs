//! The actors between agents and viewers, with no HTTP.
//!
//! ```text
//! adapter actor ─► queue ─► run actor ─► outbox ─► log writer ─► store
//!                                                      │ committed
//!                                  subscriptions ◄─── feed
//! ```
//!
//! A module imports only the modules that stand above it in this table.
//!
//! | Module | Job |
//! | --- | --- |
//! | `error` | Why the hub refuses a request |
//! | `limits` | The hub's bounds and their defaults |
//! | `caller` | On whose behalf a call is made |
//! | `keys` | Secrets that are derived from the store's secret |
//! | `os_threads` | The OS threads on which actors and background tasks run |
//! | `shutdown` | How far shutdown has come, and what it still waits for |
//! | `memory` | The hub's memory budget, and each tenant's share of it |
//! | `turns` | Each tenant's turns at the cores |
//! | `users` | The rules for single users, and which users are present |
//! | `tenants` | Each tenant's limits, and how much of them it uses |
//! | `refusal_log` | Which refusals are logged |
//! | `telemetry` | Metrics, and the log lines that go with them |
//! | `spans` | Runs, tool calls and model requests as OpenTelemetry spans |
//! | `log` | Group commit, reads of the store, and each run's outbox and feed |
//! | `viewer` | [`Subscription`], which is a position in a run's log |
//! | `history` | Reads of what is stored: events, pages of messages, a thread at any event, export |
//! | `search` | The search index, and finding threads in it |
//! | `run` | The run actor, with its queue, its recorder and its deadlines |
//! | `agent` | The [`Agent`] trait, its settings, the [`Emitter`] and the adapter actor |
//! | `worker` | Agents that connect to the hub |
//! | `notices` | Delivery of the notice that a run has ended, or a user has been erased |
//! | `supervisor` | The actor that enforces the limits on runs and ends late ones |
//! | `thread` | The thread actor, which starts, queues, supersedes, imports and deletes |
//! | `cluster` | Several nodes on one store: who owns a thread, and requests between nodes |
//! | `hub` | [`Hub`] and [`Builder`], which check the caller and then call one of the above |
//!
//! A hub brings its own OS threads. Every future here can be awaited on any executor, or with
//! [`block_on`] on none.

mod agent;
mod caller;
mod cluster;
mod error;
mod history;
mod hub;
mod keys;
mod limits;
mod log;
mod memory;
mod notices;
mod os_threads;
mod refusal_log;
mod run;
mod search;
mod shutdown;
mod spans;
mod supervisor;
mod telemetry;
mod tenants;
mod thread;
mod turns;
mod users;
mod viewer;
mod worker;

pub use agent::{
    Agent, AgentError, AgentRun, AgentSpec, Callback, Emit, Emitter, EndUserAccess, Item, Listener,
    Notice, OnBusyThread, OnDisconnect, Undelivered,
};
pub use caller::Caller;
pub use error::{EmitError, HubError, Quota};
pub use futures::executor::block_on;
#[cfg(feature = "schema")]
#[doc(hidden)]
pub use history::export::export_line_schema;
pub use history::{MessageNode, MessageQuery, StoredEvent};
pub use hub::{
    Approval, ApprovalCounter, ApprovalStatus, Builder, Erased, Follow, Health, Hub, Publisher,
    Receipt, RunTracer, StartedRun, ThreadView, Usage, UsageMeter, UserWatch, WorkerLink,
};
pub use limits::{Limits, TenantLimits, UserLimits};
#[doc(hidden)]
pub use memory::Reservation;
pub use runbus_store::{
    AgentThread, Day, Filter, Page, Project, RunFailure, RunRecord, RunStatus, ThreadChange,
    ThreadRecord, Totals, UsageCounts, UsageKey, UsageQuery, UsageRow, UserTotals,
};
pub use search::FoundThread;
pub use spans::{
    AgentTrace, ModelRequest, ModelSpan, Sampler, ServerAddress, Span, SpanExporter, TraceParent,
    Tracing,
};
pub use thread::{Importer, RunRequest};
pub use users::{UserId, UserRules};
pub use viewer::{Events, Subscription};
