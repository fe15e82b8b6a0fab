"""Places one stored trace: chunks, a ledger and a time in; records and a new ledger out. It writes nothing.

An ordinary trace is given whole. So that an arrival's cost does not grow with its trace, a large one is
looked up in parts: its waiting chunks by the span ids that they wait for, and its ledger by key.
"""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple, Protocol

import msgspec

from collector.otlp.requests import SIGNALS, unpack_groups
from collector.pipeline import split_ledger
from collector.pipeline.chunks import DecodedChunks, Size
from collector.storage.large_traces import LargeTraceChanges
from collector.storage.traces import SpanChunk, StoredTrace, TraceRow
from otel_bridge.assembly.assembler import Assembler, Trace
from otel_bridge.assembly.ledger import Ledger
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.counters import Counters, Reason

# A trace is large when its ledger, or what is left waiting, has this many bytes.
LARGE_BYTES = 64 << 10
# Each lookup finds at least one more level of the tree. After this many, reading all is cheaper.
_MAX_LOOKUPS = 16

pack_ledger = msgspec.msgpack.Encoder().encode
_decode_ledger = msgspec.msgpack.Decoder(Ledger).decode


class Lookup(Protocol):
    def indexed_chunks(self, trace: int) -> list[SpanChunk]: ...

    def chunks_awaiting(self, trace: int, span_ids: Collection[str]) -> list[SpanChunk]: ...

    def ledger_row(self, trace: int, key: str) -> bytes: ...


class Placed(NamedTuple):
    # The trace as it is to be stored now: its new ledger, and those of the chunks read that still wait.
    trace: StoredTrace
    entries: list[OutboxEntry]
    large: LargeTraceChanges | None = None


def unpack_ledger(stored: bytes) -> Ledger:
    return _decode_ledger(stored) if stored else Ledger()


def place(
    stored: StoredTrace,
    now: float,
    assembler: Assembler,
    counters: Counters,
    largest_trace: int,
    lookup: Lookup | None = None,
) -> Placed:
    """Leaves `stored` as it is, and adds to `counters` what became of its spans and log records."""
    row, ledger = stored.row, unpack_ledger(stored.ledger)
    ledger.refused += row.refused
    trace = Trace(
        ledger=ledger, last_arrival=row.last_arrival, is_too_large=row.waiting_bytes > largest_trace
    )
    large = None
    if lookup and (ledger.is_split or (stored.chunks and len(stored.ledger) > LARGE_BYTES)):
        large = LargeTraceChanges()
        split_ledger.open_rows(ledger, partial(lookup.ledger_row, row.id))
    decoded = DecodedChunks(trace, row.trace_id.hex(), counters)
    decoded.add(stored.chunks)
    unread = Size()
    if lookup and ledger.indexed_deadline:
        large = large or LargeTraceChanges()
        _add_indexed_chunks(decoded, trace, row, now, lookup, large)
        unread = Size(row.waiting_spans - decoded.read.spans, row.waiting_bytes - decoded.read.bytes)
        trace.has_unread_spans = unread.spans > 0
        if not unread.bytes:
            ledger.indexed_deadline = None

    entries = assembler.advance(trace, now, counters)
    # Only the winner of a conflict stays stored, so the ledger must carry the loss to its graph.
    ledger.refused += len(trace.waiting.conflicts)

    unplaced = list(decoded.unplaced()) if trace.waiting else []
    if unplaced and lookup and (large or decoded.kept.bytes > LARGE_BYTES):
        large = large or LargeTraceChanges()
        large.awaited = {chunk.id or 0: span_ids for chunk, span_ids in unplaced}
        ledger.indexed_deadline = assembler.deadline(trace).earliest(ledger.indexed_deadline)
    if ledger.indexed_deadline:
        due = ledger.indexed_deadline.at(row.last_arrival)
        trace.due = due if trace.due is None else min(due, trace.due)
    if large and ledger.is_split:
        large.ledger_rows = split_ledger.close_rows(ledger)
    after = _next_row(row, trace, assembler)
    after.waiting_spans, after.waiting_bytes = (
        unread.spans + decoded.kept.spans,
        unread.bytes + decoded.kept.bytes,
    )
    return Placed(StoredTrace(after, [chunk for chunk, _ in unplaced], pack_ledger(ledger)), entries, large)


def discard(stored: StoredTrace, assembler: Assembler, counters: Counters, lookup: Lookup) -> Placed:
    """For a trace that `place` fails on: counts all that waits as lost, and keeps the ledger."""
    indexed = lookup.indexed_chunks(stored.row.id)
    for chunk in (*stored.chunks, *indexed):
        number = sum(len(group.items) for group in unpack_groups(chunk.body))
        items = SIGNALS[chunk.signal].counters(counters)
        items.leave_out(Reason.UNTRANSLATABLE, number)
        items.waiting -= number
        items.waiting_bytes -= len(chunk.body)
    row = _next_row(stored.row, Trace(last_arrival=stored.row.last_arrival), assembler)
    return Placed(StoredTrace(row, [], stored.ledger), [], LargeTraceChanges(indexed, None))


def _add_indexed_chunks(
    decoded: DecodedChunks, trace: Trace, row: TraceRow, now: float, lookup: Lookup, large: LargeTraceChanges
) -> None:
    """Reads those that the new spans let be placed; or all, once their wait is over."""

    def add(chunks: list[SpanChunk]) -> None:
        read = {chunk.id for chunk in large.read_chunks}
        decoded.add(new := [chunk for chunk in chunks if chunk.id not in read])
        large.read_chunks += new

    deadline = trace.ledger.indexed_deadline
    if deadline and now < deadline.at(row.last_arrival) and not trace.is_too_large:
        asked = large.arrived_ids = set[str]()
        for _ in range(_MAX_LOOKUPS):
            if not (span_ids := trace.waiting.placeable_ids(trace.ledger) - asked):
                return
            asked |= span_ids
            add(lookup.chunks_awaiting(row.id, span_ids))
    large.arrived_ids = None
    add(lookup.indexed_chunks(row.id))


def _next_row(row: TraceRow, trace: Trace, assembler: Assembler) -> TraceRow:
    forget_at = assembler.forget_at(trace) if trace.due is None else None
    return TraceRow(row.id, row.trace_id, row.last_arrival, trace.due, None, forget_at)
