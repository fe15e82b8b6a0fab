"""The tables that let an arrival in a large trace read and write only what concerns it."""

from collections.abc import Collection

import msgspec

from collector.storage.store import Store, StoreCounters
from collector.storage.traces import SpanChunk


class LargeTraceChanges(msgspec.Struct):
    # Indexed chunks that were read. Those that still wait are among the trace's new chunks.
    read_chunks: list[SpanChunk] = []
    # Span ids that nothing awaits any more; None for all of the trace's.
    arrived_ids: set[str] | None = set()
    # By chunk id: the span ids that must be placed before something in that chunk can be.
    awaited: dict[int, set[str]] = {}
    # By key: the body before and after. An empty body is no row.
    ledger_rows: dict[str, tuple[bytes, bytes]] = {}


class LargeTraces:
    def __init__(self, store: Store) -> None:
        self._store = store

    def indexed_chunks(self, trace: int) -> list[SpanChunk]:
        rows = self._store.run("SELECT * FROM chunks WHERE trace = ? AND is_indexed = 1 ORDER BY id", trace)
        return [SpanChunk(*row) for row in rows]

    def chunks_awaiting(self, trace: int, span_ids: Collection[str]) -> list[SpanChunk]:
        query = f"SELECT chunk FROM awaited WHERE trace = {trace:d} AND span_id IN (*)"
        ids = sorted({chunk for (chunk,) in self._store.run_for(query, list(span_ids))})
        # A chunk's id is used again once it is deleted.
        found = (SpanChunk(*row) for row in self._store.run_for("SELECT * FROM chunks WHERE id IN (*)", ids))
        return [chunk for chunk in found if chunk.trace == trace and chunk.is_indexed]

    def ledger_row(self, trace: int, key: str) -> bytes:
        rows = self._store.run("SELECT body FROM ledger_rows WHERE trace = ? AND key = ?", trace, key)
        return rows[0][0] if rows else b""

    def write(self, trace: int, changes: LargeTraceChanges, counters: StoreCounters) -> None:
        """In the transaction that placed the trace."""
        store = self._store
        if changes.arrived_ids is None:
            store.run("DELETE FROM awaited WHERE trace = ?", trace)
        else:
            arrived = list(changes.arrived_ids)
            store.run_for(f"DELETE FROM awaited WHERE trace = {trace:d} AND span_id IN (*)", arrived)
        awaited = [(trace, span_id, chunk) for chunk, ids in changes.awaited.items() for span_id in ids]
        store.run_many("REPLACE INTO awaited VALUES (?, ?, ?)", awaited)
        store.run_for(
            "UPDATE chunks SET is_indexed = 1 WHERE id IN (*) AND NOT is_indexed", [*changes.awaited]
        )

        rows = sorted(changes.ledger_rows.items())
        store.run_many(
            "REPLACE INTO ledger_rows VALUES (?, ?, ?)", [(trace, k, new) for k, (_, new) in rows if new]
        )
        gone = [(trace, key) for key, (_, new) in rows if not new]
        store.run_many("DELETE FROM ledger_rows WHERE trace = ? AND key = ?", gone)
        for key, (old, new) in rows:
            counters.ledger_bytes += len(new) - len(old) + len(key) * (bool(new) - bool(old))
