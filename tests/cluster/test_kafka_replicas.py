"""Three replicas under load, behind a real broker and the chart's own Collector configuration."""

import json
import signal
import time
from collections import Counter
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from support import chart
from support.backend import RecordingBackend
from support.faults import audit
from support.faults.report import Report
from support.faults.senders import Senders
from support.faults.workload import build
from support.go_collector import GoCollector, needs_go_collector
from support.graphs import graphs_of
from support.kafka import needs_kafka
from support.program import ANY_PORTS, Program
from support.waiting import eventually
from tests.cluster.routed import Traffic

pytestmark = [needs_kafka, needs_go_collector, chart.needs_helm]

WORKLOAD = build(seed=7, spans=12_000)
WAITS = "--settle", 3, "--orphan-wait", 6, "--max-wait", 6
# Not log records: one whose span went to another replica waits for as long as its trace is remembered.
_BACKLOG = "spans_waiting", "records_waiting"


def senders_to(program):
    grpc_port = int(program.grpc_address.rpartition(":")[2])
    return Senders(grpc_port, urlsplit(program.http_url).port, seed=1)


def are_idle(programs):
    time.sleep(0.3)
    counters = [program.metrics() for program in programs]
    return not any(each[name] or each.get("kafka_staged") for each in counters for name in _BACKLOG)


def saved(backend, file):
    file.write_text("".join(json.dumps(record) + "\n" for record in backend.records))
    return file


def audited(file):
    """A digest of each graph, once each trace is seen to be one graph with all its spans and logs."""
    report = Report()
    digests = audit.audit(file, WORKLOAD, report)
    audit.check_independently(file, report)
    assert not report.failures
    return digests


class Cluster(ExitStack):
    def __init__(self, broker, directory, backend, session_seconds):
        super().__init__()
        self._directory, self._backend = directory, backend
        self._topics = broker.topics(12, 12)
        self._flags = *self._topics.flags(session_seconds), *WAITS, "--endpoint", backend.url
        self.replicas, self._lives = {}, []

    def begin(self):
        topics = self._topics
        kafka = {"brokers": [topics.broker.address], "spansTopic": topics.spans, "logsTopic": topics.logs}
        config = chart.router_config(mode="kafka", kafka=kafka)
        self._senders = senders_to(self.enter_context(GoCollector(config, self._directory / "router")))
        self.callback(self._senders.close)
        self.traffic = Traffic(WORKLOAD, self._senders)
        for ordinal in range(3):
            self.start(ordinal)
        self.wait_until_shared()

    def start(self, ordinal, *flags):
        own = "--data-dir", self._directory / str(ordinal), *flags
        replica = self.replicas[ordinal] = Program("collect", *ANY_PORTS, *self._flags, *own)
        self.callback(replica.kill)
        self._lives.append(replica)

    def wait_until_shared(self):
        def is_shared():
            time.sleep(0.1)
            return {each.metrics()["kafka_partitions"] for each in self.replicas.values()} == {share}

        share = 24 // len(self.replicas)
        eventually(is_shared)

    def finish(self):
        """The file of records, once all is delivered."""
        self.traffic.send_the_rest()
        self._senders.finish()
        eventually(lambda: are_idle(self.replicas.values()) and not self._topics.unread(), 120)
        eventually(lambda: are_idle(self.replicas.values()))
        assert not [life.log for life in self._lives if "Traceback" in life.log or "not keyed" in life.log]
        return saved(self._backend, self._directory / "records.jsonl")


@pytest.fixture
def cluster(broker, backend, tmp_path):
    with ExitStack() as running:

        def make(session_seconds=60):
            made = running.enter_context(Cluster(broker, tmp_path, backend, session_seconds))
            made.begin()
            return made

        yield make


@pytest.fixture(scope="module")
def single_collectors_graphs(tmp_path_factory):
    directory, backend = tmp_path_factory.mktemp("single"), RecordingBackend()
    with ExitStack() as running:
        running.callback(backend.stop)
        collector = Program("collect", *ANY_PORTS, *WAITS, "--data-dir", directory, "--endpoint", backend.url)
        running.callback(collector.kill)
        senders = senders_to(collector)
        running.callback(senders.close)
        senders.release(WORKLOAD.rounds)
        senders.finish()
        eventually(lambda: are_idle([collector]))
    return audited(saved(backend, directory / "records.jsonl"))


def assert_every_span_arrived(file, event):
    """Reading the graphs fails on an overwrite. Returns how often each span came."""
    graphs = graphs_of(file.read_bytes()).values()
    traces = [int(graph.opening["tags"]["otel.trace_id"], 16) for graph in graphs]
    spans = Counter(
        (trace, int(graph.entry(step)["span_id"], 16))
        for trace, graph in zip(traces, graphs, strict=True)
        for step in graph.steps.values()
    )
    assert spans.keys() == WORKLOAD.spans.keys()
    report = Report()
    audit.check_independently(file, report)
    assert not report.failures
    split = sum(number > 1 for number in Counter(traces).values())
    twice = sum(number > 1 for number in spans.values())
    print(f"\n{event}: {split} of {len(set(traces))} traces split; {twice} of {len(spans)} spans came twice")
    return spans


def test_undisturbed_replicas_give_a_single_collectors_graphs(single_collectors_graphs, cluster):
    running = cluster()
    assert audited(running.finish()) == single_collectors_graphs
    assert all(replica.metrics()["spans_placed_total"] for replica in running.replicas.values())


def test_killed_and_restarted_replicas_give_a_single_collectors_graphs(single_collectors_graphs, cluster):
    running = cluster()
    for ordinal in range(3):
        running.traffic.send(10)
        running.replicas[ordinal].kill()
        running.traffic.send(4)
        running.start(ordinal)
    assert audited(running.finish()) == single_collectors_graphs


def test_a_replica_added_and_one_drained_lose_and_overwrite_nothing(cluster):
    running = cluster()
    running.replicas[0].stop()
    running.start(0, "--drain-on-exit")
    running.traffic.send(12)
    running.start(3)
    running.wait_until_shared()
    running.traffic.send(16)
    assert running.replicas.pop(0).stop() == 0
    running.wait_until_shared()
    assert set(assert_every_span_arrived(running.finish(), "added and drained").values()) == {1}


def test_a_replica_paused_past_its_session_loses_and_overwrites_nothing(cluster):
    running = cluster(session_seconds=3)
    running.traffic.send(12)
    paused = running.replicas.pop(1)
    paused.process.send_signal(signal.SIGSTOP)
    running.traffic.send(10)
    running.wait_until_shared()
    running.traffic.send(10)
    paused.process.send_signal(signal.SIGCONT)
    running.replicas[1] = paused
    running.wait_until_shared()
    assert set(assert_every_span_arrived(running.finish(), "paused").values()) == {1}


def test_a_restarted_broker_loses_and_overwrites_nothing(cluster, broker):
    running = cluster()
    running.traffic.send(20)
    broker.stop()
    running.traffic.send(5)
    broker.start()
    assert_every_span_arrived(running.finish(), "broker restarted")
