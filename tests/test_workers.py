"""Placing runs in worker processes. One may die, and a trace may be too much for it; nothing else suffers."""

import json
import os
import signal
import sqlite3
import sys
from contextlib import closing
from unittest.mock import Mock

import pytest

from collector.otlp.requests import LOG_RECORDS
from collector.pipeline import placer, workers
from collector.pipeline.jobs import Runner
from collector.storage.large_traces import LargeTraces
from otel_bridge.assembly import assembler
from support.assembly import assert_balanced, converted
from support.graphs import graphs_of
from support.otlp import log, request, span
from support.program import run, state_of
from support.stored import files_fixture  # noqa: F401
from support.waiting import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")

RUNAWAY = "(a+)+$"
TRAP = {"note": "a" * 60 + "!"}


def closed(backend):
    """Each closed graph's loss, by its trace."""
    graphs = backend.graphs().values()
    return {int(each.opening["tags"]["otel.trace_id"], 16): each.lost for each in graphs if each.closing}


@pytest.fixture
def pool():
    with closing(workers.Workers(1)) as running:
        yield running


@pytest.fixture
def short_limit(monkeypatch):
    monkeypatch.setattr(placer, "TIME_LIMIT", (1.5, 0))


def run_until(collector, condition):
    eventually(lambda: collector.advance(1) or condition(), 60)
    assert_balanced(collector.counters)
    collector.deliver()


@pytest.mark.parametrize("flags", [(), ("--workers", 3)])
def test_there_are_as_many_workers_as_asked_for_or_as_cores(collect, flags):
    collector, wanted = collect(*flags), flags[1] if flags else min(4, len(os.sched_getaffinity(0)))
    eventually(lambda: len(collector.workers()) == wanted)


def test_workers_give_the_bytes_of_a_file(collect, backend):
    spans = [span(n, n - 1, trace=trace, failed=n == 3) for trace in range(1, 40) for n in (1, 2, 3)]
    collect("--workers", 2).post(request(*spans))
    assert backend.graphs(closed=39).keys() == graphs_of(converted(spans)).keys()
    assert sorted(map(str, backend.records)) == sorted(
        map(str, map(json.loads, converted(spans).splitlines()))
    )


def test_killed_workers_are_replaced_and_nothing_is_lost(collect, backend):
    collector = collect("--workers", 1)
    for trace in range(1, 4):
        [worker] = eventually(lambda: {pid for pid in collector.workers() if state_of(pid) == "S"})
        collector.post(request(*(span(n, min(n - 1, 1), trace=trace) for n in range(1, 5001))))
        eventually(lambda: state_of(worker) == "R" or trace in closed(backend))  # noqa: B023
        os.kill(worker, signal.SIGKILL)
        backend.graphs(closed=trace)
    assert [(len(graph.steps), graph.lost) for graph in backend.graphs().values()] == [(5000, 0)] * 3
    assert collector.get("/healthz").status_code == 200


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_no_worker_outlives_the_collector_even_in_a_runaway_pattern(collect, number):
    collector = collect("--workers", 2, "--redact-patterns", RUNAWAY)
    collector.post(request(span(1, attributes=TRAP)))
    # The third is the spare.
    running = eventually(lambda: len(found := collector.workers()) == 3 and found)
    collector.stop(number)
    eventually(lambda: all(state_of(pid) == "Z" for pid in running), 5)


def test_other_traces_are_delivered_while_one_runs_away(collect, backend):
    collector = collect("--workers", 1, "--redact-patterns", RUNAWAY)
    collector.post(request(span(1, trace=1), span(1, trace=2, attributes=TRAP), span(1, trace=3)))
    backend.graphs(closed=2)
    assert collector.post(request(span(1, trace=4))).status_code == 200
    backend.graphs(closed=3)
    assert (closed(backend), collector.metrics()["spans_waiting"]) == ({1: 0, 3: 0, 4: 0}, 1)


def test_many_runaways_share_the_time_limit(bench, backend, pool):
    collector = bench(runner=pool, redact_patterns=RUNAWAY)
    collector.offer(*(span(1, trace=n, attributes=TRAP) for n in range(1, 31)), span(1, trace=31))
    run_until(collector, lambda: collector.counters.graphs.closed >= 4)
    assert sorted(closed(backend).values()) == [0, 1, 1, 1]


def test_a_worker_may_print_as_it_starts(collect, backend, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('Loading site settings', flush=True)")
    collect("--workers", 1, PYTHONPATH=str(tmp_path)).post(request(span(1)))
    assert backend.graph().outline() == ["0 s1"]


def test_a_trace_past_the_time_limit_is_counted_and_kept_for_import(
    bench, backend, pool, short_limit, caplog
):
    collector = bench(runner=pool, redact_patterns=RUNAWAY)
    spans, record = [span(1, trace=2), span(2, 1, trace=2, attributes=TRAP)], log(2, "said", trace=2)
    collector.offer(span(1, trace=1), *spans)
    collector.offer(record, signal=LOG_RECORDS)
    run_until(collector, lambda: collector.counters.graphs.closed == 2)
    assert closed(backend) == {1: 0, 2: 2}
    assert (collector.counters.spans.lost, collector.counters.logs.lost) == (
        {"untranslatable": 2},
        {"untranslatable": 1},
    )
    folder = collector.directory / "unplaced"
    assert f"trace {2:032x} is lost: it took too long" in caplog.text and str(folder) in caplog.text
    assert {file.stat().st_mode & 0o777 for file in folder.iterdir()} == {0o600}
    assert run("convert", folder).stdout == converted([*spans, record])
    assert f"{2:032x}" not in backend.graphs(), "the import would meet a live graph"


@pytest.fixture
def cannot_place_bad_spans(monkeypatch):
    def build_tree(spans, *rest, sound=assembler.build_tree, **options):
        return 1 / 0 if any(each.name == "bad" for each in spans) else sound(spans, *rest, **options)

    monkeypatch.setattr(assembler, "build_tree", build_tree)


def test_spans_that_cannot_be_placed_count_in_their_open_graph(bench, backend, cannot_place_bad_spans):
    collector, started = bench(), {"logfire.span_type": "pending_span"}
    collector.offer(span(9, 1, "job", attributes=started))
    collector.advance(11)
    collector.offer(span(2, 1, "bad"), span(3, 1))
    collector.advance(11)
    collector.offer(span(1, 0, "job"))
    run_until(collector, lambda: collector.counters.graphs.closed)
    assert (backend.graph().outline(), backend.graph().lost) == (["0 job"], 2)


def test_unplaced_traces_stay_within_their_share_of_the_disk(bench, backend, cannot_place_bad_spans, caplog):
    collector = bench(max_disk="1MiB")
    for trace in range(1, 9):
        collector.offer(span(1, 0, "bad", trace=trace, attributes={"text": "x" * 10_000}))
        run_until(collector, lambda: collector.counters.graphs.closed == trace)  # noqa: B023
    assert (len(list(collector.directory.glob("unplaced/*"))), caplog.text.count("no room to keep it")) == (
        4,
        4,
    )
    assert closed(backend) == dict.fromkeys(range(1, 9), 1)


def test_a_trace_that_cannot_be_kept_holds_up_no_other(bench, backend, cannot_place_bad_spans, caplog):
    collector = bench()
    (collector.directory / "unplaced").symlink_to("nowhere")
    collector.offer(span(1, trace=1), span(1, 0, "bad", trace=2))
    run_until(collector, lambda: collector.counters.graphs.closed == 2)
    assert (closed(backend), "could not be kept" in caplog.text) == ({1: 0, 2: 1}, True)


def test_a_file_command_ends_a_runaway_pattern_and_fails(files, short_limit):
    body = request(span(1, trace=1), span(1, trace=2, attributes=TRAP))
    outcome = files.convert(body, flags=["--redact-patterns", RUNAWAY])
    assert (outcome.status, outcome.names, f"trace {2:032x} is lost" in outcome.err) == (1, ["s1"], True)


def test_a_worker_that_falls_silent_is_replaced(bench, backend, pool, monkeypatch):
    monkeypatch.setattr(workers, "SILENT_SECONDS", 0.5)
    collector = bench(runner=pool)
    collector.offer(span(1, trace=1))
    run_until(collector, lambda: collector.counters.spans.placed == 1)
    pool._lanes[0]._process.send_signal(signal.SIGSTOP)
    collector.offer(span(1, trace=2))
    run_until(collector, lambda: collector.counters.spans.placed == 2)
    assert closed(backend) == {1: 0, 2: 0}


def test_a_trace_that_kills_every_worker_is_set_aside_alone(bench, backend):
    class Crashing(Runner):
        def submit(self, job, lookup):
            if not any(b"bad" in chunk.body for trace in job.traces for chunk in trace.chunks):
                return super().submit(job, lookup)
            future = workers.Future()
            future.set_exception(workers.WorkerLost(-signal.SIGSEGV, was_silent=False))
            return future

    collector = bench(runner=Crashing())
    collector.offer(span(1, trace=1), span(1, 0, "bad", trace=2), span(1, trace=3))
    run_until(collector, lambda: collector.counters.graphs.closed == 3)
    assert closed(backend) == {1: 0, 2: 1, 3: 0}


def test_health_fails_while_no_worker_can_start(bench, monkeypatch):
    monkeypatch.setattr(workers, "START_SECONDS", 0.5)
    monkeypatch.setattr(sys, "executable", "/nonexistent")
    with closing(workers.Workers(2)) as pool:
        collector = bench(runner=pool).serve()
        eventually(lambda: collector.get("/healthz").status_code == 503)
        assert "no worker starts" in collector.get("/healthz").text
        monkeypatch.undo()
        eventually(lambda: collector.get("/healthz").status_code == 200)


def test_what_arrives_while_a_worker_has_the_trace_waits_for_its_next_placing(bench, backend, pool):
    collector = bench(runner=pool)
    collector.offer(span(1), span(3, 2))
    collector.advance(11)  # The worker has not even started.
    collector.offer(span(2, 1), span(4, 1))
    run_until(collector, lambda: collector.counters.spans.placed == 4)
    assert (backend.graph().outline(), backend.graph().lost) == (["0 s1", "0.0 s2", "0.0.0 s3", "0.1 s4"], 0)


def test_an_error_of_the_store_during_a_workers_lookup_is_tried_again(bench, backend, pool, monkeypatch):
    collector = bench(runner=pool)
    collector.offer(*(span(n, min(n - 1, 1)) for n in range(1, 3001)))
    run_until(collector, lambda: collector.counters.spans.placed == 3000)
    sound, faults = LargeTraces.ledger_rows, Mock(side_effect=[sqlite3.OperationalError("disk I/O error")])
    monkeypatch.setattr(
        LargeTraces, "ledger_rows", lambda *given: sound(*given) if faults.called else faults()
    )
    collector.offer(span(5000, 7), span(7, 1))
    run_until(collector, lambda: collector.counters.spans.placed == 3001)
    assert (faults.called, collector.counters.spans.duplicate, collector.counters.spans.lost) == (True, 1, {})


def test_a_chunk_that_does_not_decode_is_damage_and_no_trace_to_set_aside(bench):
    collector = bench()
    collector.offer(span(1))
    with collector.pipeline.store.transaction():
        # As a release with no checksums left it.
        collector.pipeline.store.run("UPDATE chunks SET body = zeroblob(length(body)), checksum = NULL")
    collector.advance(11)
    assert "does not decode" in str(collector.pipeline.store.damage)
