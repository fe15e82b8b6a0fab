"""Keeps batches on disk, unplaced, until Kafka confirms that this replica committed their offsets."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from collector.kafka.batch import Batch, Partition
from collector.kafka.claims import Claim, Position, Verdict
from collector.kafka.set_aside import FILE_NAME, set_aside
from collector.pipeline.backpressure import STOPPING, Busy
from collector.pipeline.place import pack_ledger, unpack_ledger
from collector.pipeline.wiring import Pipeline
from collector.storage.staged import StagedBatches
from collector.storage.store import KafkaCounters, StoreCounters
from collector.storage.traces import Traces
from otel_bridge.assembly.ledger import TRACE_ID_TAKEN
from otel_bridge.log import logger

# By signal, the Kafka exporter's setting that keys messages by trace id.
_KEYING = ("partition_traces_by_id", "partition_logs_by_trace_id")

_pack = msgspec.msgpack.Encoder().encode


class Staged(NamedTuple):
    """Stored field by field, like its parts."""

    batch: Batch
    claim: Claim


class Staging:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._table = StagedBatches(pipeline.store)
        self._is_closed = False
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
        with self._engine_locked():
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
        resolved = [p for p, verdict in verdicts.items() if is_final or verdict is not Verdict.UNCOMMITTED]
        if not resolved:
            return
        doubted = [self.staged[p].batch for p in resolved if verdicts[p] is Verdict.UNKNOWN]
        kept = doubted + [self.staged[p].batch for p in resolved if verdicts[p] is Verdict.OURS]
        pipeline = self._pipeline
        with self._engine_locked():
            # Before the transaction, so that a crash repeats a line rather than loses it.
            set_aside(kept, pipeline.store, pipeline.log)
            with pipeline.requests.admitting() as counters:
                pipeline.admission.admit([batch.request() for batch in kept], pipeline.store.clock, counters)
                self._table.remove(resolved)
                _count(kept, doubted, counters.kafka)
                _force_derived_graph_ids(Traces(pipeline.store), doubted, counters)
            for partition in resolved:
                del self.staged[partition]
            pipeline.requests.after_admitting(counters)
        self._report(kept, doubted)

    def close(self) -> None:
        """Returns once any write is over, and refuses later ones."""
        with self._pipeline.engine.lock:
            self._is_closed = True

    @contextmanager
    def _engine_locked(self) -> Iterator[None]:
        with self._pipeline.engine.lock:
            if self._is_closed:
                raise Busy(STOPPING)
            yield

    def _report(self, kept: list[Batch], doubted: list[Batch]) -> None:
        log = self._pipeline.log
        for batch in kept:
            if batch.faults:
                log.tally(
                    f"%d messages of {batch.topic} cannot be decoded or are too large: see {FILE_NAME}",
                    len(batch.faults),
                )
            if batch.unkeyed:
                log.tally(
                    f"%d messages of {batch.topic} are not keyed by trace id, so replicas will split their "
                    f"traces: set `{_KEYING[batch.signal]}: true` in the Collector's Kafka exporter",
                    batch.unkeyed,
                )
        for batch in doubted:
            logger.warning(
                "Kafka no longer says who took offsets %d to %d of %s/%d: they are kept, under derived "
                "graph ids, and may appear twice",
                *(batch.first, batch.end - 1, *batch.partition),
            )


def _count(kept: list[Batch], doubted: list[Batch], counters: KafkaCounters) -> None:
    counters.doubted += sum(batch.messages for batch in doubted)
    for batch in kept:
        counters.messages += batch.messages
        counters.unkeyed += batch.unkeyed
        counters.set_aside.update(fault.kind for fault in batch.faults)


def _force_derived_graph_ids(traces: Traces, batches: list[Batch], counters: StoreCounters) -> None:
    """Another replica may hold these traces' roots too, and two graphs with one id would overwrite."""
    rows = traces.find(list({trace_id for batch in batches for trace_id in batch.by_trace}))
    ids = [row.id for row in rows.values()]
    old, new = traces.ledgers(ids), {}
    for trace in ids:
        ledger = unpack_ledger(old.get(trace, b""))
        ledger.true_root_id = ledger.true_root_id or TRACE_ID_TAKEN
        new[trace] = pack_ledger(ledger)
    traces.replace_ledgers(old, new, counters)
