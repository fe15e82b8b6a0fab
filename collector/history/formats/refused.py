"""What we know but do not read, and what to do instead."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from collector.history.formats import zipkin

WHAT_IS_READ = (
    "OTLP as JSON or protobuf (Tempo's replies and Java's logging-otlp lines too), "
    "Jaeger's JSON, protobuf JSON and Elasticsearch dumps, Zipkin v2 JSON, "
    "the output of Python's console and Go's stdout exporters, and saved records"
)
_SEND_OTLP = "send the spans as OTLP to `otel-bridge collect`, or to a Collector's file exporter"
_COLOUR = r"(?:\x1b\[\d+m)?"
_XRAY_ID = re.compile(r"1-[0-9a-f]{8}-[0-9a-f]{24}")
_CLOUD_TRACE_NAME = re.compile(r"projects/[^/]+/traces/")


class ForeignFormat(NamedTuple):
    name: str
    instead: str
    # An object is of the format if it has all the keys of one entry, or passes `test`.
    keys: tuple[set[str], ...] = ()
    test: Callable[[dict[str, Any]], object] = lambda _: False
    # What gives the format away in text that is not JSON.
    text: re.Pattern[str] | None = None

    def __str__(self) -> str:
        return f"{self.name} is not read: {self.instead}"


REFUSED = (
    ForeignFormat(
        "AWS X-Ray's JSON",
        f"{_SEND_OTLP}; the Collector's awsxray receiver takes segments",
        ({"Traces", "UnprocessedTraceIds"}, {"Id", "Segments"}, {"TraceSummaries"}),
        lambda value: "start_time" in value and _XRAY_ID.fullmatch(str(value.get("trace_id"))),
    ),
    ForeignFormat(
        "Google Cloud Trace's JSON",
        _SEND_OTLP,
        ({"projectId", "traceId", "spans"},),
        lambda value: (
            value.keys() == {"projectId", "traceId"} or _CLOUD_TRACE_NAME.match(str(value.get("name")))
        ),
    ),
    ForeignFormat(
        "Langfuse's JSON",
        f"its SDKs are built on OpenTelemetry, so {_SEND_OTLP}",
        (
            {"parentObservationId"},
            {"parent_observation_id"},
            {"id", "traceId", "type", "startTime"},
            {"id", "trace_id", "type", "start_time", "level"},
            {"id", "htmlPath"},
            {"id", "observations", "timestamp"},
            {"trace", "observations"},
        ),
    ),
    ForeignFormat(
        "Phoenix's JSON",
        "download the spans as OTLP JSON",
        ({"context", "span_kind", "status_code"}, {"context.span_id"}),
    ),
    ForeignFormat(
        "the output of Node's ConsoleSpanExporter",
        f"use OTLPTraceExporter, and {_SEND_OTLP}",
        ({"traceId", "id", "attributes", "status"},),
        text=re.compile(
            rf"traceId: {_COLOUR}'[0-9a-f]{{32}}'(?s:.{{0,1000}}?)\bid: {_COLOUR}'[0-9a-f]{{16}}'"
        ),
    ),
    ForeignFormat(
        "the text of the Collector's debug exporter",
        "add the Collector's file exporter to the pipeline, and give its file",
        ({"msg", "resource spans"},),
        text=re.compile(
            r'Resource(?:Spans|Traces) #\d|Trace ID {3,9}: [0-9a-f]{32}|"(?:resource |#)spans": \d'
        ),
    ),
    ForeignFormat(
        "the text of Java's console exporter",
        "set OTEL_TRACES_EXPORTER=logging-otlp",
        text=re.compile(r"' : [0-9a-f]{32} [0-9a-f]{16} [A-Z]{6,8} \[tracer: "),
    ),
    ForeignFormat("the text of .NET's console exporter", _SEND_OTLP, text=re.compile(r"Activity\.TraceId: ")),
    ForeignFormat("Zipkin v1 JSON", "export the traces from /api/v2", test=zipkin.is_version_1),
    ForeignFormat(
        "a Tempo search result",
        "it only lists traces, so fetch each from /api/v2/traces/ID",
        ({"traceID", "rootServiceName"},),
    ),
)

_MARKUP = re.compile(
    r"\s*(?:<\?xml[^>]*>\s*)?(?:<!--.*?-->\s*)?<(?:!doctype html|html|head|body|h1|error)", re.I | re.S
)
_ERROR_WORDS = re.compile(
    r"\b(?:errors?|failed|invalid|not found|not allowed|unauthori[sz]ed|unauthenticated|forbidden|denied"
    r"|unavailable|bad gateway|bad request|time[d ]*out|deadline exceeded|too many|no org id|no healthy)\b",
    re.IGNORECASE,
)
_HEADING = re.compile(r"<(?:title|h1|message)>([^<]*)", re.IGNORECASE)
_ERROR_KEYS = {"message", "detail", "details", "code", "status", "statusCode", "title", "type", "traceID"}


def of_object(value: dict[str, Any]) -> ForeignFormat | None:
    for known in REFUSED:
        if any(keys <= value.keys() for keys in known.keys) or known.test(value):
            return known
    return None


def of_members(value: dict[str, Any]) -> ForeignFormat | None:
    """An API lists its traces under some key, and the first says what they are."""
    firsts = (member[0] for member in value.values() if type(member) is list and member)
    return next(filter(None, (of_object(first) for first in firsts if type(first) is dict)), None)


def of_text(text: str) -> ForeignFormat | None:
    return next((known for known in REFUSED if known.text and known.text.search(text)), None)


def error_page(head: str) -> str | None:
    """What a server or proxy said in place of traces, if a file that starts so holds such an answer."""
    head = head.strip()
    if _MARKUP.match(head):
        heading = _HEADING.search(head)
        return heading[1] if heading else "it has no title"
    if head.startswith("HTTP/"):
        return head.splitlines()[0]
    try:
        value = json.loads(head)
    except (ValueError, RecursionError):
        return head if "\n" not in head and _ERROR_WORDS.search(head[:200]) else None
    if type(value) is not dict:
        return None
    is_bare_message = value.keys() <= _ERROR_KEYS and value.keys() & {"message", "detail"}
    # Reports list errors too, but among other data. A reply has at most its metadata beside them.
    others = (member for key, member in value.items() if key not in {"error", "errors", *_ERROR_KEYS})
    has_data = sum(type(member) in (list, dict) and len(member) > 0 for member in others) > 1
    is_error = (value.get("error") or value.get("errors")) and not has_data
    return json.dumps(value) if is_error or is_bare_message else None
