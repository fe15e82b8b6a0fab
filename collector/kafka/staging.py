"""Keeps batches on disk, unplaced, until Kafka confirms that this replica committed their offsets."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from collector.kafka.admission import BatchAdmission
from collector.kafka.batch import Batch, Partition
from collector.kafka.claims import Claim, Ownership, Position
from collector.pipeline.backpressure import STOPPING, Busy
from collector.pipeline.wiring import Pipeline
from collector.storage.staged import StagedBatches
from otel_bridge.log import logger

_pack = msgspec.msgpack.Encoder().encode


class Staged(NamedTuple):
    """Stored field by field, like its parts."""

    batch: Batch
    claim: Claim


class Staging:
    def __init__(self, pipeline: Pipeline, admission: BatchAdmission | None = None) -> None:
        self._pipeline = pipeline
        self._table = StagedBatches(pipeline.store)
        self._admission = admission or BatchAdmission(pipeline)
        self.owner = self._table.owner
        found = (msgspec.msgpack.decode(body, type=Staged) for body in self._table.bodies())
        # At most one batch of each partition.
        self.staged = {staged.batch.partition: staged for staged in found}

    @property
    def messages(self) -> int:
        return sum(staged.batch.messages for staged in list(self.staged.values()))

    def stage(self, entries: Sequence[Staged]) -> None:
        """Raises `Busy` if they do not fit."""
        bodies = {entry.batch.partition: _pack(entry) for entry in entries}
        with self._admission.engine_locked():
            if self._pipeline.requests.is_closed:
                raise Busy(STOPPING)
            self._pipeline.backpressure.require_space(sum(map(len, bodies.values())))
            self._table.add(bodies.items())
            self.staged.update({entry.batch.partition: entry for entry in entries})

    def resolve(self, positions: Mapping[Partition, Position], *, is_final: bool) -> None:
        """Admits what is ours and drops what is not, in one transaction.

        `is_final` says that no earlier commit of ours can still take effect. Until then an uncommitted
        batch stays, since the next owner might yet start after it.
        """
        verdicts = {p: positions[p].verdict(claim, batch.end) for p, (batch, claim) in self.staged.items()}
        resolved = [p for p, verdict in verdicts.items() if is_final or verdict is not Ownership.UNCOMMITTED]
        if not resolved:
            return
        doubted = [self.staged[p].batch for p in resolved if verdicts[p] is Ownership.UNKNOWN]
        kept = doubted + [self.staged[p].batch for p in resolved if verdicts[p] is Ownership.OURS]
        with self._admission.engine_locked():
            with self._admission.admitting(kept, in_doubt=doubted) as counters:
                self._table.remove(resolved)
                counters.kafka.doubted += sum(batch.messages for batch in doubted)
            for partition in resolved:
                del self.staged[partition]
            self._admission.after_admitting(kept, counters)
        for batch in doubted:
            logger.warning(
                "Kafka no longer says who took offsets %d to %d of %s/%d: they are kept, under derived "
                "graph ids, and may appear twice",
                *(batch.first, batch.end - 1, *batch.partition),
            )
