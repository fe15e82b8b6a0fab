"""Reads the OpenTelemetry SDK's spans and log records."""

from collections.abc import Mapping
from itertools import count
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanKind, StatusCode

from otel_bridge import spans
from otel_bridge.records.canonical import dump, plain
from otel_bridge.spans import ENDED, Attributes, Event, Link, LogRecord, Origin, Span

_KINDS = {kind: getattr(spans, kind.name) for kind in SpanKind}
_STATUSES = {code: getattr(spans, code.name) for code in StatusCode}
_MAX_ORIGINS = 1024
_LAST_NANOSECOND = 2**64 - 1
_BYTES_PER_SPAN, _BYTES_PER_ATTRIBUTE, _BYTES_PER_EVENT = 700, 120, 400


class Reader:
    def __init__(self) -> None:
        # By identity, since hashing a resource serialises it. The value keeps the ids from reuse.
        self._origins: dict[tuple[int, int], tuple[Origin, object, object]] = {}
        self._log_sequence = count()

    def span(self, source: ReadableSpan, state: int = ENDED) -> Span | None:
        """None if the span has no valid ids."""
        context, parent, status = source.context, source.parent, source.status
        if context is None or not context.is_valid:
            return None
        attributes = _attributes(source.attributes)
        span = Span(
            f"{context.trace_id:032x}",
            f"{context.span_id:016x}",
            f"{parent.span_id:016x}" if parent and parent.span_id else "",
            source.name if type(source.name) is str else str(plain(source.name or "")),
            _KINDS.get(source.kind, spans.UNSPECIFIED),
            _nanoseconds(source.start_time),
            _nanoseconds(source.end_time),
            attributes,
            self._origin(source.resource, source.instrumentation_scope),
            _STATUSES[status.status_code],
            status.description or "",
            bool(parent and parent.span_id and parent.is_remote),
            state=state,
            weight=_BYTES_PER_SPAN + _weight(attributes),
        )
        for event in source.events:
            attributes = _attributes(event.attributes)
            read = Event(str(event.name), _nanoseconds(event.timestamp), attributes, event.dropped_attributes)
            span.events = [*span.events, read]
            span.weight += _BYTES_PER_EVENT + len(read.name) + _weight(attributes)
        for link in source.links:
            to, attributes = link.context, _attributes(link.attributes)
            ids = f"{to.trace_id:032x}", f"{to.span_id:016x}"
            state_header = to.trace_state.to_header() if to.trace_state else ""
            span.links = [*span.links, Link(*ids, attributes, state_header, link.dropped_attributes)]
            span.weight += _BYTES_PER_EVENT + _weight(attributes)
        if context.trace_state:
            span.trace_state = context.trace_state.to_header()
        dropped = source.dropped_attributes, source.dropped_events, source.dropped_links
        if any(dropped):
            span.dropped = dropped
        span.weight += len(span.name) + len(span.status_message)
        return span

    def log_record(self, emitted: Any) -> LogRecord | None:
        """None if the record has no span. The SDK's wrapper type has changed name between releases."""
        record = emitted.log_record
        if not (record.trace_id and record.span_id):
            return None
        attributes, body = _attributes(record.attributes), plain(record.body)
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
            next(self._log_sequence),
            # A waiting record is held twice: as values, and as the text that detects a resend.
            weight=_BYTES_PER_SPAN + 2 * (_weight(attributes) + len(dump(body))),
        )

    def _origin(self, resource: Any, scope: Any) -> Origin:
        known = self._origins.get((id(resource), id(scope)))
        if known is None:
            if len(self._origins) >= _MAX_ORIGINS:
                self._origins.clear()
            described = {key: plain(getattr(scope, key, None)) for key in ("name", "version", "schema_url")}
            origin = Origin(
                _attributes(getattr(resource, "attributes", None)),
                described | {"attributes": _attributes(getattr(scope, "attributes", None))},
                {"resource_schema_url": getattr(resource, "schema_url", None)},
            )
            known = self._origins[id(resource), id(scope)] = origin, resource, scope
        return known[0]


def _attributes(source: Mapping[str, Any] | None) -> Attributes:
    if not source:
        return {}
    # The SDK's mappings iterate slowly, and a running span's may change meanwhile; a copy does neither.
    attributes: Attributes = plain(source.copy() if hasattr(source, "copy") else source)
    return attributes


def _weight(attributes: Attributes) -> int:
    return _BYTES_PER_ATTRIBUTE * len(attributes) + len(dump(attributes))


def _nanoseconds(time: int | None) -> int:
    if type(time) is int and 0 <= time <= _LAST_NANOSECOND:
        return time
    return min(max(int(time or 0), 0), _LAST_NANOSECOND)
