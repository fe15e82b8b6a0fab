"""Measures a replica's CPU for each span, working off a backlog, beside that of the OTLP/HTTP receiver."""

import os
import time

import pytest

from support import chart
from support.go_collector import GoCollector
from support.kafka import Broker
from support.sink import Sink
from support.waiting import eventually
from support.workloads import Shape, requests

pytestmark = pytest.mark.skipif(
    not os.environ.get("MEASURE_KAFKA"), reason="a measurement: set MEASURE_KAFKA"
)

SPANS = 200_000


def measure(label, collect, flags, bodies=()):
    with Sink() as sink:
        replica = collect(*flags, "--endpoint", sink.url, "--settle", 2)
        before, began = replica.metrics()["process_cpu_seconds_total"], time.monotonic()
        for body in bodies:
            replica.post(body).raise_for_status()
        eventually(lambda: time.sleep(0.2) or sink.spans >= SPANS, 300)
        metrics, seconds = replica.metrics(), time.monotonic() - began
        replica.stop()
    cpu = metrics["process_cpu_seconds_total"] - before
    messages, megabytes = (
        metrics.get("kafka_messages_total", 0),
        metrics["process_resident_memory_bytes"] / 1e6,
    )
    print(f"\n{label}: {cpu / SPANS * 1e6:.0f} µs a span, {seconds:.1f} s, {megabytes:.0f} MB, {messages=}")
    assert sink.spans == SPANS


@pytest.mark.parametrize("trace_spans", [20, 2])
def test_the_cost_of_a_span(collect, tmp_path, trace_spans):
    bodies = requests(Shape(trace_spans=trace_spans), SPANS)
    with Broker(tmp_path) as broker:
        topics = broker.topics()
        kafka = {"brokers": [broker.address], "spansTopic": topics.spans, "logsTopic": topics.logs}
        with GoCollector(chart.router_config(mode="kafka", kafka=kafka), tmp_path / "router") as router:
            for body in bodies:
                router.post(body).raise_for_status()
        measure(f"Kafka, {trace_spans} spans a trace", collect, topics.flags())
    measure(f"OTLP/HTTP, {trace_spans} spans a trace", collect, ("--data-dir", tmp_path / "direct"), bodies)
