//! Where a run stands in a distributed trace. It is stored with the run, which may outlive its
//! request, its process and its node.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A run's place in a trace. Ids are in lower-case hexadecimal, as W3C Trace Context has them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TraceContext {
    /// The trace.
    pub trace_id: String,
    /// The caller's span.
    pub parent_id: Option<String>,
    /// The run's own span. It has none if the hub was not tracing.
    pub span_id: Option<String>,
    /// Whether the trace's spans are to be recorded.
    pub is_sampled: bool,
    /// The caller's `tracestate`.
    pub state: Option<String>,
    /// The trace and the span of the run whose questions this one answers.
    pub resumes: Option<(String, String)>,
}

/// A run's record shows only the trace's id.
pub(crate) mod as_id {
    use super::*;

    type Field = Option<Box<TraceContext>>;

    pub fn serialize<S: Serializer>(trace: &Field, serializer: S) -> Result<S::Ok, S::Error> {
        trace.as_ref().map(|trace| &trace.trace_id).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Field, D::Error> {
        let trace_id = Option::deserialize(deserializer)?;
        Ok(trace_id.map(|trace_id| Box::new(TraceContext { trace_id, ..TraceContext::default() })))
    }
}
