"""Requests that are refused because of others cost no loss, and overload never stops placing."""

import contextlib
import gzip

import grpc
import pytest
import yaml

from collector.pipeline.clock import WaitClock
from collector.receivers.capacity import Capacity
from collector.receivers.settings import ReceiverSettings
from otel_bridge.configuration import size
from support.chart import CHART
from support.otlp import request, span
from support.stalled import stalled_grpc, stalled_http
from support.waiting import eventually

ROOT = request(span(1))


@contextlib.contextmanager
def no_place_left(collector):
    with stalled_http(collector), stalled_http(collector):
        eventually(lambda: collector.handler.capacities[""].requests == 2)
        yield
    eventually(lambda: collector.handler.capacities[""].requests == 0)


@contextlib.contextmanager
def no_memory_left(collector):
    with collector.handler.accept("http", {}) as export:
        export.reservation.hold(128 << 20)
        yield


@pytest.mark.parametrize("overload", [no_place_left, no_memory_left])
def test_a_span_that_is_refused_and_retried_is_not_missed(bench, backend, overload):
    collector = bench(max_concurrent_requests=2, max_wait="30s").serve()
    collector.post(request(span(2, 1))).raise_for_status()
    with overload(collector):
        for _ in range(10):
            assert collector.post(ROOT).status_code == 503
            collector.advance(20)
    collector.post(ROOT).raise_for_status()
    collector.advance(60)
    assert (backend.graph().outline(), backend.graph().lost) == (["0 s1", "0.0 s2"], 0)


def test_grpc_is_refused_before_its_message_is_read_when_http_holds_the_memory(bench):
    collector = bench().serve()
    with no_memory_left(collector), stalled_grpc(collector):
        eventually(lambda: collector.handler.outcomes["", "grpc", "retry"], 10)
    assert collector.pipeline.clock.paused_for() == 30


def test_grpc_reads_only_as_many_messages_as_could_fit_and_http_goes_on(bench):
    collector = bench().serve()
    capacity = collector.handler.capacities[""]
    with contextlib.ExitStack() as calls:
        for _ in range(8):
            calls.enter_context(stalled_grpc(collector))
        eventually(lambda: capacity.unread_bytes == capacity.max_bytes)
        with pytest.raises(grpc.RpcError, match="too many large requests"):
            collector.send_grpc(ROOT)
        collector.post(ROOT).raise_for_status()
    eventually(lambda: capacity.requests == 0)
    assert capacity.unread_bytes == capacity.held_bytes == 0
    collector.send_grpc(ROOT)


def test_json_counts_twice_but_a_request_alone_is_always_taken(bench):
    collector = bench(max_request="16MiB").serve()
    body, as_json = b"{}".ljust(12 << 20), {"Content-Type": "application/json"}
    with collector.handler.accept("http", {}) as export:
        export.reservation.hold(12 << 20)
        assert collector.post(body, headers=as_json).status_code == 503
        assert collector.post(body[: 9 << 20], headers=as_json).status_code == 200
    packed = gzip.compress(b"{}".ljust(16 << 20))
    assert collector.post(packed, headers=as_json | {"Content-Encoding": "gzip"}).status_code == 200


def test_the_charts_memory_limit_has_room_for_the_default_budget():
    """See "Disk and memory" in docs/performance.md for what a full budget takes."""
    limit = yaml.safe_load((CHART / "values.yaml").read_text())["resources"]["limits"]["memory"]
    assert size(f"{limit}B") >= 16 * Capacity(ReceiverSettings()).max_bytes


def test_strangers_and_a_slow_sender_do_not_stop_the_clock(bench):
    collector = bench(max_concurrent_requests=1, receiver_token="sesame").serve()
    with collector.handler.accept("http", {"authorization": "Bearer sesame"}):
        assert collector.post(ROOT).status_code == 401
    assert collector.pipeline.clock.paused_for() == 0
    collector.stop()
    collector = bench().serve(body_seconds=0.1)
    with stalled_http(collector) as was_told_to_retry:
        assert was_told_to_retry()
    assert collector.pipeline.clock.paused_for() == 0


def test_endless_overload_stops_the_clock_for_five_minutes_and_then_halves_its_speed():
    moment = [0]
    clock = WaitClock(0, 10, lambda: moment[0])

    def overload(seconds):
        before = clock.now()
        for _ in range(seconds):
            clock.wait_for_retry()
            moment[0] += 1
        return clock.now() - before

    assert (overload(300), overload(1000)) == (0, 500)
    moment[0] += 3600
    assert (overload(300), overload(1000)) == (0, 500)


def test_overload_does_not_end_the_pause_of_back_pressure():
    moment = [0]
    clock = WaitClock(0, 10, lambda: moment[0])
    clock.pause()
    clock.wait_for_retry()
    moment[0] = 1000
    assert clock.now() == 0
