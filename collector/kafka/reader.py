"""Moves messages from Kafka to the store: claim, stage, commit, admit. A crash may come between any two."""

import math
import time
from collections.abc import Callable

from collector.engine import Busy, Engine
from collector.kafka.batch import Batch, Partition
from collector.kafka.claims import Position
from collector.kafka.group import Group, Unanswered
from collector.kafka.lanes import Lanes
from collector.kafka.staging import Staged, Staging
from collector.otlp.intake import LOG_RECORDS, TRACES

_ROUND_BYTES = 4 << 20
_ROUND_MESSAGES = 20_000
_ASK_ENDS_SECONDS = 0.25
# A member that does not fetch takes no part in rebalances.
_FETCH_AT_LEAST_SECONDS = 1.0
# How far the wait clock may run on what has been read.
_RUN_ON_SECONDS = 0.5


class Reader:
    def __init__(
        self,
        engine: Engine,
        staging: Staging,
        group: Group,
        spans_topic: str,
        max_request: int,
        wall: Callable[[], float] = time.time,
    ) -> None:
        self._engine = engine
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
        self._begin(None)
        engine.clock.ration(0, _RUN_ON_SECONDS)

    @property
    def partitions(self) -> list[Partition]:
        return self._lanes.partitions if self._lanes else []

    def step(self) -> None:
        """One round. Whatever it raises, the next one goes on from where this one stopped."""
        is_due = not 0 <= self._wall() - self._fetched_at < _FETCH_AT_LEAST_SECONDS
        if is_due or not (self._lanes and self._lanes.has_ready() and self._can_take()):
            self._fetch()
        if not (lanes := self._lanes):
            return
        if self._positions is None:
            found = self._group.positions(sorted({*lanes.partitions, *self._staging.staged}))
            self._staging.settle(found, is_final=True)
            self._positions = found
        try:
            self._take(lanes, self._positions)
        except Busy:
            pass  # The lanes fill up, and their partitions are paused.
        except Unanswered:
            self._fetched_at = -math.inf  # A rebalance may be waiting for us.
            raise
        self._ask_ends(lanes, self._positions)

    def _begin(self, lanes: Lanes | None) -> None:
        self._lanes = lanes
        self._positions = None
        # Out of the lanes, and not staged yet.
        self._batches: dict[Partition, Batch] = {}
        self._asked_ends_at = -math.inf
        self._counted_until: float | None = None
        self.lags, self.paused = {}, set()

    def _fetch(self) -> None:
        self._fetched_at = self._wall()
        self.paused = self._lanes.full(self.paused) if self._lanes else set()
        try:
            self._group.fetch(self.paused)
        finally:
            if self._group.lanes is not self._lanes:
                self._begin(self._group.lanes)

    def _can_take(self) -> bool:
        # What cannot be placed soon is safer in Kafka than on our disk.
        return not (self._engine.refusal or self._engine.is_behind())

    def _take(self, lanes: Lanes, positions: dict[Partition, Position]) -> None:
        if not self._staging.staged and self._can_take():
            try:
                self._batches = self._batches or self._gather(lanes)
            except Exception:
                # Messages have left the lanes, and a later commit would pass over them.
                self._group.rejoin()
                self._begin(None)
                raise
            if self._batches:
                self._stage(positions)
        if staged := self._staging.staged:
            reached = {p: Position(entry.batch.end, positions[p].claims) for p, entry in staged.items()}
            self._group.commit(reached)
            positions.update(reached)
            self._staging.settle(positions, is_final=False)
        if not self._batches:
            self._let_waits_run(min(lanes.taken_until(), self._wall()))

    def _gather(self, lanes: Lanes) -> dict[Partition, Batch]:
        batches: dict[Partition, Batch] = {}
        largest = self._engine.room.largest_commit
        room = min(_ROUND_BYTES, largest // 2)
        for number, (partition, message) in enumerate(lanes.ready(), 1):
            if partition not in batches:
                signal = TRACES if partition.topic == self._spans_topic else LOG_RECORDS
                batches[partition] = Batch(*partition, signal.number, message.offset)
            room -= batches[partition].add(message, self._max_request, largest)
            if room <= 0 or number == _ROUND_MESSAGES:
                break
        return batches

    def _stage(self, positions: dict[Partition, Position]) -> None:
        claimed = {p: positions[p].claimed(self._staging.owner, b.first) for p, b in self._batches.items()}
        if new := {p: position for p, position in claimed.items() if position != positions[p]}:
            self._group.commit(new)
            positions.update(new)
        self._staging.stage([Staged(batch, claimed[p].claims[-1]) for p, batch in self._batches.items()])
        self._batches = {}

    def _let_waits_run(self, taken_until: float) -> None:
        """Silence counts only as far as every partition has been read."""
        if math.isfinite(taken_until):
            if self._counted_until is not None:
                self._engine.clock.ration(max(0, taken_until - self._counted_until), _RUN_ON_SECONDS)
            self._counted_until = self.taken_until = taken_until

    def _ask_ends(self, lanes: Lanes, positions: dict[Partition, Position]) -> None:
        now = self._wall()
        if not 0 <= now - self._asked_ends_at < _ASK_ENDS_SECONDS:
            self._asked_ends_at = now
            lanes.saw_ends(self._group.ends(lanes.partitions), now)
            lags = {p: lanes.lag(p, positions[p].offset) for p in lanes.partitions}
            self.lags = {partition: lag for partition, lag in lags.items() if lag is not None}
