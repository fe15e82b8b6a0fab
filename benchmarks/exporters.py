"""One measurement of an exporter or processor. Each runs in a process of its own, and prints its figure."""

import gc
import sys
import time
from itertools import islice
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context

from otel_bridge import ExecutionGraphExporter, ExecutionGraphProcessor
from support.otlp import at
from support.workloads import REQUEST_SPANS, RESOURCE, Shape, calls


def finished_spans(shape: Shape, count: int) -> list[Any]:
    """Made by the real SDK, in the order in which they end."""
    provider, kept = TracerProvider(resource=Resource(RESOURCE)), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(kept))
    tracer = provider.get_tracer("benchmark", "1.0")
    for trace in islice(calls(shape), count // shape.trace_spans):
        started: list[Any] = []
        for call in trace:
            parent = None if call.parent is None else set_span_in_context(started[call.parent])
            given = call.name, parent, SpanKind(call.kind - 1), call.attributes
            started.append(tracer.start_span(*given, start_time=at(call.start_ms)))
        for call, span in zip(reversed(trace), reversed(started), strict=True):
            for name, attributes in call.events:
                span.add_event(name, attributes)
            if call.failed:
                span.set_status(StatusCode.ERROR)
            span.end(at(call.end_ms))
    return list(kept.get_finished_spans())


def exporter_cpu(contender: str, spans: list[Any], url: str) -> float:
    """Microseconds a span, on all threads, until all are delivered."""
    exporter = OTLPSpanExporter(f"{url}/v1/traces") if contender == "stock" else ExecutionGraphExporter(url)
    began = time.process_time()
    for start in range(0, len(spans), REQUEST_SPANS):
        exporter.export(spans[start : start + REQUEST_SPANS])
    exporter.shutdown()
    return (time.process_time() - began) / len(spans) * 1e6


def app_thread_cpu(contender: str, spans: list[Any], url: str) -> float:
    """Microseconds a span that the app's thread spends in the processor's hooks."""
    processor: SpanProcessor = (
        ExecutionGraphProcessor(url)
        if contender != "stock"
        else BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces"))
    )
    spent = 0.0
    for start in range(0, len(spans), 1000):
        batch, began = spans[start : start + 1000], time.thread_time()
        for span in batch:
            processor.on_start(span, None)
            processor.on_end(span)
        spent += time.thread_time() - began
        processor.force_flush()  # So that neither queue overflows, which would be cheaper.
    processor.shutdown()
    return spent / len(spans) * 1e6


if __name__ == "__main__":
    measure, contender, workload, count, url = sys.argv[1:]
    made = finished_spans(Shape(workload), int(count))
    gc.freeze()  # An app does not hold all its spans at once, for the garbage collector to walk.
    print({"exporter": exporter_cpu, "app_thread": app_thread_cpu}[measure](contender, made, url))
