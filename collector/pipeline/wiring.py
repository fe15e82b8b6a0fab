"""Builds the pipeline's parts over one data directory, and closes them."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from collector.pipeline.admission import Admission
from collector.pipeline.backpressure import Backpressure
from collector.pipeline.clock import WaitClock
from collector.pipeline.engine import Engine
from collector.pipeline.housekeeping import Housekeeping
from collector.pipeline.jobs import PlacingSettings, Runner
from collector.pipeline.operation_counts import OperationCounts
from collector.pipeline.placer import Placer
from collector.pipeline.request_queue import RequestQueue
from collector.storage.budget import DiskBudget
from collector.storage.damage import Damaged
from collector.storage.outbox import StoredOutbox
from collector.storage.rejected import RejectedRecords
from collector.storage.settings import StoreSettings
from collector.storage.store import Store
from collector.storage.undelivered import Undelivered
from otel_bridge.delivery.dispatcher import Dispatcher
from otel_bridge.delivery.protocol import Backend
from otel_bridge.log import ThrottledLog, logger
from otel_bridge.settings import DeliverySettings, GraphSettings, WaitSettings


class Options(NamedTuple):
    graph: GraphSettings
    waits: WaitSettings
    delivery: DeliverySettings
    store: StoreSettings


class Pipeline:
    def __init__(
        self,
        directory: Path,
        options: Options,
        backend: Backend,
        runner: Runner,
        monotonic: Callable[[], float] = time.monotonic,
        *,
        bears_damage: bool = False,
    ) -> None:
        self._shutdown_timeout = options.delivery.shutdown_timeout
        waits, budget = options.waits, DiskBudget.within_volume(directory, options.store.max_disk)
        log = self.log = ThrottledLog(monotonic)
        try:
            store = Store(directory, budget)
        except Damaged as damage:
            if not bears_damage:
                raise
            logger.error("%s", damage)
            store = Store(directory, budget, damage=damage)
        self.store = store
        clock = self.clock = WaitClock(store.clock, waits.settle, monotonic)
        self.backpressure = Backpressure(store, clock, log)
        self.admission = Admission(store, options.store.max_trace_spans, waits.settle)
        self.requests = RequestQueue(store, self.admission, self.backpressure, clock, waits, log)
        self.outbox = StoredOutbox(store, RejectedRecords(directory, budget, log))
        self.statistics = OperationCounts(log, monotonic, grace=3 * waits.settle)
        self.undelivered = Undelivered(store)
        self.runner, placing = runner, PlacingSettings(options.graph, waits)
        self.placer = Placer(
            store,
            runner,
            placing,
            self.outbox,
            log,
            self.statistics,
            self.undelivered,
            self.requests.changed.set,
        )
        batch_bytes = min(options.delivery.max_batch_bytes, budget.delivery_batch)
        delivery = replace(options.delivery, max_batch_bytes=batch_bytes)
        self.dispatcher = Dispatcher(self.outbox, backend, delivery, log)
        housekeeping = Housekeeping(store, self.backpressure, log, monotonic)
        self.engine = Engine(
            store, clock, self.requests, self.backpressure, housekeeping, self.placer, self.dispatcher, log
        )
        # Called by `close` once delivery has ended, while the store is still open.
        self.after_delivery: Callable[[], None] = lambda: None
        self._wait_for_senders()

    def start(self) -> None:
        self._wait_for_senders()
        self.engine.start()

    def close(self) -> None:
        """Gives delivery a bounded time, and leaves the rest on disk."""
        self.engine.stop()
        self.dispatcher.hurry()
        self.dispatcher.drain(self._shutdown_timeout)
        self.dispatcher.stop()
        self.after_delivery()
        self.log.flush(everything=True)
        spans, records = self.store.counters.spans.waiting, self.store.counters.records.waiting
        if spans or records:
            logger.info("%d spans and %d records stay on disk for the next start", spans, records)
        self.store.close()

    def _wait_for_senders(self) -> None:
        # Only a store that was never used has no senders that may be backing off.
        if self.store.counters.spans.received or self.store.counters.logs.received:
            self.clock.wait_for_senders()
