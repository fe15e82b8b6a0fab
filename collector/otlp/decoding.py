"""Turns stored protobuf into spans and log records. `requests.split` has already checked that it parses."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from collector.otlp.requests import NO_SPAN, Group
from otel_bridge.native import IS_BUILT, speedups
from otel_bridge.records.canonical import number
from otel_bridge.spans import CONSUMER, SERVER, Attributes, Event, Link, LogRecord, Origin, Span

_REMOTENESS_KNOWN, _PARENT_IS_REMOTE = 0x100, 0x200
_LARGEST_CACHED_ORIGIN = 16384
_reader = speedups.SpanReader(Span, Event, number) if IS_BUILT else None


def spans_of(groups: Sequence[Group], trace_id: str, arrived: float, first_index: int) -> list[Span]:
    """`groups` is one request's share of a trace."""
    spans: list[Span] = []
    for group in groups:
        origin, first = origin_of(group), first_index + len(spans)
        if _reader:
            spans += _reader.read(group.items, trace_id, origin, arrived, first, span_of)
        else:
            spans += [span_of(raw, trace_id, origin, arrived, n) for n, raw in enumerate(group.items, first)]
    return spans


def logs_of(groups: Sequence[Group], trace_id: str, arrived: float, first_index: int) -> list[LogRecord]:
    records: list[LogRecord] = []
    seen: Counter[bytes] = Counter()
    for group in groups:
        origin = origin_of(group)
        for raw in group.items:
            record, index = logs_pb2.LogRecord.FromString(raw), first_index + len(records)
            seen[raw] += 1
            records.append(
                LogRecord(
                    trace_id,
                    record.span_id.hex(),
                    record.time_unix_nano or record.observed_time_unix_nano,
                    _value(record.body),
                    _attributes(record.attributes),
                    origin,
                    record.event_name,
                    record.severity_number,
                    record.severity_text,
                    record.dropped_attributes_count,
                    record.observed_time_unix_nano,
                    sequence=index,
                    occurrence=seen[raw],
                    arrived=arrived,
                    index=index,
                )
            )
    return records


def is_root(raw_span: bytes) -> bool:
    return not _parent_id(trace_pb2.Span.FromString(raw_span))


def origin_of(group: Group) -> Origin:
    is_small = len(group.origin.resource) + len(group.origin.scope) <= _LARGEST_CACHED_ORIGIN
    return (_cached_origin if is_small else _origin)(*group.origin)


def _origin(raw_resource: bytes, resource_schema: bytes, raw_scope: bytes, scope_schema: bytes) -> Origin:
    resource = resource_pb2.Resource.FromString(raw_resource)
    scope = common_pb2.InstrumentationScope.FromString(raw_scope)
    return Origin(
        _attributes(resource.attributes),
        {
            "name": scope.name,
            "version": scope.version,
            "schema_url": scope_schema.decode(),
            "attributes": _attributes(scope.attributes),
            "dropped_attributes_count": scope.dropped_attributes_count,
        },
        {
            "resource_schema_url": resource_schema.decode(),
            "resource_dropped_attributes_count": resource.dropped_attributes_count,
        },
    )


_cached_origin = lru_cache(maxsize=1024)(_origin)


def _parent_id(message: trace_pb2.Span) -> str:
    parent = message.parent_span_id
    return parent.hex() if len(parent) == 8 and parent != NO_SPAN else ""


def span_of(raw: bytes, trace_id: str, origin: Origin, arrived: float, index: int) -> Span:
    message = trace_pb2.Span.FromString(raw)
    parent_id, kind, flags, status = _parent_id(message), message.kind, message.flags, message.status
    says_remoteness = flags & (_REMOTENESS_KNOWN | _PARENT_IS_REMOTE)
    is_remote = flags & _PARENT_IS_REMOTE if says_remoteness else kind in (SERVER, CONSUMER)
    dropped = message.dropped_attributes_count, message.dropped_events_count, message.dropped_links_count
    return Span(
        trace_id,
        message.span_id.hex(),
        parent_id,
        message.name,
        kind,
        message.start_time_unix_nano,
        message.end_time_unix_nano,
        _attributes(message.attributes),
        origin,
        status.code,
        status.message,
        bool(parent_id and is_remote),
        [_event(event) for event in message.events] if message.events else (),
        [_link(link) for link in message.links] if message.links else (),
        message.trace_state,
        dropped if any(dropped) else None,
        arrived=arrived,
        index=index,
    )


def _event(event: trace_pb2.Span.Event) -> Event:
    return Event(
        event.name, event.time_unix_nano, _attributes(event.attributes), event.dropped_attributes_count
    )


def _link(link: trace_pb2.Span.Link) -> Link:
    ids = link.trace_id.hex(), link.span_id.hex()
    return Link(*ids, _attributes(link.attributes), link.trace_state, link.dropped_attributes_count)


def _attributes(pairs: Sequence[common_pb2.KeyValue]) -> Attributes:
    return {pair.key: (value := pair.value).string_value or _value(value) for pair in pairs}


def _value(value: common_pb2.AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind in ("int_value", "string_value", "bool_value", "bytes_value"):
        return getattr(value, kind)
    if kind == "double_value":
        return number(value.double_value)
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    return None
