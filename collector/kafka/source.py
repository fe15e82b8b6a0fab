"""Runs the reader on a thread of its own, and reports on it."""

import threading
import time
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from collector.kafka.batch import FAULTS
from collector.kafka.connecting import connect
from collector.kafka.group import Unanswered
from collector.kafka.reader import Reader
from collector.kafka.settings import KafkaSettings
from collector.kafka.staging import Staging
from collector.pipeline.wiring import Pipeline
from collector.storage.store import STORAGE_ERRORS

_PREFIX = "otel_bridge_kafka_"
_RETRY_SECONDS = 0.25
# A commit can wait minutes for a broker that is away. Giving up on it is as safe as a crash.
_STOP_SECONDS = 8.0


class KafkaSource(Collector):
    def __init__(self, pipeline: Pipeline, settings: KafkaSettings, max_request: int) -> None:
        self._pipeline = pipeline
        self._staging = Staging(pipeline)
        self._group = connect(settings, self._staging.owner, pipeline.log)
        self._reader = Reader(pipeline, self._staging, self._group, settings.kafka_spans_topic, max_request)
        self._stopping = threading.Event()
        self._leaves = False
        self._thread = threading.Thread(target=self._run, name="otel-bridge-kafka", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, *, leave: bool = False) -> None:
        """With `leave`, the other replicas get our partitions at once."""
        if not self._stopping.is_set():
            self._leaves = leave
            self._stopping.set()
            self._thread.join(_STOP_SECONDS)
            # Whatever the thread is still waiting for, it may not touch the store afterwards.
            self._staging.close()

    def collect(self) -> Iterator[Metric]:
        counters, reader = self._pipeline.store.counters.kafka, self._reader
        for name, meaning, count in (
            ("messages", "Messages taken from Kafka", counters.messages),
            ("unkeyed", "Messages not keyed by their trace id", counters.unkeyed),
            ("doubted", "Messages kept though another replica may have them", counters.doubted),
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
        for name, meaning, value in (
            ("lag_seconds", "How far behind the slowest partition is", time.time() - reader.taken_until),
            ("partitions", "Partitions held", len(reader.partitions)),
            ("paused", "Partitions paused", len(reader.paused)),
            ("staged", "Messages on disk whose commit is not confirmed", self._staging.messages),
        ):
            yield GaugeMetricFamily(_PREFIX + name, meaning, max(0, value))

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._reader.step()
            except Exception as error:
                if not self._stopping.is_set():
                    is_expected = isinstance(error, (Unanswered, *STORAGE_ERRORS))
                    self._pipeline.log.warn("kafka", "Kafka: %s", error, exc_info=not is_expected)
                    self._stopping.wait(_RETRY_SECONDS)
        self._group.close(leave=self._leaves)
