"""Rejected records are kept within the budget, and `resend` clears those that are taken."""

import json
import subprocess
import threading

import pytest

from collector.storage.budget import DiskBudget
from collector.storage.rejected import kept_files
from support.backend import Answer
from support.otlp import request, span
from support.program import COMMAND, environment
from support.stored import files_fixture  # noqa: F401


def kept(directory):
    return [json.loads(line)["record"] for f in kept_files(directory) for line in f.read_text().splitlines()]


def is_step(record):
    return record["kind"] == "step"


def deliver(collector, traces, **fields):
    collector.offer(*(span(1, trace=number, **fields) for number in traces))
    collector.advance(100)
    collector.deliver()


def line_of(record):
    return json.dumps({"rejected_at": "", "code": "no", "message": "", "record": record}) + "\n"


@pytest.fixture
def resend(files, backend, tmp_path):
    flags = ["--endpoint", backend.url, "--data-dir", tmp_path / "data", "--give-up-after", "0"]
    return lambda: files.run("resend", flags=flags)


@pytest.mark.parametrize("total", [1 << 20, 2 << 30, 1 << 40])
def test_the_shares_fit_in_the_budget(total):
    b = DiskBudget(total)
    files = 2 * b.write_ahead_log + 2 * b.set_aside_file + b.rejected + b.rejected_file
    assert b.database + b.largest_commit + files <= total


def test_each_is_kept_or_counted_and_resending_makes_room(bench, backend, caplog, resend):
    backend.rejects = lambda record: record["kind"] == "value"
    collector = bench(max_disk="4MiB")
    for first in range(1, 501, 100):
        deliver(collector, range(first, first + 100), attributes={"text": "x" * 500})
    records, held = collector.counters.records, kept(collector.directory)
    assert records.rejected_dropped and len(held) + records.rejected_dropped == records.rejected
    assert 0.079 < sum(file.stat().st_size for file in kept_files(collector.directory)) / (4 << 20) <= 0.08
    assert "rejected records were dropped" in caplog.text and "otel-bridge resend" in caplog.text

    backend.rejects, backend.records = None, []
    assert resend().status == 0
    assert sorted(map(json.dumps, backend.records)) == sorted(map(json.dumps, held))
    backend.rejects = is_step
    deliver(collector, [999])
    assert len(kept(collector.directory)) == 1


def test_only_what_is_taken_is_cleared(bench, backend, resend):
    backend.rejects = is_step
    deliver(collector := bench(), [1, 2, 3])
    held = kept(collector.directory)
    backend.fault = lambda *_: Answer(503)
    assert (resend().status, kept(collector.directory)) == (1, held)
    backend.fault = lambda *_: Answer(200, b'{"rejected": 1}')
    assert (resend().status, kept(collector.directory)) == (1, held)
    backend.fault, backend.rejects = None, lambda record: record == held[1]
    assert (resend().status, kept(collector.directory)) == (1, [held[1]])
    backend.rejects = None
    assert (resend().status, kept_files(collector.directory)) == (0, [])
    assert [len(graph.steps) for graph in backend.graphs().values()] == [1, 1, 1]


def test_a_kill_beside_a_running_collector_loses_nothing(bench, backend, resend):
    backend.rejects = is_step
    deliver(collector := bench(), [1])
    arrived, released = threading.Event(), threading.Event()

    def hold(*_):
        backend.fault = None
        arrived.set()
        released.wait(60)
        return Answer(503)

    backend.fault = hold
    command = [*COMMAND, "resend", "--endpoint", backend.url, "--data-dir", str(collector.directory)]
    with subprocess.Popen(command, env=environment()) as process:
        try:
            assert arrived.wait(60)
            deliver(collector, [2])
            assert "another otel-bridge is sending" in resend().err
        finally:
            process.kill()
    released.set()
    backend.rejects = None
    assert (resend().status, kept(collector.directory)) == (0, [])
    assert [len(graph.steps) for graph in backend.graphs().values()] == [1, 1]


def test_older_files_are_taken_and_a_torn_line_spoils_no_other(bench, backend, resend, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_BRIDGE_MAX_IN_FLIGHT", "1")  # Otherwise two graphs may arrive in either order.
    older, newer = ({"kind": "trace-close", "trace_id": digit * 32} for digit in "ab")
    (directory := tmp_path / "data").mkdir()
    (directory / "rejected.1.jsonl").write_text(line_of(older) + line_of(None))
    (directory / "rejected.jsonl").write_text(line_of(newer) + '{"rejected_at')
    backend.rejects = is_step
    deliver(bench(), [1])
    backend.rejects, backend.records = None, []
    outcome = resend()
    assert backend.records[:2] == [older, newer] and is_step(backend.records[2])
    assert outcome.status == 1 and "cannot read 1 line" in outcome.err and "too large" in outcome.err
    assert [file.read_text() for file in kept_files(directory)] == ['{"rejected_at\n']


def test_import_keeps_them_and_says_where(files, backend, resend, tmp_path):
    def run_import(directory):
        return files.run(
            "import", request(span(1)), flags=["--endpoint", backend.url, "--data-dir", directory]
        )

    backend.rejects = is_step
    outcome = run_import(tmp_path / "data")
    assert outcome.status == 1 and "1 record kept in file data/rejected*.jsonl" in outcome.err
    assert "1 rejected record could not be kept" in run_import(files.write("a file", "")).err
    backend.rejects = None
    assert (resend().status, backend.graph().outline()) == (0, ["0 s1"])


@pytest.mark.parametrize("status", [400, 413, 500])
def test_a_record_that_fails_its_request_keeps_no_later_file_back(backend, resend, tmp_path, status):
    bad, good = ({"kind": "step", "trace_id": f"{n:032x}", "name": name} for n, name in enumerate("ab", 1))
    backend.fault = lambda records, _: bad in records and Answer(status)
    (directory := tmp_path / "data").mkdir()
    (directory / "rejected.1.jsonl").write_text(line_of(bad))
    (directory / "rejected.jsonl").write_text(line_of(good))
    assert (resend().status, backend.records, kept(directory)) == (1, [good], [bad])
