"""Places the traces that are due. Each slice of them is one transaction."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec

from collector.storage import pieces
from collector.storage.admission import TRACE_ROW_BYTES
from collector.storage.pieces import Piece
from collector.storage.store import Store, for_each_of
from otel_bridge.assembly.assembler import END_OF_TIME, Assembler, Trace
from otel_bridge.assembly.ledger import Ledger
from otel_bridge.assembly.parcels import Parcel
from otel_bridge.books import Books
from otel_bridge.notices import Notices

# A slice holds up intake for as long as it takes, and its records are in memory all at once.
_SLICE_TRACES = 500
_SLICE_BYTES = 2 << 20
_FORGET_AT_ONCE = 2000
_SELECT = "SELECT id, trace_id, last_arrival, due, waiting_bytes, refused FROM traces"
_SELECT_PIECES = "SELECT trace, id, signal, arrived, body FROM pieces WHERE trace IN (*) ORDER BY trace, id"
_UPDATE = """UPDATE traces SET due = ?, due_by = NULL, forget_at = ?, waiting_spans = ?, waiting_bytes = ?,
             refused = 0 WHERE id = ?"""

_pack = msgspec.msgpack.Encoder().encode
_unpack_ledger = msgspec.msgpack.Decoder(Ledger).decode

# Takes the parcels of a slice, inside the slice's transaction.
Sink = Callable[[sqlite3.Connection, list[Parcel], Books], None]


class _Row(NamedTuple):
    id: int
    trace_id: bytes
    last_arrival: float
    due: float
    waiting_bytes: int
    refused: int


class _Writes:
    def __init__(self) -> None:
        self.parcels: list[Parcel] = []
        self.spent_pieces: list[int] = []
        self.smaller_pieces: list[tuple[bytes, int]] = []
        self.ledgers: list[tuple[int, bytes]] = []
        self.traces: list[tuple[float | None, float | None, int, int, int]] = []


class Placer:
    def __init__(self, store: Store, assembler: Assembler, sink: Sink, notices: Notices) -> None:
        self._store = store
        self._assembler = assembler
        self._sink = sink
        self._notices = notices
        self._slice_bytes = min(_SLICE_BYTES, store.max_disk // 64)

    def next_due(self) -> float | None:
        with self._store.locked() as connection:
            query = "SELECT min(due) FROM traces WHERE due IS NOT NULL"
            due: float | None = connection.execute(query).fetchone()[0]
        return due

    def place_due(self, now: float, *, early: bool = False) -> bool:
        """Whether any trace was looked at. `early` takes the next ones as if due, to make room."""
        query = f"{_SELECT} WHERE due <= ? ORDER BY due"
        return bool(self._place_slice(query, END_OF_TIME if early else now, now))

    def place_all(self) -> Iterator[None]:
        """Places everything, in order of trace id, and yields after each slice."""
        query = f"{_SELECT} WHERE trace_id > ? AND +due IS NOT NULL ORDER BY trace_id"
        after = b""
        while rows := self._place_slice(query, after, END_OF_TIME):
            after = rows[-1].trace_id
            yield

    def forget(self, until: float) -> bool:
        """Forgets some of the closed traces whose time is up by `until`, oldest first."""
        with self._store.locked() as connection:
            query = "SELECT id FROM traces WHERE forget_at <= ? ORDER BY forget_at LIMIT ?"
            at_once = min(_FORGET_AT_ONCE, 20 + self._store.books["bytes.ledger"] // 100_000)
            ids = [row[0] for row in connection.execute(query, (until, at_once))]
        if ids:
            books = Books()
            with self._store.transaction(books) as connection:
                sizes = for_each_of(connection, "SELECT length(body) FROM ledgers WHERE trace IN (*)", ids)
                books["bytes.ledger"] -= sum(size for (size,) in sizes) + TRACE_ROW_BYTES * len(ids)
                for_each_of(connection, "DELETE FROM ledgers WHERE trace IN (*)", ids)
                for_each_of(connection, "DELETE FROM traces WHERE id IN (*)", ids)
        return bool(ids)

    def _place_slice(self, query: str, bound: object, now: float) -> list[_Row]:
        with self._store.locked() as connection:
            cursor = connection.execute(f"{query} LIMIT {_SLICE_TRACES}", (bound,))
            rows = _leading(map(_Row._make, cursor), self._slice_bytes)
            cursor.close()
        if not rows:
            return rows
        books, writes, ids = Books(), _Writes(), [row.id for row in rows]
        with self._store.transaction(books) as connection:
            stored = defaultdict(list)
            for trace, *piece in for_each_of(connection, _SELECT_PIECES, ids):
                stored[trace].append(Piece(*piece))
            ledgers = dict(for_each_of(connection, "SELECT trace, body FROM ledgers WHERE trace IN (*)", ids))
            for row in rows:
                own = stored.pop(row.id, [])
                self._place_guarded(row, own, ledgers.get(row.id, b""), max(now, row.due), writes, books)
            for_each_of(connection, "DELETE FROM pieces WHERE id IN (*)", writes.spent_pieces)
            connection.executemany("UPDATE pieces SET body = ? WHERE id = ?", writes.smaller_pieces)
            connection.executemany("REPLACE INTO ledgers VALUES (?, ?)", writes.ledgers)
            connection.executemany(_UPDATE, writes.traces)
            self._sink(connection, writes.parcels, books)
        books.report_losses(self._notices)
        return rows

    def _place_guarded(
        self, row: _Row, own: list[Piece], ledger: bytes, now: float, writes: _Writes, books: Books
    ) -> None:
        """A fault in one trace costs that trace, counted, and never blocks the rest."""
        before = dict(books)
        try:
            self._place(row, own, ledger, now, writes, books)
        except MemoryError:
            raise
        except Exception:
            self._notices.warn("placing", "could not place trace %s", row.trace_id.hex(), exc_info=True)
            books.clear()
            books.update(before)
            pieces.write_off(own, books)
            writes.spent_pieces += [piece.id for piece in own]
            forget_at = self._assembler.forget_at(Trace(last_arrival=row.last_arrival))
            writes.traces.append((None, forget_at, 0, 0, row.id))

    def _place(
        self, row: _Row, own: list[Piece], stored: bytes, now: float, writes: _Writes, books: Books
    ) -> None:
        ledger = _unpack_ledger(stored) if stored else Ledger()
        ledger.refused += row.refused
        trace = Trace(ledger=ledger, last_arrival=row.last_arrival)
        trace.is_overgrown = row.waiting_bytes > self._store.max_trace_bytes
        pieces.load(own, row.trace_id.hex(), trace, books)
        parcels = self._assembler.advance(trace, now, books)
        # Only the winner of a conflict stays stored, so the ledger must carry the loss to its graph.
        ledger.refused += len(trace.waiting.conflicts)
        packed = _pack(ledger)
        books["bytes.ledger"] += len(packed) - len(stored)

        spans = size = 0
        if trace.waiting:
            left = list(pieces.remains(own, trace.waiting, books))
            for piece, rest in zip(own, left, strict=True):
                spans, size = spans + rest.spans, size + len(rest.body)
                if not rest.body:
                    writes.spent_pieces.append(piece.id)
                elif len(rest.body) < len(piece.body):
                    writes.smaller_pieces.append((rest.body, piece.id))
        else:
            writes.spent_pieces += [piece.id for piece in own]
        writes.parcels += parcels
        writes.ledgers.append((row.id, packed))
        forget_at = self._assembler.forget_at(trace) if trace.due is None else None
        writes.traces.append((trace.due, forget_at, spans, size, row.id))


def _leading(rows: Iterable[_Row], max_bytes: int) -> list[_Row]:
    taken = []
    for row in rows:
        taken.append(row)
        max_bytes -= row.waiting_bytes
        if max_bytes <= 0:
            break
    return taken
