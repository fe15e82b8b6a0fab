"""A partition's mark: the offsets that a store took and has not delivered, and their form in Kafka."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

_FORMAT = "otel-bridge-marks/1"
# As long as the claims can be. A broker takes 4,096 bytes by default.
MAX_METADATA_BYTES = 1200


class Committed(NamedTuple):
    offset: int
    metadata: str


class Mark(NamedTuple):
    """Stored field by field."""

    # Each is a first offset, and the offset after the last. They are in order, and do not touch.
    ranges: tuple[tuple[int, int], ...] = ()
    # When the oldest of the messages was written, in seconds since the epoch.
    since: float = math.inf

    @classmethod
    def of(cls, ranges: Iterable[tuple[int, int]], since: float) -> "Mark":
        merged: list[tuple[int, int]] = []
        for first, end in sorted(ranges):
            if merged and first <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            elif first < end:
                merged.append((first, end))
        return cls(tuple(merged), since) if merged else cls()

    @property
    def messages(self) -> int:
        return sum(end - first for first, end in self.ranges)

    def union(self, other: "Mark") -> "Mark":
        return Mark.of(self.ranges + other.ranges, min(self.since, other.since))

    def within(self, low: int, high: int = 1 << 63) -> "Mark":
        return Mark.of([(max(first, low), min(end, high)) for first, end in self.ranges], self.since)

    def next_from(self, offset: int) -> int | None:
        """The first of its offsets that is not below `offset`."""
        index = bisect_right(self.ranges, offset, key=lambda each: each[1])
        return max(offset, self.ranges[index][0]) if index < len(self.ranges) else None

    def committed(self, owner: str, position: int) -> Committed:
        """Its first offset, or `position` if it has none, and the lengths of its ranges and gaps in turn.

        Where these do not fit, the narrowest gaps are closed, and more is read again than need be.
        """
        if not self.ranges:
            return Committed(max(0, position), f"{_FORMAT} {owner}")
        first, *inner, end = chain.from_iterable(self.ranges)
        gaps = sorted(zip(inner[::2], inner[1::2], strict=True), key=lambda gap: gap[0] - gap[1])
        while True:
            edges = first, *chain.from_iterable(sorted(gaps)), end
            lengths = " ".join(str(after - before) for before, after in pairwise(edges))
            metadata = f"{_FORMAT} {owner} {int(self.since)} {lengths}"
            if len(metadata) <= MAX_METADATA_BYTES:
                return Committed(first, metadata)
            del gaps[len(gaps) * 7 // 8 :]


def read_mark(committed: Committed) -> tuple[str, Mark] | None:
    """The store that wrote it, and the mark. None if no store did."""
    if not re.fullmatch(rf"{_FORMAT} \w+( \d+ \d+)*", committed.metadata, re.ASCII):
        return None
    _, owner, *numbers = committed.metadata.split()
    if not numbers:
        return owner, Mark()
    since, *lengths = map(int, numbers)
    edges = list(accumulate(lengths, initial=committed.offset))
    return owner, Mark.of(zip(edges[::2], edges[1::2], strict=True), since)
