"""Arguments: a service's URL, and `grpc` or `http`. The standard variables configure the exporters."""

import contextlib
import importlib
import sys

import httpx
from opentelemetry import trace
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
from opentelemetry.logs import SeverityNumber
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

upstream, transport = sys.argv[1:]
package = f"opentelemetry.exporter.otlp.proto.{transport}"
spans, logs = TracerProvider(), LoggerProvider()
spans.add_span_processor(
    BatchSpanProcessor(importlib.import_module(f"{package}.trace_exporter").OTLPSpanExporter())
)
logs.add_log_record_processor(
    BatchLogRecordProcessor(importlib.import_module(f"{package}.log_exporter").OTLPLogExporter())
)
HTTPXClientInstrumentor().instrument(tracer_provider=spans)
tracer = spans.get_tracer("shop")
order = {
    "order.id": "Zoë-7",
    "order.items": 3,
    "order.total": 9.5,
    "order.gift": True,
    "order.tags": ["a", "b"],
}
client = httpx.Client(base_url=upstream, follow_redirects=True)

with client, tracer.start_as_current_span("checkout", attributes=order):
    trace.get_current_span().add_event("priced")
    logs.get_logger("shop").emit(body="stock is low", severity_number=SeverityNumber.WARN)
    with tracer.start_as_current_span("busy-twice"):
        while client.get("/busy-twice").is_server_error:
            pass
    with tracer.start_as_current_span("moved"):
        client.get("/moved")
    with contextlib.suppress(ValueError), tracer.start_as_current_span("charge"):
        raise ValueError("card declined")

# A log record that comes after its span is placed is dropped, so these go first.
logs.shutdown()
spans.shutdown()
