"""Moves messages from Kafka to the store: claim, stage, mark, commit, admit. It may crash between any two."""

import math
import time
from collections.abc import Callable

from collector.kafka.batch import Batch, Partition
from collector.kafka.buffers import PartitionBuffers
from collector.kafka.claims import Position
from collector.kafka.group import ConsumerGroup, KafkaUnanswered
from collector.kafka.parts import Parts
from collector.kafka.staging import Staged
from collector.pipeline.backpressure import Busy

_ASK_ENDS_SECONDS = 0.25
# A member that does not fetch takes no part in rebalances.
_FETCH_AT_LEAST_SECONDS = 1.0


class Reader:
    def __init__(self, parts: Parts, group: ConsumerGroup, wall: Callable[[], float] = time.time) -> None:
        self._pacer = parts.pacer
        self._staging = parts.staging
        self._rereader = parts.rereader
        self._publisher = parts.publisher
        self._group = group
        self._wall = wall
        # Replaced whole, so any thread may read them.
        self.lags: dict[Partition, int] = {}
        self.paused: set[Partition] = set()
        self.taken_until = wall()
        self._fetched_at = -math.inf
        self._positions: dict[Partition, Position] | None = None
        self._reset(None)

    @property
    def partitions(self) -> list[Partition]:
        return self._buffers.partitions if self._buffers else []

    def step(self) -> None:
        """One round. Whatever it raises, the next one goes on from where this one stopped."""
        is_due = not 0 <= self._wall() - self._fetched_at < _FETCH_AT_LEAST_SECONDS
        has_ready = self._buffers and self._buffers.has_ready() and self._pacer.can_take()
        if is_due or not (has_ready or self._rereader.left):
            self._fetch()
        self._publisher.refresh_if_due(
            {p: position.offset for p, position in (self._positions or {}).items()}
        )
        # These are older than any new message, which may belong to the same traces.
        if self._rereader.left:
            self._rereader.step()
        elif self._buffers:
            self._read(self._buffers)

    def _read(self, buffers: PartitionBuffers) -> None:
        if self._positions is None:
            found = self._group.positions(sorted({*buffers.partitions, *self._staging.staged}))
            self._staging.resolve(found, is_final=True)
            self._positions = found
        try:
            self._take(buffers, self._positions)
        except Busy:
            pass  # The buffers fill up, and their partitions are paused.
        except KafkaUnanswered:
            self._fetched_at = -math.inf  # A rebalance may be waiting for us.
            raise
        self._refresh_end_offsets(buffers, self._positions)

    def _reset(self, buffers: PartitionBuffers | None) -> None:
        self._buffers = buffers
        self._positions = None
        # Out of the buffers, and not staged yet.
        self._batches: dict[Partition, Batch] = {}
        self._asked_ends_at = -math.inf
        self._pacer.restart_wait_clock()
        self.lags, self.paused = {}, set()

    def _fetch(self) -> None:
        self._fetched_at = self._wall()
        self.paused = self._buffers.full(self.paused) if self._buffers else set()
        try:
            self._group.fetch(self.paused)
        finally:
            if self._group.buffers is not self._buffers:
                self._reset(self._group.buffers)

    def _take(self, buffers: PartitionBuffers, positions: dict[Partition, Position]) -> None:
        if not self._staging.staged and self._pacer.can_take():
            try:
                self._batches = self._batches or self._pacer.gather(buffers)
            except Exception:
                # Messages have left the buffers, and a later commit would pass over them.
                self._group.rejoin()
                self._reset(None)
                raise
            if self._batches:
                self._stage(positions)
        if staged := self._staging.staged:
            reached = {p: Position(entry.batch.end, positions[p].claims) for p, entry in staged.items()}
            self._publisher.cover_staged()
            self._group.commit(reached)
            positions.update(reached)
            self._staging.resolve(positions, is_final=False)
        if not self._batches and math.isfinite(until := min(buffers.taken_until(), self._wall())):
            self._pacer.advance_wait_clock(until)
            self.taken_until = until

    def _stage(self, positions: dict[Partition, Position]) -> None:
        claimed = {p: positions[p].claimed(self._staging.owner, b.first) for p, b in self._batches.items()}
        if new := {p: position for p, position in claimed.items() if position != positions[p]}:
            self._group.commit(new)
            positions.update(new)
        self._staging.stage([Staged(batch, claimed[p].claims[-1]) for p, batch in self._batches.items()])
        self._batches = {}

    def _refresh_end_offsets(self, buffers: PartitionBuffers, positions: dict[Partition, Position]) -> None:
        now = self._wall()
        if not 0 <= now - self._asked_ends_at < _ASK_ENDS_SECONDS:
            self._asked_ends_at = now
            buffers.saw_ends(self._group.ends(buffers.partitions), now)
            lags = {p: buffers.lag(p, positions[p].offset) for p in buffers.partitions}
            self.lags = {partition: lag for partition, lag in lags.items() if lag is not None}
