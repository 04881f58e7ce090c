//! Agents: what one is to a hub, and the adapter actor that runs one.
//!
//! | File | Job |
//! | --- | --- |
//! | `contract`, `error` | The [`Agent`] trait, what an agent is given, and how it fails |
//! | `emitter`, `emit_methods` | An agent's way into its run |
//! | `callback`, `listener` | For an agent that answers later: its token, and the notice of its run's end |
//! | `source` | The four places from which a run's items can come |
//! | `spec`, `end_user` | An agent's settings, and what they let end users see |
//! | `directory` | The hub's agents by name |
//! | `adapter` | The actor that hosts one agent's work on one run |

mod adapter;
mod callback;
mod contract;
mod directory;
mod emit_methods;
mod emitter;
mod end_user;
mod error;
mod listener;
mod source;
mod spec;

pub(crate) use adapter::{AdapterSpawner, AgentInput};
pub use callback::Callback;
pub(crate) use callback::run_of_token;
pub use contract::{Agent, AgentRun};
pub(crate) use directory::Agents;
pub use emitter::{Emit, Emitter, Item};
pub use end_user::EndUserAccess;
pub use error::AgentError;
pub(crate) use listener::Recipient;
pub use listener::{Listener, Notice, Undelivered};
pub(crate) use source::RunSource;
pub use spec::{AgentSpec, OnBusyThread, OnDisconnect};
