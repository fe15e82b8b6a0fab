"""An operation is a service and a step's name, without ids. A bare HTTP method gets its target."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from otel_bridge.conventions.codes import as_text
from otel_bridge.records.canonical import well_formed
from otel_bridge.spans import Attributes

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE", "QUERY")
BARE_NAMES = frozenset({"HTTP", *_METHODS, *(f"HTTP {method}" for method in _METHODS)})
_URL = re.compile(r"(?:[\w+.-]+://(?:[^/?#]*@)?(?P<host>[^/?#]*))?(?P<path>[^?#]*)")
# A part of a path that is a number or an address, or has more digits than a version does.
_ID = re.compile(
    r"(?<=[^/]/)(?:\d+|[^/ ]*(?:@|%40)[^/ ]+|(?=(?:[^/ \d]*\d){3}|[^/ ]{12})[^/ \d]*\d[^/ ]*)(?![^/ ])"
)
_MAX_CHARACTERS = 200


class Operation(NamedTuple):
    service: str | None
    name: str

    def __str__(self) -> str:
        return f"{self.name} [{self.service}]" if self.service else self.name


# Stands for all operations past a bound.
OTHER = Operation("(other)", "(other)")


def operation_of(service: Any, name: str, kind: str, attributes: Attributes) -> Operation:
    """From what the records show: a span entry's service and kind, a step's name, and attributes."""
    if name in BARE_NAMES:
        name = f"{name} {_target(kind, attributes)}".strip()
    return _operation(None if service is None else as_text(service)[:_MAX_CHARACTERS], name[:_MAX_CHARACTERS])


def _target(kind: str, attributes: Attributes) -> str:
    def first(*keys: str) -> str:
        return next((str(attributes[key])[:2000] for key in keys if attributes.get(key)), "")

    url = _URL.match(first("url.full", "http.url", "url.path", "http.target", "http.path"))
    assert url
    host = url["host"] or ":".join(
        filter(None, (first("server.address", "net.peer.name", "http.host"), first("server.port")))
    )
    host = "" if kind == "server" else re.sub(r":(?:80|443)\Z", "", host)
    return first("http.route") or host + (first("url.template") or url["path"])


@lru_cache(maxsize=4096)
def _operation(service: str | None, name: str) -> Operation:
    return Operation(well_formed(service) if service else None, well_formed(_ID.sub("{id}", name)))
