"""Replicas on a real broker are killed, and their data directories deleted."""

import json
import os
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from collector.kafka.batch import Partition
from collector.kafka.connecting import connect_to_marks
from collector.kafka.group import KafkaUnanswered
from collector.kafka.settings import KafkaSettings
from collector.otlp.requests import TRACES
from otel_bridge.log import ThrottledLog
from support import chart, otlp
from support.backend import Answer
from support.faults import audit
from support.faults.report import Report
from support.faults.workload import build
from support.graphs import graphs_of
from support.kafka import needs_kafka
from support.program import Program, run
from support.waiting import eventually

pytestmark = needs_kafka

# `make fault-run-kafka` asks for ten.
KILLS = int(os.environ.get("LOST_DISKS", 2))
TAG = "otel_bridge.recovered"
PARTITIONS = 6
_ROUND_SECONDS = 0.5
# A round's roots are written this many rounds after its first spans.
_OPEN_ROUNDS = 2


def set_down(backend, is_down):
    backend.fault = (lambda *_: Answer(503)) if is_down else None


def keyed(topics, request):
    """A message for each trace, as the Collector's exporter writes them."""
    resources, scopes, items = request.signal.nesting
    by_trace = {}
    for resource in getattr(request.signal.request.FromString(request.body), resources):
        for scope in getattr(resource, scopes):
            for item in getattr(scope, items):
                by_trace.setdefault(item.trace_id, []).append(item)
    topic = topics.spans if request.signal is TRACES else topics.logs
    return [
        (topic, trace.hex(), otlp.request(*members), {"partition": trace[-1] % PARTITIONS})
        for trace, members in by_trace.items()
    ]


def write_until(stop, topics, rounds):
    """Returns the ids of the traces written, all of them whole and acknowledged."""
    traces, endings = set(), []
    for requests in rounds:
        if stop.wait(_ROUND_SECONDS):
            break
        messages = [keyed(topics, request) for request in requests]
        traces |= {int(message[1], 16) for part in messages for message in part}
        endings.append([message for part in messages[2:] for message in part])
        topics.produce(*messages[0], *messages[1], *(endings.pop(0) if len(endings) > _OPEN_ROUNDS else ()))
    topics.produce(*(message for ending in endings for message in ending))
    return traces


def is_idle(replica):
    time.sleep(0.2)
    return not any(
        value for name, value in replica.metrics().items() if name.startswith("kafka_mark_messages")
    )


def test_three_replicas_lose_their_disks_in_turn_and_no_span_is_lost(broker, backend, collect, tmp_path):
    topics, workload = broker.topics(PARTITIONS, PARTITIONS), build(seed=17, spans=10_000 * KILLS)
    waits = "--settle", 3, "--orphan-wait", 6, "--max-wait", 6

    def start(ordinal):
        own = "--data-dir", tmp_path / str(ordinal), "--kafka-instance", f"replica-{ordinal}"
        return collect(*topics.flags(120), *waits, *own)

    replicas, stop, recovered = [start(ordinal) for ordinal in range(3)], threading.Event(), 0
    eventually(lambda: all(each.metrics()["kafka_partitions"] == 4 for each in replicas))
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write_until, stop, topics, workload.rounds)
        try:
            for kill in range(KILLS):
                set_down(backend, kill < KILLS // 2)
                time.sleep(5)
                victim = replicas[ordinal := kill % 3]
                eventually(lambda victim=victim: not is_idle(victim))
                recovered += victim.metrics()["kafka_recovered_traces_total"]
                victim.kill()
                assert "Traceback" not in victim.log, victim.log
                shutil.rmtree(tmp_path / str(ordinal))
                replicas[ordinal] = start(ordinal)
        finally:
            stop.set()
    traces = writing.result()
    eventually(lambda: not topics.unread() and all(map(is_idle, replicas)), 180)
    recovered += sum(each.metrics()["kafka_recovered_traces_total"] for each in replicas)

    # Reading the graphs fails on an overwrite.
    graphs = graphs_of(backend.records).values()
    copies, untagged, complete = Counter(), Counter(), set()
    for graph in graphs:
        trace = int(graph.opening["tags"]["otel.trace_id"], 16)
        is_tagged = TAG in graph.opening["tags"]
        assert not is_tagged or int(graph.id, 16) != trace
        for step in graph.steps.values():
            entry, *rest = graph.slot(step, "logs")
            copies[key := (trace, int(entry["span_id"], 16))] += 1
            untagged[key] += not is_tagged
            log_records = sum(each["type"] == "log" for each in rest)
            if graph.closing and log_records == workload.spans[key].log_records:
                complete.add(key)
    assert copies.keys() == complete == {key for key in workload.spans if key[0] in traces}
    assert max(untagged.values()) == 1
    tagged = {graph.opening["tags"]["otel.trace_id"] for graph in graphs if TAG in graph.opening["tags"]}
    assert 0 < len(tagged) <= recovered
    # A graph whose trace-close was on a lost disk stays open, beside its closed copy.
    unclosed = {graph.id for graph in graphs if not graph.closing}
    lines = [json.dumps(record) + "\n" for record in backend.records if record["trace_id"] not in unclosed]
    (tmp_path / "records.jsonl").write_text("".join(lines))
    audit.check_independently(tmp_path / "records.jsonl", report := Report())
    assert not report.failures
    twice = [trace for (trace, _), number in copies.items() if number > 1]
    print(
        f"\n{KILLS} disks lost: all {len(copies):,} spans of {len(traces):,} traces arrived, "
        f"in {len(graphs):,} graphs, {len(unclosed)} of them unclosed; {len(tagged):,} traces are tagged; "
        f"{len(twice):,} spans of {len(set(twice)):,} traces came twice"
    )


def write_roots(topics, traces):
    topics.produce(*((topics.spans, f"{n:032x}", otlp.request(otlp.span(1, trace=n))) for n in traces))


def lose_with_backlog(replica, backend, topics, traces, directory):
    set_down(backend, True)
    write_roots(topics, traces)
    eventually(lambda: replica.metrics()[f"kafka_mark_messages.{topics.spans}"] == len(traces))
    eventually(lambda: not topics.unread())
    replica.kill()
    shutil.rmtree(directory)
    set_down(backend, False)


def tagged_traces(backend):
    tags = [graph.opening["tags"] for graph in backend.graphs().values()]
    return sorted(int(each["otel.trace_id"], 16) for each in tags if TAG in each)


def test_a_replica_with_no_name_recovers_what_retention_has_left(broker, backend, collect, tmp_path):
    topics = broker.topics(0, 1)
    broker.create(topics.spans, 1, {"retention.ms": "3600000"})
    replica = collect(*topics.flags(3))
    set_down(backend, True)
    old = {"timestamp": int((time.time() - 2000) * 1000)}
    topics.produce((topics.spans, f"{1:032x}", otlp.request(otlp.span(1, trace=1)), old))
    replica.wait_for_log(r"WARNING .* is undelivered after 20\d\d s, and Kafka keeps it for 3600 s")
    metrics = replica.metrics()
    assert 2000 <= metrics[f"kafka_mark_age_seconds.{topics.spans}"] < 2100
    assert metrics[f"kafka_retention_seconds.{topics.spans}"] == 3600
    set_down(backend, False)
    eventually(lambda: replica.metrics()[f"kafka_mark_age_seconds.{topics.spans}"] == 0)

    lose_with_backlog(replica, backend, topics, range(2, 12), tmp_path / "data")
    broker.delete_before(topics.spans, 5)
    replica = collect(*topics.flags(3))
    backend.graphs(closed=7)
    assert tagged_traces(backend) == list(range(6, 12))
    metrics = replica.metrics()
    assert (metrics["kafka_expired_total"], metrics["kafka_recovered_traces_total"]) == (4, 6)
    replica.wait_for_log("ERROR .*4 of the 10 messages")


def test_messages_between_stuck_graphs_are_not_read_again(broker, backend, collect, tmp_path):
    topics, stuck = broker.topics(1, 1), [1, 3, 2500]
    flags = *topics.flags(), "--kafka-instance", "a", "--max-wait", "1h"
    replica = collect(*flags)
    spans = [otlp.span(2, int(n in stuck), trace=n) for n in range(1, 2502)]
    topics.produce(*((topics.spans, span.trace_id.hex(), otlp.request(span)) for span in spans))
    backend.graphs(closed=len(spans) - len(stuck))
    eventually(lambda: replica.metrics()[f"kafka_mark_messages.{topics.spans}"] == len(stuck))
    replica.stop()
    shutil.rmtree(tmp_path / "data")
    write_roots(topics, stuck)
    replica = collect(*flags)
    backend.graphs(closed=len(spans))
    assert tagged_traces(backend) == stuck and replica.metrics()["spans_received_total"] == 2 * len(stuck)


@chart.needs_helm
def test_the_charts_job_drains_a_replica_whose_ephemeral_disk_is_gone(broker, backend, tmp_path):
    topics = broker.topics(1, 1)
    kafka = {"brokers": [broker.address], "spansTopic": topics.spans, "logsTopic": topics.logs}
    kafka |= {"group": topics.group, "options": {"session.timeout.ms": 2000, "heartbeat.interval.ms": 300}}
    values = {"mode": "kafka", "volume": {"ephemeral": True}, "drain": {"ordinals": [3]}}
    objects = chart.render(endpoint=backend.url, kafka=kafka, **values)

    def drain(disk, *flags):
        job = chart.drain_job(objects, 3, tmp_path / disk)
        return run(*job.arguments, *flags, **job.variables)

    pod = chart.replica(objects, 3, tmp_path / "pod")
    replica = Program(*pod.arguments, "--http", "127.0.0.1:0", **pod.variables)
    try:
        eventually(lambda: replica.metrics().get(f"kafka_lag.0.{topics.spans}") == 0)
        misspelt = drain("misspelt", "--kafka-instance", "other")
        assert misspelt.returncode == 1 and b"no marks of a replica named other" in misspelt.stderr
        too_soon = drain("too soon", "--give-up-after", "0.1")
        assert too_soon.returncode == 1 and b"still in the group" in too_soon.stderr
        lose_with_backlog(replica, backend, topics, range(1, 6), tmp_path / "pod")
    finally:
        replica.kill()
    set_down(backend, True)
    assert drain("failing", "--give-up-after", "2").returncode == 1
    set_down(backend, False)
    for disk in "first", "second":
        outcome = drain(disk)
        assert outcome.returncode == 0, outcome.stderr
        assert tagged_traces(backend) == [1, 2, 3, 4, 5]


def test_a_drained_disk_leaves_nothing_to_read_again(broker, backend, collect, tmp_path):
    topics = broker.topics(1, 1)
    replica = collect(*topics.flags(3), "--settle", "1h")
    write_roots(topics, [1])
    eventually(lambda: replica.metrics()["spans_waiting"])
    replica.kill()
    outcome = run("drain", "--data-dir", tmp_path / "data", "--endpoint", backend.url, *topics.flags(3))
    assert outcome.returncode == 0, outcome.stderr
    shutil.rmtree(tmp_path / "data")
    write_roots(topics, [2])
    collect(*topics.flags(3))
    assert backend.graphs(closed=2).keys() == {f"{1:032x}", f"{2:032x}"}


def test_an_account_that_may_use_only_the_shared_group_reads_on(broker, backend, collect):
    topics = broker.topics(1, 1)
    broker.deny("GROUP", f"{topics.group}.")
    write_roots(topics, [1])
    replica = collect(*topics.flags())
    assert backend.graph().id == f"{1:032x}" and replica.metrics()["kafka_marks_refused"] == 1
    replica.wait_for_log(f"WARNING .*Let the account read the group {topics.group}.marks.")
    assert replica.stop() == 0


def test_a_topic_that_is_closed_to_us_does_not_pass_for_deleted(broker, tmp_path):
    topics = broker.topics(1, 1)
    marks = connect_to_marks(KafkaSettings(broker.address, topics.group), tmp_path, ThrottledLog())
    broker.deny("TOPIC", topics.spans)
    with pytest.raises(KafkaUnanswered, match="authorization"):
        eventually(lambda: marks.bounds(Partition(topics.spans, 0)) is None, 10)
    assert marks.bounds(Partition("deleted", 0)) == (0, 0)
