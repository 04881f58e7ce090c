//! One span for a request to a model, with its retries.

use futures::{StreamExt, stream};
use runbus_bus::{AgentTrace, ModelSpan};

use super::{Delta, Deltas, Provider, Request, retry};

/// A reply that has not ended, with its span and the reason for its end as far as that is known.
struct Traced<'a> {
    deltas: Deltas<'a>,
    span: Option<ModelSpan>,
    finish_reason: &'static str,
}

/// Asks `provider` for a reply. If the run is in a `trace`, the request hands that on.
pub(crate) async fn open<'a>(
    provider: &'a dyn Provider,
    request: &'a mut Request,
    max_retries: u32,
    trace: Option<&AgentTrace>,
) -> Deltas<'a> {
    let span = trace.and_then(|trace| trace.begin_model_request(&provider.describe()));
    let headers = span.as_ref().map(ModelSpan::headers).or_else(|| trace.map(AgentTrace::headers));
    request.trace_headers = headers.unwrap_or_default();
    let deltas = retry::open(provider, request, max_retries).await;
    if span.is_none() {
        return deltas;
    }
    let traced = Traced { deltas, span, finish_reason: "stop" };
    stream::unfold(traced, Traced::next).boxed()
}

impl Traced<'_> {
    async fn next(mut self) -> Option<(Result<Delta, crate::Error>, Self)> {
        let Some(next) = self.deltas.next().await else {
            self.span?.finish(self.finish_reason);
            return None;
        };
        match &next {
            Ok(delta) => self.note(delta),
            Err(error) => {
                if let Some(span) = self.span.take() {
                    span.fail(error.code());
                }
            }
        }
        Some((next, self))
    }

    fn note(&mut self, delta: &Delta) {
        let Some(span) = &mut self.span else { return };
        match delta {
            Delta::Usage(usage) => span.set_usage(usage.clone()),
            Delta::CutOff => self.finish_reason = "length",
            Delta::Call { .. } => {
                self.finish_reason = "tool_call";
                span.note_content();
            }
            Delta::Text(_) | Delta::Reasoning(_) | Delta::Opaque(_) => span.note_content(),
        }
    }
}
