"""The outbox in SQLite."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import lz4.block
import msgspec

from collector.storage.checksums import checksum
from collector.storage.damage import Damaged
from collector.storage.rejected import RejectedRecords
from collector.storage.store import Store
from otel_bridge.assembly.outbox_entries import Closing, OutboxEntry
from otel_bridge.counters import RecordCounters
from otel_bridge.delivery.outbox import (
    EntryInfo,
    Verdict,
    closes_after,
    count_answered,
    count_queued,
    entries_after,
)

# What LZ4 raises for a body that is not one. A zeroed row's is None.
UNPACKING_ERRORS = (lz4.block.LZ4BlockError, ValueError, TypeError)
EMPTY_BODY = lz4.block.compress(b"")
_LONG_RECORD_BYTES = 1000
_INFO = "graph_id, records, size, counts_loss, closing_lost, closing_truncated"


class _Head(NamedTuple):
    """What is read of a row before its body."""

    id: int
    graph_id: str
    records: int
    size: int
    counts_loss: int
    closing_lost: int | None
    closing_truncated: int | None
    weight: int
    # Only of an entry with no records, whose body is never read.
    checksum: int | None


class StoredOutbox:
    def __init__(self, store: Store, rejected: RejectedRecords) -> None:
        self._store = store
        self._rejected = rejected
        # The oldest entries. Delivery looks at each many times, and this reads it once.
        self._infos: dict[int, EntryInfo] = {}

    def packer(self) -> Callable[[OutboxEntry], Any]:
        """Makes of an entry what `add` takes. It can run in any process."""
        store = self._store
        return partial(_row, store.counters.records.waiting_bytes > store.budget.uncompressed_outbox)

    def add(self, rows: Sequence[Any], counters: RecordCounters) -> None:
        """In the transaction that placed them."""
        insert = f"INSERT INTO outbox ({_INFO}, body, checksum, queued_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        now = time.time()
        self._store.run_many(insert, [(*row, now) for row in rows])
        count_queued(counters, sum([row[1] for row in rows]))
        counters.waiting_bytes += sum([len(row[-2]) for row in rows])

    def oldest(self, after: int, limit: int) -> Sequence[EntryInfo]:
        """Nothing, once the store is damaged."""
        store = self._store
        with store.locked():
            if store.damage:
                return []
            known = entries_after(self._infos, after, limit)
            if len(known) < limit:
                # A new row's id is above all others, so none can come between those that are known.
                known += self._read_infos(next(reversed(self._infos), 0), limit - len(known))
            if not self._infos and store.counters.records.waiting:
                store.mark_damaged("records are missing from the outbox")
            return known

    def read(self, batch: Sequence[EntryInfo]) -> bytes:
        store, bodies = self._store, []
        rows = store.run_for(
            "SELECT id, body, checksum FROM outbox WHERE id IN (*)", [info.id for info in batch]
        )
        stored = {row[0]: row[1:] for row in rows}
        try:
            for info in batch:
                body = store.verified("an entry of the outbox", _owner_of(info), *stored[info.id])
                bodies.append(lz4.block.decompress(body))
        except (KeyError, *UNPACKING_ERRORS):
            store.mark_damaged("an entry of the outbox cannot be unpacked")
        lines = b"".join(bodies)
        # For rows with no checksum: LZ4 copies zeroed text without complaint, but JSON has no NUL.
        if len(lines) != sum([info.size for info in batch]) or b"\0" in lines:
            store.mark_damaged("an entry of the outbox is not what was stored")
        return lines

    def acknowledge(self, batch: Sequence[EntryInfo], verdict: Verdict) -> None:
        store = self._store
        dropped = self._rejected.append(verdict.to_keep())
        with store.locked():
            with store.transaction() as counters:
                closes = self._close(batch, verdict, counters.records)
                store.run_for(
                    "DELETE FROM outbox WHERE id IN (*)", [e.id for e in batch if e.id not in closes]
                )
                count_answered(counters.records, batch, verdict.total)
                counters.records.rejected_dropped += dropped
                counters.records.waiting_bytes -= sum([info.weight for info in batch])
            for info in batch:
                if info.id in closes:
                    self._infos[info.id] = closes[info.id]
                else:
                    del self._infos[info.id]

    def oldest_queued_at(self) -> float | None:
        """None too if that row is damaged, so that metrics can still be scraped."""
        with suppress(Damaged):
            for (queued_at,) in self._store.run("SELECT queued_at FROM outbox ORDER BY id LIMIT 1"):
                return float(queued_at) if queued_at else None
        return None

    def _read_infos(self, after: int, limit: int) -> list[EntryInfo]:
        store, infos = self._store, []
        query = f"""SELECT id, {_INFO}, length(body), CASE records WHEN 0 THEN checksum END
                    FROM outbox WHERE id > ? ORDER BY id LIMIT ?"""
        try:
            heads = msgspec.convert(store.run(query, after, limit), list[_Head])
        except msgspec.ValidationError:
            # SQLite reads a zeroed row as one of NULLs.
            store.mark_damaged("a row of the outbox is blank or garbled")
        for head in heads:
            if head.id <= after:
                store.mark_damaged("the rows of the outbox are out of order")
            closing = (
                None
                if head.closing_lost is None
                else Closing(head.closing_lost, bool(head.closing_truncated))
            )
            infos.append(EntryInfo(*head[:4], bool(head.counts_loss), closing, head.weight))
            if not head.records:
                store.verified("an entry of the outbox", _owner_of(infos[-1]), EMPTY_BODY, head.checksum)
        self._infos |= {info.id: info for info in infos}
        return infos

    def _close(
        self, batch: Sequence[EntryInfo], verdict: Verdict, counters: RecordCounters
    ) -> dict[int, EntryInfo]:
        """Turns each entry that ends its graph into the `trace-close`, and returns these."""
        store, graph_ids = self._store, {info.id: info.graph_id for info in batch}
        rejections = Counter[str]()
        if store.run("SELECT 1 FROM rejections LIMIT 1"):
            taken = store.run_for(
                "SELECT * FROM rejections WHERE graph_id IN (*)", list(set(graph_ids.values()))
            )
            rejections.update(dict(taken))
            store.run_for("DELETE FROM rejections WHERE graph_id IN (*)", list(rejections))
        rows = {
            number: _row(True, OutboxEntry(graph_ids[number], body, 1, False))
            for number, body in closes_after(batch, verdict, rejections).items()
        }
        store.run_many("INSERT INTO rejections VALUES (?, ?)", rejections.items())
        update = f"UPDATE outbox SET ({_INFO}, body, checksum) = (?, ?, ?, ?, ?, ?, ?, ?) WHERE id = ?"
        store.run_many(update, [(*row, number) for number, row in rows.items()])
        count_queued(counters, len(rows))
        counters.waiting_bytes += sum([len(row[-2]) for row in rows.values()])
        return {
            number: EntryInfo(number, row[0], 1, row[2], weight=len(row[-2])) for number, row in rows.items()
        }


def owner_of_entry(*columns: Any) -> bytes:
    """From the columns in `_INFO`."""
    return msgspec.msgpack.encode(columns)


def _columns(
    graph_id: str, records: int, size: int, counts_loss: bool, closing: Closing | None
) -> tuple[Any, ...]:
    return (
        graph_id,
        records,
        size,
        int(counts_loss),
        closing and closing.lost,
        closing and int(closing.truncated),
    )


def _owner_of(info: EntryInfo) -> bytes:
    return owner_of_entry(*_columns(info.graph_id, info.records, info.size, info.counts_loss, info.closing))


def _row(is_backed_up: bool, entry: OutboxEntry) -> tuple[Any, ...]:
    """The columns in `_INFO`, the body and its checksum."""
    # Long records are mostly prose, which costs more to compress than to write, until space is short.
    is_worth_it = is_backed_up or len(entry.body) < _LONG_RECORD_BYTES * entry.count
    body = lz4.block.compress(entry.body, "fast", acceleration=2 if is_worth_it else 1 << 16)
    columns = _columns(entry.graph_id, entry.count, len(entry.body), entry.counts_loss, entry.closing)
    return *columns, body, checksum(owner_of_entry(*columns), body)
