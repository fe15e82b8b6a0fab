"""What delivery needs of an outbox, and the one that lives in memory."""

import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

import msgspec

from otel_bridge.assembly.outbox_entries import Closing, OutboxEntry
from otel_bridge.counters import RecordCounters

_BYTES_PER_ENTRY = 300


class EntryInfo(msgspec.Struct, gc=False):
    """What is known of an entry without reading it."""

    id: int
    graph_id: str
    records: int
    size: int
    counts_loss: bool = False
    closing: Closing | None = None
    # What it takes where it is kept.
    weight: int = 0


class Rejected(NamedTuple):
    entry_id: int
    record: bytes
    code: str
    message: str


class Unnamed(NamedTuple):
    """Rejections that the backend counted, among records that it did not tell apart."""

    records: int
    # An entry of their graph; None if they may belong to several.
    entry_id: int | None
    candidates: Sequence[Rejected]


class Verdict(NamedTuple):
    """What the backend rejected of a batch."""

    named: Sequence[Rejected] = ()
    unnamed: Sequence[Unnamed] = ()

    @property
    def total(self) -> int:
        return len(self.named) + sum(each.records for each in self.unnamed)

    def by_entry(self) -> Counter[int]:
        """The loss whose graph is known."""
        counts = Counter(each.entry_id for each in self.named)
        for each in self.unnamed:
            if each.entry_id is not None:
                counts[each.entry_id] += each.records
        return counts

    def to_keep(self) -> list[Rejected]:
        """Every record that the backend may lack."""
        return [*self.named, *(record for each in self.unnamed for record in each.candidates)]


class Outbox(Protocol):
    def oldest(self, after: int, limit: int) -> Sequence[EntryInfo]:
        """The oldest entries whose id is above `after`."""

    def read(self, batch: Sequence[EntryInfo]) -> bytes:
        """The entries' records, one a line."""

    def acknowledge(self, batch: Sequence[EntryInfo], verdict: Verdict) -> None:
        """Removes answered entries. One that closes its graph keeps its id and becomes the `trace-close`."""


def closes_after(batch: Sequence[EntryInfo], verdict: Verdict, rejections: Counter[str]) -> dict[int, bytes]:
    """By entry, the `trace-close` of each graph that the batch ends. It counts what the backend rejected.

    `rejections` has those so far, by graph, and is brought up to date.
    """
    losses, closes = verdict.by_entry(), {}
    for info in batch:
        if info.counts_loss and info.id in losses:
            rejections[info.graph_id] += losses[info.id]
        if info.closing:
            closes[info.id] = info.closing.record(info.graph_id, rejections.pop(info.graph_id, 0))
    return closes


def entries_after(infos: dict[int, EntryInfo], after: int, limit: int) -> list[EntryInfo]:
    return list(islice((info for info in infos.values() if info.id > after), limit))


def count_queued(counters: RecordCounters, records: int) -> None:
    counters.queued += records
    counters.waiting += records


def count_answered(counters: RecordCounters, batch: Sequence[EntryInfo], rejected: int) -> None:
    answered = sum(info.records for info in batch)
    counters.waiting -= answered
    counters.delivered += answered - rejected
    counters.rejected += rejected


class MemoryOutbox:
    def __init__(self) -> None:
        self.counters = RecordCounters()
        self.weight = 0
        self.last_id = 0
        self._lock = threading.Lock()
        self._infos: dict[int, EntryInfo] = {}
        self._bodies: dict[int, bytes] = {}
        self._rejections: Counter[str] = Counter()

    def add(self, entries: Iterable[OutboxEntry]) -> None:
        with self._lock:
            for entry in entries:
                self.last_id += 1
                self._keep(self.last_id, entry)

    def holds_any(self, ids: range) -> bool:
        with self._lock:
            return any(entry_id in ids for entry_id in reversed(self._infos))

    def oldest(self, after: int, limit: int) -> Sequence[EntryInfo]:
        with self._lock:
            return entries_after(self._infos, after, limit)

    def read(self, batch: Sequence[EntryInfo]) -> bytes:
        return b"".join([self._bodies[info.id] for info in batch])

    def acknowledge(self, batch: Sequence[EntryInfo], verdict: Verdict) -> None:
        with self._lock:
            count_answered(self.counters, batch, verdict.total)
            closes = closes_after(batch, verdict, self._rejections)
            for info in batch:
                self.weight -= info.weight
                if info.id in closes:
                    self._keep(info.id, OutboxEntry(info.graph_id, closes[info.id], 1, False))
                else:
                    del self._infos[info.id], self._bodies[info.id]

    def _keep(self, entry_id: int, entry: OutboxEntry) -> None:
        size = len(entry.body)
        info = EntryInfo(entry_id, entry.graph_id, entry.count, size, entry.counts_loss, entry.closing)
        info.weight = size + _BYTES_PER_ENTRY
        self._infos[entry_id], self._bodies[entry_id] = info, entry.body
        self.weight += info.weight
        count_queued(self.counters, entry.count)
