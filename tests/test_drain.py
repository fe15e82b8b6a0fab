"""A drain strands nothing, and says so when it cannot finish."""

import random
import signal
import subprocess

import pytest

from collector.otlp.requests import LOG_RECORDS
from collector.pipeline.backpressure import Busy
from collector.pipeline.drain import drain
from support.backend import Answer
from support.otlp import TRACE_ID, log, request, span
from support.program import ANY_PORTS, COMMAND, environment, run

PATIENT = "--settle", "1h", "--max-wait", "1h"
IMPATIENT = "--give-up-after", "0.3", "--shutdown-timeout", "0", "--max-backoff", "0.1"
WHOLE = ["0 s1", "0.0 s2"]


@pytest.fixture
def left_behind(collect, tmp_path):
    """A whole trace, a span whose parent still runs, and log records with and without their span."""
    collector = collect(*PATIENT)
    collector.send_grpc(request(span(1), span(2, 1), span(5, 4, trace=7)))
    collector.send_grpc(request(log(2, "kept"), log(9, "alone", trace=8)), LOG_RECORDS)
    collector.kill()
    return tmp_path / "data"


def run_drain(directory, backend, *flags):
    outcome = run("drain", "--data-dir", directory, "--endpoint", backend.url, *flags)
    assert b"Traceback" not in outcome.stderr
    return outcome.returncode, outcome.stderr.decode()


def test_a_drain_delivers_all_that_was_left_and_a_second_sends_nothing(left_behind, backend):
    status, said = run_drain(left_behind, backend)
    assert (status, "nothing is left" in said) == (0, True)
    graphs = backend.graphs()
    whole = graphs.pop(TRACE_ID)
    assert (whole.outline(), whole.lost, whole.slot("s2", "logs")[1]["body"]) == (WHOLE, 0, "kept")
    [partial] = graphs.values()
    assert (partial.outline(), partial.lost) == (["0 (missing span) …", "0.0 s5"], 1)

    posts = len(backend.posts)
    assert run_drain(left_behind, backend)[0] == 0
    assert len(backend.posts) == posts


def test_a_backend_that_stays_away_fails_the_drain_and_loses_nothing(left_behind, backend):
    backend.fault = lambda *_: Answer(503)
    status, said = run_drain(left_behind, backend, *IMPATIENT)
    last = said.splitlines()[-1]
    assert status == 1 and "not drained" in last and "503" in last and "stay on disk" in last

    backend.fault = None
    assert run_drain(left_behind, backend)[0] == 0
    assert backend.graphs()[TRACE_ID].outline() == WHOLE


def test_one_graph_that_is_never_taken_fails_the_drain_after_the_others(left_behind, backend):
    backend.fault = lambda records, _: any(r["trace_id"] != TRACE_ID for r in records) and Answer(500)
    assert run_drain(left_behind, backend, *IMPATIENT, "--give-up-after", "2")[0] == 1
    assert backend.graph().outline() == WHOLE


def test_rejected_records_are_pointed_out(left_behind, backend):
    backend.rejects = lambda record: record.get("name") == "s2"
    status, said = run_drain(left_behind, backend)
    assert status == 0 and "otel-bridge resend" in said
    assert (left_behind / "rejected.jsonl").is_file()


def test_an_interrupted_drain_does_not_pass_for_a_finished_one(left_behind, backend):
    backend.fault = lambda *_: Answer(503)
    flags = "--data-dir", left_behind, "--endpoint", backend.url, "--shutdown-timeout", "0"
    with subprocess.Popen([*COMMAND, "drain", *flags], env=environment()) as process:
        backend.wait_for(lambda: backend.posts)
        process.terminate()
        assert process.wait(60) == 130


@pytest.mark.parametrize("name", ["", "missing"])
def test_a_directory_with_no_store_is_refused_and_left_alone(tmp_path, backend, name):
    status, said = run_drain(tmp_path / name, backend)
    assert (status, said.count("\n"), "no collector.db" in said) == (1, 1, True)
    assert list(tmp_path.iterdir()) == []


def test_a_directory_in_use_is_refused(collect, backend, tmp_path):
    collect()
    status, said = run_drain(tmp_path / "data", backend)
    assert status == 1 and "another otel-bridge" in said


def test_a_drain_never_guesses_its_endpoint(tmp_path):
    outcome = run("drain", "--data-dir", tmp_path)
    assert (outcome.returncode, outcome.stderr) == (2, b"otel-bridge: drain needs --endpoint\n")


def test_a_full_store_is_drained_within_its_bound(bench, backend):
    collector, sizes, taken = bench(max_disk="8MiB", settle="1h"), [], 0
    backend.fault = lambda *_: sizes.append(collector.disk_bytes())
    with pytest.raises(Busy):
        while True:
            # Text that the outbox cannot compress away.
            chance = random.Random(taken)
            texts = [{"text": chance.randbytes(2000).hex()} for _ in range(20)]
            collector.offer(*(span(1, attributes=text, trace=taken + n) for n, text in enumerate(texts, 1)))
            taken += len(texts)
    drain(collector.pipeline, 60)
    assert len(backend.graphs(closed=taken)) == taken
    assert max(sizes) <= 8 << 20


def test_drain_on_exit_delivers_what_waits(collect, backend):
    collector = collect(*PATIENT, "--drain-on-exit")
    collector.send_grpc(request(span(1), span(2, 1)))
    assert collector.stop() == 0
    graph = backend.graphs()[TRACE_ID]
    assert (graph.outline(), graph.lost) == (WHOLE, 0)


def test_drain_on_exit_reaches_the_local_server(start, tmp_path):
    collector = start("collect", *ANY_PORTS, "--data-dir", tmp_path, *PATIENT, "--drain-on-exit")
    collector.send_grpc(request(span(1)))
    assert collector.stop() == 0 and "nothing is left" in collector.log


def test_drain_on_exit_fails_if_the_backend_stays_away(collect, backend):
    backend.fault = lambda *_: Answer(503)
    collector = collect(*PATIENT, *IMPATIENT, "--drain-on-exit")
    collector.send_grpc(request(span(1)))
    assert collector.stop() == 1 and "not drained" in collector.log


def test_senders_are_refused_during_a_drain_and_a_second_signal_ends_it(collect, backend):
    backend.fault = lambda *_: Answer(503)
    collector = collect(*PATIENT, "--drain-on-exit")
    collector.send_grpc(request(span(1)))
    collector.process.terminate()
    collector.wait_for_log("draining")
    assert collector.post(request(span(2, 1))).status_code == 503
    assert collector.stop() == -signal.SIGTERM


def test_a_drain_fails_while_the_disk_has_the_only_copy_of_a_trace(left_behind, backend):
    (left_behind / "unplaced").mkdir()
    (left_behind / "unplaced" / "trace.pb").write_bytes(request(span(1, trace=99)))
    status, said = run_drain(left_behind, backend)
    assert (status, "could not be placed" in said, len(backend.graphs(closed=2))) == (1, True, 2)
