"""Decides, from the size of the store and the free disk, whether more may be admitted or placed."""

import shutil

from collector.pipeline.clock import WaitClock
from collector.storage.store import Store
from collector.storage.traces import Traces
from otel_bridge.assembly.assembler import END_OF_TIME
from otel_bridge.errors import BridgeError
from otel_bridge.log import ThrottledLog

AT_BOUND = "the backlog has reached max-disk"
DISK_FULL = "the disk is full"
DAMAGED = "the store is damaged: see the collector's log"
STOPPING = "the collector is stopping"


class Busy(BridgeError):
    """The request was not taken, and should be sent again."""


class Backpressure:
    """Any thread may read `refusal` and `used`. The methods need the engine's lock."""

    def __init__(self, store: Store, clock: WaitClock, log: ThrottledLog) -> None:
        self._store = store
        self._budget = store.budget
        self._traces = Traces(store)
        self._clock = clock
        self._log = log
        self._refusal: str | None = None
        self._refused_bytes = 0
        self.measure()

    @property
    def refusal(self) -> str | None:
        """Why requests are being refused; None while they are taken."""
        return DAMAGED if self._store.damage else self._refusal

    def measure(self) -> None:
        self.used = self._store.used_bytes()
        # Placing writes a trace's records before the space of its spans is free.
        for_placing = 2 * min(self._waiting_bytes, self._budget.largest_trace)
        self._free = shutil.disk_usage(self._store.directory).free - self._budget.volume_reserve - for_placing

    def require_space(self, size: int, already_taken: int = 0) -> None:
        """Raises `Busy` unless `size` bytes fit, beside those that the same commit will write."""
        if reason := self.refusal or self._shortage(already_taken + size):
            self.refuse(reason, size)
            raise Busy(reason)

    def refuse(self, reason: str, size: int = 0) -> None:
        if not self.refusal:
            self._log.warn(reason, "asking senders to retry: %s", reason)
            self._refused_bytes = size
        self._refusal = reason
        self._clock.pause()

    def resume_if_possible(self) -> None:
        """Ends a refusal once the request that began it would fit."""
        if reason := self._shortage(self._refused_bytes):
            self._refusal = reason
            return
        self._store.save_clock()  # It also proves that the store can be written.
        self._log.info("resumed", "taking requests again")
        self._refusal = None
        self._clock.wait_for_senders()

    def allows_placing(self) -> bool:
        return (self.used < self._budget.database and self._free > 0) or self._outbox_is_small

    def needs_early_placing(self) -> bool:
        """Whether waiting spans cause the refusal, so that delivery alone cannot end it."""
        # A disk that something else has filled is no reason to split traces.
        fills_disk = self.refusal == DISK_FULL and self.used > self._budget.volume_reserve
        return (self.refusal == AT_BOUND or fills_disk) and self._waiting_bytes > 0 and self._outbox_is_small

    def trim_ledgers(self) -> None:
        while self._store.counters.ledger_bytes > self._budget.ledgers and self._traces.forget(END_OF_TIME):
            pass

    def shrink_store(self) -> None:
        is_short = self._free < 2 * self._budget.largest_commit
        # Shrinking rewrites the backlog that is left, so it waits until that is small.
        self._store.shrink(0 if is_short else max(self._budget.spare_pages, 4 * self._backlog_bytes))

    def _shortage(self, size: int) -> str | None:
        """Why `size` more bytes do not fit, even after finished traces are forgotten; None if they do."""
        while (reason := self._exceeded_limit(size)) and self._traces.forget(END_OF_TIME):
            self.measure()
        return reason

    def _exceeded_limit(self, size: int) -> str | None:
        # Resuming takes more space than going on, so that the collector does not flap.
        if self._free < 2 * size + (self.used // 16 if self.refusal else 0):
            return DISK_FULL
        limit = self._budget.resume_below if self.refusal else self._budget.refuse_from
        # With no backlog, waiting would free nothing.
        return AT_BOUND if self.used + size > limit and self._backlog_bytes else None

    @property
    def _waiting_bytes(self) -> int:
        counters = self._store.counters
        return counters.spans.waiting_bytes + counters.logs.waiting_bytes

    @property
    def _backlog_bytes(self) -> int:
        return self._waiting_bytes + self._store.counters.records.waiting_bytes

    @property
    def _outbox_is_small(self) -> bool:
        # Not "empty": a graph that the backend never takes would then stop everything.
        return self._store.counters.records.waiting_bytes <= self.used // 16
