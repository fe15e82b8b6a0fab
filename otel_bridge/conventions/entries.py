"""The entries of the logs slot: the span's own, then its events and log records."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from otel_bridge.spans import KIND_NAMES, OK, Attributes, LogRecord, Span

Entry = dict[str, Any]

_time = itemgetter("time_unix_nano")


def span_entry(span: Span, attributes: Attributes, with_resource: bool) -> Entry:
    origin = span.origin
    entry: Entry = {
        "attributes": attributes,
        "kind": KIND_NAMES.get(span.kind, span.kind),
        "parent_span_id": span.parent_id or None,
        "span_id": span.span_id,
        "trace_id": span.trace_id,
        "type": "span",
    }
    if origin.scope:
        entry["scope"] = origin.scope
    if origin.service is not None:
        entry["service"] = origin.service
    if with_resource:
        entry["resource"] = origin.resource
        entry |= origin.resource_details
    if span.status == OK:
        entry["status"] = "ok"
    if span.status_message:
        entry["status_message"] = span.status_message
    if span.parent_is_remote:
        entry["parent_is_remote"] = True
    if span.trace_state:
        entry["trace_state"] = span.trace_state
    if span.links:
        entry["links"] = [
            _filled(
                trace_id=link.trace_id,
                span_id=link.span_id,
                attributes=link.attributes,
                trace_state=link.trace_state,
                dropped_attributes_count=link.dropped_attributes,
            )
            for link in span.links
        ]
    if span.dropped:
        names = "dropped_attributes_count", "dropped_events_count", "dropped_links_count"
        entry |= _filled(**dict(zip(names, span.dropped, strict=True)))
    return entry


def entries_of(span: Span, logs: Sequence[LogRecord]) -> list[Entry]:
    """Events and log records in time order. `logs` is already in its own order."""
    entries: list[Entry] = []
    for event in span.events:
        entries.append({"name": event.name, "time_unix_nano": event.time_ns, "type": "event"})
        if event.attributes:
            entries[-1]["attributes"] = event.attributes
        if event.dropped_attributes:
            entries[-1]["dropped_attributes_count"] = event.dropped_attributes
    entries += map(log_entry, logs)
    entries.sort(key=_time)
    return entries


def log_entry(log: LogRecord) -> Entry:
    body = {} if log.body is None else {"body": log.body}
    return {"type": "log", "time_unix_nano": log.time_ns, **body} | _filled(
        name=log.event_name,
        severity_number=log.severity_number,
        severity_text=log.severity_text,
        attributes=log.attributes,
        scope=log.origin.scope.get("name"),
        dropped_attributes_count=log.dropped_attributes,
    )


def _filled(**members: Any) -> Entry:
    return {key: value for key, value in members.items() if value}
