"""The collector's loop: admit the requests that wait, have the due traces placed, wake delivery."""

import threading
import time
from dataclasses import dataclass

from collector.pipeline.backpressure import Backpressure
from collector.pipeline.clock import WaitClock
from collector.pipeline.housekeeping import Housekeeping
from collector.pipeline.placer import Placer
from collector.pipeline.request_queue import RequestQueue
from collector.storage.locks import FairLock
from collector.storage.store import STORAGE_ERRORS, Store
from otel_bridge.delivery.dispatcher import Dispatcher
from otel_bridge.log import ThrottledLog, tenant_in_log

# Between two steps: while something waits, and while nothing does.
_WAITING_SECONDS, _IDLE_SECONDS = 0.25, 1.0
# How long small commits may follow each other with nothing measured or placed in between.
_RUN_SECONDS = 0.05


@dataclass
class Engine:
    store: Store
    clock: WaitClock
    requests: RequestQueue
    backpressure: Backpressure
    housekeeping: Housekeeping
    placer: Placer
    dispatcher: Dispatcher
    log: ThrottledLog

    def __post_init__(self) -> None:
        # Held for each step. Another thread that admits, as Kafka's does, takes it too.
        self.lock = FairLock()
        self._thread = threading.Thread(target=self._run, name="otel-bridge-engine", daemon=True)
        self._unmeasured_bytes = 0
        self._run_ends = 0.0

    def start(self) -> None:
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        """Returns when every request has its answer."""
        self.requests.close()
        if self.is_alive:
            self._thread.join()
        while self.step():
            pass

    def step(self, *, in_loop: bool = False) -> bool:
        """Says whether more work is ready. In the loop, a small commit may leave the rest to a later step."""
        with self.lock:
            try:
                if self._commit(in_loop):
                    return len(self.requests) > 0
                if not (self.requests.is_closed or self.store.damage) and self._place():
                    return True
            except Exception as error:
                if is_unexpected := not isinstance(error, STORAGE_ERRORS):
                    self.store.check()
                if not self.store.damage:
                    self.log.warn("store", "cannot write to the store: %s", error, exc_info=is_unexpected)
                self.backpressure.refuse(f"the store cannot be written: {error}")
            return len(self.requests) > 0

    def _run(self) -> None:
        tenant_in_log.set(self.log.tenant)
        while not self.requests.is_closed:
            self.requests.changed.clear()
            if not self.step(in_loop=True):
                is_idle = not (self.store.counters.spans.waiting or self.backpressure.refusal)
                self.requests.changed.wait(_IDLE_SECONDS if is_idle else _WAITING_SECONDS)

    def _commit(self, may_defer: bool) -> bool:
        """True if placing can be put off, so that more small requests share a commit."""
        size = self.requests.commit()
        self._unmeasured_bytes += size
        is_small = size > 0 and self._unmeasured_bytes < self.store.budget.unmeasured
        if may_defer and is_small and time.monotonic() < self._run_ends:
            return True
        if self._unmeasured_bytes:
            self.backpressure.measure()
        self._unmeasured_bytes, self._run_ends = 0, time.monotonic() + _RUN_SECONDS
        return False

    def _place(self) -> bool:
        now = self.store.clock = self.clock.now()
        self.housekeeping.run_if_due(now)
        if not self.backpressure.allows_placing():
            self.backpressure.measure()
            return False
        if early := self.backpressure.needs_early_placing():
            self.log.warn("early", "waiting spans fill max-disk, so some are placed before their time")
        if not self.placer.place_due(now, early=early):
            return False
        self.dispatcher.wake()
        self.backpressure.trim_ledgers()
        self.backpressure.measure()
        return True
