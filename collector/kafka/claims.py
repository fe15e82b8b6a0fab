"""The record, kept as a partition's commit metadata, of which store took which offsets.

A store claims a partition before it takes anything from it, and repeats the earlier claims in each
commit. So one that never heard how its commit ended can look it up, even after the partition moved.
"""

import enum
import re
from typing import NamedTuple

_MARK = "otel-bridge/1"
# At most 1,200 bytes. A broker takes 4,096 by default.
MAX_CLAIMS = 32


class Claim(NamedTuple):
    """`owner` took the offsets from `start` up to the next claim, or up to the committed offset."""

    owner: str
    start: int


class Ownership(enum.Enum):
    OURS = enum.auto()
    ANOTHERS = enum.auto()
    UNCOMMITTED = enum.auto()
    UNKNOWN = enum.auto()


class Position(NamedTuple):
    """What is committed for a partition. The offset is negative if nothing is."""

    offset: int
    claims: tuple[Claim, ...] = ()

    @classmethod
    def read(cls, offset: int, metadata: str | None) -> "Position":
        if not re.fullmatch(rf"{_MARK}( \w+@\d+)+", metadata or "", re.ASCII):
            return cls(offset)
        found = re.findall(r"(\w+)@(\d+)", metadata or "")
        return cls(offset, tuple(Claim(owner, int(start)) for owner, start in found))

    @property
    def metadata(self) -> str:
        return " ".join([_MARK, *(f"{owner}@{start}" for owner, start in self.claims)])

    def claimed(self, owner: str, first: int) -> "Position":
        """What must be committed before `owner` stages the messages from `first` on."""
        if first < self.offset:
            # The partition was truncated, so the old claims refer to other messages.
            return Position(first, (Claim(owner, first),))
        if self.claims and self.claims[-1].owner == owner:
            return self
        return Position(first, (*self.claims, Claim(owner, first))[-MAX_CLAIMS:])

    def verdict(self, claim: Claim, end: int) -> Ownership:
        """Whose the messages are that were staged under `claim`, and end before offset `end`."""
        if claim not in self.claims:
            return Ownership.UNKNOWN
        later = self.claims[::-1][: self.claims[::-1].index(claim)]
        if (later[-1].start if later else self.offset) >= end:
            return Ownership.OURS
        return Ownership.ANOTHERS if later else Ownership.UNCOMMITTED
