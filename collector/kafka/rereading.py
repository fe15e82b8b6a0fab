"""Reads again what a lost store left undelivered. No other replica does, so nothing needs staging."""

import time
from collections.abc import Mapping, Sequence

import msgspec

from collector.kafka.admission import BatchAdmission
from collector.kafka.batch import Batch, Message, Partition
from collector.kafka.buffers import PartitionBuffers
from collector.kafka.group import KafkaUnanswered, MarksGroup
from collector.kafka.marks import Mark
from collector.kafka.pacing import Pacer
from collector.pipeline.backpressure import Busy
from collector.pipeline.wiring import Pipeline
from collector.storage.staged import InheritedMarks
from otel_bridge.log import logger

_IDLE_SECONDS = 0.1


class Rereader:
    def __init__(
        self, pipeline: Pipeline, admission: BatchAdmission, pacer: Pacer, group: MarksGroup
    ) -> None:
        self._pipeline = pipeline
        self._admission = admission
        self._pacer = pacer
        self._group = group
        self._table = InheritedMarks(pipeline.store)
        # What is not admitted yet. Replaced whole, so any thread may read it.
        self.left = {Partition(*p): msgspec.msgpack.decode(body, type=Mark) for p, body in self._table.all()}
        self._buffers: PartitionBuffers | None = None
        self._reset()

    def inherit(self, marks: Mapping[Partition, Mark]) -> None:
        if not (marks := {partition: mark for partition, mark in marks.items() if mark.ranges}):
            return
        self._save(self.left | {p: mark.union(self.left.get(p, Mark())) for p, mark in marks.items()})
        self._reset()
        logger.warning(
            "another data directory with this replica's name left up to %d messages undelivered, the oldest "
            "written %.0f s ago: reading them again, so their traces may appear twice",
            sum(mark.messages for mark in marks.values()),
            time.time() - min(mark.since for mark in marks.values()),
        )

    def step(self) -> None:
        """One round. Whatever it raises, the next one goes on from what is on disk."""
        try:
            if not self._buffers:
                self._buffers = self._begin()
            self._take(self._buffers)
        except Busy:
            time.sleep(_IDLE_SECONDS)
        except Exception:
            self._reset()
            raise
        if not self.left:
            self._reset()
            logger.info("all that could be read again is on disk")

    def _reset(self) -> None:
        self._group.stop_fetching()
        self._buffers = None
        self._batches: dict[Partition, Batch] = {}
        # The offset that is wanted next, for each partition that has one.
        self._wanted: dict[Partition, int] = {}
        self._paused: set[Partition] = set()
        self._pacer.restart_wait_clock()

    def _begin(self) -> PartitionBuffers:
        for partition, mark in self.left.items():
            kept = mark.within(*self._group.bounds(partition))
            if gone := mark.messages - kept.messages:
                self._save(self.left | {partition: kept}, expired=gone)
                logger.error(
                    "%d of the %d messages to be read again from %s/%d are lost: Kafka has deleted them",
                    *(gone, mark.messages, *partition),
                )
        self._wanted = {partition: mark.ranges[0][0] for partition, mark in self.left.items()}
        return PartitionBuffers(self.left)

    def _take(self, buffers: PartitionBuffers) -> None:
        if not self._pacer.can_take():
            raise Busy("placing is behind")
        if not self._batches:
            if self._wanted and not buffers.has_ready():
                self._fetch(buffers)
            self._batches = self._pacer.gather(buffers)
        is_all_taken = not self._wanted and not buffers.has_ready()
        if self._batches or is_all_taken:
            left = {} if is_all_taken else self.left
            taken = {
                p: Mark(left[p].ranges, b.written).within(b.end) for p, b in self._batches.items() if left
            }
            self._save(left | taken, list(self._batches.values()))
            self._batches = {}
        self._pacer.advance_wait_clock(buffers.taken_until())

    def _fetch(self, buffers: PartitionBuffers) -> None:
        self._paused = buffers.full(self._paused)
        starts = {partition: at for partition, at in self._wanted.items() if partition not in self._paused}
        for partition, fetched in self._group.fetch(starts):
            if partition not in self._wanted:
                continue
            mark = self.left[partition]
            if isinstance(fetched, Message):
                if fetched.offset < self._wanted[partition]:
                    continue
                if mark.next_from(fetched.offset) == fetched.offset:
                    buffers.add(partition, *fetched)
                wanted = mark.next_from(fetched.offset + 1)
            elif (wanted := mark.next_from(fetched)) is not None:
                raise KafkaUnanswered(f"{partition.topic}/{partition.number} ends before offset {wanted}")
            if wanted is None:
                del self._wanted[partition]
                buffers.finish(partition)
            else:
                self._wanted[partition] = wanted

    def _save(self, left: Mapping[Partition, Mark], batches: Sequence[Batch] = (), expired: int = 0) -> None:
        """Stores what is left, in the transaction that admits the batches."""
        left = {partition: mark for partition, mark in left.items() if mark.ranges}
        with self._admission.engine_locked():
            if batches:
                self._pipeline.backpressure.require_space(sum(batch.size for batch in batches))
            with self._admission.admitting(batches, in_doubt=batches) as counters:
                self._table.replace((p, msgspec.msgpack.encode(mark)) for p, mark in left.items())
                counters.kafka.expired += expired
            self.left = left
            self._admission.after_admitting(batches, counters)
