"""Checks messages, and gathers those of one partition in the form in which they are staged."""

from typing import NamedTuple

import msgspec

from collector.otlp.requests import SIGNALS, Group, ParsedRequest, TooLarge, Undecodable, split
from collector.pipeline.admission import stored_size

FAULTS = ("undecodable", "too_large")
# The whole of a faulty message stays in Kafka, at its offset.
_KEPT_BYTES = 64 << 10


class Partition(NamedTuple):
    topic: str
    number: int


class Message(NamedTuple):
    offset: int
    # When it was written, in seconds since the epoch.
    time: float
    key: bytes
    value: bytes


class Fault(msgspec.Struct, array_like=True):
    offset: int
    kind: str
    reason: str
    size: int
    beginning: bytes


class Batch(msgspec.Struct, array_like=True):
    """Stored field by field, so it may gain fields only at its end."""

    topic: str
    number: int
    signal: int
    first: int
    # The offset after the last message.
    end: int = 0
    messages: int = 0
    unkeyed: int = 0
    faults: list[Fault] = []
    size: int = 0
    received: int = 0
    unaddressed: int = 0
    by_trace: dict[bytes, list[Group]] = {}
    # The time of the first message.
    written: float = 0.0
    # Each message's offset, with each trace in it.
    offsets: list[tuple[int, bytes]] = []

    @property
    def partition(self) -> Partition:
        return Partition(self.topic, self.number)

    def request(self) -> ParsedRequest:
        return ParsedRequest(SIGNALS[self.signal], self.size, self.by_trace, self.received, self.unaddressed)

    def add(self, message: Message, max_request: int, max_stored: int) -> int:
        """Returns about how many bytes it adds to the store."""
        self.end = message.offset + 1
        self.messages += 1
        try:
            if len(message.value) > max_request:
                raise TooLarge(f"it is larger than max-request, {max_request:,} bytes")
            request = split(SIGNALS[self.signal], message.value)
            if (size := stored_size(request)) > max_stored:
                raise TooLarge(f"it takes more than 1/16 of max-disk, {max_stored:,} bytes")
        except Undecodable as error:
            kind = "too_large" if isinstance(error, TooLarge) else "undecodable"
            beginning = message.value[: min(_KEPT_BYTES, max_stored // 8)]
            self.faults.append(Fault(message.offset, kind, str(error), len(message.value), beginning))
            return len(beginning) + len(str(error))
        self.size += request.size
        self.received += request.received
        self.unaddressed += request.unaddressed
        is_keyed = True
        for trace_id, groups in request.by_trace.items():
            self.by_trace.setdefault(trace_id, []).extend(groups)
            self.offsets.append((message.offset, trace_id))
            is_keyed &= message.key in (trace_id.hex().encode(), trace_id)
        self.unkeyed += not is_keyed
        return size
