"""What the Go SDK's stdout exporters print: one span, or one log record, a document."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from collector.history.formats import building
from collector.history.formats.building import Item, Message, id_of, rfc3339, shaped
from collector.history.formats.otlp import MetricsOnly
from collector.otlp.json_reading import any_value, pairs_of, value_of
from collector.otlp.requests import LOG_RECORDS, ParsedRequest, Undecodable
from otel_bridge.records.canonical import well_formed
from otel_bridge.spans import ERROR, OK, UNSET

_SPAN_KEYS = frozenset({"SpanContext", "StartTime"})
_LOG_KEYS = frozenset({"Severity", "Body", "TraceID", "SpanID", "Scope"})
_METRICS_KEYS = frozenset({"Resource", "ScopeMetrics"})
# Go's own numbers for the codes are not OTLP's.
_STATUS_CODES = {"Ok": OK, "Error": ERROR, 1: ERROR, 2: OK}
_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]
# Older releases write `[{"Key": k, "Value": {"Type": t, "Value": v}}]`; newer ones `[{k: v}]` or `{k: v}`.
_Attributes = list[dict[str, Any]] | dict[str, Any] | None


class _Value(msgspec.Struct, rename="pascal"):
    type: str = ""
    value: Any = None


class _Pair(msgspec.Struct, rename="pascal"):
    key: str
    value: _Value


class _Context(msgspec.Struct, rename="pascal"):
    trace_id: str = msgspec.field(name="TraceID", default="")
    span_id: str = msgspec.field(name="SpanID", default="")
    trace_state: str | None = None


class _Scope(msgspec.Struct, rename="pascal"):
    name: str = ""
    version: str = ""
    attributes: _Attributes = None


class _Event(msgspec.Struct, rename="pascal"):
    name: str
    time: str | None = None
    attributes: _Attributes = None
    dropped_attribute_count: _Count = 0


class _Link(msgspec.Struct, rename="pascal"):
    span_context: _Context
    attributes: _Attributes = None
    dropped_attribute_count: _Count = 0


class _Status(msgspec.Struct, rename="pascal"):
    code: str | int = 0
    description: str = ""


class _Span(msgspec.Struct, rename="pascal"):
    name: str
    span_context: _Context
    parent: _Context
    status: _Status
    start_time: str
    end_time: str | None = None
    span_kind: _Count = 0
    attributes: _Attributes = None
    events: list[_Event] | None = None
    links: list[_Link] | None = None
    dropped_attributes: _Count = 0
    dropped_events: _Count = 0
    dropped_links: _Count = 0
    resource: _Attributes = None
    instrumentation_scope: _Scope | None = None
    instrumentation_library: _Scope | None = None


class _LogRecord(_Context):
    timestamp: str | None = None
    observed_timestamp: str | None = None
    event_name: str = ""
    severity: _Count = 0
    severity_text: str = ""
    body: Any = None
    attributes: _Attributes = None
    resource: _Attributes = None
    scope: _Scope | None = None


def recognises(document: dict[str, Any]) -> bool:
    return any(keys <= document.keys() for keys in (_SPAN_KEYS, _LOG_KEYS, _METRICS_KEYS))


def read(document: dict[str, Any]) -> Iterator[ParsedRequest]:
    if document.keys() >= _METRICS_KEYS:
        raise MetricsOnly
    try:
        if document.keys() >= _SPAN_KEYS:
            return building.requests([_span(shaped(document, _Span))])
        return building.requests([_log_record(shaped(document, _LogRecord))], LOG_RECORDS)
    except Undecodable as error:
        raise Undecodable(f"output of Go's stdout exporter: {error}") from None


def _span(span: _Span) -> Item:
    status = span.status
    message = _identity(span.span_context) | {
        "parent_span_id": id_of(span.parent.span_id, 8),
        "name": well_formed(span.name),
        "kind": span.span_kind,
        "start_time_unix_nano": rfc3339(span.start_time),
        "end_time_unix_nano": rfc3339(span.end_time),
        "status": {"code": _STATUS_CODES.get(status.code, UNSET), "message": well_formed(status.description)},
        "attributes": _pairs(span.attributes),
        "events": [
            _attributes(event) | {"name": well_formed(event.name), "time_unix_nano": rfc3339(event.time)}
            for event in span.events or ()
        ],
        "links": [_attributes(link) | _identity(link.span_context) for link in span.links or ()],
        "dropped_attributes_count": span.dropped_attributes,
        "dropped_events_count": span.dropped_events,
        "dropped_links_count": span.dropped_links,
    }
    return _item(span.resource, span.instrumentation_scope or span.instrumentation_library, message)


def _log_record(record: _LogRecord) -> Item:
    is_typed = type(record.resource) is not dict and type(record.body) is dict and "Type" in record.body
    message = {
        "trace_id": id_of(record.trace_id, 16),
        "span_id": id_of(record.span_id, 8),
        "time_unix_nano": rfc3339(record.timestamp),
        "observed_time_unix_nano": rfc3339(record.observed_timestamp),
        "event_name": well_formed(record.event_name),
        "severity_number": record.severity,
        "severity_text": well_formed(record.severity_text),
        "body": _value(shaped(record.body, _Value)) if is_typed else value_of(record.body),
        "attributes": _pairs(record.attributes),
    }
    return _item(record.resource, record.scope, message)


def _item(resource: _Attributes, scope: _Scope | None, message: Message) -> Item:
    scope = scope or _Scope()
    named = {"name": well_formed(scope.name), "version": well_formed(scope.version)}
    return Item(
        {"resource": {"attributes": _pairs(resource)}},
        named | {"attributes": _pairs(scope.attributes)},
        message,
    )


def _identity(context: _Context) -> Message:
    return {
        "trace_id": id_of(context.trace_id, 16),
        "span_id": id_of(context.span_id, 8),
        "trace_state": well_formed(context.trace_state or ""),
    }


def _attributes(holder: _Event | _Link) -> Message:
    return {
        "attributes": _pairs(holder.attributes),
        "dropped_attributes_count": holder.dropped_attribute_count,
    }


def _pairs(written: _Attributes, depth: int = 0) -> list[Message]:
    if not isinstance(written, list):
        return pairs_of(written or {}, depth)
    pairs = []
    for each in written:
        if each.keys() == {"Key", "Value"}:
            pair = shaped(each, _Pair)
            pairs.append({"key": well_formed(pair.key), "value": _value(pair.value, depth)})
        else:
            pairs += pairs_of(each, depth)
    return pairs


def _value(written: _Value, depth: int = 0) -> Message:
    # Taken first, as it also bounds the depth.
    empty = value_of(None, depth)
    match written.type.upper(), written.value:
        case "INVALID" | "EMPTY", _:
            return empty
        # Go writes a whole float with no point.
        case "FLOAT64", int(number):
            return any_value({"doubleValue": str(number)}, depth)
        case "FLOAT64SLICE", list(items):
            return {"array_value": {"values": [_value(_Value("FLOAT64", each), depth + 1) for each in items]}}
        case "BYTESLICE" | "BYTES", str(text):
            return any_value({"bytesValue": text}, depth)
        case "SLICE", list(items):
            return {"array_value": {"values": [_value(shaped(each, _Value), depth + 1) for each in items]}}
        case "MAP", list(items):
            return {"kvlist_value": {"values": _pairs(shaped(items, list[dict[str, Any]]), depth + 1)}}
    return value_of(written.value, depth)
