"""What the importers share: ids, times, and the OTLP request that carries their spans."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from hashlib import sha256
from itertools import groupby, islice
from typing import Any, NamedTuple, TypeVar

import msgspec

from collector.otlp.json_reading import pairs_of
from collector.otlp.requests import TRACES, ParsedRequest, Signal, Undecodable, split
from otel_bridge.records.canonical import well_formed
from otel_bridge.spans import KIND_NAMES, Attributes

Shape = TypeVar("Shape")
# A protobuf message, as the keyword arguments that make it.
Message = dict[str, Any]

KINDS = {name: number for number, name in KIND_NAMES.items()}
_ITEMS_A_REQUEST = 1000
_HEX_ID = re.compile(r"(?:0x)?0*+([0-9a-fA-F]*)")
_RFC_3339 = re.compile(r"(.{19})(?:\.(\d{1,9}))?(Z|[-+]\d\d:?\d\d)")


class Item(NamedTuple):
    """A span or log record, and the resource and scope that it is from."""

    resource: Message
    scope: Message
    message: Message


def shaped(value: Any, shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(value, shape, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Undecodable(str(error)) from None


def id_of(written: str, size: int) -> bytes:
    """An id that is not hex, as in an anonymised export, is hashed, which keeps the parent links."""
    return _from_hex(written, size) or sha256(well_formed(written).encode()).digest()[:size]


def hashed_ids(trace_id: str, span_id: str) -> Attributes:
    """Attributes that keep such ids as they were written."""
    ids = {"otel_bridge.written_trace_id": (trace_id, 16), "otel_bridge.written_span_id": (span_id, 8)}
    return {key: written for key, (written, size) in ids.items() if not _from_hex(written, size)}


def _from_hex(written: str, size: int) -> bytes | None:
    """Stores strip leading zeros, and a 64-bit trace id is the low half of a 128-bit one."""
    match = _HEX_ID.fullmatch(written)
    return bytes.fromhex(match[1].zfill(2 * size)) if match and len(match[1]) <= 2 * size else None


def nanoseconds(time: float, after: int = 0, unit_ns: int = 1000) -> int:
    if 1 << 63 <= time < 1 << 64:  # Go writes a negative number as unsigned.
        time -= 1 << 64
    if not abs(time) * unit_ns + after < 1 << 64:
        raise Undecodable(f"{time} is not a time in {'micro' if unit_ns == 1000 else 'nano'}seconds")
    whole = int(time)
    return max(0, after + whole * unit_ns + round((time - whole) * unit_ns))


def rfc3339(written: str | None) -> int:
    """In nanoseconds, which `datetime` does not keep. Go's zero time, in the year 1, gives 0."""
    if not written:
        return 0
    with contextlib.suppress(ValueError):
        if match := _RFC_3339.fullmatch(written):
            seconds = int(datetime.fromisoformat(match[1] + match[3]).timestamp())
            if (time := seconds * 10**9 + int((match[2] or "").ljust(9, "0"))) < 1 << 63:
                return max(0, time)
    raise Undecodable(f"{written[:40]} is not an RFC 3339 time")


def resource(attributes: Attributes, schema_url: str = "") -> Message:
    return {"resource": {"attributes": pairs_of(attributes)}, "schema_url": well_formed(schema_url)}


def event(name: str, time_ns: int, attributes: Attributes) -> Message:
    return {"name": well_formed(name), "time_unix_nano": time_ns, "attributes": pairs_of(attributes)}


def requests(items: Iterable[Item], signal: Signal = TRACES) -> Iterator[ParsedRequest]:
    resources, scopes, members = signal.nesting
    remaining = iter(items)
    while some := list(islice(remaining, _ITEMS_A_REQUEST)):
        runs = [
            origin | {scopes: [{"scope": scope, members: [item.message for item in run]}]}
            for (origin, scope), run in groupby(some, lambda item: (item.resource, item.scope))
        ]
        yield split(signal, signal.request(**{resources: runs}).SerializeToString())
