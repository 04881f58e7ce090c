"""A program that traces itself. It answers whether it has been given the collector's headers."""

import json
import os

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
run = extract({"traceparent": os.environ["TRACEPARENT"]})

with provider.get_tracer("program").start_as_current_span("think", run):
    has_headers = "OTEL_EXPORTER_OTLP_HEADERS" in os.environ
    print(json.dumps({"hook": "text", "delta": "headers" if has_headers else "no headers"}))
