"""OTLP request bodies, as protobuf or JSON. The content says whether they hold spans or log records."""

from collector.otlp import json_reading
from collector.otlp.intake import LOG_RECORDS, TRACES, Intake, Undecodable, split


def read_body(body: bytes) -> Intake:
    if body.startswith(b"{"):
        document = json_reading.parse_body(body)
        signal = LOG_RECORDS if "resourceLogs" in document or "resource_logs" in document else TRACES
        return split(signal, json_reading.to_protobuf(signal, document))
    try:
        spans = split(TRACES, body)
    except Undecodable:
        return split(LOG_RECORDS, body)
    # A log record read as a span has no trace id, and a span read as a log record has no time.
    if spans.received and not spans.by_trace and _has_timed_records(body):
        return split(LOG_RECORDS, body)
    return spans


def _has_timed_records(body: bytes) -> bool:
    resources = LOG_RECORDS.request.FromString(body).resource_logs
    records = (
        record for resource in resources for scope in resource.scope_logs for record in scope.log_records
    )
    return any(record.time_unix_nano or record.observed_time_unix_nano for record in records)
