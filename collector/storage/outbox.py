"""The outbox in SQLite."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import lz4.block
import msgspec

from collector.storage.damage import Damaged
from collector.storage.rejected import RejectedRecords
from collector.storage.store import Store
from otel_bridge.assembly.outbox_entries import Closing, OutboxEntry
from otel_bridge.counters import RecordCounters
from otel_bridge.delivery.outbox import EntryInfo, Verdict, count_answered, count_queued, trace_close

# What LZ4 raises for a body that is not one. A zeroed row's is None.
UNPACKING_ERRORS = (lz4.block.LZ4BlockError, ValueError, TypeError)
_LONG_RECORD_BYTES = 1000
_SELECT_ANSWERED = """SELECT id, graph_id, counts_loss, closing_lost, closing_truncated, length(body)
                      FROM outbox WHERE id IN (*)"""
_BECOME_CLOSE = """UPDATE outbox SET records = 1, size = ?, body = ?, counts_loss = 0, closing_lost = NULL,
                   closing_truncated = NULL WHERE id = ?"""
_COUNT_REJECTIONS = """INSERT INTO rejections VALUES (?, ?)
                       ON CONFLICT (graph_id) DO UPDATE SET records = records + excluded.records"""


class _Answered(NamedTuple):
    id: int
    graph_id: str
    counts_loss: bool
    closing_lost: int | None
    closing_truncated: bool | None
    stored_bytes: int


class StoredOutbox:
    def __init__(self, store: Store, rejected: RejectedRecords) -> None:
        self._store = store
        self._rejected = rejected

    def add(self, entries: Sequence[OutboxEntry], counters: RecordCounters) -> None:
        """In the transaction that placed them."""
        store, now = self._store, time.time()
        is_backed_up = store.counters.records.waiting_bytes > store.budget.uncompressed_outbox
        rows = [
            (
                entry.graph_id,
                entry.count,
                len(entry.body),
                now,
                entry.counts_loss,
                entry.closing and entry.closing.lost,
                entry.closing and entry.closing.truncated,
                _packed(entry, is_backed_up),
            )
            for entry in entries
        ]
        store.run_many("INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        count_queued(counters, sum([entry.count for entry in entries]))
        counters.waiting_bytes += sum([len(row[-1]) for row in rows])

    def oldest(self, after: int, limit: int) -> Sequence[EntryInfo]:
        """Nothing, once the store is damaged."""
        store = self._store
        if store.damage:
            return []
        query = "SELECT id, graph_id, records, size FROM outbox WHERE id > ? ORDER BY id LIMIT ?"
        with store.locked():
            rows = store.run(query, after, limit)
            if not (rows or after) and store.counters.records.waiting:
                store.mark_damaged("records are missing from the outbox")
        try:
            entries = msgspec.convert(rows, list[EntryInfo])
        except msgspec.ValidationError:
            # SQLite reads a zeroed row as one of NULLs.
            store.mark_damaged("a row of the outbox is blank or garbled")
        if any(info.id <= after for info in entries):
            store.mark_damaged("the rows of the outbox are out of order")
        return entries

    def read(self, batch: Sequence[EntryInfo]) -> bytes:
        ids = [info.id for info in batch]
        bodies = dict(self._store.run_for("SELECT id, body FROM outbox WHERE id IN (*)", ids))
        try:
            lines = b"".join([lz4.block.decompress(bodies[entry_id]) for entry_id in ids])
        except (KeyError, *UNPACKING_ERRORS):
            self._store.mark_damaged("an entry of the outbox cannot be unpacked")
        # LZ4 copies zeroed text without complaint, but JSON has no NUL.
        if len(lines) != sum([info.size for info in batch]) or b"\0" in lines:
            self._store.mark_damaged("an entry of the outbox is not what was stored")
        return lines

    def acknowledge(self, batch: Sequence[EntryInfo], verdict: Verdict) -> None:
        store = self._store
        dropped = self._rejected.append(verdict.to_keep())
        with store.transaction() as counters:
            rows = list(map(_Answered._make, store.run_for(_SELECT_ANSWERED, [info.id for info in batch])))
            losses = verdict.by_entry()
            at_fault = [
                (row.graph_id, losses[row.id]) for row in rows if row.counts_loss and row.id in losses
            ]
            store.run_many(_COUNT_REJECTIONS, at_fault)
            self._queue_closes([row for row in rows if row.closing_lost is not None], counters.records)
            finished = [row.id for row in rows if row.closing_lost is None]
            store.run_for("DELETE FROM outbox WHERE id IN (*)", finished)
            count_answered(counters.records, batch, verdict.total)
            counters.records.rejected_dropped += dropped
            counters.records.waiting_bytes -= sum([row.stored_bytes for row in rows])

    def oldest_queued_at(self) -> float | None:
        """None too if that row is damaged, so that metrics can still be scraped."""
        with suppress(Damaged):
            for (queued_at,) in self._store.run("SELECT queued_at FROM outbox ORDER BY id LIMIT 1"):
                return float(queued_at) if queued_at else None
        return None

    def _queue_closes(self, rows: list[_Answered], counters: RecordCounters) -> None:
        rejections, closes = self._take_rejections([row.graph_id for row in rows]), []
        for row in rows:
            closing = Closing(row.closing_lost or 0, bool(row.closing_truncated))
            body = trace_close(row.graph_id, closing, rejections.get(row.graph_id, 0))
            packed = lz4.block.compress(body)
            closes.append((len(body), packed, row.id))
            counters.waiting_bytes += len(packed)
        self._store.run_many(_BECOME_CLOSE, closes)
        count_queued(counters, len(closes))

    def _take_rejections(self, graph_ids: list[str]) -> dict[str, int]:
        if not self._store.run("SELECT 1 FROM rejections LIMIT 1"):
            return {}
        found = dict(self._store.run_for("SELECT * FROM rejections WHERE graph_id IN (*)", graph_ids))
        self._store.run_for("DELETE FROM rejections WHERE graph_id IN (*)", list(found))
        return found


def _packed(entry: OutboxEntry, is_backed_up: bool) -> bytes:
    # Long records are mostly prose, which costs more to compress than to write, until space is short.
    is_worth_it = is_backed_up or len(entry.body) < _LONG_RECORD_BYTES * entry.count
    packed: bytes = lz4.block.compress(entry.body, "fast", acceleration=2 if is_worth_it else 1 << 16)
    return packed
