//! Queues spans, and posts them in batches from an OS thread of its own. While the queue is full,
//! spans are dropped, so a collector that is slow or dead never holds up a run.

use std::sync::Arc;
use std::time::Duration;

use opentelemetry::{InstrumentationScope, Key};
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SpanProcessor};
use runbus_bus::{Span, SpanExporter, Tracing};

use crate::backlog::{Backlog, CountedSender};
use crate::convert::span_data;
use crate::variables::{self, Settings, SetupError};

const NAME: &str = "runbus";
/// How long shutdown waits for the collector to take the last spans.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(3);

/// Sends spans to a collector, as OTLP over HTTP.
pub struct Exporter {
    processor: BatchSpanProcessor,
    backlog: Arc<Backlog>,
    scope: InstrumentationScope,
    settings: Settings,
}

impl Exporter {
    /// The exporter that the process's `OTEL_*` variables ask for, if they name an endpoint. Call
    /// this outside of any async runtime.
    pub fn from_env() -> Result<Option<Arc<Self>>, SetupError> {
        let Some(settings) = Settings::read(&variables::of_process)? else { return Ok(None) };
        let client = reqwest::blocking::ClientBuilder::from(runbus_client::http_client());
        let client = client.timeout(settings.timeout).build().map_err(failure)?;
        let sender = opentelemetry_otlp::SpanExporter::builder().with_http();
        let sender = sender.with_protocol(Protocol::HttpBinary).with_http_client(client);
        let sender = sender.build().map_err(failure)?;

        let backlog = Arc::new(Backlog::new(settings.collector.clone(), settings.queue_size));
        let sender = CountedSender { sender, backlog: backlog.clone() };
        let batches = BatchConfigBuilder::default().with_max_queue_size(settings.queue_size);
        let mut processor = BatchSpanProcessor::new(sender, batches.build());
        processor.set_resource(&resource());
        let scope = InstrumentationScope::builder(NAME).with_version(env!("CARGO_PKG_VERSION"));
        Ok(Some(Arc::new(Self { processor, backlog, scope: scope.build(), settings })))
    }

    /// What to give a hub's builder, so that its spans come here.
    pub fn tracing(self: &Arc<Self>) -> Tracing {
        let mut tracing = Tracing::new(self.clone());
        tracing.sampler = self.settings.sampler;
        tracing.captures_content = self.settings.captures_content;
        tracing
    }

    /// Sends the spans that are waiting, and takes no more. It blocks for three seconds at most.
    pub fn shutdown(&self) {
        // The library logs it if the wait runs out.
        let _ = self.processor.shutdown_with_timeout(SHUTDOWN_WAIT);
    }
}

impl SpanExporter for Exporter {
    fn export(&self, span: Span) {
        if self.backlog.admit() {
            self.processor.on_end(span_data(span, self.scope.clone()));
        }
    }
}

/// What `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES` say, with the hub's name by default.
fn resource() -> Resource {
    let given = Resource::builder().build();
    match given.get(&Key::from_static_str("service.name")) {
        Some(name) if !name.as_str().starts_with("unknown_service") => given,
        _ => Resource::builder().with_service_name(NAME).build(),
    }
}

fn failure(error: impl std::fmt::Display) -> SetupError {
    SetupError(format!("the exporter cannot be set up: {error}"))
}
