"""The tables that let an arrival in a large trace read and write only what concerns it."""

from collections.abc import Callable, Collection

import msgspec

from collector.storage.checksums import checksum
from collector.storage.store import Store
from collector.storage.traces import SpanChunk, Traces


class LargeTraceChanges(msgspec.Struct):
    # Span ids that nothing awaits any more; None for all of the trace's.
    arrived_ids: set[str] | None = set()
    # By chunk id: the span ids that must be placed before something in that chunk can be.
    awaited: dict[int, set[str]] = {}
    # By key. An empty body is no row.
    ledger_rows: dict[str, bytes] = {}


class LargeTraces:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._traces = Traces(store)
        # Whether another tenant has spans of a trace.
        self.is_shared: Callable[[bytes], bool] = lambda trace_id: False

    def indexed_chunks(self, trace: int) -> list[SpanChunk]:
        return self._traces.chunks("trace IN (*) AND is_indexed = 1", [trace])

    def chunks_awaiting(self, trace: int, span_ids: Collection[str]) -> list[SpanChunk]:
        query = f"SELECT chunk FROM awaited WHERE trace = {trace:d} AND span_id IN (*)"
        ids = sorted({chunk for (chunk,) in self._store.run_for(query, list(span_ids))})
        # A chunk's id is used again once it is deleted.
        return self._traces.chunks(f"chunks.id IN (*) AND +trace = {trace:d} AND is_indexed", ids)

    def ledger_rows(self, trace: int, keys: Collection[str]) -> dict[str, bytes]:
        query = f"SELECT key, body, checksum FROM ledger_rows WHERE trace = {trace:d} AND key IN (*)"
        rows = self._store.run_for(query, list(keys))
        return {key: self._store.verified("a ledger", key.encode(), *stored) for key, *stored in rows}

    def write(self, trace: int, changes: LargeTraceChanges) -> None:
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
        kept = [(trace, key, body, checksum(key.encode(), body)) for key, body in rows if body]
        store.run_many("REPLACE INTO ledger_rows VALUES (?, ?, ?, ?)", kept)
        gone = [(trace, key) for key, body in rows if not body]
        store.run_many("DELETE FROM ledger_rows WHERE trace = ? AND key = ?", gone)
