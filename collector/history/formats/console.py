"""What the Python SDK's console exporters print: one span, or one log record, a document."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from collector.history.formats import building
from collector.history.formats.building import KINDS, Item, Message, hashed_ids, id_of, shaped
from collector.otlp.json_reading import pairs_of, value_of
from collector.otlp.requests import LOG_RECORDS, ParsedRequest, Undecodable
from otel_bridge.records.canonical import well_formed
from otel_bridge.spans import ERROR, OK, UNSET, Attributes

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_STATE_ENTRY = re.compile(r"\{key=(.*?), value=(.*?)\}")


class _Context(msgspec.Struct):
    trace_id: str
    span_id: str
    trace_state: str = ""


class _Status(msgspec.Struct):
    status_code: str = "UNSET"
    description: str | None = None


class _Event(msgspec.Struct):
    name: str
    timestamp: datetime | None = None
    attributes: Attributes | None = None


class _Link(msgspec.Struct):
    context: _Context
    attributes: Attributes | None = None


class _Span(msgspec.Struct):
    context: _Context
    kind: str
    start_time: datetime | None
    end_time: datetime | None = None
    name: str | None = None
    parent_id: str | None = None
    status: _Status = msgspec.field(default_factory=_Status)
    attributes: Attributes | None = None
    events: list[_Event] | None = None
    links: list[_Link] | None = None
    resource: Attributes | None = None


class _LogRecord(msgspec.Struct):
    body: Any
    trace_id: str | None
    span_id: str | None
    # Older releases print the number as `<SeverityNumber.INFO: 9>`.
    severity_number: int | str | None
    severity_text: str | None = None
    event_name: str | None = None
    timestamp: datetime | None = None
    observed_timestamp: datetime | None = None
    attributes: Attributes | None = None
    resource: Attributes | None = None


def recognises(document: dict[str, Any]) -> bool:
    return _is_span(document) or {"body", "severity_number", "trace_id", "span_id"} <= document.keys()


def read(document: dict[str, Any]) -> Iterator[ParsedRequest]:
    try:
        if _is_span(document):
            return building.requests([_span(shaped(document, _Span))])
        return building.requests([_log_record(shaped(document, _LogRecord))], LOG_RECORDS)
    except Undecodable as error:
        raise Undecodable(f"console exporter output: {error}") from None


def _is_span(document: dict[str, Any]) -> bool:
    return {"context", "kind", "start_time"} <= document.keys()


def _span(span: _Span) -> Item:
    code = {"OK": OK, "ERROR": ERROR}.get(span.status.status_code.rpartition(".")[2], UNSET)
    message = _identity(span.context) | {
        "parent_span_id": b"" if span.parent_id in (None, "", "None") else id_of(str(span.parent_id), 8),
        "name": well_formed(span.name or ""),
        "kind": KINDS.get(span.kind.rpartition(".")[2].lower(), 0),
        "start_time_unix_nano": _nanoseconds(span.start_time),
        "end_time_unix_nano": _nanoseconds(span.end_time),
        "status": {"code": code, "message": well_formed(span.status.description or "")},
        "attributes": pairs_of(
            (span.attributes or {}) | hashed_ids(span.context.trace_id, span.context.span_id)
        ),
        "events": [
            building.event(event.name, _nanoseconds(event.timestamp), event.attributes or {})
            for event in span.events or ()
        ],
        "links": [
            _identity(link.context) | {"attributes": pairs_of(link.attributes or {})}
            for link in span.links or ()
        ],
    }
    return Item(_resource(span.resource or {}), {}, message)


def _log_record(record: _LogRecord) -> Item:
    severity = re.search(r"\d\d?(?=>?$)", str(record.severity_number))
    message = {
        "trace_id": id_of(record.trace_id or "", 16),
        "span_id": id_of(record.span_id or "", 8),
        "time_unix_nano": _nanoseconds(record.timestamp or record.observed_timestamp),
        "body": value_of(record.body),
        "severity_number": int(severity[0]) if severity else 0,
        "severity_text": well_formed(record.severity_text or ""),
        "event_name": well_formed(record.event_name or ""),
        "attributes": pairs_of(record.attributes or {}),
    }
    return Item(_resource(record.resource or {}), {}, message)


def _identity(context: _Context) -> Message:
    state = ",".join(map("=".join, _STATE_ENTRY.findall(context.trace_state)))
    return {
        "trace_id": id_of(context.trace_id, 16),
        "span_id": id_of(context.span_id, 8),
        "trace_state": well_formed(state or context.trace_state.strip("[]")),
    }


def _resource(written: Attributes) -> Message:
    # Older releases print the attributes bare.
    if type(written.get("attributes")) is not dict:
        return building.resource(written)
    return building.resource(written["attributes"], str(written.get("schema_url") or ""))


def _nanoseconds(time: datetime | None) -> int:
    if time is None:
        return 0
    since = time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH
    return building.nanoseconds(since // timedelta(microseconds=1))
