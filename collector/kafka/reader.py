"""Moves messages from Kafka to the store: claim, stage, commit, admit. A crash may come between any two."""

import math
import time
from collections.abc import Callable

from collector.kafka.batch import Batch, Partition
from collector.kafka.buffers import PartitionBuffers
from collector.kafka.claims import Position
from collector.kafka.group import Group, Unanswered
from collector.kafka.staging import Staged, Staging
from collector.otlp.requests import LOG_RECORDS, TRACES
from collector.pipeline.backpressure import Busy
from collector.pipeline.wiring import Pipeline
from collector.storage.traces import Traces

_ROUND_BYTES = 4 << 20
_ROUND_MESSAGES = 20_000
_ASK_ENDS_SECONDS = 0.25
# A member that does not fetch takes no part in rebalances.
_FETCH_AT_LEAST_SECONDS = 1.0
# How far the wait clock may run ahead of what has been read.
_CLOCK_LEAD_SECONDS = 0.5
# Placing is behind when a trace has been due for this long.
_BEHIND_SECONDS = 1.0


class Reader:
    def __init__(
        self,
        pipeline: Pipeline,
        staging: Staging,
        group: Group,
        spans_topic: str,
        max_request: int,
        wall: Callable[[], float] = time.time,
    ) -> None:
        self._pipeline = pipeline
        self._staging = staging
        self._group = group
        self._spans_topic = spans_topic
        self._max_request = max_request
        self._wall = wall
        # Replaced whole, so any thread may read them.
        self.lags: dict[Partition, int] = {}
        self.paused: set[Partition] = set()
        self.taken_until = wall()
        self._fetched_at = -math.inf
        self._positions: dict[Partition, Position] | None = None
        self._reset(None)
        pipeline.clock.allow(0, _CLOCK_LEAD_SECONDS)

    @property
    def partitions(self) -> list[Partition]:
        return self._buffers.partitions if self._buffers else []

    def step(self) -> None:
        """One round. Whatever it raises, the next one goes on from where this one stopped."""
        is_due = not 0 <= self._wall() - self._fetched_at < _FETCH_AT_LEAST_SECONDS
        if is_due or not (self._buffers and self._buffers.has_ready() and self._can_take()):
            self._fetch()
        if not (buffers := self._buffers):
            return
        if self._positions is None:
            found = self._group.positions(sorted({*buffers.partitions, *self._staging.staged}))
            self._staging.resolve(found, is_final=True)
            self._positions = found
        try:
            self._take(buffers, self._positions)
        except Busy:
            pass  # The buffers fill up, and their partitions are paused.
        except Unanswered:
            self._fetched_at = -math.inf  # A rebalance may be waiting for us.
            raise
        self._refresh_end_offsets(buffers, self._positions)

    def _reset(self, buffers: PartitionBuffers | None) -> None:
        self._buffers = buffers
        self._positions = None
        # Out of the buffers, and not staged yet.
        self._batches: dict[Partition, Batch] = {}
        self._asked_ends_at = -math.inf
        self._counted_until: float | None = None
        self.lags, self.paused = {}, set()

    def _fetch(self) -> None:
        self._fetched_at = self._wall()
        self.paused = self._buffers.full(self.paused) if self._buffers else set()
        try:
            self._group.fetch(self.paused)
        finally:
            if self._group.buffers is not self._buffers:
                self._reset(self._group.buffers)

    def _can_take(self) -> bool:
        due = Traces(self._pipeline.store).next_due()
        is_behind = due is not None and due < self._pipeline.clock.now() - _BEHIND_SECONDS
        # What cannot be placed soon is safer in Kafka than on our disk.
        return not (self._pipeline.backpressure.refusal or is_behind)

    def _take(self, buffers: PartitionBuffers, positions: dict[Partition, Position]) -> None:
        if not self._staging.staged and self._can_take():
            try:
                self._batches = self._batches or self._gather(buffers)
            except Exception:
                # Messages have left the buffers, and a later commit would pass over them.
                self._group.rejoin()
                self._reset(None)
                raise
            if self._batches:
                self._stage(positions)
        if staged := self._staging.staged:
            reached = {p: Position(entry.batch.end, positions[p].claims) for p, entry in staged.items()}
            self._group.commit(reached)
            positions.update(reached)
            self._staging.resolve(positions, is_final=False)
        if not self._batches:
            self._advance_wait_clock(min(buffers.taken_until(), self._wall()))

    def _gather(self, buffers: PartitionBuffers) -> dict[Partition, Batch]:
        batches: dict[Partition, Batch] = {}
        largest = self._pipeline.store.budget.largest_commit
        bytes_left = min(_ROUND_BYTES, largest // 2)
        for number, (partition, message) in enumerate(buffers.ready(), 1):
            if partition not in batches:
                signal = TRACES if partition.topic == self._spans_topic else LOG_RECORDS
                batches[partition] = Batch(*partition, signal.number, message.offset)
            bytes_left -= batches[partition].add(message, self._max_request, largest)
            if bytes_left <= 0 or number == _ROUND_MESSAGES:
                break
        return batches

    def _stage(self, positions: dict[Partition, Position]) -> None:
        claimed = {p: positions[p].claimed(self._staging.owner, b.first) for p, b in self._batches.items()}
        if new := {p: position for p, position in claimed.items() if position != positions[p]}:
            self._group.commit(new)
            positions.update(new)
        self._staging.stage([Staged(batch, claimed[p].claims[-1]) for p, batch in self._batches.items()])
        self._batches = {}

    def _advance_wait_clock(self, taken_until: float) -> None:
        """A trace counts as idle only up to the time to which every partition has been read."""
        if math.isfinite(taken_until):
            if self._counted_until is not None:
                self._pipeline.clock.allow(max(0, taken_until - self._counted_until), _CLOCK_LEAD_SECONDS)
            self._counted_until = self.taken_until = taken_until

    def _refresh_end_offsets(self, buffers: PartitionBuffers, positions: dict[Partition, Position]) -> None:
        now = self._wall()
        if not 0 <= now - self._asked_ends_at < _ASK_ENDS_SECONDS:
            self._asked_ends_at = now
            buffers.saw_ends(self._group.ends(buffers.partitions), now)
            lags = {p: buffers.lag(p, positions[p].offset) for p in buffers.partitions}
            self.lags = {partition: lag for partition, lag in lags.items() if lag is not None}
