"""Decides when and how much is taken of the fetched messages, and lets waits run as far as that."""

import math

from collector.kafka.batch import Batch, Partition
from collector.kafka.buffers import PartitionBuffers
from collector.otlp.requests import LOG_RECORDS, TRACES
from collector.pipeline.wiring import Pipeline

_ROUND_BYTES = 4 << 20
_ROUND_MESSAGES = 20_000
# How far the wait clock may run ahead of what has been read.
_CLOCK_LEAD_SECONDS = 0.5
# Placing is behind when a trace has been due for this long.
_BEHIND_SECONDS = 1.0


class Pacer:
    def __init__(self, pipeline: Pipeline, spans_topic: str, max_request: int) -> None:
        self._pipeline = pipeline
        self._spans_topic = spans_topic
        self._max_request = max_request
        self._counted_until: float | None = None
        pipeline.clock.allow(0, _CLOCK_LEAD_SECONDS)

    def can_take(self) -> bool:
        due = self._pipeline.placer.next_due()
        is_behind = due is not None and due < self._pipeline.clock.now() - _BEHIND_SECONDS
        # What cannot be placed soon is safer in Kafka than on our disk.
        return not (self._pipeline.backpressure.refusal or is_behind)

    def gather(self, buffers: PartitionBuffers) -> dict[Partition, Batch]:
        batches: dict[Partition, Batch] = {}
        largest = self._pipeline.store.budget.largest_commit
        bytes_left = min(_ROUND_BYTES, largest // 2)
        for number, (partition, message) in enumerate(buffers.ready(), 1):
            if partition not in batches:
                signal = TRACES if partition.topic == self._spans_topic else LOG_RECORDS
                batches[partition] = Batch(*partition, signal.number, message.offset, written=message.time)
            bytes_left -= batches[partition].add(message, self._max_request, largest)
            if bytes_left <= 0 or number == _ROUND_MESSAGES:
                break
        return batches

    def advance_wait_clock(self, taken_until: float) -> None:
        """A trace counts as idle only up to the time to which every partition has been read."""
        if math.isfinite(taken_until):
            if self._counted_until is not None:
                self._pipeline.clock.allow(max(0, taken_until - self._counted_until), _CLOCK_LEAD_SECONDS)
            self._counted_until = taken_until

    def restart_wait_clock(self) -> None:
        """Other messages are read from now on, so their times do not follow on from the last."""
        self._counted_until = None
