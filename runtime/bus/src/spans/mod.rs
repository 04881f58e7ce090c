//! Runs, subagents, tool calls and model requests as OpenTelemetry spans.
//!
//! A run that is in no trace has no [`TraceContext`](runbus_store::TraceContext), and then nothing
//! here is called. The hub only makes spans, and a [`SpanExporter`] sends them.
//!
//! | File | Job |
//! | --- | --- |
//! | `names` | The names of spans and attributes, from OpenTelemetry's conventions for generative AI |
//! | `span` | A finished span, and where it goes |
//! | `context` | Reading a caller's `traceparent`, sampling, and placing a run in the trace |
//! | `content` | Messages and arguments as attributes, for those who ask for them |
//! | `of_run` | The spans that follow from a run's events |
//! | `of_agent` | What an agent hands on of the trace, and its spans for model requests |

mod content;
mod context;
mod names;
mod of_agent;
mod of_run;
mod span;

pub(crate) use context::place_run;
pub use context::{Sampler, TraceParent, Tracing};
pub use of_agent::{AgentTrace, ModelRequest, ModelSpan};
pub(crate) use of_run::{AgentFacts, RunFacts, RunSpans};
pub use span::{ServerAddress, Span, SpanExporter};
