"""Stage 1, decoding. Turns a trace's stored chunks into spans, and later keeps only what still waits."""

from collections.abc import Callable, Iterable
from itertools import count

import msgspec
from msgspec.structs import replace

from collector.otlp.decoding import logs_of, spans_of
from collector.otlp.requests import SIGNALS, TRACES, Group, pack_groups, unpack_groups
from collector.storage.traces import SpanChunk
from otel_bridge.assembly.assembler import Trace
from otel_bridge.conventions.dialects import logfire
from otel_bridge.counters import Counters
from otel_bridge.spans import LogRecord, Span

# An item's index is its chunk's id and then its place there, so indexes are in order of arrival.
_PLACE_BITS = 32


class Remainder(msgspec.Struct, gc=False):
    """What is left of the chunks that were read."""

    # The ids of the chunks of which nothing waits any more, and the chunks of which less does.
    finished: list[int] = []
    shrunk: list[SpanChunk] = []
    # By the id of each chunk that stays: the span ids outside it that its items wait for.
    awaited: dict[int, set[str]] = {}
    spans: int = 0
    bytes: int = 0


class DecodedChunks:
    """`on_spans` hears of spans before the ledger is asked about them."""

    def __init__(
        self, trace: Trace, trace_id: str, counters: Counters, on_spans: Callable[[list[Span]], None] | None
    ) -> None:
        self._trace, self._trace_id, self._counters, self._on_spans = trace, trace_id, counters, on_spans
        # By id, each with its number of items.
        self._chunks: dict[int, tuple[SpanChunk, int]] = {}
        self._stand_ins: list[Span | LogRecord] = []
        # Of all that was read.
        self.spans = self.bytes = 0

    def add(self, chunks: Iterable[SpanChunk]) -> None:
        received: list[Span] = []
        records: list[LogRecord] = []
        for chunk in chunks:
            if chunk.id in self._chunks:
                continue
            groups = unpack_groups(chunk.body)
            if chunk.signal == TRACES.number:
                received += spans_of(groups, self._trace_id, chunk.arrived, chunk.id << _PLACE_BITS)
            else:
                records += logs_of(groups, self._trace_id, chunk.arrived, chunk.id << _PLACE_BITS)
            self._chunks[chunk.id] = chunk, sum([len(group.items) for group in groups])
            self.bytes += len(chunk.body)
        self.spans += len(received)
        spans, log_spans, stand_ins = logfire.sort_out(received)
        self._stand_ins += stand_ins
        if self._on_spans:
            self._on_spans(spans)
        self._trace.waiting.add_spans(spans, self._trace.ledger, self._counters)
        self._trace.waiting.add_logs(records + log_spans, self._trace.ledger, self._counters)

    def remainder(self) -> Remainder:
        """Call it once, after placing. It counts what has stopped waiting."""
        waiting, left = self._trace.waiting, Remainder()
        spans = {span.index: span for span in waiting.spans.values()}
        logs = {log.index: log.span_id for records in waiting.logs.values() for log in records.values()}
        for meaning in self._stand_ins:
            if meaning.index not in spans and meaning.index not in logs:
                logfire.count_stand_in(meaning, self._counters)
        indexes_by_chunk: dict[int, set[int]] = {}
        for index in (*spans, *logs):
            indexes_by_chunk.setdefault(index >> _PLACE_BITS, set()).add(index)

        for chunk, number in self._chunks.values():
            body, kept = b"", indexes_by_chunk.get(chunk.id, ())
            if kept:
                body = chunk.body if len(kept) == number else _only(chunk, set(kept))
                own = [spans[index] for index in kept if index in spans]
                parents = {span.parent_id for span in own} - {span.span_id for span in own}
                left.awaited[chunk.id] = parents.union(logs[index] for index in kept if index in logs)
                left.shrunk += [replace(chunk, body=body)] if len(kept) < number else []
                left.spans += len(kept) if chunk.signal == TRACES.number else 0
                left.bytes += len(body)
            else:
                left.finished.append(chunk.id)
            items = SIGNALS[chunk.signal].counters(self._counters)
            items.waiting -= number - len(kept)
            items.waiting_bytes -= len(chunk.body) - len(body)
        return left


def _only(chunk: SpanChunk, kept: set[int]) -> bytes:
    indexes, groups = count(chunk.id << _PLACE_BITS), []
    for group in unpack_groups(chunk.body):
        if items := [raw for raw in group.items if next(indexes) in kept]:
            groups.append(Group(group.origin, items))
    return pack_groups(groups)
