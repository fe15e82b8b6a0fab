"""An operation is a service and a step's name. A bare HTTP method is told apart by its route or host."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from otel_bridge.conventions.codes import as_text
from otel_bridge.records.canonical import well_formed
from otel_bridge.spans import Attributes

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE", "QUERY")
BARE_NAMES = frozenset({"HTTP", *_METHODS, *(f"HTTP {method}" for method in _METHODS)})
_URL_KEYS = ("url.full", "http.url")
_TARGET_KEYS = ("http.route", "url.template", "server.address", "net.peer.name", "http.host", *_URL_KEYS)
_HOST = re.compile(r"[\w+.-]+://(?:[^/?#]*@)?(\[[^]]*\]|[^/?#:]*)")
_MAX_CHARACTERS = 200


class Operation(NamedTuple):
    service: str | None
    name: str


# Stands for all operations past a bound.
OTHER = Operation("(other)", "(other)")


def operation_of(service: Any, name: str, attributes: Attributes) -> Operation:
    """From what the records show: a span entry's service, a step's name, and the span's attributes."""
    target = _target(attributes) if name in BARE_NAMES else ""
    return _operation(
        None if service is None else as_text(service)[:_MAX_CHARACTERS], name, target[:_MAX_CHARACTERS]
    )


def _target(attributes: Attributes) -> str:
    for key in _TARGET_KEYS:
        if (value := attributes.get(key)) and type(value) is str:
            if key not in _URL_KEYS:
                return value
            if url := _HOST.match(value):
                return url[1]
    return ""


@lru_cache(maxsize=4096)
def _operation(service: str | None, name: str, target: str) -> Operation:
    shown = f"{name} {target}" if target else name
    return Operation(well_formed(service) if service else None, well_formed(shown[:_MAX_CHARACTERS]))
