"""Runs the reader on a thread of its own, and reports on it."""

import math
import threading
import time
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from collector.kafka.batch import FAULTS
from collector.kafka.connecting import connect, connect_to_marks
from collector.kafka.group import KafkaUnanswered
from collector.kafka.marks import Mark
from collector.kafka.parts import Parts
from collector.kafka.reader import Reader
from collector.kafka.settings import KafkaSettings
from collector.pipeline.wiring import Pipeline
from collector.storage.store import STORAGE_ERRORS
from otel_bridge.log import tenant_in_log

_PREFIX = "otel_bridge_kafka_"
_RETRY_SECONDS = 0.25
# A commit can wait minutes for a broker that is away. Giving up on it is as safe as a crash.
_STOP_SECONDS = 8.0


class KafkaSource(Collector):
    def __init__(self, pipeline: Pipeline, settings: KafkaSettings, max_request: int) -> None:
        self._pipeline = pipeline
        self._topics = settings.kafka_spans_topic, settings.kafka_logs_topic
        marks = self._marks = connect_to_marks(settings, pipeline.store.directory, pipeline.log)
        self.marks_group = marks.name
        self._parts = Parts(pipeline, marks, settings.kafka_spans_topic, max_request)
        self._group = connect(settings, self._parts.staging.owner, pipeline.log)
        self._reader = Reader(self._parts, self._group)
        self._stopping = threading.Event()
        self._leaves = False
        self._thread = threading.Thread(target=self._run, name="otel-bridge-kafka", daemon=True)

    def start(self) -> None:
        self._pipeline.after_delivery = self._parts.publish_last_marks
        self._thread.start()

    def stop(self, *, leave: bool = False) -> None:
        """With `leave`, the other replicas get our partitions at once."""
        if not self._stopping.is_set():
            self._leaves = leave
            self._stopping.set()
            self._thread.join(_STOP_SECONDS)
            # Whatever the thread is still waiting for, it may not touch the store afterwards.
            self._parts.admission.close()

    def collect(self) -> Iterator[Metric]:
        counters, reader = self._pipeline.store.counters.kafka, self._reader
        for name, meaning, count in (
            ("messages", "Messages taken from Kafka", counters.messages),
            ("unkeyed", "Messages not keyed by their trace id", counters.unkeyed),
            ("doubted", "Messages kept though another replica may have them", counters.doubted),
            ("recovered_traces", "Traces that another store may have placed too", counters.recovered_traces),
            ("expired", "Messages that Kafka deleted before they were read again", counters.expired),
        ):
            yield CounterMetricFamily(_PREFIX + name, meaning, count)
        set_aside = CounterMetricFamily(_PREFIX + "set_aside", "Messages set aside", labels=["reason"])
        for fault in FAULTS:
            set_aside.add_metric([fault], counters.set_aside[fault])
        yield set_aside
        lag = GaugeMetricFamily(_PREFIX + "lag", "Messages not yet taken", labels=["topic", "partition"])
        for (topic, number), messages in reader.lags.items():
            lag.add_metric([topic, str(number)], messages)
        yield lag
        for name, meaning, values in (
            ("mark_messages", "Messages that losing this disk would have read again", self._mark_messages()),
            ("mark_age_seconds", "How old the oldest undelivered message is", self._mark_ages()),
            ("retention_seconds", "How long Kafka keeps a message", self._group.retention()),
        ):
            by_topic = GaugeMetricFamily(_PREFIX + name, meaning, labels=["topic"])
            for topic, amount in values.items():
                by_topic.add_metric([topic], amount)
            yield by_topic
        for name, meaning, value in (
            ("lag_seconds", "How far behind the slowest partition is", time.time() - reader.taken_until),
            ("marks_refused", "1 while Kafka refuses this replica's marks", self._parts.publisher.is_refused),
            ("partitions", "Partitions held", len(reader.partitions)),
            ("paused", "Partitions paused", len(reader.paused)),
            ("staged", "Messages on disk whose commit is not confirmed", self._parts.staging.messages),
        ):
            yield GaugeMetricFamily(_PREFIX + name, meaning, max(0, value))

    def _marks_of(self, topic: str) -> list[Mark]:
        return [mark for partition, mark in self._parts.publisher.marks.items() if partition.topic == topic]

    def _mark_messages(self) -> dict[str, int]:
        return {topic: sum(mark.messages for mark in self._marks_of(topic)) for topic in self._topics}

    def _mark_ages(self) -> dict[str, float]:
        now = time.time()
        return {
            topic: max([0, *(now - mark.since for mark in self._marks_of(topic))]) for topic in self._topics
        }

    def _warn_of_old_marks(self) -> None:
        for topic, age in self._mark_ages().items():
            if age > (retention := self._group.retention().get(topic, math.inf)) / 2:
                self._pipeline.log.warn(
                    f"old mark {topic}",
                    "a message of %s is undelivered after %.0f s, and Kafka keeps it for %.0f s: "
                    "from then on only this replica's disk has it",
                    *(topic, age, retention),
                )

    def _run(self) -> None:
        tenant_in_log.set(self._pipeline.log.tenant)
        while not self._stopping.is_set():
            try:
                self._reader.step()
                self._warn_of_old_marks()
            except Exception as error:
                if not self._stopping.is_set():
                    is_expected = isinstance(error, (KafkaUnanswered, *STORAGE_ERRORS))
                    self._pipeline.log.warn("kafka", "Kafka: %s", error, exc_info=not is_expected)
                    self._stopping.wait(_RETRY_SECONDS)
        self._group.close(leave=self._leaves)
        self._marks.stop_fetching()
