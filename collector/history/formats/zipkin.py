"""Zipkin v2 JSON. A span may come in fragments, in any files, so a trace is read once it is whole."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from collector.history.formats import building
from collector.history.formats.building import KINDS, Item, Message, hashed_ids, id_of, nanoseconds, shaped
from collector.history.formats.tags import tagged_span, word_of
from collector.otlp.requests import NO_SPAN, ParsedRequest, Undecodable
from collector.storage.spool import Spool
from otel_bridge.assembly.shared_ids import SHARED_ID, own_id
from otel_bridge.counters import CounterGroup
from otel_bridge.records.canonical import well_formed
from otel_bridge.spans import Attributes

_CALLERS, _CALLED = ("CLIENT", "PRODUCER"), ("SERVER", "CONSUMER")
# OpenTelemetry's exporters write an event as `"name":{…}`, `{"name": {…}}`, `name: {…}` or `name|{…}|0`.
_EVENT_FORMS = (
    re.compile(r'\{"([^"]+)": ?(\{.*\})\}', re.DOTALL),
    re.compile(r'"?([^"{|:]+)"?[:|] ?(\{.*\})(?:\|0)?', re.DOTALL),
)


class FragmentCounters(CounterGroup):
    """The entries that gave no span of their own."""

    merged: int = 0
    duplicate: int = 0


class _Endpoint(msgspec.Struct, rename="camel", frozen=True):
    service_name: str | None = None
    ipv4: str | None = None
    ipv6: str | None = None
    port: int | None = None

    def agrees_with(self, other: "_Endpoint") -> bool:
        return all(not a or not b or a == b for a, b in zip(_parts(self), _parts(other), strict=True))

    def attributes(self, *keys: str) -> Attributes:
        return {key: part for key, part in zip(keys, _parts(self), strict=True) if part}


_parts = msgspec.structs.astuple
_NO_ENDPOINT = _Endpoint()


class _Annotation(msgspec.Struct, frozen=True, order=True):
    timestamp: int | float = 0
    value: str = ""


class _Span(msgspec.Struct, rename="camel"):
    trace_id: str
    id: str
    parent_id: str | None = None
    name: str | None = None
    kind: Literal["CLIENT", "SERVER", "PRODUCER", "CONSUMER", "INTERNAL", ""] | None = None
    timestamp: int | float | None = None
    duration: int | float | None = None
    shared: bool | None = None
    local_endpoint: _Endpoint | None = None
    remote_endpoint: _Endpoint | None = None
    annotations: list[_Annotation] | None = None
    tags: Attributes | None = None

    @property
    def endpoint(self) -> _Endpoint:
        return self.local_endpoint or _NO_ENDPOINT


# The last two are added by Zipkin's Elasticsearch storage.
_KEYS = {field.encode_name for field in msgspec.structs.fields(_Span)} | {"debug", "timestamp_millis", "_q"}


def recognises(document: dict[str, Any]) -> bool:
    """Many formats have a `traceId` and an `id`. Ours has Zipkin's endpoints, or only Zipkin's keys."""
    if not ("traceId" in document and "id" in document) or is_version_1(document):
        return False
    return "localEndpoint" in document or "remoteEndpoint" in document or document.keys() <= _KEYS


def is_version_1(document: dict[str, Any]) -> bool:
    annotations = document.get("annotations")
    has_endpoints = type(annotations) is list and any(
        type(each) is dict and "endpoint" in each for each in annotations
    )
    return "traceId" in document and ("binaryAnnotations" in document or has_endpoints)


def spool_span(document: dict[str, Any], spool: Spool) -> bytes:
    """Validates the span now, while its file and line are known, and keeps it. Returns its trace's id."""
    try:
        span = shaped(document, _Span)
        trace_id, span_id = id_of(span.trace_id, 16), id_of(span.id, 8)
        if not (any(trace_id) and any(span_id)):
            raise Undecodable("its trace or span id is zero")
        _item(span, span_id, id_of(span.parent_id or "", 8))
    except Undecodable as error:
        raise Undecodable(f"Zipkin span {str(document['id'])[:40]}: {error}") from None
    spool.add(trace_id.hex(), json.dumps(document, sort_keys=True).encode())
    return trace_id


def read_all(spool: Spool, tally: FragmentCounters) -> Iterator[ParsedRequest]:
    def items() -> Iterator[Item]:
        tally.duplicate += spool.count
        for _, fragments in spool.groups():
            spans = list(_trace(fragments))
            tally.duplicate -= len(fragments)
            tally.merged += len(fragments) - len(spans)
            yield from spans

    return building.requests(items())


def _trace(written: list[bytes]) -> Iterator[Item]:
    fragments = defaultdict(list)
    for body in sorted(written):
        fragment = shaped(json.loads(body), _Span)
        fragments[id_of(fragment.id, 8)].append(fragment)
    sides = {span_id: _merged(own) for span_id, own in fragments.items()}
    for span_id, spans in sides.items():
        for rank, span in enumerate(spans):
            # The called side of a shared span is the child of the calling side.
            if span.shared and not spans[0].shared:
                parent_id = span_id
            elif (parent_id := id_of(span.parent_id or "", 8)) == span_id:
                parent_id = NO_SPAN
            elif parent_id in sides:
                parent_id = _own_id(parent_id, _likeliest_parent(span, sides[parent_id]))
            if rank:
                span.tags = (span.tags or {}) | {SHARED_ID: span_id.hex()}
            yield _item(span, _own_id(span_id, rank), parent_id)


def _merged(fragments: list[_Span]) -> list[_Span]:
    """The spans that have one id: the caller first, and then whoever it called."""
    if any(fragment.kind in _CALLERS for fragment in fragments):
        for fragment in fragments:  # Not every tracer sets the flag.
            fragment.shared = fragment.kind in _CALLED or (fragment.shared and fragment.kind not in _CALLERS)
    spans: list[_Span] = []
    for fragment in sorted(fragments, key=lambda each: (not each.kind, not each.duration, *_order(each))):
        if whole := next((span for span in spans if _is_part_of(fragment, span)), None):
            _absorb(whole, fragment)
        else:
            spans.append(fragment)
    return sorted(spans, key=_order)


def _order(span: _Span) -> tuple[bool, bool, float]:
    """A sort key: the calling side first, then by start, with unknown starts last."""
    return bool(span.shared), not span.timestamp, span.timestamp or 0


def _is_part_of(fragment: _Span, span: _Span) -> bool:
    if not fragment.endpoint.agrees_with(span.endpoint) or (fragment.kind and fragment.kind != span.kind):
        return False
    if fragment.shared and not span.shared and span.kind not in _CALLED:
        return False
    if not (fragment.timestamp and fragment.duration and span.timestamp and span.duration):
        return True
    # Under one id, a request may be served twice, or made again once it has ended.
    first, second = sorted([(fragment.timestamp, fragment.duration), (span.timestamp, span.duration)])
    return first[0] == second[0] if span.shared else second[0] < sum(first)


def _absorb(span: _Span, fragment: _Span) -> None:
    if fragment.name and span.name in (None, "", "unknown"):
        span.name = fragment.name
    span.parent_id = span.parent_id or fragment.parent_id
    span.timestamp = span.timestamp or fragment.timestamp
    span.duration = max(span.duration or 0, fragment.duration or 0)
    span.local_endpoint = _joined(span.local_endpoint, fragment.local_endpoint)
    span.remote_endpoint = _joined(span.remote_endpoint, fragment.remote_endpoint)
    span.annotations = sorted({*(span.annotations or ()), *(fragment.annotations or ())})
    span.tags = (fragment.tags or {}) | (span.tags or {})


def _joined(first: _Endpoint | None, second: _Endpoint | None) -> _Endpoint:
    pairs = zip(_parts(first or _NO_ENDPOINT), _parts(second or _NO_ENDPOINT), strict=True)
    return _Endpoint(*(a or b for a, b in pairs))


def _likeliest_parent(child: _Span, sides: list[_Span]) -> int:
    """A child belongs to the side on its own host, and in doubt to the called side."""

    def score(rank: int) -> tuple[bool, bool, bool, float]:
        side = sides[rank]
        same_service = side.endpoint.service_name == child.endpoint.service_name
        start = side.timestamp or 0
        nearness = start if start <= (child.timestamp or 0) else -start
        return same_service, side.endpoint.agrees_with(child.endpoint), bool(side.shared), nearness

    return max(range(len(sides)), key=score)


def _own_id(span_id: bytes, rank: int) -> bytes:
    return bytes.fromhex(own_id(span_id.hex(), rank))


def _item(span: _Span, span_id: bytes, parent_id: bytes) -> Item:
    annotations = span.annotations or []
    start = nanoseconds(span.timestamp or min((each.timestamp for each in annotations), default=0))
    fields = {
        "trace_id": id_of(span.trace_id, 16),
        "span_id": span_id,
        "parent_span_id": parent_id,
        "name": well_formed(span.name or ""),
        "start_time_unix_nano": start,
        "end_time_unix_nano": nanoseconds(span.duration or 0, after=start),
        "events": [_event(annotation) for annotation in annotations],
    }
    if span.kind:
        fields["kind"] = KINDS[span.kind.lower()]
    local = span.endpoint.attributes("service.name", "net.host.ip", "net.host.ipv6", "net.host.port")
    remote = span.remote_endpoint or _NO_ENDPOINT
    tags = remote.attributes("peer.service", "net.peer.ip", "net.peer.ipv6", "net.peer.port")
    tags |= span.tags or {}
    # In Zipkin the tag itself means failure, and its value is the message.
    if "error" in tags and word_of(tags, "error") not in ("true", "false"):
        if tags.setdefault("otel.status_description", tags["error"]) != tags["error"]:
            tags["error.message"] = tags["error"]
        tags["error"] = True
    return tagged_span(building.resource(local), fields, tags | hashed_ids(span.trace_id, span.id))


def _event(annotation: _Annotation) -> Message:
    time_ns = nanoseconds(annotation.timestamp)
    for form in _EVENT_FORMS:
        if match := form.fullmatch(annotation.value):
            with contextlib.suppress(ValueError, RecursionError, Undecodable):
                return building.event(match[1], time_ns, json.loads(match[2]))
    return building.event(annotation.value, time_ns, {})
