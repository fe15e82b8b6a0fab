"""Reads HTTP and gRPC status codes, however a library wrote them."""

from typing import Any

from otel_bridge.records.canonical import dump
from otel_bridge.spans import Attributes

HTTP_STATUS_KEYS = ("http.response.status_code", "http.status_code")
RPC_STATUS_KEYS = (
    "rpc.response.status_code",
    "rpc.grpc.status_code",
    "rpc.status_code",
    "grpc.status_code",
    "rpc.connect_rpc.error_code",
)
_GRPC_CODES = (
    "OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED "
    "RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE "
    "DATA_LOSS UNAUTHENTICATED"
)
_GRPC_NAMES = {
    spelling: name
    for number, name in enumerate(_GRPC_CODES.split())
    for spelling in (str(number), name.replace("_", ""))
} | {"CANCELED": "CANCELLED"}


def whole_number(value: Any) -> int | None:
    """The value as an integer; Zipkin and some libraries write numbers as text."""
    if type(value) is int:
        return value
    return int(value) if type(value) is str and value.isdecimal() and len(value) < 20 else None


def as_text(value: Any) -> str:
    return value if type(value) is str else dump(value).decode()


def grpc_name(code: Any) -> str:
    """`NOT_FOUND` for 5, `not_found`, `NotFound` or `StatusCode.NOT_FOUND`; empty if it is no gRPC code."""
    return _GRPC_NAMES.get(as_text(code).rpartition(".")[2].upper().replace("_", ""), "")


def http_status(attributes: Attributes) -> int:
    for key in HTTP_STATUS_KEYS:
        if key in attributes:
            return whole_number(attributes[key]) or 0
    return 0


def rpc_status(attributes: Attributes) -> str:
    for key in RPC_STATUS_KEYS:
        if key in attributes:
            return grpc_name(attributes[key])
    return ""
