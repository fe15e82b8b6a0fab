"""Decodes a trace's stored chunks for placing, and cuts them down to what still waits afterwards."""

from collections.abc import Iterable, Iterator
from itertools import count

import msgspec
from msgspec.structs import replace

from collector.otlp.decoding import logs_of, spans_of
from collector.otlp.requests import SIGNALS, TRACES, Group, pack_groups, unpack_groups
from collector.storage.traces import SpanChunk
from otel_bridge.assembly.assembler import Trace
from otel_bridge.counters import Counters, Reason
from otel_bridge.spans import ENDED


class Size(msgspec.Struct, gc=False):
    spans: int = 0
    bytes: int = 0


class DecodedChunks:
    """Items are numbered as they are decoded, so that their bytes can be found again."""

    def __init__(self, trace: Trace, trace_id: str, counters: Counters) -> None:
        self._trace = trace
        self._trace_id = trace_id
        self._counters = counters
        self._items = 0
        self.chunks: list[SpanChunk] = []
        # The spans and bytes that were read, and that are kept.
        self.read, self.kept = Size(), Size()

    def add(self, chunks: Iterable[SpanChunk]) -> None:
        trace = self._trace
        for chunk in chunks:
            groups = unpack_groups(chunk.body)
            if chunk.signal == TRACES.number:
                spans = spans_of(groups, self._trace_id, chunk.arrived, self._items)
                trace.waiting.add_spans(spans, trace.ledger, self._counters)
                number = len(spans)
            else:
                logs = logs_of(groups, self._trace_id, chunk.arrived, self._items)
                trace.waiting.add_logs(logs, trace.ledger, self._counters)
                number = len(logs)
            self._items += number
            self.chunks.append(chunk)
            self._count_waiting(chunk, number, self.read, -1)

    def unplaced(self) -> Iterator[tuple[SpanChunk, set[str]]]:
        """Each chunk with only its unplaced items, and the span ids outside it that those wait for."""
        waiting, counters = self._trace.waiting, self._counters
        spans = {span.index: span for span in waiting.spans.values()}
        logs = {log.index: log.span_id for records in waiting.logs.values() for log in records.values()}
        # Logfire's start notices and log spans are counted as filtered each time that they are decoded.
        counters.spans.leave_out(Reason.START_NOTICE, -sum(span.state != ENDED for span in spans.values()))
        indexes = count()
        for chunk in self.chunks:
            groups = []
            kept: list[int] = []
            for group in unpack_groups(chunk.body):
                items = {
                    n: raw for raw, n in zip(group.items, indexes, strict=False) if n in spans or n in logs
                }
                kept += items
                if items:
                    groups.append(Group(group.origin, list(items.values())))
            if not groups:
                continue
            smaller = replace(chunk, body=pack_groups(groups))
            self._count_waiting(smaller, len(kept), self.kept, 1)
            own_spans, own_logs = [spans[n] for n in kept if n in spans], [logs[n] for n in kept if n in logs]
            if chunk.signal == TRACES.number:
                counters.spans.leave_out(Reason.LOG_SPAN, -len(own_logs))
                counters.logs.received -= len(own_logs)
            parents = {span.parent_id for span in own_spans} - {span.span_id for span in own_spans}
            yield smaller, parents.union(own_logs)

    def _count_waiting(self, chunk: SpanChunk, number: int, size: Size, sign: int) -> None:
        items = SIGNALS[chunk.signal].counters(self._counters)
        items.waiting += sign * number
        items.waiting_bytes += sign * len(chunk.body)
        size.spans += number if chunk.signal == TRACES.number else 0
        size.bytes += len(chunk.body)
