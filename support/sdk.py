"""Makes the SDK's spans and log records from OTLP, so that captures can be replayed in-process."""

from types import SimpleNamespace

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from collector.otlp.requests import LOG_RECORDS, TRACES


def _value(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    return _attributes(value.kvlist_value.values) if kind == "kvlist_value" else kind and getattr(value, kind)


def _attributes(pairs):
    return {pair.key: _value(pair.value) for pair in pairs}


def _context(trace_id, span_id, is_remote=False):
    return SpanContext(int.from_bytes(trace_id), int.from_bytes(span_id), is_remote, TraceFlags(1))


def sdk_spans(body):
    spans = []
    for of_resource in TRACES.request.FromString(body).resource_spans:
        resource = Resource(_attributes(of_resource.resource.attributes), of_resource.schema_url)
        for of_scope in of_resource.scope_spans:
            scope = InstrumentationScope(of_scope.scope.name, of_scope.scope.version, of_scope.schema_url)
            spans += [_span(span, resource, scope) for span in of_scope.spans]
    return spans


def _span(span, resource, scope):
    parent = span.parent_span_id and _context(span.trace_id, span.parent_span_id, bool(span.flags & 0x200))
    return ReadableSpan(
        span.name,
        _context(span.trace_id, span.span_id),
        parent or None,
        resource,
        _attributes(span.attributes),
        [Event(event.name, _attributes(event.attributes), event.time_unix_nano) for event in span.events],
        [Link(_context(link.trace_id, link.span_id), _attributes(link.attributes)) for link in span.links],
        SpanKind(max(span.kind - 1, 0)),
        status=Status(StatusCode(span.status.code), span.status.message or None),
        start_time=span.start_time_unix_nano,
        end_time=span.end_time_unix_nano,
        instrumentation_scope=scope,
    )


def sdk_logs(body):
    return [
        SimpleNamespace(
            instrumentation_scope=InstrumentationScope(of_scope.scope.name),
            log_record=SimpleNamespace(
                trace_id=int.from_bytes(record.trace_id),
                span_id=int.from_bytes(record.span_id),
                timestamp=record.time_unix_nano,
                observed_timestamp=record.observed_time_unix_nano,
                body=_value(record.body),
                attributes=_attributes(record.attributes),
                event_name=record.event_name,
                severity_number=None,
                severity_text=record.severity_text,
            ),
        )
        for of_resource in LOG_RECORDS.request.FromString(body).resource_logs
        for of_scope in of_resource.scope_logs
        for record in of_scope.log_records
    ]
