//! A finished span, and where it goes.

use jiff::Timestamp;
use runbus_protocol::Redaction;
use runbus_protocol::types::TokenUsage;
use runbus_store::TraceContext;
use serde_json::Value;

use super::names;

/// Sends spans to a collector.
pub trait SpanExporter: Send + Sync + 'static {
    /// Queues `span`. A run's actor calls this, so it must never wait: with no room, it drops the
    /// span.
    fn export(&self, span: Span);
}

/// A span that has ended. Ids are in lower-case hexadecimal.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Span {
    /// Its trace.
    pub trace_id: String,
    /// The trace's `tracestate`.
    pub trace_state: Option<String>,
    /// Its own id.
    pub id: String,
    /// The span that it happened in.
    pub parent_id: Option<String>,
    /// Whether that span is the caller's, and not one of the hub's.
    pub is_parent_remote: bool,
    /// Its operation, and what that was done with, as in `execute_tool weather`.
    pub name: String,
    /// Whether it stands for a call to another process. Otherwise its kind is *internal*.
    pub is_client: bool,
    /// When it began.
    pub start: Timestamp,
    /// When it ended.
    pub end: Timestamp,
    /// Each value is a text, a number, a truth value or a list of texts.
    pub attributes: Vec<(&'static str, Value)>,
    /// Whether it failed. The attribute `error.type` then says how.
    pub has_failed: bool,
    /// The trace and the span of a run that it continues.
    pub link: Option<(String, String)>,
}

/// Where an agent or a model is served.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs, reason = "the two parts of the address")]
pub struct ServerAddress {
    pub host: String,
    pub port: u16,
}

impl Span {
    /// A child of the run's span, in which `operation` was done with `subject`.
    pub(super) fn new(
        trace: &TraceContext,
        id: String,
        operation: &'static str,
        subject: &str,
    ) -> Self {
        Self {
            trace_id: trace.trace_id.clone(),
            trace_state: trace.state.clone(),
            id,
            parent_id: trace.span_id.clone(),
            name: format!("{operation} {subject}").trim_end().to_owned(),
            attributes: vec![(names::OPERATION, operation.into())],
            ..Self::default()
        }
    }

    /// Sets an attribute, unless its value is `None`.
    pub(super) fn set(&mut self, name: &'static str, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() {
            self.attributes.push((name, value));
        }
    }

    pub(super) fn set_server(&mut self, server: Option<&ServerAddress>) {
        self.set(names::SERVER_ADDRESS, server.map(|server| &*server.host));
        self.set(names::SERVER_PORT, server.map(|server| server.port));
    }

    pub(super) fn set_usage(&mut self, usage: &[TokenUsage]) {
        let mut sum = TokenUsage::new();
        for entry in usage {
            sum.add(entry);
        }
        self.set(names::INPUT_TOKENS, sum.input_tokens);
        self.set(names::OUTPUT_TOKENS, sum.output_tokens);
        self.set(names::CACHE_READ_TOKENS, sum.cached_input_tokens);
        self.set(names::CACHE_WRITE_TOKENS, sum.cache_write_input_tokens);
        self.set(names::REASONING_TOKENS, sum.reasoning_tokens);
    }

    /// A `code` that is not a plain word may be the text of an error, and so is left out.
    pub(super) fn fail(&mut self, code: Option<&str>) {
        self.has_failed = true;
        let code = code.filter(|code| Redaction::is_plain_code(code));
        self.set(names::ERROR_TYPE, code.unwrap_or(names::OTHER_ERROR));
    }
}
