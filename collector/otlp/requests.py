"""Checks an export request and divides it by trace, without decoding its spans."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

from collector.otlp.envelope import Envelope
from collector.otlp.repair import with_valid_text
from otel_bridge.counters import Counters, ItemCounters
from otel_bridge.errors import BridgeError
from otel_bridge.native import IS_BUILT, speedups

MAX_ITEMS = 1_000_000
MAX_SCOPES = 200_000
# Each trace's share repeats its resource and scope, so a small request could fill the disk.
MAX_REPEATED_BYTES = 256 << 20
NO_TRACE, NO_SPAN = bytes(16), bytes(8)


class Undecodable(BridgeError):
    """The request is not OTLP, and sending it again will not help."""


class TooLarge(Undecodable):
    """The request is past a stated limit."""


class Nesting(NamedTuple):
    """The names of a request's repeated fields, outermost first."""

    resources: str
    scopes: str
    items: str


@dataclass(frozen=True)
class Signal:
    """Spans or log records, and the names that OTLP has for each."""

    number: int
    subject: str
    route: str
    service: str
    request: Any
    response: Any
    rejected_field: str
    nesting: Nesting

    def counters(self, counters: Counters) -> ItemCounters:
        return counters.spans if self is TRACES else counters.logs


TRACES = Signal(
    0,
    "spans",
    "/v1/traces",
    "opentelemetry.proto.collector.trace.v1.TraceService",
    trace_service_pb2.ExportTraceServiceRequest,
    trace_service_pb2.ExportTraceServiceResponse,
    "rejected_spans",
    Nesting("resource_spans", "scope_spans", "spans"),
)
LOG_RECORDS = Signal(
    1,
    "logs",
    "/v1/logs",
    "opentelemetry.proto.collector.logs.v1.LogsService",
    logs_service_pb2.ExportLogsServiceRequest,
    logs_service_pb2.ExportLogsServiceResponse,
    "rejected_log_records",
    Nesting("resource_logs", "scope_logs", "log_records"),
)
SIGNALS = (TRACES, LOG_RECORDS)


class RawOrigin(NamedTuple):
    """A resource and a scope, as protobuf. Stored in this order."""

    resource: bytes
    resource_schema_url: bytes
    scope: bytes
    scope_schema_url: bytes


class Group(msgspec.Struct, array_like=True, gc=False):
    """Spans or log records of one trace and one scope, as protobuf. It is stored as it is declared."""

    origin: RawOrigin
    items: list[bytes]


pack_groups = msgspec.msgpack.Encoder().encode
unpack_groups = msgspec.msgpack.Decoder(list[Group]).decode


@dataclass
class ParsedRequest:
    signal: Signal
    size: int = 0
    by_trace: dict[bytes, list[Group]] = field(default_factory=dict)
    received: int = 0
    # Items with no valid trace and span id.
    unaddressed: int = 0


def split(signal: Signal, body: bytes) -> ParsedRequest:
    return divide(signal, body, lambda resource: "").get("") or ParsedRequest(signal, len(body))


def divide(signal: Signal, body: bytes, owner_of: Callable[[Any], str]) -> dict[str, ParsedRequest]:
    """One request for each owner of a resource that has items."""
    try:
        envelope = Envelope.FromString(body)
        _check_counts(signal, envelope)
        try:
            message = signal.request.FromString(body)
        except (DecodeError, UnicodeDecodeError):
            body = with_valid_text(signal.request, body)
            envelope, message = Envelope.FromString(body), signal.request.FromString(body)
    except (DecodeError, UnicodeDecodeError, RecursionError):
        raise Undecodable("not an OTLP protobuf request, or its values nest more than 30 deep") from None

    parts: dict[str, ParsedRequest] = defaultdict(lambda: ParsedRequest(signal))
    resources, scopes, items = signal.nesting
    for resource, parsed_resource in zip(envelope.resources, getattr(message, resources), strict=True):
        of_resource = b"".join(resource.resource), resource.schema_url
        request = parts[owner_of(parsed_resource.resource)]
        for scope, parsed_scope in zip(resource.scopes, getattr(parsed_resource, scopes), strict=True):
            origin = RawOrigin(*of_resource, b"".join(scope.scope), scope.schema_url)
            by_trace = speedups.spans_by_trace(scope.items) if IS_BUILT and signal is TRACES else None
            by_trace = by_trace or by_trace_in_python(scope.items, getattr(parsed_scope, items))
            request.unaddressed += len(by_trace.pop(NO_TRACE, ()))
            request.received += len(scope.items)
            request.size += sum(map(len, origin)) * len(by_trace)
            for trace_id, members in by_trace.items():
                request.by_trace.setdefault(trace_id, []).append(Group(origin, members))
    if sum(part.size for part in parts.values()) > MAX_REPEATED_BYTES:
        raise TooLarge("the request's resources, once for each of its traces, come to more than 256 MiB")
    for part in parts.values():
        raw_items = (raw for groups in part.by_trace.values() for group in groups for raw in group.items)
        part.size += len(body) if len(parts) == 1 else sum(map(len, raw_items))
    return {owner: part for owner, part in parts.items() if part.received}


def _check_counts(signal: Signal, envelope: Any) -> None:
    # An empty resource or scope is two bytes on the wire, and costs as much time as a span.
    resources = envelope.resources
    if len(resources) > MAX_SCOPES or sum(len(resource.scopes) for resource in resources) > MAX_SCOPES:
        raise TooLarge(f"the request has more than {MAX_SCOPES:,} resources or scopes")
    if sum(len(scope.items) for resource in resources for scope in resource.scopes) > MAX_ITEMS:
        raise TooLarge(f"the request has more than {MAX_ITEMS:,} {signal.subject}")


def by_trace_in_python(raw_items: Any, parsed_items: Any) -> dict[bytes, list[bytes]]:
    by_trace = defaultdict(list)
    for raw, item in zip(raw_items, parsed_items, strict=True):
        trace_id, span_id = item.trace_id, item.span_id
        is_valid = len(trace_id) == 16 and len(span_id) == 8 and span_id != NO_SPAN
        by_trace[trace_id if is_valid else NO_TRACE].append(raw)
    return by_trace
