//! The actors between agents and viewers, with no HTTP.
//!
//! ```text
//! adapter actor ─► inbox ─► run actor ─► outbox ─► log writer ─► store
//!                                                      │ committed
//!                                  subscriptions ◄─── feed
//! ```
//!
//! | Module | Job |
//! | --- | --- |
//! | `hub` | The [`Hub`] handle, one file for each thing that a caller can do |
//! | `supervisor`, `admission`, `deadline` | Who may start, and who has run out of time |
//! | `registry`, `tenant` | The live runs by thread; each tenant's limits and use |
//! | `agent`, `adapter`, `emitter` | The [`Agent`] trait, the actor that hosts one, and its way in |
//! | `worker`, `callback` | Agents that connect to the hub; agents that answer later |
//! | `notice`, `courier` | Word that a run has ended, and its delivery |
//! | `run` | The run actor, with its `inbox`, `outbox` and `feed`, and its recovery |
//! | `writer` | Group commit |
//! | `cluster` | Being one of several nodes that share a store |
//! | `subscription` | A viewer: a position in a run's log |
//! | `end_user`, `private_state` | What an end user sees of a thread |
//! | `waypoints` | What runs added up to at some events, for going back to any |
//!
//! A hub brings its own threads. Every future here can be awaited on any executor, or with
//! [`block_on`] on none.

mod adapter;
mod admission;
mod agent;
mod callback;
mod caller;
mod cluster;
mod core;
mod courier;
mod deadline;
mod emitter;
mod end_user;
mod error;
mod hub;
mod limits;
mod metrics;
mod notice;
mod private_state;
mod registry;
mod run;
mod subscription;
mod supervisor;
mod tenant;
mod waypoints;
mod worker;
mod writer;

pub use agent::{Agent, AgentError, AgentRun, AgentSpec, OnBusyThread, OnDisconnect};
pub use callback::Callback;
pub use caller::Caller;
pub use emitter::{Emit, EmitError, Emitter, Item};
pub use end_user::EndUserAccess;
pub use error::{HubError, Quota};
pub use futures::executor::block_on;
pub use hub::{
    Builder, FoundThread, Health, Hub, Importer, Publisher, Receipt, RunRequest, StartedRun,
    StoredEvent, ThreadView, Usage, UsageMeter,
};
pub use limits::{Limits, TenantLimits};
pub use notice::{Listener, Notice, Undelivered};
pub use runbus_store::{
    Filter, Page, Project, RunFailure, RunRecord, RunStatus, ThreadChange, ThreadRecord, Totals,
};
pub use subscription::{Events, Subscription};
pub use worker::WorkerLink;
