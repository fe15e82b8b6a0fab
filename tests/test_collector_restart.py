"""What was acknowledged survives a stop or a crash, and the data directory is guarded."""

import contextlib
import itertools
import shutil
import signal
import sqlite3
import stat
import threading

import pytest

from collector.otlp.requests import TRACES, split
from collector.pipeline.backpressure import Busy
from collector.pipeline.clock import WaitClock
from collector.storage.schema import MIGRATIONS
from otel_bridge.counters import Reason
from otel_bridge.errors import BridgeError
from support.backend import Answer, RecordingBackend
from support.graphs import graphs_of
from support.otlp import TRACE_ID, request, span
from support.ports import held_port
from support.program import ANY_PORTS, run


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_child_then_a_stop_then_its_root_give_one_exact_graph(collect, backend, number):
    first = collect()
    first.send_grpc(request(span(2, 1)))
    assert first.stop(number) == (0 if number == signal.SIGTERM else -number)
    assert backend.records == []

    collect().send_grpc(request(span(1)))
    graph = backend.graph()
    assert (graph.id, graph.outline(), graph.lost) == (TRACE_ID, ["0 s1", "0.0 s2"], 0)


def test_records_queued_for_a_server_that_is_down_are_delivered_after_a_restart(collect):
    with held_port() as port:
        flags = "--endpoint", f"http://127.0.0.1:{port}", "--shutdown-timeout", "0.1"
        first = collect(*flags)
        first.post(request(span(1), span(2, 1)))
        first.wait_for_log("records are waiting for .* cannot connect")
        assert first.stop() == 0
        first.wait_for_log(r"0 spans and \d+ records stay on disk")

        with contextlib.closing(RecordingBackend(port)) as backend:
            collect(*flags)
            assert backend.graph().outline() == ["0 s1", "0.0 s2"]


def test_a_copy_taken_before_any_statement_resumes_to_the_same_records(bench, backend, tmp_path):
    """A copy of the files is what a SIGKILL at that moment would leave."""
    steps = [[span(3, 2), span(5, 9)], [span(2, 1), span(1), span(1, trace=7)]]
    live, copies, acknowledged, numbers = bench(), {}, [], itertools.count()

    def copy(statement):
        if statement.startswith(("BEGIN", "COMMIT", "UPDATE state")):
            target = shutil.copytree(live.directory, tmp_path / f"copy-{next(numbers)}")
            copies[target] = len(acknowledged), list(backend.records)

    def finish(collector, unsent):
        for spans in unsent:
            collector.offer(*spans)
            acknowledged.append(spans)
        for _ in range(2):
            collector.advance(1000)
            collector.deliver()
        collector.stop()
        return {key: vars(graph) for key, graph in graphs_of(backend.records).items()}

    with live.pipeline.store.locked():
        live.pipeline.store._database.connection.set_trace_callback(copy)
    expected = finish(live, steps)
    assert len(expected) == 2 and len(copies) >= 18
    for directory, (sent, delivered) in copies.items():
        backend.records = delivered
        assert finish(bench(directory), steps[sent:]) == expected, directory.name


@contextlib.contextmanager
def failing_commits(store):
    connection = store._database.connection
    # Python deadlocks if the callback is set while another thread runs a statement.
    with store.locked():
        connection.set_authorizer(lambda _, word, *__: sqlite3.SQLITE_DENY * (word == "COMMIT"))
    yield
    with store.locked():
        connection.set_authorizer(None)


def test_a_request_is_not_acknowledged_if_its_commit_fails(bench):
    collector = bench()
    with failing_commits(collector.pipeline.store), pytest.raises(Busy, match="cannot be written"):
        collector.offer(span(1))
    collector.restart()
    assert not collector.counters.spans.received


def test_a_graph_is_told_of_its_dropped_spans_though_a_commit_fails(bench, backend):
    collector = bench()
    collector.offer(span(1))
    collector.pipeline.admission.dropped.add(split(TRACES, request(span(2, 1), span(3, 1))), Reason.QUOTA)
    with failing_commits(collector.pipeline.store):
        collector.advance(0)
    for _ in range(3):
        collector.advance(60)
    collector.deliver()
    assert (backend.graph().lost, collector.counters.spans.lost) == (2, {Reason.QUOTA: 2})


def test_commits_are_synced(bench):
    assert bench().pipeline.store._database.pragma("synchronous") == 2


def test_downtime_uses_up_no_wait(bench, backend):
    collector = bench()
    collector.offer(span(2, 1))
    collector.advance(590)
    collector.restart(downtime=86400)
    collector.advance(30 + 9)
    assert collector.counters.spans.waiting == 1
    collector.advance(2)
    assert backend.graph().outline() == ["0 (missing span) …", "0.0 s2"]


def test_senders_that_backed_off_get_three_times_settle_to_return(bench, backend):
    collector = bench()
    collector.offer(span(1), span(3, 1))
    collector.advance(9)
    collector.restart(downtime=60)
    collector.advance(30)
    collector.offer(span(2, 1))
    collector.advance(10)
    assert backend.graph().outline() == ["0 s1", "0.0 s2", "0.1 s3"]


def test_a_request_resent_after_a_restart_is_a_duplicate(bench, backend):
    collector = bench()
    for _ in range(2):
        collector.offer(span(1), span(2, 1))
        collector.advance(100)
        collector.deliver()
        collector.restart()
    assert backend.graph().outline() == ["0 s1", "0.0 s2"]
    assert collector.counters.spans.duplicate == 2


def test_the_wait_clock_stands_still_while_paused():
    moments = [5.0]
    clock = WaitClock(100, 0, lambda: moments[-1])
    moments.append(7)
    clock.pause()
    moments.append(1000)
    assert clock.now() == 102
    clock.pause(30)
    moments.append(1031)
    assert clock.now() == 103


def test_a_stop_refuses_requests_and_gives_delivery_a_last_try(bench, backend):
    backend.fault = lambda *_: Answer(503, headers={"Retry-After": "600"})
    collector = bench(shutdown_timeout=60)
    collector.offer(span(1))
    collector.advance(10)
    assert collector.pipeline.dispatcher.wait_until(lambda: collector.pipeline.dispatcher.failures, 60)
    backend.fault = None
    collector.pipeline.engine.stop()
    with pytest.raises(Busy, match="stopping"):
        collector.offer(span(2))
    collector.stop()
    assert graphs_of(backend.records)[TRACE_ID].closing


@pytest.mark.parametrize("is_impatient", [False, True])
def test_a_server_that_hangs_does_not_hold_up_the_exit(collect, backend, is_impatient):
    entered, released = threading.Event(), threading.Event()
    backend.fault = lambda *_: entered.set() or (released.wait() and Answer(503))
    first = collect("--timeout", "1h", "--shutdown-timeout", "1h" if is_impatient else "0.1")
    first.post(request(span(1)))
    assert entered.wait(60)
    if is_impatient:
        first.process.terminate()
        first.wait_for_log("stopping")
    assert first.stop() == (-signal.SIGTERM if is_impatient else 0)
    backend.fault = None
    released.set()
    collect()
    assert backend.graph().outline() == ["0 s1"]


def test_a_second_process_on_the_directory_is_refused(bench, backend):
    first = bench()
    second = run("collect", *ANY_PORTS, "--data-dir", first.directory, "--endpoint", backend.url)
    assert second.returncode == 1
    assert second.stderr.decode().splitlines() == [
        f"otel-bridge: another otel-bridge is using the data directory {first.directory}"
    ]
    assert first.offer(span(1)).rejected == 0


def test_a_new_directory_and_all_its_files_are_private(bench, backend):
    backend.rejects = lambda record: record["kind"] == "step"
    collector = bench()
    collector.offer(span(1))
    collector.advance(10)
    collector.deliver()
    names = "collector.db", "collector.db-wal", "collector.lock", "rejected.jsonl", "rejected.lock"
    assert {file.name: mode(file) for file in collector.directory.iterdir()} == dict.fromkeys(names, 0o600)
    assert mode(collector.directory) == 0o700


def test_a_directory_restored_with_loose_modes_is_made_private(bench, tmp_path):
    original = bench()
    original.offer(span(1))
    restored = shutil.copytree(original.directory, tmp_path / "restored")
    (restored / "rejected.1.jsonl").touch()
    for path in (restored, *restored.iterdir()):
        path.chmod(0o777 if path.is_dir() else 0o666)
    assert bench(restored).counters.spans.waiting == 1
    assert mode(restored) == 0o700
    assert {mode(file) for file in restored.iterdir()} == {0o600}


@pytest.mark.parametrize("before", [0o755, 0o777])
def test_a_directory_with_other_uses_keeps_its_mode_and_our_files_are_private(
    bench, tmp_path, caplog, before
):
    (notes := tmp_path / "notes.txt").touch(0o644)
    tmp_path.chmod(before)
    notes_mode = mode(notes)
    bench(tmp_path).offer(span(1))
    assert (mode(tmp_path), mode(notes)) == (before, notes_mode)
    assert {mode(file) for file in tmp_path.glob("collector.*")} == {0o600}
    assert ("any user can write" in caplog.text) == (before == 0o777)


def test_a_newer_format_is_refused_and_left_untouched(bench):
    collector = bench()
    database = collector.pipeline.store._database
    assert database.pragma("user_version") == len(MIGRATIONS)
    database.connection.execute("PRAGMA user_version = 99")
    collector.stop()
    before = database.file.read_bytes()
    with pytest.raises(BridgeError, match=r"format version 99.*upgrade"):
        bench()
    assert database.file.read_bytes() == before


@pytest.mark.parametrize("offset", [0, 200, 16384], ids=["header", "schema", "tables"])
def test_a_damaged_database_is_one_clear_error_and_is_not_replaced(bench, offset):
    collector = bench()
    collector.stop()
    file = collector.directory / "collector.db"
    damaged = file.read_bytes()[:offset].ljust(file.stat().st_size, b"x")
    file.write_bytes(damaged)
    with pytest.raises(BridgeError, match=r"cannot open .*collector\.db"):
        bench()
    assert file.read_bytes()[offset:] == damaged[offset:]
