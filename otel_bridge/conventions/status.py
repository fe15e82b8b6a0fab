"""Whether a span failed, and how."""

from collections.abc import Callable, Sequence
from typing import Any

from otel_bridge.conventions.protocols import HTTP_STATUS_KEYS
from otel_bridge.records.canonical import dump
from otel_bridge.spans import Attributes, Span

_GRPC_CODES = (
    "OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED "
    "RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE "
    "DATA_LOSS UNAUTHENTICATED"
)
_GRPC_NAMES = dict(enumerate(_GRPC_CODES.split()))
_GRPC_FAILURES = frozenset(_GRPC_NAMES.values()) - {"OK"}


def whole_number(value: Any) -> int | None:
    """The value as an integer; Zipkin and some libraries write numbers as text."""
    if type(value) is int:
        return value
    return int(value) if type(value) is str and value.isdecimal() and len(value) < 20 else None


def as_text(value: Any) -> str:
    return value if type(value) is str else dump(value).decode()


def _grpc_failed(code: Any) -> bool:
    return bool(whole_number(code)) or as_text(code) in _GRPC_FAILURES


# For a span whose status is unset: attributes, and the values of each that mean failure.
FAILURE_SIGNS: dict[str, Callable[[Any], bool]] = {
    "error.type": bool,
    **dict.fromkeys(HTTP_STATUS_KEYS, lambda code: 500 <= (whole_number(code) or 0) < 600),
    "rpc.grpc.status_code": _grpc_failed,
    "rpc.response.status_code": lambda code: as_text(code) in _GRPC_FAILURES,
    "celery.state": lambda state: state in ("RETRY", "FAILURE"),
    "langfuse.observation.level": lambda level: level == "ERROR",
}


def is_failed_workflow(span: Span) -> bool:
    """Temporal records a workflow's failure only as an exception on the span that marks its end."""
    return span.name.startswith("CompleteWorkflow:") and any(
        event.name == "exception" and "ContinueAsNew" not in as_text(event.attributes.get("exception.type"))
        for event in span.events
    )


def http_status(attributes: Attributes) -> int:
    for key in HTTP_STATUS_KEYS:
        if key in attributes:
            return whole_number(attributes[key]) or 0
    return 0


def exception_of(span: Span, entries: Sequence[dict[str, Any]]) -> Attributes:
    """The last exception event; else the last exception log record; else the span's own attributes."""
    best, best_strength = span.attributes, (False, False)
    for entry in entries:
        attributes, name = entry.get("attributes", ()), entry.get("name", "")
        if "exception.type" in attributes or any(key.startswith("exception.") for key in attributes):
            strength = name == "exception" or name.endswith(".exception"), entry["type"] == "event"
            if strength >= best_strength:
                best, best_strength = attributes, strength
    return best


def error_of(span: Span, entries: Sequence[dict[str, Any]]) -> dict[str, str]:
    """The error slot of a failed span. Its `type` is also the step's `error_class`."""
    attributes, exception = span.attributes, exception_of(span, entries)
    error = {
        "type": exception.get("exception.type") or attributes.get("error.type") or _code(attributes),
        "message": exception.get("exception.message")
        or span.status_message
        or attributes.get("celery.retry.reason")
        or attributes.get("langfuse.observation.status_message"),
        "stacktrace": exception.get("exception.stacktrace"),
    }
    return {key: as_text(value) for key, value in error.items() if value}


def _code(attributes: Attributes) -> str:
    if (status := http_status(attributes)) >= 400:
        return str(status)
    for key in ("rpc.grpc.status_code", "rpc.response.status_code"):
        if key in attributes and _grpc_failed(code := attributes[key]):
            return _GRPC_NAMES.get(whole_number(code) or -1) or as_text(code)
    return as_text(attributes.get("db.response.status_code") or "Error")
