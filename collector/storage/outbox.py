"""The outbox in SQLite."""

import sqlite3
import time
from collections import Counter
from collections.abc import Sequence

import lz4.block

from collector.storage.rejected import RejectedFile
from collector.storage.store import Store, for_each_of
from otel_bridge.assembly.parcels import Closing, Parcel
from otel_bridge.books import Books
from otel_bridge.delivery.outbox import Label, Rejected, book_answered, book_queued, trace_close

_LONG_RECORD_BYTES = 1000
_SELECT_ANSWERED = """SELECT id, graph_id, counts_loss, closing_lost, closing_truncated, length(body)
                      FROM outbox WHERE id IN (*)"""
_BECOME_CLOSE = """UPDATE outbox SET records = 1, size = ?, body = ?, counts_loss = 0, closing_lost = NULL,
                   closing_truncated = NULL WHERE id = ?"""
_COUNT_REJECTIONS = """INSERT INTO rejections VALUES (?, ?)
                       ON CONFLICT (graph_id) DO UPDATE SET records = records + excluded.records"""


class StoredOutbox:
    def __init__(self, store: Store, rejected_file: RejectedFile | None) -> None:
        self._store = store
        self._rejected_file = rejected_file

    def add(self, connection: sqlite3.Connection, parcels: list[Parcel], books: Books) -> None:
        now, is_backed_up = time.time(), self._store.books["bytes.outbox"] > self._store.max_disk // 32
        rows = [
            (
                parcel.graph_id,
                parcel.count,
                len(parcel.body),
                now,
                parcel.counts_loss,
                parcel.closing and parcel.closing.lost,
                parcel.closing and parcel.closing.truncated,
                _packed(parcel, is_backed_up),
            )
            for parcel in parcels
        ]
        connection.executemany("INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        book_queued(books, sum([parcel.count for parcel in parcels]))
        books["bytes.outbox"] += sum([len(row[-1]) for row in rows])

    def labels(self, after: int, limit: int) -> Sequence[Label]:
        query = "SELECT id, graph_id, records, size FROM outbox WHERE id > ? ORDER BY id LIMIT ?"
        with self._store.locked() as connection:
            return list(map(Label._make, connection.execute(query, (after, limit))))

    def read(self, labels: Sequence[Label]) -> bytes:
        ids = [label.id for label in labels]
        with self._store.locked() as connection:
            bodies = dict(for_each_of(connection, "SELECT id, body FROM outbox WHERE id IN (*)", ids))
        return b"".join([lz4.block.decompress(bodies[parcel_id]) for parcel_id in ids])

    def settle(self, labels: Sequence[Label], rejected: Sequence[Rejected]) -> None:
        if rejected and self._rejected_file:
            self._rejected_file.append(rejected)
        books = Books()
        book_answered(books, labels, len(rejected))
        with self._store.transaction(books) as connection:
            rows = for_each_of(connection, _SELECT_ANSWERED, [label.id for label in labels])
            open_graphs = {row[0]: row[1] for row in rows if row[2]}
            at_fault = Counter(open_graphs[r.parcel_id] for r in rejected if r.parcel_id in open_graphs)
            connection.executemany(_COUNT_REJECTIONS, at_fault.items())
            closing = [row for row in rows if row[3] is not None]
            rejections = _take_rejections(connection, [row[1] for row in closing])
            closes = []
            for parcel_id, graph_id, _, lost, truncated, _ in closing:
                body = trace_close(graph_id, Closing(lost, bool(truncated)), rejections.get(graph_id, 0))
                closes.append((len(body), lz4.block.compress(body), parcel_id))
            connection.executemany(_BECOME_CLOSE, closes)
            spent = [row[0] for row in rows if row[3] is None]
            for_each_of(connection, "DELETE FROM outbox WHERE id IN (*)", spent)
            book_queued(books, len(closes))
            books["bytes.outbox"] += sum([len(close[1]) for close in closes]) - sum([row[5] for row in rows])

    def oldest_queued_at(self) -> float | None:
        with self._store.locked() as connection:
            row = connection.execute("SELECT queued_at FROM outbox ORDER BY id LIMIT 1").fetchone()
        return None if row is None else float(row[0])


def _packed(parcel: Parcel, is_backed_up: bool) -> bytes:
    # Long records are mostly prose, which costs more to compress than to write, until room matters.
    is_worth_it = is_backed_up or len(parcel.body) < _LONG_RECORD_BYTES * parcel.count
    packed: bytes = lz4.block.compress(parcel.body, "fast", acceleration=2 if is_worth_it else 1 << 16)
    return packed


def _take_rejections(connection: sqlite3.Connection, graph_ids: list[str]) -> dict[str, int]:
    if not connection.execute("SELECT 1 FROM rejections LIMIT 1").fetchone():
        return {}
    found = dict(for_each_of(connection, "SELECT * FROM rejections WHERE graph_id IN (*)", graph_ids))
    for_each_of(connection, "DELETE FROM rejections WHERE graph_id IN (*)", list(found))
    return found
