"""Placing a stored trace is a function of its chunks, its ledger and a time. No database takes part."""

import copy
from types import SimpleNamespace

from collector.otlp.requests import TRACES, pack_groups, split
from collector.pipeline.place import place
from collector.storage.store import StoreCounters
from collector.storage.traces import SpanChunk, StoredTrace, TraceRow
from otel_bridge.assembly.assembler import Assembler
from otel_bridge.settings import GraphSettings, WaitSettings
from support.graphs import only_graph
from support.otlp import request, span


def with_spans(before, *spans):
    [(trace_id, groups)] = split(TRACES, request(*spans)).by_trace.items()
    before = before or StoredTrace(TraceRow(1, trace_id), [])
    chunk = SpanChunk(len(before.chunks), 1, TRACES.number, 0.0, pack_groups(groups))
    return StoredTrace(before.row, [*before.chunks, chunk], before.ledger)


def placed(stored, now, counters=None):
    """Its entries, and the trace as it is then stored."""
    assembler = Assembler(GraphSettings(), WaitSettings())
    result = place(stored, now, assembler, 1 << 20, None, counters or StoreCounters())
    changes = result.changes
    chunks = {
        chunk.id: chunk for chunk in (*stored.chunks, *changes.shrunk) if chunk.id not in changes.finished
    }
    return SimpleNamespace(
        entries=result.entries, trace=StoredTrace(changes.row, [*chunks.values()], changes.ledger)
    )


def outline(*results):
    return only_graph(b"".join(entry.body for result in results for entry in result.entries)).outline()


def test_the_same_arguments_give_the_same_result_and_are_left_unchanged():
    stored = with_spans(None, span(1), span(2, 1), span(4, 3))
    before = copy.deepcopy(stored)
    assert placed(stored, 10) == placed(stored, 10)
    assert stored == before


def test_an_orphan_stays_in_its_chunk_until_its_wait_is_over():
    counters = StoreCounters()
    first = placed(with_spans(None, span(1), span(3, 2)), 10, counters)
    assert outline(first) == ["0 s1"]
    assert (first.trace.row.waiting_spans, first.trace.row.due, counters.spans.placed) == (1, 600, 1)
    second = placed(first.trace, 600)
    assert outline(first, second) == ["0 s1", "0.0 (missing span) …", "0.0.0 s3"]
    assert (second.trace.chunks, second.trace.row.due) == ([], None)


def test_the_new_ledger_places_a_late_child_and_knows_a_duplicate():
    counters, first = StoreCounters(), placed(with_spans(None, span(1), span(2, 1)), 10)
    second = placed(with_spans(first.trace, span(2, 1), span(3, 1)), 20, counters)
    assert outline(first, second) == ["0 s1", "0.0 s2", "0.1 s3"]
    assert (counters.spans.placed, counters.spans.duplicate) == (1, 1)
