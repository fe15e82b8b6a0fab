"""One replica on a real broker: odd messages, odd topics, credentials, back-pressure and recovery."""

import base64
import json
import random
import time

import pytest

from collector.kafka.connecting import connect, connect_to_marks
from collector.kafka.parts import Parts
from collector.kafka.reader import Reader
from collector.kafka.settings import KafkaSettings
from otel_bridge.log import ThrottledLog
from support import otlp
from support.faults.rig import Server
from support.faults.server import HEALTHY
from support.graphs import graphs_of, only_graph
from support.kafka import PASSWORD, needs_kafka
from support.ports import held_port
from support.program import run
from support.waiting import eventually

pytestmark = needs_kafka

KEY = otlp.TRACE_ID.encode()
WHOLE_TRACE = otlp.request(otlp.span(2, 1), otlp.span(1))


def delivered(replica, spans):
    """Its metrics, once so many spans are placed and at the backend."""

    def when_done():
        time.sleep(0.2)
        metrics = replica.metrics()
        return metrics["spans_placed_total"] >= spans and not metrics["records_waiting"] and metrics

    return eventually(when_done)


def test_a_message_that_cannot_be_taken_is_set_aside_and_the_partition_moves_on(
    broker, collect, backend, tmp_path
):
    topics = broker.topics(1, 1)
    large = otlp.request(otlp.span(9, attributes={"text": "x" * 5000}))
    values = b"\xff not protobuf", WHOLE_TRACE[:-3], large, None, WHOLE_TRACE
    topics.produce(*((topics.spans, KEY, value) for value in values), (topics.logs, None, b'{"json": 1}'))
    replica = collect(*topics.flags(), "--max-request", "4KiB")

    metrics = delivered(replica, 2)
    assert only_graph(backend.records).outline() == ["0 s1", "0.0 s2"]
    assert metrics["kafka_messages_total"] == 6
    assert metrics["kafka_set_aside_total.undecodable"] == 3
    assert metrics["kafka_set_aside_total.too_large"] == 1
    eventually(lambda: replica.metrics().get(f"kafka_lag.0.{topics.spans}") == topics.unread() == 0)
    lines = map(json.loads, (tmp_path / "data/set-aside.jsonl").read_text().splitlines())
    [first] = [line for line in lines if (line["topic"], line["offset"]) == (topics.spans, 0)]
    assert base64.b64decode(first["base64"]) == values[0]
    replica.wait_for_log("cannot be decoded or are too large: see set-aside.jsonl")


def test_unkeyed_messages_and_unequal_topics_are_warned_of_once(broker, collect):
    topics = broker.topics(2, 1)
    topics.produce((topics.logs, None, otlp.request(otlp.log(1, "hello"))))
    replica = collect(*topics.flags())
    for trace in range(1, 4):
        topics.produce((topics.spans, None, otlp.request(otlp.span(1, trace=trace))))
        metrics = delivered(replica, trace)
    assert metrics["kafka_unkeyed_total"] == 4
    for warning in "partition_traces_by_id", "partition_logs_by_trace_id", "has 2 partitions and":
        assert replica.log.count(warning) == 1


@pytest.mark.parametrize("policy", ["compact", "compact,delete"])
def test_a_compacted_topic_is_reported_as_an_error_and_still_read(broker, collect, policy):
    topics = broker.topics(0, 1)
    broker.create(topics.spans, 1, {"cleanup.policy": policy})
    topics.produce((topics.spans, KEY, WHOLE_TRACE))
    replica = collect(*topics.flags())
    replica.wait_for_log(f"ERROR .*{topics.spans} is compacted.*cleanup.policy")
    delivered(replica, 2)
    assert replica.log.count(" compacted") == 1, replica.log


def test_transaction_markers_and_aborted_messages_are_no_lag(broker, collect, backend):
    topics = broker.topics(1, 1)
    spans = [otlp.span(1, trace=trace) for trace in range(1, 31)]
    messages = [(span.trace_id.hex().encode(), otlp.request(span)) for span in spans]
    topics.transact(*((*message, number % 3 != 2) for number, message in enumerate(messages)))
    replica = collect(*topics.flags())
    assert delivered(replica, 20)["kafka_messages_total"] == len(graphs_of(backend.records)) == 20
    eventually(lambda: replica.metrics().get(f"kafka_lag.0.{topics.spans}") == 0)
    eventually(lambda: replica.metrics()["kafka_lag_seconds"] < 2)


def test_a_missing_logs_topic_does_not_stop_spans_and_is_read_once_it_is_made(broker, collect):
    topics = broker.topics(1, 0)
    topics.produce((topics.spans, KEY, WHOLE_TRACE))
    replica = collect(*topics.flags(), "--kafka-options", "topic.metadata.refresh.interval.ms=500")
    delivered(replica, 2)
    replica.wait_for_log(f"WARNING .*{topics.logs}")
    broker.create(topics.logs, 1)
    topics.produce((topics.logs, KEY, otlp.request(otlp.log(1, "hello"))))
    eventually(lambda: replica.metrics()["logs_received_total"] == 1)


@pytest.mark.parametrize("password", [PASSWORD, "not-the-password"])
def test_sasl_passes_through_and_no_password_is_logged(broker, collect, password):
    topics = broker.topics(1, 1)
    topics.produce((topics.spans, KEY, WHOLE_TRACE))
    options = "security.protocol=sasl_plaintext", "sasl.mechanism=PLAIN", "sasl.username=bridge", "debug=all"
    flags = [
        word for option in (*options, f"sasl.password={password}") for word in ("--kafka-options", option)
    ]
    replica = collect(*topics.flags(), "--kafka", broker.sasl_address, *flags, "--log-level", "debug")
    if password == PASSWORD:
        delivered(replica, 2)
    else:
        replica.wait_for_log("WARNING .*Authentication failed")
    assert replica.stop() == 0
    assert password not in replica.log and "Sent GetTelemetrySubscriptions" not in replica.log


def test_an_option_that_librdkafka_refuses_is_one_line(broker, tmp_path):
    flags = "--kafka", broker.address, "--kafka-options", "sasl.pasword=hunter2", "--listen", "0"
    outcome = run("collect", "--data-dir", tmp_path, "--grpc", "off", "--http", "off", *flags)
    [line] = outcome.stderr.decode().splitlines()
    assert outcome.returncode == 2 and "sasl.pasword" in line and "hunter2" not in line


def test_back_pressure_pauses_partitions_and_loses_nothing(broker, collect, tmp_path):
    topics, traces = broker.topics(16, 16), range(1, 161)

    chance = random.Random(1)

    def message(trace):
        spans = [
            otlp.span(n, int(n > 1), trace=trace, attributes={"n": chance.randbytes(15_000).hex()})
            for n in range(1, 5)
        ]
        return topics.spans, f"{trace:032x}", otlp.request(*spans), {"partition": trace % 2}

    topics.produce(*map(message, traces))
    with held_port() as port:
        server = Server(port, tmp_path / "records.jsonl")
        flags = "--endpoint", f"http://127.0.0.1:{port}", "--max-disk", "4MiB"
        replica = collect(*topics.flags(), *flags)
        eventually(lambda: (now := replica.metrics())["refusing"] and now["kafka_paused"])
        # The gauge appears once the broker has said where the partition ends.
        assert eventually(lambda: replica.metrics().get(f"kafka_lag.0.{topics.spans}")) > 0
        assert topics.unread() > 0
        try:
            server.set_mode(HEALTHY)
            metrics = delivered(replica, 4 * len(traces))
        finally:
            server.stop()
    assert metrics["spans_received_total"] == 4 * len(traces)
    graphs = graphs_of((tmp_path / "records.jsonl").read_bytes())
    assert [len(graph.steps) for graph in graphs.values()] == [4] * len(traces)


def settings_of(topics):
    quick = {
        "session.timeout.ms": 3000,
        "heartbeat.interval.ms": 300,
        "topic.metadata.refresh.interval.ms": 500,
    }
    options = tuple((key, str(value)) for key, value in quick.items())
    return KafkaSettings(topics.broker.address, topics.group, None, topics.spans, topics.logs, options)


def group_of(topics, owner):
    return connect(settings_of(topics), owner, ThrottledLog())


class Mislaying:
    """A consumer that loses the message at offset 1, the first time that it comes."""

    def __init__(self, consumer):
        self._consumer, self.has_mislaid = consumer, False

    def __getattr__(self, name):
        return getattr(self._consumer, name)

    def consume(self, *arguments):
        messages = self._consumer.consume(*arguments)
        kept = [each for each in messages if self.has_mislaid or each.error() or each.offset() != 1]
        self.has_mislaid |= len(kept) < len(messages)
        return kept


def offsets_fetched(group, last):
    offsets = []

    def has_last():
        group.fetch(set())
        if group.buffers:
            group.buffers.saw_ends(group.ends(group.buffers.partitions), time.time())
            offsets.extend(message.offset for _, message in group.buffers.ready())
        return last in offsets

    eventually(has_last, 30)
    return offsets


def test_a_rebalance_within_one_fetch_skips_no_message(broker, monkeypatch):
    monkeypatch.setattr("collector.kafka.client.FETCH_SECONDS", 1.5)
    topics = broker.topics(1, 0)
    topics.produce(*[(topics.spans, KEY, WHOLE_TRACE)] * 3)
    group = group_of(topics, "reader")
    try:
        assert offsets_fetched(group, 2) == [0, 1, 2]
        before = group.buffers
        broker.create(topics.logs, 1)
        eventually(lambda: group.fetch(set()) or group.buffers is not before)
        assert offsets_fetched(group, 2) == [0, 1, 2]
    finally:
        group.close(leave=False)


def test_a_gap_in_the_offsets_is_fetched_again(broker):
    topics = broker.topics(1, 1)
    group = group_of(topics, "reader")
    try:
        eventually(lambda: group.fetch(set()) or (group.buffers and not group._rewinds))
        group._consumer = Mislaying(group._consumer)
        topics.produce(*[(topics.spans, KEY, WHOLE_TRACE)] * 3)
        assert offsets_fetched(group, 2) == [0, 1, 2] and group._consumer.has_mislaid
    finally:
        group.close(leave=False)


class Crash(Exception):
    pass


def crash_around_commit(collector, topics, *, lands):
    """Leaves the store as a SIGKILL would, just before or just after the commit of a staged batch."""
    marks = connect_to_marks(settings_of(topics), collector.directory, ThrottledLog())
    parts = Parts(collector.pipeline, marks, topics.spans, 1 << 20)
    staging = parts.staging
    group = group_of(topics, staging.owner)
    commit = group.commit

    def fatal_commit(positions):
        if lands or not staging.staged:
            commit(positions)
        if staging.staged:
            raise Crash

    group.commit = fatal_commit
    reader = Reader(parts, group)
    with pytest.raises(Crash):
        eventually(reader.step)
    group.close(leave=False)
    collector.stop()


@pytest.mark.parametrize("lands", [True, False])
@pytest.mark.parametrize("taken_over", [True, False])
def test_a_volume_left_with_staged_messages_drains_them_once(
    broker, bench, collect, backend, tmp_path, lands, taken_over
):
    topics = broker.topics(1, 1)
    topics.produce((topics.spans, KEY, WHOLE_TRACE))
    crash_around_commit(bench(tmp_path / "left"), topics, lands=lands)
    topics.produce((topics.spans, f"{7:032x}", otlp.request(otlp.span(1, trace=7))))
    successors_share = 1 if lands else 3
    drain = "drain", "--data-dir", tmp_path / "left", "--endpoint", backend.url

    if taken_over:
        delivered(collect(*topics.flags()), successors_share)
        assert b"only Kafka knows" in run(*drain).stderr
    outcome = run(*drain, *topics.flags())
    assert outcome.returncode == 0, outcome.stderr
    if not taken_over:
        delivered(collect(*topics.flags()), successors_share)
    assert sum(record["kind"] == "step" for record in backend.records) == 3
    assert set(graphs_of(backend.records)) == {otlp.TRACE_ID, f"{7:032x}"}


def test_drain_on_exit_hands_the_partitions_over_at_once(broker, collect, tmp_path):
    topics = broker.topics(2, 2)
    leaving = collect(*topics.flags(600), "--kafka-options", "max.poll.interval.ms=600000", "--drain-on-exit")
    staying = collect(*topics.flags(), "--data-dir", tmp_path / "other")
    eventually(lambda: staying.metrics()["kafka_partitions"] == leaving.metrics()["kafka_partitions"] == 2)
    assert leaving.stop() == 0
    eventually(lambda: staying.metrics()["kafka_partitions"] == 4, 20)


def test_a_replica_whose_name_was_taken_joins_again(broker, collect, tmp_path):
    topics = broker.topics(1, 1)
    flags = *topics.flags(), "--kafka-instance", "twin"
    first = collect(*flags)
    first.wait_for_log("Kafka gave twin")
    second = collect(*flags, "--data-dir", tmp_path / "other")
    first.wait_for_log("WARNING .*fenced")
    second.stop()
    topics.produce((topics.spans, KEY, WHOLE_TRACE))
    delivered(first, 2)
    assert "Traceback" not in first.log
