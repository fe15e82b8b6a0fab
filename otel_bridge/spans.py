"""The span and log record that every source produces, and the position that a span is given.

Ids are lower-case hex. Attribute values are plain (see `records.canonical.plain`).
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from hashlib import blake2b
from operator import attrgetter
from typing import Any, TypeVar

import msgspec

from otel_bridge.records.canonical import dump

Attributes = dict[str, Any]
_T = TypeVar("_T")
_MAX_REMEMBERED_CHARACTERS = 2_000_000

# Span kinds and status codes, numbered as in OTLP.
UNSPECIFIED, INTERNAL, SERVER, CLIENT, PRODUCER, CONSUMER = range(6)
KIND_NAMES = dict(enumerate(("unspecified", "internal", "server", "client", "producer", "consumer")))
UNSET, OK, ERROR = range(3)

# How much of a span we have seen: all of it, only its start, or only its children.
ENDED, RUNNING, MISSING = range(3)

sibling_order = attrgetter("start_ns", "end_ns", "span_id")


class Origin:
    """The resource and instrumentation scope that many spans share."""

    def __init__(self, resource: Attributes, scope: Attributes, resource_details: Attributes) -> None:
        self.resource = resource
        self.scope = {key: value for key, value in scope.items() if value}
        self.resource_details = {key: value for key, value in resource_details.items() if value}
        self.service = resource.get("service.name")

    @cached_property
    def resource_key(self) -> int:
        """Equal for equal resources, in any process, and never 0."""
        digest = blake2b(dump([self.resource, self.resource_details]), digest_size=7).digest()
        return int.from_bytes(digest) + 1


class Event(msgspec.Struct, gc=False):
    name: str
    time_ns: int
    attributes: Attributes
    dropped_attributes: int = 0


class Link(msgspec.Struct, gc=False):
    trace_id: str
    span_id: str
    attributes: Attributes
    trace_state: str = ""
    dropped_attributes: int = 0


class Span(msgspec.Struct, gc=False):
    trace_id: str
    span_id: str
    parent_id: str
    name: str
    kind: int
    start_ns: int
    end_ns: int
    attributes: Attributes
    origin: Origin
    status: int = UNSET
    status_message: str = ""
    parent_is_remote: bool = False
    events: Sequence[Event] = ()
    links: Sequence[Link] = ()
    trace_state: str = ""
    # Attributes, events and links that the sender dropped; None when it dropped nothing.
    dropped: tuple[int, int, int] | None = None
    state: int = ENDED
    # When it reached us, on our own clock, and about how many bytes it holds while it waits.
    arrived: float = 0.0
    weight: int = 0
    # Its number among the stored items of its trace, by which the collector finds its bytes again.
    index: int = 0

    def attribute(self, key: str) -> Any:
        """Its own, or else its resource's."""
        return self.attributes.get(key, self.origin.resource.get(key))


class LogRecord(msgspec.Struct, gc=False):
    trace_id: str
    span_id: str
    time_ns: int
    body: Any
    attributes: Attributes
    origin: Origin
    event_name: str = ""
    severity_number: int = 0
    severity_text: str = ""
    dropped_attributes: int = 0
    observed_ns: int = 0
    # Orders a span's records whose times are equal, as they were sent.
    sequence: int = 0
    # Tells equal records that were each emitted from one record that was sent twice.
    occurrence: int = 0
    arrived: float = 0.0
    weight: int = 0
    index: int = 0


class Attempt(msgspec.Struct, array_like=True, gc=False):
    """A position that a span was given. It is stored."""

    # The graph's number in its ledger; -1 for a span that is in none.
    graph: int
    path: str
    number: int
    parent_name: str | None
    declared: bool = False
    evidence_name: str = ""


class ByKeys(dict[tuple[str, ...], _T]):
    """What a set of attribute keys implies, worked out once for all its spans: `memo[tuple(attributes)]`."""

    def __init__(self, work_out: Callable[[dict[str, None]], _T]) -> None:
        self._work_out = work_out
        self._characters = 0

    def __missing__(self, keys: tuple[str, ...]) -> _T:
        # Keys with ids in them make every span's set a new one, so the memory of them is bounded.
        self._characters += sum(map(len, keys)) + 100 * len(keys) + 500
        if self._characters > _MAX_REMEMBERED_CHARACTERS:
            self.clear()
            self._characters = 0
        implied = self[keys] = self._work_out(dict.fromkeys(keys))
        return implied
