"""Reads the OpenTelemetry SDK's spans and log records."""

from itertools import count
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanKind, StatusCode

from otel_bridge import spans
from otel_bridge.records.canonical import dump, plain
from otel_bridge.spans import ENDED, Attributes, Event, Link, LogRecord, Origin, Span

# By identity, since an enum's hash is computed in Python.
_KINDS = {id(kind): getattr(spans, kind.name) for kind in SpanKind}
_STATUSES = {id(code): getattr(spans, code.name) for code in StatusCode}
_MAX_ORIGINS = 1024
_LAST_NANOSECOND = 2**64 - 1
_BYTES_PER_SPAN, _BYTES_PER_ATTRIBUTE, _BYTES_PER_EVENT = 700, 100, 400


class SdkReader:
    def __init__(self) -> None:
        # By identity, since a resource is slow to hash. Both objects are kept, so their ids are not reused.
        self._origins: dict[tuple[int, int], tuple[Origin, object, object]] = {}
        self._log_sequence = count()

    def span(self, source: ReadableSpan, state: int = ENDED) -> Span | None:
        """None if the span has no valid ids."""
        context, parent, status, name = source.context, source.parent, source.status, source.name
        if context is None or not context.is_valid:
            return None
        parent_id = parent.span_id if parent else 0
        attributes, weight = _attributes(source.attributes)
        span = Span(
            context.trace_id.to_bytes(16).hex(),
            context.span_id.to_bytes(8).hex(),
            parent_id.to_bytes(8).hex() if parent_id else "",
            name if type(name) is str else str(plain(name or "")),
            _KINDS.get(id(source.kind), spans.UNSPECIFIED),
            _nanoseconds(source.start_time),
            _nanoseconds(source.end_time),
            attributes,
            self._origin(source.resource, source.instrumentation_scope),
            _STATUSES[id(status.status_code)],
            status.description or "",
            bool(parent_id and parent and parent.is_remote),
        )
        if events := source.events:
            span.events = read = []
            for event in events:
                attributes, size = _attributes(event.attributes)
                read.append(
                    Event(
                        str(event.name), _nanoseconds(event.timestamp), attributes, event.dropped_attributes
                    )
                )
                weight += _BYTES_PER_EVENT + len(read[-1].name) + size
        if links := source.links:
            span.links = linked = []
            for link in links:
                to, (attributes, size) = link.context, _attributes(link.attributes)
                ids = f"{to.trace_id:032x}", f"{to.span_id:016x}"
                state_header = to.trace_state.to_header() if to.trace_state else ""
                linked.append(Link(*ids, attributes, state_header, link.dropped_attributes))
                weight += _BYTES_PER_EVENT + size
        if trace_state := context.trace_state:
            span.trace_state = trace_state.to_header()
        dropped = source.dropped_attributes, source.dropped_events, source.dropped_links
        if dropped != (0, 0, 0):
            span.dropped = dropped
        span.state, span.weight = state, _BYTES_PER_SPAN + weight + len(span.name) + len(span.status_message)
        return span

    def log_record(self, emitted: Any) -> LogRecord | None:
        """None if the record has no span. The SDK's wrapper type has changed name between releases."""
        record = emitted.log_record
        if not (record.trace_id and record.span_id):
            return None
        (attributes, weight), body = _attributes(record.attributes), plain(record.body)
        resource = getattr(emitted, "resource", None) or getattr(record, "resource", None)
        return LogRecord(
            f"{record.trace_id:032x}",
            f"{record.span_id:016x}",
            _nanoseconds(record.timestamp or record.observed_timestamp),
            body,
            attributes,
            self._origin(resource, emitted.instrumentation_scope),
            getattr(record, "event_name", None) or "",
            getattr(record.severity_number, "value", 0),
            record.severity_text or "",
            getattr(emitted, "dropped_attributes", 0),
            _nanoseconds(record.observed_timestamp),
            sequence := next(self._log_sequence),
            occurrence=sequence,
            # A waiting record is held twice: as values, and as the text that detects a resend.
            weight=_BYTES_PER_SPAN + 2 * (weight + len(dump(body))),
        )

    def _origin(self, resource: Any, scope: Any) -> Origin:
        known = self._origins.get((id(resource), id(scope)))
        if known is None:
            if len(self._origins) >= _MAX_ORIGINS:
                self._origins.clear()
            described = {key: plain(getattr(scope, key, None)) for key in ("name", "version", "schema_url")}
            origin = Origin(
                _attributes(getattr(resource, "attributes", None))[0],
                described | {"attributes": _attributes(getattr(scope, "attributes", None))[0]},
                {"resource_schema_url": getattr(resource, "schema_url", None)},
            )
            known = self._origins[id(resource), id(scope)] = origin, resource, scope
        return known[0]


def _attributes(source: Any) -> tuple[Attributes, int]:
    """A plain copy, and about how many bytes it holds."""
    try:
        # The SDK's mappings iterate slowly, and a running span's may change meanwhile; a copy does neither.
        attributes = source.copy()
    except AttributeError:
        attributes = source or {}
    if type(attributes) is not dict or attributes is source:
        attributes = dict(attributes)
    weight = _BYTES_PER_ATTRIBUTE * len(attributes)
    for key, value in attributes.items():
        if type(key) is not str:
            return _attributes(plain(attributes))
        if type(value) is str:
            weight += value.__sizeof__()
        elif type(value) not in (int, bool):
            attributes[key] = value = plain(value)
            weight += 0 if type(value) is float else len(dump(value))
    return attributes, weight


def _nanoseconds(time: int | None) -> int:
    if type(time) is int and 0 <= time <= _LAST_NANOSECOND:
        return time
    return min(max(int(time or 0), 0), _LAST_NANOSECOND)
