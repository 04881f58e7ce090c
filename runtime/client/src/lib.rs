//! A client for any [AG-UI](https://docs.ag-ui.com) server. It runs on Tokio.
//!
//! ```no_run
//! use runbus_client::{HttpAgent, Runner};
//!
//! # async fn example() -> Result<(), runbus_client::Error> {
//! let mut chat = Runner::new(HttpAgent::new("http://127.0.0.1:8000/")?);
//! println!("{}", chat.send("Name a prime.").await?.text());
//! println!("{}", chat.send("And the next one?").await?.text());
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! | --- | --- |
//! | Hold a conversation, with tools and interrupts | [`Runner`] |
//! | Watch it as it streams | [`Subscriber`] |
//! | Read one run as a `Stream` of [`Event`]s | [`HttpAgent`], by way of [`Agent::run`] |
//! | Follow a thread, page through it, switch its branches | [`HttpAgent::follow`], [`HttpAgent::messages`], [`HttpAgent::switch_branch`] |
//! | Put another transport, or a fake, under a runner | [`Agent`] |
//! | Decide whether to try again | [`Error`] |
//! | Relay frames without reading them | [`http_client`], [`http_url`], [`retry_after`], [`items`] |
//!
//! A stream that stops before its run has ended is an error, never a success. Against a runbus hub
//! a broken connection is resumed, with no event lost or repeated.
//!
//! # Source map
//!
//! A module imports only those above it in this table.
//!
//! | Module | Job |
//! | --- | --- |
//! | `transport` | The `reqwest` client, and reading a response's headers and body |
//! | `other_content` | Naming a response that is not an event stream |
//! | `body` | Cutting a response's body into frames |
//! | `error` | What can go wrong, and whether to try again |
//! | `agent` | The [`Agent`] trait |
//! | `http` | [`HttpAgent`], which reconnects when a stream breaks |
//! | `runner` | [`Runner`], which holds a conversation and runs its tools |

mod agent;
mod body;
mod error;
mod http;
mod other_content;
mod runner;
mod transport;

pub use agent::{Agent, EventStream};
pub use body::{ItemsError, items};
pub use error::{Error, Rejection, ResumeError};
pub use http::{HttpAgent, PageQuery, PathMessage};
pub use other_content::OtherContent;
/// The version of `reqwest` whose types appear in this crate.
pub use reqwest;
pub use runbus_protocol::types::{self, Event, Message, RunAgentInput};
pub use runbus_protocol::{Code, Conversation, Limits, NodeId, Skipped, Transcript, Violation};
pub use runner::{AbortHandle, Next, RunResult, Runner, Subscriber, ToolError};
pub use transport::{http_client, http_url, redirects_to, retry_after};

fn fresh_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// The limits that a client begins with: the hub's, except on ids and interrupts, where the
/// official client has none.
pub fn default_limits() -> Limits {
    let mut limits = Limits::default();
    limits.max_id_bytes = limits.max_event_bytes;
    limits.max_interrupts = usize::MAX;
    limits
}
