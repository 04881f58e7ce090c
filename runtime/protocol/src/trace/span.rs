//! What a trace is made of. Every time is in milliseconds since the run began.

use serde::Serialize;

/// A run's trace, or what has changed about it.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Trace {
    /// The spans, in the order of their first events.
    pub spans: Vec<Span>,
    /// The sequence number and the time of each event whose time differs from that of the one before.
    pub times: Vec<(u64, i64)>,
    /// How long the run has lasted.
    pub duration: i64,
    /// When the agent sent its first text, reasoning or arguments.
    pub first_token: Option<i64>,
    /// Whether the run has more events or spans than a trace holds.
    pub partial: bool,
}

/// One thing that took time in a run.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Span {
    /// Its position among the run's spans, from 0.
    pub index: usize,
    /// The index of the span that it happened in.
    pub parent: Option<usize>,
    /// What it is.
    pub kind: SpanKind,
    /// The id by which its events name it.
    pub id: String,
    /// The name of the tool, step, subagent or MCP method, the role of the message, or the run's id.
    pub name: String,
    /// How far it has come, or how it ended.
    pub status: SpanStatus,
    /// When it began.
    pub start: i64,
    /// When it ended, unless it is still going.
    pub end: Option<i64>,
    /// For a call: when its arguments ended, so that it could be carried out.
    #[serde(skip)]
    pub arguments_end: Option<i64>,
    /// The sequence number of its first event.
    pub first_seq: u64,
    /// The sequence number of the event that ended it. For a call, that is its result if it has one.
    pub last_seq: Option<u64>,
}

/// What a span stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant is what it names")]
pub enum SpanKind {
    Run,
    Step,
    Subagent,
    Message,
    Reasoning,
    Tool,
    /// A request of the LLM agent to an MCP server.
    Mcp,
}

/// How far a span has come, or how it ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SpanStatus {
    /// It is still going.
    Running,
    /// It ended well.
    Finished,
    /// It ended with a question for a person.
    Interrupted,
    /// Someone stopped the run while it was going.
    Cancelled,
    /// It failed, or the run did while it was going.
    Failed,
    /// It is a call that the run left for the frontend to answer.
    Unanswered,
}
