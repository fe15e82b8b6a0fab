"""Jaeger's protobuf model as JSON, as on its Kafka topic or from its gRPC API.

It says what Jaeger's own JSON says in other words, so it is translated to that.
"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from collector.history.formats import jaeger
from collector.history.formats.building import rfc3339, shaped
from collector.history.formats.marks import Incomplete
from collector.otlp.json_reading import from_base64
from collector.otlp.requests import ParsedRequest, Undecodable

# Indexed by their numbers. A writer may give either, and leaves the first out.
_VALUE_TYPES = ("STRING", "BOOL", "INT64", "FLOAT64", "BINARY")
_REFERENCE_TYPES = ("CHILD_OF", "FOLLOWS_FROM")
_HEX = re.compile(r"[0-9a-fA-F]*")
_DURATION = re.compile(r"(-?)(\d{1,12})(?:\.(\d{1,9}))?s")


class _Tag(msgspec.Struct, rename="camel"):
    key: str = ""
    v_type: str | int = 0
    v_str: str = ""
    v_bool: bool = False
    v_int64: int | str = 0
    v_float64: float | str = 0.0
    v_binary: str | None = None


class _Process(msgspec.Struct, rename="camel"):
    service_name: str = ""
    tags: list[_Tag] | None = None


class _Log(msgspec.Struct):
    timestamp: str | None = None
    fields: list[_Tag] | None = None


class _Reference(msgspec.Struct, rename="camel"):
    trace_id: str = ""
    span_id: str = ""
    ref_type: str | int = 0


class _Span(msgspec.Struct, rename="camel"):
    trace_id: str
    span_id: str
    start_time: str
    operation_name: str = ""
    references: list[_Reference] | None = None
    flags: int = 0
    # Go's own JSON encoder writes nanoseconds.
    duration: str | int = 0
    tags: list[_Tag] | None = None
    logs: list[_Log] | None = None
    process: _Process | None = None
    process_id: str = ""
    warnings: list[str] | None = None


class _Mapping(msgspec.Struct, rename="camel"):
    process_id: str = ""
    process: _Process | None = None


class _Spans(msgspec.Struct, rename="camel"):
    """A trace, a batch, or a part of a streamed reply."""

    spans: list[Any]
    process: _Process | None = None
    process_map: list[_Mapping] | None = None
    warnings: list[str] | None = None


_SPAN_KEYS = frozenset(field.encode_name for field in msgspec.structs.fields(_Span))
_SNAKE_CASE = {
    field.name: field.encode_name
    for shape in (_Tag, _Process, _Reference, _Span, _Spans)
    for field in msgspec.structs.fields(shape)
}


def recognises(document: dict[str, Any]) -> bool:
    spans = document.get("spans")
    return any(map(_is_span, spans)) if type(spans) is list else _is_span(document)


def read(document: dict[str, Any]) -> Iterator[ParsedRequest | Incomplete | Undecodable]:
    held = shaped(_in_camel_case(document if "spans" in document else {"spans": [document]}), _Spans)
    processes = {each.process_id: each.process for each in held.process_map or ()}
    spans = []
    for number, written in enumerate(held.spans, 1):
        try:
            if not _is_span(written):
                raise Undecodable("it does not have the keys of a Jaeger span")
            span = shaped(written, _Span)
            spans.append(_translated(span, span.process or processes.get(span.process_id) or held.process))
        except Undecodable as error:
            yield Undecodable(f"span {number} of Jaeger's protobuf JSON: {error}")
    trace_id = spans[0]["traceID"] if spans else ""
    yield from jaeger.read({"traceID": trace_id, "spans": spans, "warnings": held.warnings}, unit_ns=1)


def _is_span(value: Any) -> bool:
    if type(value) is not dict or not ("spanId" in value or "span_id" in value):
        return False
    keys = {_SNAKE_CASE.get(key, key) for key in value}
    # Many formats have these ids. Ours has Jaeger's process, or only Jaeger's keys.
    process = value.get("process")
    has_process = type(process) is dict and ("serviceName" in process or "service_name" in process)
    return {"traceId", "startTime"} <= keys and (has_process or keys <= _SPAN_KEYS)


def _in_camel_case(value: Any, depth: int = 0) -> Any:
    """Protobuf's JSON allows both spellings. The model is shallow, so what is deeper is not of it."""
    if type(value) is list and depth < 9:
        return [_in_camel_case(item, depth + 1) for item in value]
    if type(value) is dict and depth < 9:
        return {_SNAKE_CASE.get(key, key): _in_camel_case(item, depth + 1) for key, item in value.items()}
    return value


def _translated(span: _Span, process: _Process | None) -> dict[str, Any]:
    return _ids(span) | {
        "operationName": span.operation_name,
        "references": [
            _ids(each) | {"refType": _name(each.ref_type, _REFERENCE_TYPES)} for each in span.references or ()
        ],
        "startTime": rfc3339(span.start_time),
        "duration": _nanoseconds(span.duration),
        "tags": _tags(span.tags),
        "logs": [
            {"timestamp": rfc3339(log.timestamp), "fields": _tags(log.fields)} for log in span.logs or ()
        ],
        "process": process and {"serviceName": process.service_name, "tags": _tags(process.tags)},
        "warnings": span.warnings,
    }


def _ids(holder: _Span | _Reference) -> dict[str, Any]:
    return {"traceID": _in_hex(holder.trace_id), "spanID": _in_hex(holder.span_id)}


def _in_hex(written: str) -> str:
    if _HEX.fullmatch(written):
        return written
    if (decoded := from_base64(written)) is None:
        raise Undecodable(f"the id {written[:40]} is neither base64 nor hex")
    return decoded.hex()


def _nanoseconds(duration: str | int) -> int:
    if isinstance(duration, int):
        return duration
    if not (match := _DURATION.fullmatch(duration)):
        raise Undecodable(f"{duration[:40]} is not a duration in seconds")
    return int(match[1] + match[2] + (match[3] or "").ljust(9, "0"))


def _tags(tags: list[_Tag] | None) -> list[dict[str, Any]]:
    translated = []
    for tag in tags or ():
        kind = _name(tag.v_type, _VALUE_TYPES)
        values = tag.v_str, tag.v_bool, tag.v_int64, tag.v_float64, tag.v_binary or ""
        translated.append({"key": tag.key, "type": kind, "value": values[_VALUE_TYPES.index(kind)]})
    return translated


def _name(written: str | int, names: tuple[str, ...]) -> str:
    for number, name in enumerate(names):
        if written in (number, name):
            return name
    raise Undecodable(f"{str(written)[:40]} is none of {', '.join(names)}")
