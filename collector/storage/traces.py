"""The tables of traces, their waiting spans and log records, and their ledgers."""

import json
from collections.abc import Collection, Iterable, Sequence

import msgspec

from collector.storage.checksums import checksum
from collector.storage.store import Store

# About what a trace's row and index entries take, beside its ledger.
TRACE_ROW_BYTES = 120
_SLICE_TRACES = 500
_FORGET_AT_ONCE = 2000


class TraceRow(msgspec.Struct, gc=False):
    """A row of `traces`, in the order of its columns."""

    id: int
    trace_id: bytes
    last_arrival: float = 0.0
    due: float | None = None
    due_by: float | None = None
    forget_at: float | None = None
    waiting_spans: int = 0
    waiting_bytes: int = 0
    refused: int = 0
    recovery_salt: str = ""


class SpanChunk(msgspec.Struct, gc=False):
    """The spans, or log records, that one request had of one trace. A row of `chunks`."""

    id: int
    trace: int
    signal: int
    arrived: float
    body: bytes


class StoredTrace(msgspec.Struct, gc=False):
    row: TraceRow
    chunks: list[SpanChunk]
    # Empty until the trace is first placed.
    ledger: bytes = b""


class TraceChanges(msgspec.Struct, gc=False):
    """What placing makes of a `StoredTrace`."""

    row: TraceRow
    ledger: bytes
    # Chunks of which nothing waits any more, and those of which less does.
    finished: list[int]
    shrunk: list[SpanChunk]


_values = msgspec.structs.astuple
_NOT_AMONG = "id NOT IN (SELECT value FROM json_each(?))"


def owner_of_chunk(trace_id: bytes, signal: int) -> bytes:
    return b"%b %r" % (trace_id, signal)


class Traces:
    """Methods that write belong in a transaction."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def find(self, trace_ids: Sequence[bytes]) -> dict[bytes, TraceRow]:
        rows = self._store.run_for("SELECT * FROM traces WHERE trace_id IN (*)", trace_ids)
        return {row[1]: TraceRow(*row) for row in rows}

    def rows(self, ids: Sequence[int]) -> dict[int, TraceRow]:
        return {
            row[0]: TraceRow(*row) for row in self._store.run_for("SELECT * FROM traces WHERE id IN (*)", ids)
        }

    def last_id(self) -> int:
        return self._store.run("SELECT max(id) FROM traces")[0][0] or 0

    def save(self, rows: Iterable[TraceRow]) -> None:
        self._store.run_many("REPLACE INTO traces VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", map(_values, rows))

    def add_chunks(self, chunks: Iterable[tuple[TraceRow, SpanChunk]]) -> None:
        self._store.run_many(
            "INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?, 0, ?)",
            [(row.id, c.signal, c.arrived, c.body, _checksum(row, c)) for row, c in chunks],
        )

    def next_due(self, but: Collection[int] = ()) -> float | None:
        query = f"SELECT due FROM traces WHERE due IS NOT NULL AND {_NOT_AMONG} ORDER BY due LIMIT 1"
        return next((due for (due,) in self._store.run(query, json.dumps(list(but)))), None)

    def due_at(self, time: float, but: Collection[int]) -> list[TraceRow]:
        """A slice of the traces that are due, earliest first."""
        return self._slice(f"due <= ? AND {_NOT_AMONG} ORDER BY due", time, json.dumps(list(but)))

    def unfinished_after(self, trace_id: bytes) -> list[TraceRow]:
        """A slice of the traces that will be due at some time, in order of id."""
        return self._slice("trace_id > ? AND +due IS NOT NULL ORDER BY trace_id", trace_id)

    def _slice(self, condition: str, *parameters: object) -> list[TraceRow]:
        """A slice's records are in memory all at once, and requests wait while they are stored."""
        query = f"SELECT * FROM traces WHERE {condition} LIMIT {_SLICE_TRACES}"
        rows: list[TraceRow] = []
        bytes_left = self._store.budget.placing_slice
        for row in self._store.run(query, *parameters):
            rows.append(TraceRow(*row))
            bytes_left -= rows[-1].waiting_bytes
            if bytes_left <= 0:
                break
        return rows

    def load(self, rows: Sequence[TraceRow]) -> list[StoredTrace]:
        """Without the chunks that are indexed."""
        traces = {row.id: StoredTrace(row, []) for row in rows}
        query = "SELECT trace, body, checksum FROM ledgers WHERE trace IN (*)"
        for trace, *stored in self._store.run_for(query, list(traces)):
            traces[trace].ledger = self._store.verified("a ledger", traces[trace].row.trace_id, *stored)
        for chunk in self.chunks("trace IN (*) AND is_indexed = 0", list(traces)):
            traces[chunk.trace].chunks.append(chunk)
        return list(traces.values())

    def chunks(self, condition: str, keys: Sequence[int]) -> list[SpanChunk]:
        """In the order in which they came."""
        query = f"""SELECT chunks.id, trace, signal, arrived, body, checksum, trace_id
                    FROM chunks JOIN traces ON traces.id = trace WHERE {condition}"""
        verified = self._store.verified
        return [
            SpanChunk(
                number, trace, signal, arrived, verified("a chunk", owner_of_chunk(owner, signal), body, crc)
            )
            for number, trace, signal, arrived, body, crc, owner in sorted(self._store.run_for(query, keys))
        ]

    def replace(self, changes: Sequence[TraceChanges]) -> None:
        store = self._store
        store.run_for(
            "DELETE FROM chunks WHERE id IN (*)", [chunk for each in changes for chunk in each.finished]
        )
        store.run_many(
            "UPDATE chunks SET body = ?, checksum = ? WHERE id = ?",
            [(chunk.body, _checksum(each.row, chunk), chunk.id) for each in changes for chunk in each.shrunk],
        )
        store.run_many(
            """UPDATE traces SET due = ?4, due_by = ?5, forget_at = ?6, waiting_spans = ?7,
               waiting_bytes = ?8, refused = ?9 WHERE id = ?1""",
            [_values(each.row)[:9] for each in changes],
        )
        store.run_many(
            "REPLACE INTO ledgers VALUES (?, ?, ?)",
            [
                (each.row.id, each.ledger, checksum(each.row.trace_id, each.ledger))
                for each in changes
                if each.ledger
            ],
        )

    def forget(self, until: float) -> bool:
        """Deletes some of the finished traces whose time is up by `until`, oldest first; False if none is."""
        store = self._store
        at_once = min(_FORGET_AT_ONCE, 20 + store.counters.ledger_bytes // 100_000)
        query = "SELECT id FROM traces WHERE forget_at <= ? ORDER BY forget_at LIMIT ?"
        ids = [row[0] for row in store.run(query, until, at_once)]
        if ids:
            with store.transaction() as counters:
                sizes = store.run_for("SELECT length(body) FROM ledgers WHERE trace IN (*)", ids)
                query = "SELECT length(key) + length(body) FROM ledger_rows WHERE trace IN (*)"
                sizes += store.run_for(query, ids)
                counters.ledger_bytes -= sum(size for (size,) in sizes) + TRACE_ROW_BYTES * len(ids)
                store.run_for("DELETE FROM ledgers WHERE trace IN (*)", ids)
                store.run_for("DELETE FROM ledger_rows WHERE trace IN (*)", ids)
                store.run_for("DELETE FROM awaited WHERE trace IN (*)", ids)
                store.run_for("DELETE FROM traces WHERE id IN (*)", ids)
        return bool(ids)


def _checksum(row: TraceRow, chunk: SpanChunk) -> int:
    return checksum(owner_of_chunk(row.trace_id, chunk.signal), chunk.body)
