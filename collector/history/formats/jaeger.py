"""Jaeger's JSON: a trace as its query API and its UI write it, or one span that carries its process."""

import contextlib
from collections.abc import Iterator
from typing import Any

import msgspec

from collector.history.formats import building, marks
from collector.history.formats.building import Item, Message, hashed_ids, id_of, nanoseconds, shaped
from collector.history.formats.tags import tagged_span
from collector.otlp.json_reading import pairs_of
from collector.otlp.requests import ParsedRequest, Undecodable
from otel_bridge.records.canonical import well_formed
from otel_bridge.spans import Attributes

_OPENTRACING_ERROR_FIELDS = {
    "error.kind": "exception.type",
    "message": "exception.message",
    "stack": "exception.stacktrace",
}


class _Tag(msgspec.Struct):
    key: str
    type: str = ""
    value: Any = None


class _Process(msgspec.Struct, rename="camel"):
    service_name: str | None = None
    tags: list[_Tag] | None = None
    # Elasticsearch storage may keep tags as an object, with @ for each dot.
    tag: Attributes | None = None


class _Log(msgspec.Struct):
    timestamp: int | float = 0
    fields: list[_Tag] | None = None


class _Reference(msgspec.Struct):
    span_id: str = msgspec.field(name="spanID")
    trace_id: str = msgspec.field(name="traceID", default="")
    kind: str = msgspec.field(name="refType", default="CHILD_OF")

    def trace(self, default: bytes) -> bytes:
        return id_of(self.trace_id, 16) if self.trace_id else default


class _Span(msgspec.Struct, rename="camel"):
    span_id: str = msgspec.field(name="spanID")
    trace_id: str = msgspec.field(name="traceID", default="")
    parent_id: str | None = msgspec.field(name="parentSpanID", default=None)
    process_id: str | None = msgspec.field(name="processID", default=None)
    process: _Process | None = None
    operation_name: str | None = None
    references: list[_Reference] | None = None
    start_time: int | float | None = None
    duration: int | float | None = None
    tags: list[_Tag] | None = None
    tag: Attributes | None = None
    logs: list[_Log] | None = None
    warnings: list[Any] | None = None


class _Trace(msgspec.Struct):
    spans: list[Any] | None
    trace_id: str = msgspec.field(name="traceID", default="")
    processes: dict[str, _Process] | None = None
    warnings: list[Any] | None = None


def recognises(document: dict[str, Any]) -> bool:
    if "spans" in document:
        is_listed = type(document["spans"]) is list or document["spans"] is None
        return is_listed and ("traceID" in document or "processes" in document)
    return document.keys() >= {"spanID", "process", "startTime"}


def read(
    document: dict[str, Any], unit_ns: int = 1000
) -> Iterator[ParsedRequest | marks.Incomplete | Undecodable]:
    trace = shaped(document, _Trace) if "spans" in document else _Trace([document])
    resources = {key: _resource(process) for key, process in (trace.processes or {}).items()}
    yield from marks.of_warnings(trace.warnings or (), id_of(trace.trace_id, 16))
    items = []
    for number, written in enumerate(trace.spans or (), 1):
        try:
            span = shaped(written, _Span)
            items.append(item := _item(span, trace.trace_id, resources, unit_ns))
            yield from marks.of_warnings(span.warnings or (), item.message["trace_id"])
        except Undecodable as error:
            yield Undecodable(f"span {number} of Jaeger trace {trace.trace_id[:40]}: {error}")
    yield from building.requests(items)


def _item(span: _Span, enclosing_trace_id: str, resources: dict[str, Message], unit_ns: int) -> Item:
    if span.operation_name is None and span.process_id is None and span.process is None:
        raise Undecodable("not a Jaeger span, as it has neither an operationName nor a process")
    written_trace_id = span.trace_id or enclosing_trace_id
    trace_id = id_of(written_trace_id, 16)
    parent_id, links = _parent_and_links(span, trace_id)
    start = nanoseconds(span.start_time or 0, unit_ns=unit_ns)
    fields = {
        "trace_id": trace_id,
        "span_id": id_of(span.span_id, 8),
        "parent_span_id": parent_id,
        "name": well_formed(span.operation_name or ""),
        "start_time_unix_nano": start,
        "end_time_unix_nano": nanoseconds(span.duration or 0, start, unit_ns),
        "events": [_event(log, unit_ns) for log in span.logs or ()],
        "links": links,
    }
    resource = _resource(span.process) if span.process else resources.get(span.process_id or "", {})
    tags = _attributes(span.tags, span.tag) | hashed_ids(written_trace_id, span.span_id)
    return tagged_span(resource, fields, tags)


def _parent_and_links(span: _Span, trace_id: bytes) -> tuple[bytes, list[Message]]:
    """The parent is the first CHILD_OF within the trace, or else the first FOLLOWS_FROM."""
    parent_id = id_of(span.parent_id or "", 8)
    links = []
    references = [each for each in span.references or () if any(id_of(each.span_id, 8))]
    within = [each for each in references if each.trace(trace_id) == trace_id]
    if within and not any(parent_id):
        parent_id = id_of(min(within, key=lambda each: each.kind != "CHILD_OF").span_id, 8)
    for each in references:
        trace, target = each.trace(trace_id), id_of(each.span_id, 8)
        if (trace, target) != (trace_id, parent_id):
            attributes = pairs_of({"opentracing.ref_type": each.kind.lower()})
            links.append({"trace_id": trace, "span_id": target, "attributes": attributes})
    return parent_id, links


def _resource(process: _Process) -> Message:
    service = {"service.name": process.service_name} if process.service_name else {}
    return building.resource(_attributes(process.tags, process.tag) | service)


def _event(log: _Log, unit_ns: int) -> Message:
    fields = _attributes(log.fields)
    name = fields.pop("event") if type(fields.get("event")) is str else "log"
    if name == "error":
        fields = {_OPENTRACING_ERROR_FIELDS.get(key, key): value for key, value in fields.items()}
    return building.event(name, nanoseconds(log.timestamp, unit_ns=unit_ns), fields)


def _attributes(tags: list[_Tag] | None, flattened: Attributes | None = None) -> Attributes:
    attributes = {key.replace("@", "."): value for key, value in (flattened or {}).items()}
    repeats: dict[str, int] = {}
    for tag in tags or ():
        value = _value(tag)
        # Jaeger lets a key repeat, and OpenTelemetry does not.
        if tag.key not in attributes:
            attributes[tag.key] = value
        elif attributes[tag.key] != value:
            repeats[tag.key] = repeats.get(tag.key, 1) + 1
            attributes[f"{tag.key}#{repeats[tag.key]}"] = value
    return attributes


def _value(tag: _Tag) -> Any:
    """Large integers are written as text, and by some stores all values. One that does not fit stays text."""
    if type(tag.value) is str:
        with contextlib.suppress(ValueError):
            match tag.type.lower():
                case "int64":
                    return int(tag.value)
                case "float64":
                    return float(tag.value)
                case "bool":
                    return {"true": True, "false": False}.get(tag.value.lower(), tag.value)
    return tag.value
