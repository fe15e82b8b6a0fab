"""An operation is a service and a step's name. A bare HTTP method is told apart by its route or host."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from otel_bridge.conventions.codes import as_text
from otel_bridge.conventions.translation import step_name
from otel_bridge.records.canonical import well_formed
from otel_bridge.redaction.redactor import Redactor
from otel_bridge.spans import Attributes, Span

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE", "QUERY")
BARE_NAMES = frozenset({"HTTP", *_METHODS, *(f"HTTP {method}" for method in _METHODS)})
_URL_KEYS = ("url.full", "http.url")
_TARGET_KEYS = ("http.route", "url.template", "server.address", "net.peer.name", "http.host", *_URL_KEYS)
_HOST = re.compile(r"[\w+.-]+://(?:[^/?#]*@)?(\[[^]]*\]|[^/?#:]*)")
_MAX_CHARACTERS = 200
_MAX_REMEMBERED = 10_000


class Operation(NamedTuple):
    service: str | None
    name: str


# Stands for all operations past a bound.
OTHER = Operation("(other)", "(other)")


def operation_of(service: Any, name: str, attributes: Attributes) -> Operation:
    """From what the records show: a span entry's service, a step's name, and the span's attributes."""
    return _operation(service, name, _target(attributes)[1] if name in BARE_NAMES else None)


class OperationNamer:
    """Gives a span the operation that its records would show, without writing them."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._known: dict[tuple[int, str, tuple[str, str] | None], Operation] = {}

    def names(self, spans: Iterable[Span]) -> list[Operation]:
        known = self._known.get
        return [known((span.origin.resource_key, span.name, None)) or self.name(span) for span in spans]

    def name(self, span: Span) -> Operation:
        target = _target(span.attributes) if span.name in BARE_NAMES else None
        key = span.origin.resource_key, span.name, target
        if operation := self._known.get(key):
            return operation
        redactor = self._redactor
        name, shown = step_name(redactor.text(span.name)), target and redactor.attribute(*target)
        operation = _operation(redactor.origin(span.origin).service, name, shown)
        if len(operation.name) < _MAX_CHARACTERS:
            if len(self._known) == _MAX_REMEMBERED:
                self._known.clear()
            self._known[key] = operation
        return operation


def _target(attributes: Attributes) -> tuple[str, str]:
    for key in _TARGET_KEYS:
        if (value := attributes.get(key)) and type(value) is str:
            if key not in _URL_KEYS:
                return key, value
            if url := _HOST.match(value):
                return key, url[1]
    return "", ""


def _operation(service: Any, name: str, target: str | None) -> Operation:
    shown = None if service is None else well_formed(as_text(service)[:_MAX_CHARACTERS])
    return Operation(shown or None, well_formed((f"{name} {target}" if target else name)[:_MAX_CHARACTERS]))
