//! The kinds of agent that a hub can run, one module each.
//!
//! | Kind | The agent is |
//! | --- | --- |
//! | [`ThreadAgent`] | A function in this process |
//! | [`StdioAgent`] | A process for each run |
//! | `UpstreamAgent` (feature `upstream`) | Any AG-UI endpoint |
//! | `WebhookAgent` (feature `upstream`) | A service that is told of a run, and answers later |
//! | [`ReplayAgent`] | A recording |
//! | [`demo`] | One of a few scripted examples, such as an echo |

pub mod demo;
#[cfg(unix)]
mod program;
mod replay;
mod secrets;
#[cfg(unix)]
mod stdio;
mod thread;
#[cfg(feature = "upstream")]
mod upstream;
#[cfg(feature = "upstream")]
mod webhook;

#[cfg(unix)]
pub use program::Program;
pub use replay::{ReplayAgent, ReplayError};
#[cfg(unix)]
pub use stdio::StdioAgent;
pub use thread::ThreadAgent;
#[cfg(feature = "upstream")]
pub use upstream::{UpstreamAgent, UpstreamError};
#[cfg(feature = "upstream")]
pub use webhook::{Webhook, WebhookAgent, WebhookError};

/// For the crates of other kinds of agent. It may change in any release.
#[doc(hidden)]
pub mod shared {
    #[cfg(unix)]
    pub use crate::program::{Pipe, Speaker};
    pub use crate::secrets::Secrets;
}
