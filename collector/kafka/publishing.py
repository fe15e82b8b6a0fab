"""Keeps this store's marks in Kafka, so that a store which replaces it knows what to read again.

They are the committed offsets of a group that is named after the replica and has no members. The shared
group will not do: a replica must go on moving its mark after a partition has passed to another, and a
drain must clear it without joining. A mark covers a message before the shared group's offset passes it.
"""

import math
import threading
import time
from collections.abc import Callable, Mapping

from collector.kafka.batch import Partition
from collector.kafka.group import KafkaRefused, MarksGroup
from collector.kafka.marks import Committed, Mark, read_mark
from collector.kafka.rereading import Rereader
from collector.kafka.staging import Staging
from collector.pipeline.wiring import Pipeline
from otel_bridge.log import logger

_REFRESH_SECONDS = 1.0
# Kafka forgets the offsets of a group without members, by default 7 days after their last commit.
_REWRITE_SECONDS = 60.0
# So many of a partition's oldest messages are marked exactly, and the rest as one range.
_EXACT_MESSAGES = 2000


def marks_of_others(
    committed: Mapping[Partition, Committed], owner: str
) -> dict[Partition, tuple[str, Mark]]:
    found = {partition: read_mark(each) for partition, each in committed.items()}
    return {partition: each for partition, each in found.items() if each and each[0] != owner}


class MarkPublisher:
    def __init__(
        self,
        pipeline: Pipeline,
        staging: Staging,
        rereader: Rereader,
        group: MarksGroup,
        wall: Callable[[], float] = time.time,
    ) -> None:
        self._pipeline = pipeline
        self._staging = staging
        self._rereader = rereader
        self._group = group
        self._wall = wall
        # Replaced whole, so any thread may read it.
        self.marks = {Partition(*each): Mark() for each in pipeline.undelivered.partitions()}
        self.is_refused = False
        self._positions: dict[Partition, int] = {}
        # Those whose marks we have read, and may replace. None until the first reading.
        self._known: set[Partition] | None = None
        self._written: dict[Partition, Committed] = {}
        self._refreshed_at = self._rewritten_at = -math.inf
        self._lock = threading.Lock()

    def refresh_if_due(self, positions: Mapping[Partition, int]) -> None:
        """`positions` are the shared group's offsets, for the partitions that we hold."""
        if not 0 <= self._wall() - self._refreshed_at < _REFRESH_SECONDS:
            self._positions = self._positions | dict(positions)
            self.refresh()

    def refresh(self) -> None:
        """Takes out of the marks what has been delivered."""
        with self._lock:
            now = self._wall()
            if not 0 <= now - self._rewritten_at < _REWRITE_SECONDS:
                self._written, self._rewritten_at = {}, now
            self._publish({p: self._undelivered(p) for p in {*self.marks, *self._positions}})
            self._refreshed_at = now

    def cover_staged(self) -> None:
        """Call it before their offsets are committed."""
        with self._lock:
            self._publish(dict(self.marks))

    def _undelivered(self, partition: Partition) -> Mark:
        oldest = self._pipeline.undelivered.oldest(partition, _EXACT_MESSAGES)
        ranges = [(offset, offset + 1) for offset, _ in oldest]
        if len(oldest) == _EXACT_MESSAGES:
            ranges.append((oldest[-1][0], self._pipeline.undelivered.last_offset(partition) + 1))
        return Mark.of(ranges, oldest[0][1]) if oldest else Mark()

    def _publish(self, marks: dict[Partition, Mark]) -> None:
        for partition, (batch, _) in list(self._staging.staged.items()):
            staged = Mark(((batch.first, batch.end),), batch.written or self._wall())
            marks[partition] = marks.get(partition, Mark()).union(staged)
        self.marks = self._with_inherited(marks)
        try:
            # A topic may have been hidden from us when we last read.
            if self._known is None or not marks.keys() <= self._known:
                self._inherit()
            self._write()
            self.is_refused = False
        except KafkaRefused as refusal:
            # An account that may use only the shared group goes on reading.
            self.is_refused = True
            self._pipeline.log.warn(
                "marks",
                "if this replica's disk is lost, so is its backlog: %s. Let the account read the group %s",
                *(refusal, self._group.name),
            )

    def _with_inherited(self, marks: dict[Partition, Mark]) -> dict[Partition, Mark]:
        return marks | {p: mark.union(marks.get(p, Mark())) for p, mark in self._rereader.left.items()}

    def _inherit(self) -> None:
        committed = self._group.read()
        if unreadable := [p for p, each in committed.items() if not read_mark(each)]:
            logger.warning("ignoring %d offsets of %s that are not marks", len(unreadable), self._group.name)
        others = marks_of_others(committed, self._staging.owner)
        self._rereader.inherit({partition: mark for partition, (_, mark) in others.items()})
        self._positions = {partition: each.offset for partition, each in committed.items()} | self._positions
        self.marks = self._with_inherited(dict.fromkeys(committed, Mark()) | self.marks)
        self._known = set(self.marks)

    def _write(self) -> None:
        owner = self._staging.owner
        wanted = {p: mark.committed(owner, self._positions.get(p, 0)) for p, mark in self.marks.items()}
        if changed := {p: each for p, each in wanted.items() if each != self._written.get(p)}:
            # A commit that gets no answer may have taken effect.
            self._written = {p: each for p, each in self._written.items() if p not in changed}
            self._group.write(changed)
            self._written |= changed
