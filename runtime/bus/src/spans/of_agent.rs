//! What an agent hands on of its run's trace, and its spans for requests to a model.

use std::sync::Arc;

use jiff::Timestamp;
use runbus_protocol::types::TokenUsage;
use runbus_store::TraceContext;

use super::context::{new_span_id, span_id_of_call};
use super::names;
use super::of_run::RunFacts;
use super::span::{ServerAddress, Span, SpanExporter};

/// A run's place in its trace, as its agent is given it.
pub struct AgentTrace {
    run: RunFacts,
    /// This is present if the hub makes spans for what happens within the run.
    exporter: Option<Arc<dyn SpanExporter>>,
}

/// What a model is asked through.
#[derive(Debug, Clone, Default)]
pub struct ModelRequest {
    /// The provider, such as `openai`.
    pub provider: Option<String>,
    /// The model that is asked for.
    pub model: Option<String>,
    /// The model's server.
    pub server: Option<ServerAddress>,
}

/// The span of one request to a model. It ends when it is dropped.
pub struct ModelSpan {
    span: Span,
    trace: TraceContext,
    usage: Option<TokenUsage>,
    has_content: bool,
    exporter: Arc<dyn SpanExporter>,
}

impl AgentTrace {
    pub(crate) fn new(run: RunFacts, exporter: Option<Arc<dyn SpanExporter>>) -> Self {
        Self { run, exporter }
    }

    /// The headers `traceparent` and `tracestate`, for whatever the agent calls.
    pub fn headers(&self) -> Vec<(&'static str, String)> {
        let TraceContext { span_id, parent_id, .. } = &self.run.trace;
        let parent = span_id.as_ref().or(parent_id.as_ref());
        parent.map(|parent| headers(&self.run.trace, parent)).unwrap_or_default()
    }

    /// The same, for what the agent calls in order to carry out the tool call with this id.
    pub fn headers_for_call(&self, call_id: &str) -> Vec<(&'static str, String)> {
        match self.run.trace.span_id.as_ref().filter(|_| self.exporter.is_some()) {
            Some(of_run) => headers(&self.run.trace, &span_id_of_call(of_run, call_id)),
            None => self.headers(),
        }
    }

    /// Begins the span of a request to a model, if the run's spans are recorded.
    pub fn begin_model_request(&self, request: &ModelRequest) -> Option<ModelSpan> {
        let exporter = self.exporter.clone()?;
        let model = request.model.as_deref();
        let mut span = self.run.new_span(new_span_id(), names::CHAT, model.unwrap_or_default());
        span.is_client = true;
        span.start = Timestamp::now();
        span.set(names::PROVIDER, request.provider.as_deref().map(names::provider));
        span.set(names::REQUEST_MODEL, model);
        span.set(names::REQUEST_STREAM, true);
        span.set_server(request.server.as_ref());
        Some(ModelSpan {
            span,
            trace: self.run.trace.clone(),
            usage: None,
            has_content: false,
            exporter,
        })
    }
}

impl ModelSpan {
    /// The headers `traceparent` and `tracestate`, for the request.
    pub fn headers(&self) -> Vec<(&'static str, String)> {
        headers(&self.trace, &self.span.id)
    }

    /// Notes that some of the reply has come.
    pub fn note_content(&mut self) {
        if !std::mem::replace(&mut self.has_content, true) {
            let waited = Timestamp::now().duration_since(self.span.start);
            self.span.set(names::TIME_TO_FIRST_CHUNK, waited.as_secs_f64());
        }
    }

    /// Sets the request's tokens, in place of any earlier count.
    pub fn set_usage(&mut self, usage: TokenUsage) {
        self.usage = Some(usage);
    }

    /// Ends the span of a reply that has ended for this reason, such as `stop`.
    pub fn finish(mut self, reason: &str) {
        self.span.set(names::FINISH_REASONS, [reason]);
    }

    /// Ends the span of a request that has failed with this error code.
    pub fn fail(mut self, code: &str) {
        self.span.fail(Some(code));
    }
}

impl Drop for ModelSpan {
    fn drop(&mut self) {
        let mut span = std::mem::take(&mut self.span);
        span.end = Timestamp::now().max(span.start);
        span.set(
            names::RESPONSE_MODEL,
            self.usage.as_ref().and_then(|usage| usage.model.as_deref()),
        );
        span.set_usage(self.usage.as_slice());
        self.exporter.export(span);
    }
}

fn headers(trace: &TraceContext, parent_id: &str) -> Vec<(&'static str, String)> {
    let flags = u8::from(trace.is_sampled);
    let mut headers =
        vec![("traceparent", format!("00-{}-{parent_id}-{flags:02x}", trace.trace_id))];
    headers.extend(trace.state.clone().map(|state| ("tracestate", state)));
    headers
}
