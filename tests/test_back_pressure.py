"""At max-disk or on a full disk senders are asked to retry, until there is space again."""

import contextlib
import itertools
import logging
import random
import resource
import subprocess
import sys

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2

from collector.otlp.requests import TooLarge
from collector.pipeline.backpressure import AT_BOUND, DISK_FULL, Busy
from otel_bridge.errors import BridgeError
from support.backend import Answer
from support.otlp import request, span
from support.waiting import eventually

BOUND = 8 << 20


def down(*_):
    return Answer(503)


class Load:
    """Requests of new traces, whose content does not compress."""

    def __init__(self, traces=10, spans=2, size=4000, parent=0):
        self._shape = traces, spans, size, parent
        self._chance = random.Random(1)
        self.taken = 0

    def spans(self):
        traces, spans, size, parent = self._shape
        return [
            span(n, int(n > 1) or parent, attributes={"noise": self._chance.randbytes(size)}, trace=trace)
            for trace in [self._chance.getrandbits(100) for _ in range(traces)]
            for n in range(1, spans + 1)
        ]

    def fill(self, collector, seconds_between=0):
        """Returns why the collector refused in the end."""
        for _ in range(5000):
            try:
                collector.offer(*(spans := self.spans()))
            except Busy as busy:
                return str(busy)
            self.taken += len(spans)
            collector.advance(seconds_between)
        pytest.fail("it never refused")


def resume(collector):
    eventually(lambda: collector.advance(0) or not collector.pipeline.backpressure.refusal)


def assert_all_arrive(collector, backend, spans):
    eventually(lambda: collector.advance(1000) or not collector.counters.spans.waiting)
    collector.deliver()
    assert sum(len(graph.steps) for graph in backend.graphs().values()) == spans


@pytest.fixture
def small_disk(tmp_path):
    (mount := tmp_path / "disk").mkdir()
    try:
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", mount], check=True, capture_output=True
        )
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs the right to mount a tmpfs")
    yield mount
    subprocess.run(["umount", "--lazy", mount], check=True)


def fill_up(disk):
    with contextlib.suppress(OSError), open(disk / "filler", "wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def test_a_full_disk_at_start_is_named(bench, small_disk):
    bench(small_disk / "used").stop()
    fill_up(small_disk)
    for directory in ("used", "new"):
        with pytest.raises(BridgeError, match="the disk is full"):
            bench(small_disk / directory)


def test_at_max_disk_both_receivers_give_retryable_answers_until_there_is_room(bench, backend, caplog):
    caplog.set_level(logging.INFO, "otel_bridge")
    backend.fault = down
    collector, load = bench(max_disk=BOUND), Load()
    assert "max-disk" in load.fill(collector, seconds_between=10)
    collector.serve()

    reply = collector.post(request(span(1)))
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
    assert "max-disk" in status_pb2.Status.FromString(reply.content).message
    with pytest.raises(grpc.RpcError) as refusal:
        collector.send_grpc(request(span(1)))
    assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE
    trailers = dict(refusal.value.trailing_metadata())
    retry = error_details_pb2.RetryInfo.FromString(trailers["google.rpc.retryinfo-bin"])
    [detail] = status_pb2.Status.FromString(trailers["grpc-status-details-bin"]).details
    assert retry.retry_delay.seconds == 1 and detail.value == retry.SerializeToString()
    assert (collector.get("/readyz").status_code, collector.get("/healthz").status_code) == (503, 200)
    assert collector.metrics()["refusing"] == 1

    backend.fault = None
    eventually(lambda: collector.post(request(span(1))).status_code == 200)
    assert collector.get("/readyz").status_code == 200
    assert collector.counters.spans.received == load.taken + 1
    assert caplog.text.count("asking senders to retry") == caplog.text.count("taking requests again") == 1


@pytest.mark.parametrize(
    ("shape", "seconds_between"),
    [
        pytest.param({}, 10, id="records"),
        pytest.param({"parent": 99}, 0, id="waiting spans"),
        pytest.param({"traces": 1, "spans": 1, "size": BOUND // 17}, 0, id="the largest requests"),
        pytest.param({"traces": 300, "spans": 1, "size": 400}, 0, id="small traces"),
    ],
)
def test_the_directory_stays_within_max_disk_and_shrinks_again(bench, backend, shape, seconds_between):
    backend.fault = down
    collector, load, sizes = bench(max_disk=BOUND, remember=0), Load(**shape), []
    # The files are at their largest after a commit, and so at the statement that follows it.
    with collector.pipeline.store.locked():
        collector.pipeline.store._database.connection.set_trace_callback(
            lambda statement: (
                statement.lstrip().startswith(("BEGIN", "PRAGMA")) and sizes.append(collector.disk_bytes())
            )
        )
    load.fill(collector, seconds_between)
    collector.advance(0)
    backend.fault = None
    resume(collector)
    assert_all_arrive(collector, backend, load.taken)
    eventually(lambda: collector.advance(10) or collector.disk_bytes() < BOUND // 4)
    assert BOUND // 2 < max(sizes) <= BOUND


def test_one_endless_trace_stays_within_max_disk(bench, backend):
    backend.fault = down
    collector, chance, sizes = bench(max_disk=BOUND), random.Random(1), []
    with pytest.raises(Busy):
        for number in itertools.count(2):
            collector.offer(span(number, 1, attributes={"noise": chance.randbytes(100_000)}))
            sizes.append(collector.disk_bytes())
    backend.fault = None
    resume(collector)
    assert_all_arrive(collector, backend, number - 2)
    assert max(*sizes, collector.disk_bytes()) <= BOUND


def test_a_request_that_could_overrun_max_disk_is_refused_for_good(bench):
    collector = bench(max_disk=BOUND)
    with pytest.raises(TooLarge, match="max-disk"):
        collector.offer(span(1, attributes={"text": "x" * BOUND}))
    assert collector.offer(span(1)).rejected == 0


def test_waits_stand_still_while_senders_are_refused_and_for_a_while_after(bench, backend):
    backend.fault = down
    collector = bench(max_disk=BOUND, max_wait="1h")
    collector.offer(span(2, 1))
    Load().fill(collector, seconds_between=10)
    refused_at = collector.pipeline.clock.now()
    collector.advance(86400)
    backend.fault = None
    collector.deliver()
    resume(collector)
    collector.advance(30)
    assert collector.pipeline.clock.now() == refused_at
    collector.advance(1)
    assert collector.pipeline.clock.now() == refused_at + 1


def test_a_graph_that_is_never_taken_does_not_prolong_back_pressure(bench, backend):
    backend.fault = lambda records, _: any(r.get("name") == "bad" for r in records) and Answer(500)
    collector = bench(max_disk=BOUND)
    collector.offer(span(1, name="bad"))
    collector.advance(10)
    Load(parent=99).fill(collector)
    resume(collector)


def test_closed_traces_are_forgotten_before_a_request_is_refused(bench, backend):
    collector, load = bench(max_disk="2MiB"), Load(traces=20, spans=30, size=0)
    for _ in range(25):
        collector.offer(*load.spans())
        collector.advance(10)
        collector.deliver()
        assert collector.counters.ledger_bytes <= (2 << 20) // 4
    assert collector.counters.ledger_bytes > (2 << 20) // 8


@pytest.mark.parametrize("shape", [{}, {"parent": 99}], ids=["records", "waiting spans"])
@pytest.mark.parametrize("taken_by_others", [0, 6 << 20])
def test_a_backlog_that_fills_the_disk_is_refused_then_delivered(
    small_disk, bench, backend, shape, taken_by_others
):
    backend.fault = down
    (small_disk / "other").write_bytes(bytes(taken_by_others))
    collector, load = bench(small_disk / "data"), Load(**shape)
    why = load.fill(collector, seconds_between=0 if shape else 10)
    assert why == (DISK_FULL if taken_by_others else AT_BOUND)
    backend.fault = None
    resume(collector)
    assert_all_arrive(collector, backend, load.taken)
    eventually(lambda: collector.advance(10) or collector.disk_bytes() < 2 << 20)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_disk_that_something_else_fills_loses_and_splits_nothing(small_disk, bench, backend, restarts):
    collector, load = bench(small_disk / "data"), Load()
    collector.offer(span(2, 1))
    fill_up(small_disk)
    load.fill(collector)
    if restarts:
        collector.restart()
        load.fill(collector)
    collector.advance(86400)
    assert collector.pipeline.backpressure.refusal
    (small_disk / "filler").unlink()
    resume(collector)
    collector.offer(span(1))
    assert_all_arrive(collector, backend, load.taken + 2)
    assert not any(graph.lost for graph in backend.graphs().values())


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_writes_that_fail_are_never_acknowledged_and_later_ones_are(collect, backend):
    collector, load = collect(), Load()
    _, hard = resource.prlimit(collector.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(collector.process.pid, resource.RLIMIT_FSIZE, (1 << 20, hard))
    taken = 0
    while (status := collector.post(body := request(*load.spans())).status_code) == 200:
        taken += 1
    assert status == 503
    collector.wait_for_log("cannot write to the store")
    resource.prlimit(collector.process.pid, resource.RLIMIT_FSIZE, (hard, hard))
    eventually(lambda: collector.post(body).status_code == 200)
    graphs = backend.graphs(closed=10 * (taken + 1))
    assert [len(graph.steps) for graph in graphs.values()] == [2] * 10 * (taken + 1)
    assert "Traceback" not in collector.log
