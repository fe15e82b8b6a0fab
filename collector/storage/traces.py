"""The tables of traces, their waiting spans and log records, and their ledgers."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec

from collector.storage.store import Store, StoreCounters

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


class SpanChunk(msgspec.Struct, gc=False):
    """The spans, or log records, that one request had of one trace. A row of `chunks`."""

    id: int | None
    trace: int
    signal: int
    arrived: float
    body: bytes
    # It is listed in `awaited`, and read only when needed.
    is_indexed: bool = False


class StoredTrace(msgspec.Struct, gc=False):
    row: TraceRow
    chunks: list[SpanChunk]
    # Empty until the trace is first placed.
    ledger: bytes = b""


_values = msgspec.structs.astuple


class Traces:
    """Methods that take counters belong in a transaction."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def find(self, trace_ids: Sequence[bytes]) -> dict[bytes, TraceRow]:
        rows = self._store.run_for("SELECT * FROM traces WHERE trace_id IN (*)", trace_ids)
        return {row[1]: TraceRow(*row) for row in rows}

    def last_id(self) -> int:
        return self._store.run("SELECT max(id) FROM traces")[0][0] or 0

    def add(self, rows: Iterable[TraceRow], chunks: Iterable[SpanChunk]) -> None:
        self._store.run_many("INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?)", map(_values, chunks))
        self._store.run_many("REPLACE INTO traces VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", map(_values, rows))

    def next_due(self) -> float | None:
        due: float | None = self._store.run("SELECT min(due) FROM traces WHERE due IS NOT NULL")[0][0]
        return due

    def due_at(self, time: float) -> list[TraceRow]:
        """A slice of the traces that are due, earliest first."""
        return self._slice("due <= ? ORDER BY due", time)

    def unfinished_after(self, trace_id: bytes) -> list[TraceRow]:
        """A slice of the traces that will be due at some time, in order of id."""
        return self._slice("trace_id > ? AND +due IS NOT NULL ORDER BY trace_id", trace_id)

    def _slice(self, condition: str, bound: object) -> list[TraceRow]:
        """Requests wait while a slice is placed, and its records are in memory all at once."""
        query = f"SELECT * FROM traces WHERE {condition} LIMIT {_SLICE_TRACES}"
        rows: list[TraceRow] = []
        bytes_left = self._store.budget.placing_slice
        for row in self._store.run(query, bound):
            rows.append(TraceRow(*row))
            bytes_left -= rows[-1].waiting_bytes
            if bytes_left <= 0:
                break
        return rows

    def load(self, rows: Sequence[TraceRow]) -> list[StoredTrace]:
        ids = [row.id for row in rows]
        ledgers = self.ledgers(ids)
        traces = {row.id: StoredTrace(row, [], ledgers.get(row.id, b"")) for row in rows}
        query = "SELECT * FROM chunks WHERE trace IN (*) AND is_indexed = 0 ORDER BY trace, id"
        for chunk in self._store.run_for(query, ids):
            traces[chunk[1]].chunks.append(SpanChunk(*chunk))
        return list(traces.values())

    def replace(
        self, before: Sequence[StoredTrace], after: Sequence[StoredTrace], counters: StoreCounters
    ) -> None:
        """`after` has the same traces once placed, each with the chunks that still wait."""
        sizes = {chunk.id: len(chunk.body) for trace in before for chunk in trace.chunks}
        kept = [chunk for trace in after for chunk in trace.chunks]
        shrunk = [(chunk.body, chunk.id) for chunk in kept if len(chunk.body) < sizes.pop(chunk.id)]
        self._store.run_for("DELETE FROM chunks WHERE id IN (*)", list(sizes))
        self._store.run_many("UPDATE chunks SET body = ? WHERE id = ?", shrunk)
        self._store.run_many(
            """UPDATE traces SET due = ?4, due_by = ?5, forget_at = ?6, waiting_spans = ?7,
               waiting_bytes = ?8, refused = ?9 WHERE id = ?1""",
            [_values(trace.row) for trace in after],
        )
        old, new = ({trace.row.id: trace.ledger for trace in traces} for traces in (before, after))
        self.replace_ledgers(old, new, counters)

    def ledgers(self, ids: Sequence[int]) -> dict[int, bytes]:
        return dict(self._store.run_for("SELECT trace, body FROM ledgers WHERE trace IN (*)", ids))

    def replace_ledgers(
        self, old: Mapping[int, bytes], new: Mapping[int, bytes], counters: StoreCounters
    ) -> None:
        self._store.run_many("REPLACE INTO ledgers VALUES (?, ?)", new.items())
        counters.ledger_bytes += sum(map(len, new.values())) - sum(map(len, old.values()))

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
