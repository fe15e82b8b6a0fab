"""A large trace is looked up in parts: an arrival reads no more of it than it needs, with the same result."""

import json
import sqlite3
import tempfile
from pathlib import Path
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.pipeline import place
from collector.storage.large_traces import LargeTraces
from otel_bridge.assembly import positions
from support.assembly import Timeline
from support.otlp import log, span


def bytes_moved(time, *items):
    """What one arrival reads from the store and writes to it, outside the counters."""
    store, moved = time.store, []
    run, run_many = store.run, store.run_many

    def counted(statement, *parameters):
        rows = run(statement, *parameters)
        moved.extend([*rows, parameters] if "state" not in statement else ())
        return rows

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "run", counted)
        patch.setattr(
            store, "run_many", lambda sql, rows: (moved.extend(rows := list(rows)), run_many(sql, rows))
        )
        time.send(*items)
        time.wait(10)
    return sum(len(value) if isinstance(value, bytes | str) else 8 for row in moved for value in row)


def grow(time, numbers, item):
    for first in range(numbers.start, numbers.stop, 1000):
        time.send(*map(item, range(first, first + 1000)))
        time.wait(10)


@pytest.mark.parametrize(
    ("opening", "item"),
    [
        pytest.param([span(1)], lambda n: span(n, 1), id="placed, and past the cap"),
        pytest.param(
            [span(1)], lambda n: span(n, n // 2, "call", attributes={"n": n}, failed=True), id="failures"
        ),
        pytest.param(
            [span(1)], lambda n: span(n, 1, attributes={"gen_ai.usage.input_tokens": n}), id="model calls"
        ),
        pytest.param([span(1)], lambda n: span(n), id="a graph for each"),
        pytest.param([], lambda n: span(n, 1), id="waiting for the root"),
        pytest.param([span(1)], lambda n: log(2, f"line {n}", n), id="log records waiting for a span"),
    ],
)
def test_an_arrival_costs_no_more_in_a_larger_trace(timeline, monkeypatch, opening, item):
    monkeypatch.setattr(positions, "SPAN_CAP", 5000)
    time = timeline()
    time.send(*opening, span(2 if "name" in dir(item(2)) else 3, 1))
    grow(time, range(3, 4003), item)
    small = bytes_moved(time, item(4003))
    grow(time, range(4004, 10_004), item)
    assert bytes_moved(time, item(10_004)) < 1.2 * small < 5000


def test_an_arrival_costs_no_more_after_many_late_failures_in_a_dropped_trace(timeline):
    def failure(n):
        return span(n, 1, failed=True)

    time = timeline(sample_rate=0)
    time.send(span(1))
    time.wait(10)
    grow(time, range(2, 2002), failure)
    small = bytes_moved(time, failure(2002))
    grow(time, range(2003, 6003), failure)
    assert bytes_moved(time, failure(6003)) < 1.2 * small < 5000


def test_an_error_of_the_store_during_a_lookup_loses_nothing(timeline, monkeypatch):
    time = timeline()
    time.send(span(1))
    grow(time, range(2, 3002), lambda n: span(n, 1))
    time.send(span(5000, 7))
    with monkeypatch.context() as patch, pytest.raises(sqlite3.OperationalError):
        patch.setattr(
            LargeTraces, "ledger_rows", Mock(side_effect=sqlite3.OperationalError("disk I/O error"))
        )
        time.wait(10)
    time.wait(10)
    assert (len(time.graph.steps), time.counters.spans.lost) == (3002, {})


def test_the_root_of_many_waiting_spans_places_them_all_and_nothing_stays_stored(timeline):
    time = timeline()
    grow(time, range(2, 3002), lambda n: span(n, n // 2))
    time.send(log(7, "seven"))
    time.wait(10)
    assert not time.lines
    time.send(span(1))
    time.wait(10)
    assert (len(time.graph.steps), time.graph.lost, time.counters.logs.placed) == (3001, 0, 1)
    time.send(span(5000, 7), span(7, 3))
    time.wait(4000)
    assert (len(time.graph.steps), time.counters.spans.duplicate, time.counters.ledger_bytes) == (3002, 1, 0)
    assert [time.store.run(f"SELECT * FROM {table}") for table in ("chunks", "awaited", "ledger_rows")] == [
        []
    ] * 3


@st.composite
def arrivals(draw):
    count = draw(st.integers(2, 14))
    items = [
        span(
            n,
            draw(st.integers(1, n - 1)) if n > 1 else 0,
            "call",
            failed=draw(st.booleans()),
            flags=draw(st.sampled_from([0x100, 0x100, 0x300])),
        )
        for n in range(1, count + 1)
    ]
    items += [log(n, "hello") for n in draw(st.sets(st.integers(1, count + 1), max_size=3))]
    pauses = st.sampled_from([0, 11, 11, 11, 40, 700])
    return [(item, draw(pauses)) for item in draw(st.permutations(items))[draw(st.integers(0, 2)) :]]


@settings(max_examples=80)
@given(arrivals())
def test_a_trace_looked_up_in_parts_gives_the_records_that_it_gives_whole(schedule):
    def records(large_bytes):
        with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
            patch.setattr(place, "LARGE_BYTES", large_bytes)
            time = Timeline(Path(directory))
            for item, pause in schedule:
                time.send(item)
                time.wait(pause)
            time.wait(100_000)
            time.store.close()
        # A value may be sent more than once.
        return sorted(
            {json.dumps(json.loads(line)) for line in time.lines.splitlines()}
        ), time.counters.by_name()

    (whole, counted), (in_parts, counted_in_parts) = records(1 << 30), records(0)
    assert (in_parts, counted_in_parts) == (whole, counted)
