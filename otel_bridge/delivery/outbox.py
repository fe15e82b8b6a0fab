"""What delivery needs of an outbox, and the one that lives in memory."""

import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

from otel_bridge.assembly.parcels import Closing, Parcel
from otel_bridge.books import Books
from otel_bridge.records.kinds import TraceClose, as_lines

_BYTES_PER_PARCEL = 300


class Label(NamedTuple):
    """What is known of a parcel without reading it."""

    id: int
    graph_id: str
    records: int
    size: int


class Rejected(NamedTuple):
    parcel_id: int
    record: bytes
    code: str
    message: str


class Outbox(Protocol):
    def labels(self, after: int, limit: int) -> Sequence[Label]:
        """The oldest parcels whose id is above `after`."""

    def read(self, labels: Sequence[Label]) -> bytes:
        """The parcels' records, one a line."""

    def settle(self, labels: Sequence[Label], rejected: Sequence[Rejected]) -> None:
        """Removes answered parcels. One that closes its graph keeps its id and becomes the `trace-close`."""


def trace_close(graph_id: str, closing: Closing, rejected: int) -> bytes:
    return as_lines([TraceClose(graph_id, closing.lost + rejected, closing.truncated)])


def book_queued(books: Books, records: int) -> None:
    books["records.queued"] += records
    books["records.waiting"] += records


def book_answered(books: Books, labels: Sequence[Label], rejected: int) -> None:
    answered = sum(label.records for label in labels)
    books["records.waiting"] -= answered
    books["records.delivered"] += answered - rejected
    books["records.rejected"] += rejected


class MemoryOutbox:
    def __init__(self) -> None:
        self.books = Books()
        self.weight = 0
        self.last_id = 0
        self._lock = threading.Lock()
        self._parcels: dict[int, Parcel] = {}
        self._rejections: Counter[str] = Counter()

    def add(self, parcels: Iterable[Parcel]) -> None:
        with self._lock:
            for parcel in parcels:
                self.last_id += 1
                self._keep(self.last_id, parcel)

    def holds_any(self, ids: range) -> bool:
        with self._lock:
            return any(parcel_id in ids for parcel_id in reversed(self._parcels))

    def labels(self, after: int, limit: int) -> Sequence[Label]:
        with self._lock:
            later = ((key, parcel) for key, parcel in self._parcels.items() if key > after)
            return [Label(key, p.graph_id, p.count, len(p.body)) for key, p in islice(later, limit)]

    def read(self, labels: Sequence[Label]) -> bytes:
        return b"".join([self._parcels[label.id].body for label in labels])

    def settle(self, labels: Sequence[Label], rejected: Sequence[Rejected]) -> None:
        with self._lock:
            book_answered(self.books, labels, len(rejected))
            at_fault = (self._parcels[rejection.parcel_id] for rejection in rejected)
            self._rejections.update(parcel.graph_id for parcel in at_fault if parcel.counts_loss)
            for label in labels:
                parcel = self._parcels[label.id]
                self.weight -= len(parcel.body) + _BYTES_PER_PARCEL
                if parcel.closing:
                    body = trace_close(
                        parcel.graph_id, parcel.closing, self._rejections.pop(parcel.graph_id, 0)
                    )
                    self._keep(label.id, Parcel(parcel.graph_id, body, 1, False))
                else:
                    del self._parcels[label.id]

    def _keep(self, parcel_id: int, parcel: Parcel) -> None:
        self._parcels[parcel_id] = parcel
        self.weight += len(parcel.body) + _BYTES_PER_PARCEL
        book_queued(self.books, parcel.count)
