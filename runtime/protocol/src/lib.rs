//! AG-UI 1.0 with no I/O, no clock and no randomness.
//!
//! An event travels as its original JSON text and is inspected through a borrowed [`EventView`]. It
//! is written again only when a rule has to change it. To follow an event from an agent to the log,
//! begin at [`Pipeline::push`].
//!
//! # Terms
//!
//! - A *producer* is whatever sends a run's events: an agent, or a program that publishes them.
//! - An *item* of a stream is the text of one event or hook as the producer sent it. An *open item*
//!   is a message, tool call, step or subagent that has started and not ended.
//! - A *hook* is runbus's shorthand for events, which needs no ids and no pairing. See [`Hook`].
//! - A *finding* records a defect in a stream and what was done about it. See [`Finding`].
//! - The *official client* is `@ag-ui/client`. A stream is valid if that client accepts it.
//!
//! # Source map
//!
//! A module imports only those above it in this table.
//!
//! | Module | Job |
//! | --- | --- |
//! | `json` | Reading and editing JSON text without building a tree |
//! | `event` | Event types, the borrowed view, required fields, 0.x shapes, findings and limits |
//! | `schema` | The vocabulary for JSON Schemas, with the feature `schema` |
//! | `types` | Owned events, messages and inputs, for application code: see [`types`] |
//! | `pieces` | Storing each long text of a thread once, and links to large values: see [`pieces`] |
//! | `input` | A run's input, checked and completed but otherwise as the client sent it |
//! | `input_schema` | The JSON Schema of the inputs that the hub accepts |
//! | `wire` | Events to and from bytes: [`sse`], [`protobuf`], [`items`], [`printed`] and [`Capture`] |
//! | `verify` | Which event may follow which |
//! | `reduce` | Building messages and state from events |
//! | `expand` | Turning chunks and hooks into plain events |
//! | `filter` | Changing a valid stream for one viewer: redaction and late joins |
//! | `reader` | The stages in order for a client, which checks a stream and repairs nothing |
//! | `pipeline` | The stages in order for a hub, with repair, snapshots and resuming |
//! | `thread` | A thread's tree, what an input means for it, and its open questions |
//! | `trace` | When each part of a run began and ended, and how |
//! | `dialect` | A valid stream as one kind of frontend reads it |

pub mod dialect;
mod event;
mod expand;
mod filter;
mod input;
#[cfg(feature = "schema")]
mod input_schema;
mod json;
pub mod pieces;
mod pipeline;
mod reader;
mod reduce;
#[cfg(feature = "schema")]
#[doc(hidden)]
pub mod schema;
mod thread;
mod trace;
pub mod types;
mod verify;
mod wire;

pub use event::{
    Action, Code, EventType, EventView, Finding, Limits, PROTOCOL_VERSION, SurrogateJoiner,
    Violation,
};
pub use expand::ChunkExpander;
pub use filter::{LateJoinFilter, Redaction, StateKeys};
pub use input::RunInput;
pub use pipeline::{
    Audience, Ending, Opening, Output, Pipeline, Problem, Refusal, Review, Settings,
    StoredResumeState, Terminal, Validation,
};
pub use reader::Reader;
pub use reduce::{Conversation, History, Skipped, Transcript};
pub use thread::{
    AnswerKind, Begun, Closing, Continuation, GivenAnswer, Head, Keeper, NodeId, NodeRow,
    PendingQuestions, ROOT, RefusedAnswer, SavedThread, Starter, StoredThread, ThreadRows,
    TreeChange, TreeImport,
};
pub use trace::{Span, SpanKind, SpanStatus, Trace, Tracer};
pub use types::hook::Hook;
pub use types::{Event, Message, RunAgentInput};
pub use verify::Verifier;
pub use wire::capture::{Capture, CaptureError};
pub use wire::{items, printed, protobuf, sse};
