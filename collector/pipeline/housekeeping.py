"""Periodic work: forgets old traces, shrinks the file, stores the clock and ends a refusal."""

from collections.abc import Callable

from collector.pipeline.backpressure import Backpressure
from collector.storage.store import Store
from collector.storage.traces import Traces
from otel_bridge.log import ThrottledLog

_EVERY_SECONDS = 2.0


class Housekeeping:
    def __init__(
        self, store: Store, backpressure: Backpressure, log: ThrottledLog, monotonic: Callable[[], float]
    ) -> None:
        self._store = store
        self._traces = Traces(store)
        self._backpressure = backpressure
        self._log = log
        self._monotonic = monotonic
        self._due = monotonic()

    def run_if_due(self, now: float) -> None:
        """`now` is on the wait clock. While requests are refused, it is always due."""
        backpressure = self._backpressure
        if not backpressure.refusal and self._monotonic() < self._due:
            return
        # It stays due while there is more to forget, but for one more period at most.
        has_more = self._traces.forget(now)
        if backpressure.refusal or not has_more or self._monotonic() >= self._due + _EVERY_SECONDS:
            self._due = self._monotonic() + _EVERY_SECONDS
            backpressure.shrink_store()
            self._log.flush()
            # Waiting spans are always due at some time, but SQLite passes over zeroed rows in silence.
            if self._store.counters.spans.waiting and self._traces.next_due() is None:
                self._store.check()
        backpressure.measure()
        if backpressure.refusal:
            backpressure.resume_if_possible()
        elif self._store.counters.spans.waiting:
            self._store.save_clock()
