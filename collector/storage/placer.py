"""Places the traces that are due. Each slice of them is one transaction."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import msgspec

from collector.otlp.decoding import logs_of, spans_of
from collector.otlp.intake import SIGNALS, TRACES, Group, Signal
from collector.storage.admission import MAX_TRACE_BYTES, TRACE_ROW_BYTES
from collector.storage.store import Store, for_each_of
from otel_bridge.assembly.assembler import Assembler, Trace
from otel_bridge.assembly.ledger import Ledger
from otel_bridge.assembly.parcels import Parcel
from otel_bridge.books import Books
from otel_bridge.notices import Notices
from otel_bridge.spans import LogRecord, Span

# A slice holds up intake for as long as it takes, and its records are in memory all at once.
_SLICE_TRACES = 500
_SLICE_BYTES = 2 << 20
_FORGET_AT_ONCE = 2000
_COLUMNS = "id, trace_id, last_arrival, due, waiting_bytes, refused"

_pack = msgspec.msgpack.Encoder().encode
_unpack_groups = msgspec.msgpack.Decoder(list[Group]).decode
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


class _Piece(NamedTuple):
    id: int
    signal: Signal
    arrived: float
    body: bytes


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

    def next_due(self) -> float | None:
        with self._store.locked() as connection:
            due: float | None = connection.execute("SELECT min(due) FROM traces WHERE due IS NOT NULL").fetchone()[0]
        return due

    def place_due(self, now: float, *, early: bool = False) -> bool:
        """Whether any trace was looked at. `early` takes the next traces as if they were due, to make room."""
        query = f"SELECT {_COLUMNS} FROM traces WHERE due <= ? ORDER BY due"
        return bool(self._place_slice(query, float("inf") if early else now, now))

    def place_all(self) -> Iterable[None]:
        """Places everything, in order of trace id, and yields after each slice."""
        query = f"SELECT {_COLUMNS} FROM traces WHERE trace_id > ? AND +due IS NOT NULL ORDER BY trace_id"
        after = b""
        while rows := self._place_slice(query, after, float("inf")):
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
            rows = _slice_of(map(_Row._make, connection.execute(f"{query} LIMIT {_SLICE_TRACES}", (bound,))))
        if not rows:
            return rows
        books, writes, ids = Books(), _Writes(), [row.id for row in rows]
        with self._store.transaction(books) as connection:
            pieces = defaultdict(list)
            select = "SELECT trace, id, signal, arrived, body FROM pieces WHERE trace IN (*) ORDER BY trace, id"
            for trace, piece_id, signal, arrived, body in for_each_of(connection, select, ids):
                pieces[trace].append(_Piece(piece_id, SIGNALS[signal], arrived, body))
            ledgers = dict(for_each_of(connection, "SELECT trace, body FROM ledgers WHERE trace IN (*)", ids))
            for row in rows:
                self._place_guarded(row, pieces.pop(row.id, []), ledgers.get(row.id), max(now, row.due), writes, books)
            self._write(connection, writes, books)
        books.report_losses(self._notices)
        return rows

    def _place_guarded(
        self, row: _Row, pieces: list[_Piece], stored: bytes | None, now: float, writes: _Writes, books: Books
    ) -> None:
        """A fault in one trace costs that trace, counted, and never blocks the rest."""
        own_books = Books()
        try:
            self._place(row, pieces, stored, now, writes, own_books)
        except (MemoryError, sqlite3.Error):
            raise
        except Exception:
            self._notices.warn("placing", "could not place trace %s", row.trace_id.hex(), exc_info=True)
            own_books.clear()
            for piece in pieces:
                number = sum(len(group.items) for group in _unpack_groups(piece.body))
                own_books.lose(piece.signal.subject, "untranslatable", number)
                _book_removal(own_books, piece.signal, number, len(piece.body))
                writes.spent_pieces.append(piece.id)
            writes.traces.append((None, self._assembler.forget_at(Trace(last_arrival=row.last_arrival)), 0, 0, row.id))
        for key, change in own_books.items():
            books[key] += change

    def _place(
        self, row: _Row, pieces: list[_Piece], stored: bytes | None, now: float, writes: _Writes, books: Books
    ) -> None:
        ledger = _unpack_ledger(stored) if stored else Ledger()
        ledger.refused += row.refused
        trace = Trace(ledger=ledger, last_arrival=row.last_arrival, is_overgrown=row.waiting_bytes > MAX_TRACE_BYTES)
        trace_id, waiting = row.trace_id.hex(), trace.waiting
        decoded: list[Sequence[Span | LogRecord]] = []
        for piece in pieces:
            groups = _unpack_groups(piece.body)
            if piece.signal is TRACES:
                spans = [span for group in groups for span in spans_of(group, trace_id, piece.arrived)]
                waiting.add_spans(spans, ledger, books)
                decoded.append(spans)
            else:
                logs = logs_of(groups, trace_id, piece.arrived)
                waiting.add_logs(logs, ledger, books)
                decoded.append(logs)
        parcels = self._assembler.advance(trace, now, books)
