//! AG-UI 1.0 with no I/O, no clock and no randomness.
//!
//! An event travels as its original JSON text and is inspected through a borrowed [`EventView`].
//! It is written again only when a rule has to change it.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`types`] | Owned events, messages, input and capabilities, for application code |
//! | [`sse`], [`items`] | Bytes to events and back: SSE, NDJSON and JSON arrays |
//! | [`printed`] | A program's output, to its events and its other text |
//! | [`protobuf`] | The same for the binary wire |
//! | `json`, `flat`, `view`, `surrogates` | Reading and editing JSON text without building a tree |
//! | `shape` | Which fields each event has; checking, mending and stripping them |
//! | `chunks`, `legacy`, `hooks` | Other spellings of events, expanded to the plain form |
//! | `verify` | Which event may follow which |
//! | `reduce` | Events to messages and state |
//! | `joiner` | Keeping a live stream valid behind a snapshot |
//! | `pipeline` | All of the above in order: whatever an agent sends, to a valid stream |
//! | `thread` | A thread between runs: its questions, which answers it takes, and the calls that were cut off |
//! | `redact`, `state_keys` | A valid stream, to what an end user may see of it |
//! | `reader` | The same stages for a consumer, which mends nothing |
//! | `merge` | A valid stream, to one with fewer deltas |
//! | `downgrade` | A valid stream, to what a 0.x client can read |
//! | `home_assistant` | A valid stream, to what Home Assistant may speak and execute |

mod chunks;
pub mod dialect;
mod finding;
mod flat;
mod hooks;
mod ids;
mod input;
pub mod items;
mod joiner;
mod json;
mod kind;
mod legacy;
mod limits;
mod pipeline;
pub mod printed;
pub mod protobuf;
mod reader;
mod redact;
mod reduce;
mod shape;
pub mod sse;
mod state_keys;
mod surrogates;
mod syntax;
mod thread;
pub mod types;
mod verify;
mod view;

pub use chunks::ChunkExpander;
pub use finding::{Action, Code, Finding, Violation};
pub use hooks::Hook;
pub use input::RunInput;
pub use joiner::LateJoinFilter;
pub use kind::EventType;
pub use limits::Limits;
pub use pipeline::{
    Ending, Output, Pipeline, Refusal, Settings, StoredResumeState, Terminal, Validation,
};
pub use reader::Reader;
pub use redact::Redaction;
pub use reduce::{Conversation, History, Skipped, Transcript};
pub use state_keys::StateKeys;
pub use surrogates::SurrogateJoiner;
pub use thread::{Closing, Continuation, RefusedAnswer, SavedThread, Starter};
pub use types::{Event, Message, RunAgentInput};
pub use verify::Verifier;
pub use view::EventView;

/// The protocol version that this crate speaks.
pub const PROTOCOL_VERSION: &str = "1.0";
