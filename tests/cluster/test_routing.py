"""Three replicas under load, behind the chart's own router configuration."""

import json
import signal
from collections import Counter
from contextlib import closing

import pytest

from collector.otlp.requests import LOG_RECORDS
from support import chart
from support.backend import RecordingBackend
from support.faults import audit
from support.faults.report import Report
from support.faults.workload import build
from support.go_collector import needs_go_collector
from support.otlp import log, request, span
from support.program import ANY_PORTS, Program
from tests.cluster.routed import Cluster, Traffic

pytestmark = [chart.needs_helm, needs_go_collector]


@pytest.fixture(scope="module")
def workload():
    return build(seed=1, spans=10_000)


@pytest.fixture(scope="module")
def single(workload, tmp_path_factory):
    """The digests of the graphs that one collector makes, with no router."""
    directory = tmp_path_factory.mktemp("single")
    with closing(RecordingBackend()) as backend:
        flags = "--data-dir", directory / "data", "--endpoint", backend.url, "--drain-on-exit"
        collector = Program("collect", *ANY_PORTS, *flags)
        try:
            for requests in workload.rounds:
                for each in requests:
                    collector.send_grpc(each.body, each.signal)
        finally:
            assert collector.stop() == 0
        return audited(backend, workload, directory)


@pytest.fixture
def cluster(backend, tmp_path):
    with Cluster(tmp_path, backend.url) as made:
        made.start(0, 1, 2)
        made.route()
        yield made


@pytest.fixture
def traffic(workload, cluster):
    return Traffic(workload, cluster.senders)


def checked_file(backend, directory):
    file, report = directory / "records.jsonl", Report()
    file.write_text("".join(json.dumps(record) + "\n" for record in backend.records))
    audit.check_independently(file, report)
    assert not report.failures
    return file


def audited(backend, workload, directory):
    report = Report()
    digests = audit.audit(checked_file(backend, directory), workload, report)
    assert not report.failures
    return digests


@pytest.fixture
def assert_same_as_single(single, workload, cluster, traffic, backend, tmp_path):
    def check():
        traffic.send_the_rest()
        cluster.wait_until_delivered(backend, len(workload.spans))
        assert audited(backend, workload, tmp_path) == single

    return check


def restart(cluster, traffic, ordinal, number):
    cluster.replicas[ordinal].stop(number)
    traffic.send(3)
    starting = cluster.background.submit(cluster.start_replica, ordinal)
    traffic.send(8)
    starting.result()
    cluster.router.wait_for_log("Will retry", 0)


def test_undisturbed_each_trace_is_one_graph_with_its_log_records(cluster, backend, assert_same_as_single):
    # A record with no trace must not fail the request that it is in.
    cluster.router.send_grpc(request(log(0, "of no span")), LOG_RECORDS)
    assert_same_as_single()
    counters = [replica.metrics() for replica in cluster.replicas.values()]
    assert all(each["spans_placed_total"] and each["logs_placed_total"] for each in counters)
    assert sum(each["logs_lost_total.no_span"] for each in counters) == 1
    assert {post["headers"]["Authorization"] for post in backend.posts} == {"Bearer the-key"}


def test_a_killed_replica_splits_no_trace(cluster, traffic, assert_same_as_single):
    traffic.send(15)
    restart(cluster, traffic, 1, signal.SIGKILL)
    assert_same_as_single()


def test_a_rolling_restart_splits_no_trace(cluster, traffic, assert_same_as_single):
    traffic.send(8)
    for ordinal in (2, 1, 0):
        restart(cluster, traffic, ordinal, signal.SIGTERM)
    assert_same_as_single()


def test_adding_a_replica_and_draining_one_loses_and_overwrites_nothing(
    cluster, traffic, workload, backend, tmp_path
):
    cluster.start(3)
    traffic.send(14)
    at_risk = traffic.open_traces()
    cluster.route(replicas=4)
    traffic.send(14)
    at_risk |= traffic.open_traces()
    cluster.route(replicas=3, retiring=1)
    leaving = cluster.replicas.pop(3)
    assert leaving.stop() == 0 and "stay on disk" in leaving.log
    draining = cluster.background.submit(cluster.drain, 3)
    traffic.send_the_rest()
    assert draining.result().returncode == 0
    cluster.wait_until_delivered(backend, len(workload.spans))

    # Reading the graphs fails on any record that overwrites another.
    graphs = backend.graphs().values()
    entries = [graph.entry(step) for graph in graphs for step in graph.steps.values()]
    arrived = Counter((int(entry["trace_id"], 16), int(entry["span_id"], 16)) for entry in entries)
    assert arrived == dict.fromkeys(workload.spans, 1)
    assert all(graph.closing for graph in graphs)
    checked_file(backend, tmp_path)

    parts = Counter(graph.opening["tags"]["otel.trace_id"] for graph in graphs)
    divided = {trace_id for trace_id, count in parts.items() if count > 1}
    print(f"{len(divided)} of {len(parts)} traces split; {len(at_risk)} were open when the ring changed")
    assert max(parts.values()) == 2 and divided <= at_risk
    # A quarter is expected. A ring that was dealt anew would move three quarters.
    assert len(divided) < len(at_risk) / 2


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_router_that_ends_loses_nothing_that_it_acknowledged(backend, tmp_path, number):
    workload = build(seed=2, spans=1500)
    with Cluster(tmp_path, backend.url, replicas=2) as cluster:
        cluster.start(0)
        cluster.route()
        cluster.senders.release(workload.rounds)
        cluster.senders.finish()  # All is acknowledged, though one replica is away.
        cluster.router.stop(number)
        cluster.start(1)
        cluster.route()
        cluster.wait_until_delivered(backend, len(workload.spans))
    audited(backend, workload, tmp_path)


def test_a_router_killed_under_load_splits_no_trace(cluster, traffic, assert_same_as_single):
    for _ in range(2):
        traffic.send(8)
        cluster.router.kill()
        cluster.route()
    assert_same_as_single()


def test_a_replica_that_is_away_holds_up_no_sender_and_no_other_replica(backend, tmp_path):
    with Cluster(tmp_path, backend.url, replicas=2) as cluster:
        cluster.start(0)
        cluster.route()
        for first in range(1, 3001, 20):
            body = request(*(span(1, trace=n * 2654435761) for n in range(first, first + 20)))
            assert cluster.router.post(body).status_code == 200
        backend.graphs(closed=1100)


def test_a_router_that_waits_for_replicas_can_be_killed(backend, tmp_path):
    workload = build(seed=2, spans=1500)
    with Cluster(tmp_path, backend.url, replicas=2, router={"waitForReplicas": True}) as cluster:
        cluster.start(0)
        cluster.route()
        cluster.senders.release(workload.rounds)
        cluster.router.wait_for_log("Will retry")
        cluster.router.kill()
        cluster.start(1)
        cluster.route()
        cluster.wait_until_delivered(backend, len(workload.spans))
    audited(backend, workload, tmp_path)


def test_a_full_queue_refuses_rather_than_drops(backend, tmp_path):
    with Cluster(tmp_path, backend.url, replicas=1, router={"queueMiB": 32}) as cluster:
        cluster.route()
        spans = [span(1, attributes={"text": "x" * 900_000}, trace=n) for n in range(1, 46)]
        statuses = Counter(cluster.router.post(request(each)).status_code for each in spans)
        assert set(statuses) == {200, 503}
        cluster.start(0)
        cluster.wait_until_delivered(backend, statuses[200])
    assert len(backend.graphs()) == statuses[200]
