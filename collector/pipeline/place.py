"""Places one stored trace: chunks, a ledger and a time in; records and a new ledger out. It writes nothing.

An ordinary trace is given whole. So that an arrival's cost does not grow with its trace, a large one is
looked up in parts: its waiting chunks by the span ids that they wait for, and its ledger by key.
"""

import time
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, Protocol

import msgspec

from collector.pipeline.chunks import DecodedChunks
from collector.storage.large_traces import LargeTraceChanges
from collector.storage.ledgers import LedgerRows, pack_ledger, unpack_ledger
from collector.storage.store import StoreCounters
from collector.storage.traces import SpanChunk, StoredTrace, TraceChanges, TraceRow
from otel_bridge.assembly.assembler import Assembler, Trace
from otel_bridge.assembly.closing import graph_of_loss
from otel_bridge.statistics.sums import Sums

# A trace is large when its ledger, or what is left waiting, has this many bytes.
LARGE_BYTES = 64 << 10
# Each lookup finds at least one more level of the tree. After this many, reading all is cheaper.
_MAX_LOOKUPS = 16


class Lookup(Protocol):
    def indexed_chunks(self, trace: int) -> list[SpanChunk]: ...

    def chunks_awaiting(self, trace: int, span_ids: Collection[str]) -> list[SpanChunk]: ...

    def ledger_rows(self, trace: int, keys: Collection[str]) -> dict[str, bytes]: ...

    @property
    def is_shared(self) -> Callable[[bytes], bool]: ...


class Placed(msgspec.Struct, gc=False):
    changes: TraceChanges
    # `OutboxEntry`s, or what the outbox's packer has made of them.
    entries: list[Any]
    large: LargeTraceChanges | None = None
    # Spans, since its last placing.
    lost: int = 0


def place(
    stored: StoredTrace,
    now: float,
    assembler: Assembler,
    largest_trace: int,
    lookup: Lookup,
    counters: StoreCounters,
    statistics: Sums | None = None,
) -> Placed:
    """Leaves `stored` as it is, and adds to `counters` what became of its spans and log records."""
    row, kept = stored.row, unpack_ledger(stored.ledger)
    ledger, large, rows = kept.ledger, LargeTraceChanges(), None
    lost_before = counters.spans.lost.total() - row.refused
    ledger.refused += row.refused
    ledger.recovery_salt = ledger.recovery_salt or row.recovery_salt
    kept.is_split |= bool(stored.chunks) and len(stored.ledger) > LARGE_BYTES
    if kept.is_split:
        rows = LedgerRows(ledger, partial(lookup.ledger_rows, row.id))
    is_large = kept.is_split or kept.indexed_deadline is not None

    trace = Trace(
        ledger=ledger, last_arrival=row.last_arrival, is_too_large=row.waiting_bytes > largest_trace
    )
    trace.is_shared = lambda: lookup.is_shared(row.trace_id)
    decoded = DecodedChunks(trace, row.trace_id.hex(), counters, rows.read_ahead if rows else None)
    decoded.add(stored.chunks)
    unread_spans = unread_bytes = 0
    if kept.indexed_deadline:
        is_time_up = trace.is_too_large or now >= kept.indexed_deadline.at(row.last_arrival)
        large.arrived_ids = _add_indexed_chunks(decoded, trace, row.id, lookup, everything=is_time_up)
        unread_spans, unread_bytes = row.waiting_spans - decoded.spans, row.waiting_bytes - decoded.bytes
        trace.is_all_read, trace.has_unread_spans = not unread_bytes, unread_spans > 0

    entries = assembler.advance(trace, now, counters, statistics=statistics)
    if row.refused and not (trace.waiting.spans or unread_spans):
        entries += graph_of_loss(ledger, row.trace_id.hex(), row.refused, time.time_ns() // 10**6, counters)
    # Only the winner of a conflict stays stored, so the ledger must carry the loss to its graph.
    ledger.refused += len(trace.waiting.conflicts)

    left = decoded.remainder()
    deadline = None if trace.is_all_read else kept.indexed_deadline
    if left.awaited and (is_large := is_large or left.bytes > LARGE_BYTES):
        large.awaited, deadline = left.awaited, assembler.deadline(trace).earliest(deadline)
    kept.indexed_deadline = deadline
    dues = [
        due for due in (trace.due, deadline.at(row.last_arrival) if deadline else None) if due is not None
    ]
    after = TraceRow(row.id, row.trace_id, row.last_arrival, min(dues, default=None))
    after.forget_at = None if dues else assembler.forget_at(trace)
    after.waiting_spans, after.waiting_bytes = unread_spans + left.spans, unread_bytes + left.bytes

    if rows:
        large.ledger_rows, growth = rows.close()
        counters.ledger_bytes += growth
    body = pack_ledger(kept)
    counters.ledger_bytes += len(body) - len(stored.ledger)
    changes = TraceChanges(after, body, left.finished, left.shrunk)
    return Placed(changes, entries, large if is_large else None, counters.spans.lost.total() - lost_before)


def _add_indexed_chunks(
    decoded: DecodedChunks, trace: Trace, number: int, lookup: Lookup, *, everything: bool
) -> set[str] | None:
    """Reads those that the new spans let be placed. Returns the ids asked for; None if it read all."""
    asked: set[str] = set()
    for _ in range(0 if everything else _MAX_LOOKUPS):
        if not (span_ids := trace.waiting.placeable_ids(trace.ledger) - asked):
            return asked
        asked |= span_ids
        decoded.add(lookup.chunks_awaiting(number, span_ids))
    decoded.add(lookup.indexed_chunks(number))
    return None
