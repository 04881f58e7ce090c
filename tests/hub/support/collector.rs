//! An OpenTelemetry collector on loopback, which keeps the spans that it is sent.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::{Value, json};

use super::{HubProcess, eventually};

pub struct Collector {
    pub url: String,
    spans: Arc<Mutex<Vec<Value>>>,
}

impl Collector {
    pub async fn start() -> Self {
        let spans = Arc::<Mutex<Vec<Value>>>::default();
        let kept = spans.clone();
        let take = async move |body: Bytes| {
            let resources = ExportTraceServiceRequest::decode(body).unwrap().resource_spans;
            let scopes = resources.into_iter().flat_map(|resource| resource.scope_spans);
            kept.lock().unwrap().extend(scopes.flat_map(|scope| scope.spans).map(as_json));
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = axum::Router::new().route("/v1/traces", axum::routing::post(take));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { url, spans }
    }

    /// A hub that sends its spans here at once, with these further `variables`.
    pub fn hub(&self, config: &str, variables: &'static [(&str, &str)]) -> HubProcess {
        let url = self.url.clone();
        HubProcess::start_with(config, move |command| {
            command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &url).env("OTEL_BSP_SCHEDULE_DELAY", "10");
            command.envs(variables.iter().copied());
        })
    }

    /// Takes the spans up to that of the next run, which comes last, by their names.
    pub async fn next_run(&self) -> BTreeMap<String, Value> {
        let end = || {
            self.spans.lock().unwrap().iter().position(|span| span["runbus.run.status"].is_string())
        };
        eventually("a run's span is exported", async || end().is_some()).await;
        let end = end().unwrap();
        let mut spans = self.spans.lock().unwrap();
        spans.drain(..=end).map(|span| (span["name"].as_str().unwrap().into(), span)).collect()
    }
}

/// The span's fields and its attributes in one object.
fn as_json(span: Span) -> Value {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let mut json = json!({
        "name": span.name, "trace": hex(&span.trace_id), "id": hex(&span.span_id), "parent": hex(&span.parent_span_id),
        "kind": span.kind().as_str_name(), "start": span.start_time_unix_nano, "end": span.end_time_unix_nano,
        "status": span.status.as_ref().map(|status| status.code().as_str_name()), "state": span.trace_state,
        "links": span.links.iter().map(|link| hex(&link.span_id)).collect::<Value>(),
    });
    for attribute in span.attributes {
        json[attribute.key] = value_of(attribute.value.and_then(|value| value.value));
    }
    json
}

fn value_of(any: Option<Any>) -> Value {
    match any {
        Some(Any::StringValue(text)) => text.into(),
        Some(Any::IntValue(number)) => number.into(),
        Some(Any::DoubleValue(number)) => number.into(),
        Some(Any::BoolValue(truth)) => truth.into(),
        Some(Any::ArrayValue(list)) => {
            list.values.into_iter().map(|item| value_of(item.value)).collect()
        }
        _ => Value::Null,
    }
}
