//! A run's *trace*: when each of its messages, calls, steps and subagents began and ended, and how.
//!
//! | File | Job |
//! | --- | --- |
//! | `span` | What a trace is made of |
//! | `clock` | When each event happened, from its own timestamp and its arrival |
//! | `spans` | The spans so far, and which of them are open |
//! | `tracer` | What each event does to them |

mod clock;
mod span;
mod spans;
mod tracer;

pub use span::{Span, SpanKind, SpanStatus, Trace};
pub use tracer::Tracer;
