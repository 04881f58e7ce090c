//! A hub's span as one of OpenTelemetry's.

use std::time::UNIX_EPOCH;

use opentelemetry::trace::{
    Link, SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState,
};
use opentelemetry::{Array, InstrumentationScope, KeyValue};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};
use runbus_bus::Span;
use serde_json::Value;

pub(crate) fn span_data(span: Span, scope: InstrumentationScope) -> SpanData {
    let state = span.trace_state.and_then(|state| state.parse().ok()).unwrap_or_default();
    let mut links = SpanLinks::default();
    if let Some((trace_id, span_id)) = &span.link {
        links.links.push(Link::with_context(context(trace_id, span_id, TraceState::NONE)));
    }
    let attributes =
        span.attributes.into_iter().map(|(name, value)| KeyValue::new(name, attribute(value)));
    SpanData {
        span_context: context(&span.trace_id, &span.id, state),
        parent_span_id: span.parent_id.as_deref().map_or(SpanId::INVALID, span_id),
        parent_span_is_remote: span.is_parent_remote,
        span_kind: if span.is_client { SpanKind::Client } else { SpanKind::Internal },
        name: span.name.into(),
        start_time: UNIX_EPOCH + span.start.as_duration().unsigned_abs(),
        end_time: UNIX_EPOCH + span.end.as_duration().unsigned_abs(),
        attributes: attributes.collect(),
        dropped_attributes_count: 0,
        events: SpanEvents::default(),
        links,
        status: if span.has_failed { Status::error("") } else { Status::Unset },
        instrumentation_scope: scope,
    }
}

fn context(trace_id: &str, id: &str, state: TraceState) -> SpanContext {
    let trace_id = TraceId::from_hex(trace_id).unwrap_or(TraceId::INVALID);
    SpanContext::new(trace_id, span_id(id), TraceFlags::SAMPLED, false, state)
}

fn span_id(id: &str) -> SpanId {
    SpanId::from_hex(id).unwrap_or(SpanId::INVALID)
}

fn attribute(value: Value) -> opentelemetry::Value {
    match value {
        Value::Bool(truth) => truth.into(),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => whole.into(),
            None => number.as_f64().unwrap_or_default().into(),
        },
        Value::String(text) => text.into(),
        Value::Array(items) => {
            let texts = items.iter().filter_map(Value::as_str).map(|text| text.to_owned().into());
            opentelemetry::Value::Array(Array::String(texts.collect()))
        }
        Value::Null | Value::Object(_) => value.to_string().into(),
    }
}
