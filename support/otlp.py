"""Builds OTLP requests. Ids are small integers, and times are milliseconds after `EPOCH_NS`."""

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from collector.otlp.envelope import Envelope

EPOCH_NS = 1_750_000_000_000_000_000
TRACE = 0xA1
TRACE_ID = f"{TRACE:032x}"
LOCAL_PARENT, REMOTE_PARENT = 0x100, 0x300


def any_value(value):
    if isinstance(value, list):
        return {"array_value": {"values": [any_value(item) for item in value]}}
    if isinstance(value, dict):
        return {"kvlist_value": {"values": pairs(value)}}
    kinds = {bool: "bool", int: "int", float: "double", str: "string", bytes: "bytes"}
    return {} if value is None else {f"{kinds[type(value)]}_value": value}


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in (attributes or {}).items()]


def at(milliseconds):
    return EPOCH_NS + round(milliseconds * 1_000_000)


def event(name, when=0, attributes=None):
    return {"name": name, "time_unix_nano": at(when), "attributes": pairs(attributes)}


def span(
    number, parent=0, name=None, start=None, end=None, attributes=None, *, failed=False, trace=TRACE, **fields
):
    """By default span n is named `sn`, and runs from 10n to 10n + 5."""
    start = 10 * number if start is None else start
    members = {
        "trace_id": trace.to_bytes(16),
        "span_id": number.to_bytes(8),
        "parent_span_id": parent.to_bytes(8) if parent else b"",
        "name": f"s{number}" if name is None else name,
        "kind": Span.SPAN_KIND_INTERNAL,
        "start_time_unix_nano": at(start),
        "end_time_unix_nano": at(start + 5 if end is None else end),
        "attributes": pairs(attributes),
        "status": {"code": 2} if failed else None,
    }
    return Span(**members | fields)


def log(span_number, body, when=0, attributes=None, *, trace=TRACE, **fields):
    ids = {"trace_id": trace.to_bytes(16), "span_id": span_number.to_bytes(8)} if span_number else {}
    return LogRecord(
        time_unix_nano=at(when), body=any_value(body), attributes=pairs(attributes), **ids, **fields
    )


def request(*items, resource=None, scope="tests"):
    """The body of a request for spans, or for log records."""
    common = {"resource": {"attributes": pairs(resource or {"service.name": "app"})}}
    if items and isinstance(items[0], LogRecord):
        scopes = [{"scope": {"name": scope}, "log_records": items}]
        return ExportLogsServiceRequest(resource_logs=[common | {"scope_logs": scopes}]).SerializeToString()
    scopes = [{"scope": {"name": scope}, "spans": items}]
    return ExportTraceServiceRequest(resource_spans=[common | {"scope_spans": scopes}]).SerializeToString()


def of_tenant(name, body):
    """The same request, with `service.namespace` on each resource."""
    envelope = Envelope.FromString(body)
    for resource in envelope.resources:
        resource.resource.append(Resource(attributes=pairs({"service.namespace": name})).SerializeToString())
    return envelope.SerializeToString()
