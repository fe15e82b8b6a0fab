"""What delivery needs of an outbox, and the one that lives in memory."""

import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

from otel_bridge.assembly.outbox_entries import Closing, OutboxEntry
from otel_bridge.counters import RecordCounters
from otel_bridge.records.kinds import TraceClose, as_line

_BYTES_PER_ENTRY = 300


class EntryInfo(NamedTuple):
    """What is known of an entry without reading it."""

    id: int
    graph_id: str
    records: int
    size: int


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


def trace_close(graph_id: str, closing: Closing, rejected: int) -> bytes:
    return as_line(TraceClose(graph_id, closing.lost + rejected, closing.truncated))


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
        self._entries: dict[int, OutboxEntry] = {}
        self._rejections: Counter[str] = Counter()

    def add(self, entries: Iterable[OutboxEntry]) -> None:
        with self._lock:
            for entry in entries:
                self.last_id += 1
                self._keep(self.last_id, entry)

    def holds_any(self, ids: range) -> bool:
        with self._lock:
            return any(entry_id in ids for entry_id in reversed(self._entries))

    def oldest(self, after: int, limit: int) -> Sequence[EntryInfo]:
        with self._lock:
            later = ((key, entry) for key, entry in self._entries.items() if key > after)
            return [EntryInfo(key, e.graph_id, e.count, len(e.body)) for key, e in islice(later, limit)]

    def read(self, batch: Sequence[EntryInfo]) -> bytes:
        return b"".join([self._entries[info.id].body for info in batch])

    def acknowledge(self, batch: Sequence[EntryInfo], verdict: Verdict) -> None:
        with self._lock:
            count_answered(self.counters, batch, verdict.total)
            for entry_id, number in verdict.by_entry().items():
                if (entry := self._entries[entry_id]).counts_loss:
                    self._rejections[entry.graph_id] += number
            for info in batch:
                entry = self._entries[info.id]
                self.weight -= len(entry.body) + _BYTES_PER_ENTRY
                if entry.closing:
                    body = trace_close(entry.graph_id, entry.closing, self._rejections.pop(entry.graph_id, 0))
                    self._keep(info.id, OutboxEntry(entry.graph_id, body, 1, False))
                else:
                    del self._entries[info.id]

    def _keep(self, entry_id: int, entry: OutboxEntry) -> None:
        self._entries[entry_id] = entry
        self.weight += len(entry.body) + _BYTES_PER_ENTRY
        count_queued(self.counters, entry.count)
