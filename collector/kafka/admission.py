"""Admits batches, and lists their messages as undelivered."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from collector.kafka.batch import Batch
from collector.kafka.set_aside import FILE_NAME, set_aside
from collector.otlp.requests import TRACES
from collector.pipeline.backpressure import STOPPING, Busy
from collector.pipeline.wiring import Pipeline
from collector.storage.store import StoreCounters
from collector.storage.traces import TraceRow, Traces
from collector.storage.undelivered import UndeliveredRow

# By signal, the Kafka exporter's setting that keys messages by trace id.
_KEYING = ("partition_traces_by_id", "partition_logs_by_trace_id")


class BatchAdmission:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._traces = Traces(pipeline.store)
        self._is_closed = False

    @contextmanager
    def engine_locked(self) -> Iterator[None]:
        with self._pipeline.engine.lock:
            if self._is_closed:
                raise Busy(STOPPING)
            yield

    def close(self) -> None:
        """Returns once any write is over, and refuses later ones."""
        with self._pipeline.engine.lock:
            self._is_closed = True

    @contextmanager
    def admitting(self, batches: Sequence[Batch], in_doubt: Sequence[Batch]) -> Iterator[StoreCounters]:
        """A transaction, under the engine's lock. Another store may have placed those that are `in_doubt`."""
        pipeline = self._pipeline
        pipeline.undelivered.track()
        # Before the transaction, so that a crash repeats a line rather than loses it.
        set_aside(batches, pipeline.store, pipeline.log)
        with pipeline.requests.admitting() as counters:
            now = pipeline.store.clock
            pipeline.admission.admit([batch.request() for batch in batches], now, counters)
            rows = self._traces.find(list({trace_id for batch in batches for trace_id in batch.by_trace}))
            pipeline.undelivered.add(
                UndeliveredRow(batch.topic, batch.number, offset, rows[trace_id].id, now, batch.written)
                for batch in batches
                for offset, trace_id in batch.offsets
                if trace_id in rows
            )
            spans = [batch for batch in in_doubt if batch.signal == TRACES.number]
            self._mark_recovered([rows[t] for batch in spans for t in batch.by_trace], counters)
            for batch in batches:
                counters.kafka.messages += batch.messages
                counters.kafka.unkeyed += batch.unkeyed
                counters.kafka.set_aside.update(fault.kind for fault in batch.faults)
            yield counters

    def after_admitting(self, batches: Sequence[Batch], counters: StoreCounters) -> None:
        self._pipeline.requests.after_admitting(counters)
        log = self._pipeline.log
        for batch in batches:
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

    def _mark_recovered(self, rows: list[TraceRow], counters: StoreCounters) -> None:
        """Even a derived id may be taken, by a graph of the same spans with other log records."""
        for row in rows:
            counters.kafka.recovered_traces += not row.recovery_salt
            row.recovery_salt = row.recovery_salt or secrets.token_hex(8)
        self._traces.save(rows)
