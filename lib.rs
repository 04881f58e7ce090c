//! An actor-based event bus for AG-UI. Runs outlive their connections, every event is durable
//! before it is shown, and whatever an agent sends, viewers get a valid stream.
//!
//! ```
//! use runbus::{Event, Hub, Sqlite, ThreadAgent, block_on};
//!
//! let greeter = ThreadAgent::new(|input, out| async move {
//!     Ok(out.text(format!("Hello, {}!", input.last_user_text())).await?)
//! });
//! let hub = Hub::builder(Sqlite::temporary()?).agent("greeter", greeter).start()?;
//! let run = block_on(hub.start_run("greeter", "Ada"))?;
//! let mut answer = String::new();
//! for event in run.subscription.events().blocking() {
//!     if let Event::TextMessageContent(text) = event? {
//!         answer += &text.delta;
//!     }
//! }
//! assert_eq!(answer, "Hello, Ada!");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Feature | Adds |
//! | --- | --- |
//! | none | [`protocol`], the [`Hub`], and agents that are functions or programs |
//! | `sqlite` | The embedded store |
//! | `postgres` | The store that several nodes share |
//! | `server` | The HTTP routes, alone or in your actix-web app |
//! | `client` | A client for any AG-UI server, the agent that relays one, and webhooks |
//! | `llm` | An agent made of a language model, tools and MCP servers |
//! | `otlp` | The exporter that sends spans to an OpenTelemetry collector |
//! | `cli` (default) | All of these, and the `runbus` command |

pub use runbus_adapters::demo;
pub use runbus_adapters::function::ThreadAgent;
#[cfg(unix)]
pub use runbus_adapters::program::Program;
pub use runbus_adapters::replay::{ReplayAgent, ReplayError};
#[cfg(unix)]
pub use runbus_adapters::stdio::StdioAgent;
#[cfg(feature = "client")]
pub use runbus_adapters::upstream::{UpstreamAgent, UpstreamError};
#[cfg(feature = "client")]
pub use runbus_adapters::webhook::{Webhook, WebhookAgent, WebhookError};
pub use runbus_bus::{
    Agent, AgentError, AgentRun, AgentSpec, AgentThread, AgentTrace, Approval, ApprovalCounter,
    ApprovalStatus, Builder, Callback, Caller, Day, Emit, EmitError, Emitter, EndUserAccess,
    Erased, Events, Filter, Follow, FoundThread, Health, Hub, HubError, Importer, Item, Limits,
    Listener, MessageNode, MessageQuery, ModelRequest, ModelSpan, Notice, OnBusyThread,
    OnDisconnect, Page, Project, Publisher, Quota, Receipt, RunFailure, RunRecord, RunRequest,
    RunStatus, RunTracer, Sampler, ServerAddress, Span, SpanExporter, StartedRun, StoredEvent,
    Subscription, TenantLimits, ThreadChange, ThreadRecord, ThreadView, Totals, TraceParent,
    Tracing, Undelivered, Usage, UsageCounts, UsageKey, UsageMeter, UsageQuery, UsageRow, UserId,
    UserLimits, UserRules, UserTotals, UserWatch, WorkerLink, block_on,
};
#[cfg(feature = "client")]
pub use runbus_client as client;
#[cfg(feature = "llm")]
pub use runbus_llm as llm;
#[cfg(feature = "otlp")]
pub use runbus_otlp as otlp;
pub use runbus_protocol as protocol;
pub use runbus_protocol::{Event, History, Hook, Message, RunAgentInput, StateKeys, Validation};
#[cfg(feature = "server")]
pub use runbus_server as server;
pub use runbus_store as store;
pub use runbus_store::OpenError;
#[cfg(feature = "postgres")]
pub use runbus_store::Postgres;
#[cfg(feature = "sqlite")]
pub use runbus_store::Sqlite;

#[cfg(all(doctest, feature = "cli"))]
#[path = "tests/manual/doctests.rs"]
mod manual;
