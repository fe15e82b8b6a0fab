"""OTLP as protobuf or JSON, Tempo's exports included. The content says if it holds spans or log records."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from collector.otlp import json_reading
from collector.otlp.requests import (
    LOG_RECORDS,
    SIGNALS,
    TRACES,
    ParsedRequest,
    Signal,
    TooLarge,
    Undecodable,
    split,
)

_REQUEST_KEYS = {
    TRACES: ("resourceSpans", "resource_spans", "batches"),
    LOG_RECORDS: ("resourceLogs", "resource_logs"),
}
# Java's logging exporter writes one resource a line, with no request around it.
_RESOURCE_KEYS = {
    TRACES: ("scopeSpans", "scope_spans", "instrumentationLibrarySpans"),
    LOG_RECORDS: ("scopeLogs", "scope_logs", "instrumentationLibraryLogs"),
}
_METRICS_KEYS = ("resourceMetrics", "resource_metrics", "scopeMetrics", "instrumentationLibraryMetrics")
_KEYS = frozenset(_METRICS_KEYS).union(*_REQUEST_KEYS.values(), *_RESOURCE_KEYS.values())
_TIMES = {TRACES: ("start_time_unix_nano",), LOG_RECORDS: ("time_unix_nano", "observed_time_unix_nano")}


class MetricsOnly(Undecodable):
    """The Collector may write them to the same file as spans."""


def recognises(document: dict[str, Any]) -> bool:
    return any(
        type(document[key]) in (list, dict) or document[key] is None for key in _KEYS & document.keys()
    )


def is_logged(document: dict[str, Any]) -> bool:
    """Whether it is what Java's exporter writes to the application's log."""
    return any(key in document for keys in _RESOURCE_KEYS.values() for key in keys)


def read(document: dict[str, Any]) -> Iterator[ParsedRequest]:
    for signal in SIGNALS:
        if any(key in document for key in _REQUEST_KEYS[signal]):
            yield _from_json(signal, document)
        elif any(key in document for key in _RESOURCE_KEYS[signal]):
            yield _from_json(signal, {signal.nesting.resources: [document]})
    if any(key in document for key in _METRICS_KEYS):
        raise MetricsOnly


def read_body(body: bytes) -> ParsedRequest:
    """One request."""
    if body.startswith(b"{"):
        return next(read(json_reading.parse_body(body)), ParsedRequest(TRACES))
    for signal in SIGNALS:
        try:
            request = split(signal, body)
        except TooLarge:
            raise
        except Undecodable:
            continue
        # The signals share their outer fields. Read as the wrong one, an item has neither ids nor a time.
        if request.by_trace or not request.received or _has_times(signal, body):
            return request
    raise MetricsOnly if _has_metrics(body) else Undecodable("not an OTLP protobuf request of spans or logs")


def _from_json(signal: Signal, request: dict[str, Any]) -> ParsedRequest:
    return split(signal, json_reading.to_protobuf(signal, request, pad_ids=True))


def _has_times(signal: Signal, body: bytes) -> bool:
    try:
        items = [signal.request.FromString(body)]
    except DecodeError:
        return False
    for name in signal.nesting:
        items = [member for item in items for member in getattr(item, name)]
    return any(getattr(item, time) for item in items for time in _TIMES[signal])


def _has_metrics(body: bytes) -> bool:
    try:
        resources = MetricsData.FromString(body).resource_metrics
    except DecodeError:
        return False
    scopes = (scope for resource in resources for scope in resource.scope_metrics)
    return any(metric.WhichOneof("data") for scope in scopes for metric in scope.metrics)
