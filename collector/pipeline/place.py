"""Places one stored trace. No I/O: chunks, a ledger and a time in; records and a new ledger out."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from collector.otlp.decoding import logs_of, spans_of
from collector.otlp.requests import SIGNALS, TRACES, Group, pack_groups, unpack_groups
from collector.storage.traces import SpanChunk, StoredTrace, TraceRow
from otel_bridge.assembly.assembler import Assembler, Trace
from otel_bridge.assembly.ledger import Ledger
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.assembly.waiting import Waiting
from otel_bridge.counters import Counters, Reason
from otel_bridge.spans import ENDED

pack_ledger = msgspec.msgpack.Encoder().encode
_decode_ledger = msgspec.msgpack.Decoder(Ledger).decode


class Placed(NamedTuple):
    # The trace as it is to be stored now: its new ledger, and the chunks that still wait.
    trace: StoredTrace
    entries: list[OutboxEntry]


def unpack_ledger(stored: bytes) -> Ledger:
    return _decode_ledger(stored) if stored else Ledger()


def place(
    stored: StoredTrace, now: float, assembler: Assembler, counters: Counters, largest_trace: int
) -> Placed:
    """Leaves `stored` as it is, and adds to `counters` what became of its spans and log records."""
    row = stored.row
    trace = Trace(ledger=unpack_ledger(stored.ledger), last_arrival=row.last_arrival)
    trace.ledger.refused += row.refused
    trace.is_too_large = row.waiting_bytes > largest_trace
    _decode_into(trace, stored.chunks, row.trace_id.hex(), counters)
    entries = assembler.advance(trace, now, counters)
    # Only the winner of a conflict stays stored, so the ledger must carry the loss to its graph.
    trace.ledger.refused += len(trace.waiting.conflicts)

    after = StoredTrace(_next_row(row, trace, assembler), [], pack_ledger(trace.ledger))
    if trace.waiting:
        _keep_unplaced(stored.chunks, trace.waiting, after, counters)
    return Placed(after, entries)


def discard(stored: StoredTrace, assembler: Assembler, counters: Counters) -> Placed:
    """For a trace that `place` fails on: counts all that waits as lost, and keeps the ledger."""
    for chunk in stored.chunks:
        number = sum(len(group.items) for group in unpack_groups(chunk.body))
        SIGNALS[chunk.signal].counters(counters).leave_out(Reason.UNTRANSLATABLE, number)
        _count_waiting(counters, chunk.signal, -number, -len(chunk.body))
    row = _next_row(stored.row, Trace(last_arrival=stored.row.last_arrival), assembler)
    return Placed(StoredTrace(row, [], stored.ledger), [])


def _next_row(row: TraceRow, trace: Trace, assembler: Assembler) -> TraceRow:
    forget_at = assembler.forget_at(trace) if trace.due is None else None
    return TraceRow(row.id, row.trace_id, row.last_arrival, trace.due, None, forget_at)


def _decode_into(trace: Trace, chunks: Sequence[SpanChunk], trace_id: str, counters: Counters) -> None:
    """Numbers the items in order, so that `_keep_unplaced` can find their bytes again."""
    index = 0
    for chunk in chunks:
        groups = unpack_groups(chunk.body)
        if chunk.signal == TRACES.number:
            spans = spans_of(groups, trace_id, chunk.arrived, index)
            trace.waiting.add_spans(spans, trace.ledger, counters)
            number = len(spans)
        else:
            logs = logs_of(groups, trace_id, chunk.arrived, index)
            trace.waiting.add_logs(logs, trace.ledger, counters)
            number = len(logs)
        index += number
        _count_waiting(counters, chunk.signal, -number, -len(chunk.body))


def _keep_unplaced(
    chunks: Sequence[SpanChunk], waiting: Waiting, after: StoredTrace, counters: Counters
) -> None:
    """Rewrites each chunk with only its unplaced items, and counts those as waiting again."""
    logs = {log.index for records in waiting.logs.values() for log in records.values()}
    unplaced = logs | {span.index for span in waiting.spans.values()}
    # Logfire's start notices and log spans are counted as filtered each time that they are decoded.
    counters.spans.leave_out(Reason.START_NOTICE, -sum(s.state != ENDED for s in waiting.spans.values()))
    indexes = count()
    for chunk in chunks:
        groups = []
        kept: list[int] = []
        for group in unpack_groups(chunk.body):
            items = {n: raw for raw, n in zip(group.items, indexes, strict=False) if n in unplaced}
            kept += items
            if items:
                groups.append(Group(group.origin, list(items.values())))
        if not groups:
            continue
        body = pack_groups(groups)
        after.chunks.append(replace(chunk, body=body))
        after.row.waiting_bytes += len(body)
        _count_waiting(counters, chunk.signal, len(kept), len(body))
        if chunk.signal == TRACES.number:
            after.row.waiting_spans += len(kept)
            log_spans = len(logs.intersection(kept))
            counters.spans.leave_out(Reason.LOG_SPAN, -log_spans)
            counters.logs.received -= log_spans


def _count_waiting(counters: Counters, signal: int, number: int, size: int) -> None:
    items = SIGNALS[signal].counters(counters)
    items.waiting += number
    items.waiting_bytes += size
