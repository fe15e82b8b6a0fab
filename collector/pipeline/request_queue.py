"""Requests wait here for the engine's thread, which commits all that are waiting together."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import NamedTuple

from collector.otlp.requests import ParsedRequest, TooLarge
from collector.pipeline.admission import Admission, PartialSuccess, stored_size
from collector.pipeline.backpressure import STOPPING, Backpressure, Busy
from collector.pipeline.clock import WaitClock
from collector.storage.store import Store, StoreCounters
from otel_bridge.log import ThrottledLog, logger
from otel_bridge.settings import WaitSettings


class _Queued(NamedTuple):
    request: ParsedRequest
    answer: Future[PartialSuccess]


class RequestQueue:
    def __init__(
        self,
        store: Store,
        admission: Admission,
        backpressure: Backpressure,
        clock: WaitClock,
        waits: WaitSettings,
        log: ThrottledLog,
    ) -> None:
        self._store = store
        self._admission = admission
        self._backpressure = backpressure
        self._clock = clock
        self._waits = waits
        self._log = log
        self._queued: deque[_Queued] = deque()
        self._closing = threading.Lock()
        self._has_explained_waits = False
        self.is_closed = False
        # Set when the engine has something to do.
        self.changed = threading.Event()

    def __len__(self) -> int:
        return len(self._queued)

    def submit(self, request: ParsedRequest, *, first: bool = False) -> Future[PartialSuccess]:
        """Raises `TooLarge` or `Busy`. The future ends once the request is on disk, or with `Busy`."""
        if stored_size(request) > (limit := self._store.budget.largest_request):
            raise TooLarge(f"the request takes more than {limit:,} bytes, the most that max-disk allows")
        queued = _Queued(request, Future())
        queued.answer.set_running_or_notify_cancel()  # So that a receiver that stops cannot cancel it.
        with self._closing:
            if reason := STOPPING if self.is_closed else self._backpressure.refusal:
                raise Busy(reason)
            (self._queued.appendleft if first else self._queued.append)(queued)
        self.changed.set()
        return queued.answer

    def close(self) -> None:
        with self._closing:
            self.is_closed = True
        self.changed.set()

    def commit(self) -> int:
        """Admits as many waiting requests as one commit may hold, answers them, and gives their size."""
        taken: list[_Queued] = []
        try:
            size = self._take_into(taken)
            if taken or (self._admission.dropped and not self._store.damage):
                requests = [queued.request for queued in taken]
                with self.admitting() as counters:
                    results = self._admission.admit(requests, self._store.clock, counters)
                for queued, result in zip(taken, results, strict=True):
                    queued.answer.set_result(result)
                taken.clear()
                self._report(counters)
            return size
        except Exception as error:
            self._backpressure.refuse(reason := f"the store cannot be written: {error}")
            while taken:
                taken.pop().answer.set_exception(Busy(reason))
            raise

    @contextmanager
    def admitting(self) -> Iterator[StoreCounters]:
        """A transaction in which to admit, at the time `store.clock`. It needs the engine's lock."""
        self._store.clock = self._clock.now()
        with self._admission.dropped.taken() as dropped, self._store.transaction() as counters:
            counters.update(dropped)
            yield counters

    def after_admitting(self, counters: StoreCounters) -> None:
        self._backpressure.measure()
        self._report(counters)
        self.changed.set()

    def _report(self, counters: StoreCounters) -> None:
        counters.report_losses(self._log)
        if counters.spans.waiting and not self._has_explained_waits:
            self._explain_waits()

    def _take_into(self, taken: list[_Queued]) -> int:
        taken_bytes = 0
        while self._queued:
            size = stored_size((queued := self._queued.popleft()).request)
            if taken and taken_bytes + size > self._store.budget.largest_commit:
                self._queued.appendleft(queued)
                break
            taken.append(queued)
            try:
                self._backpressure.require_space(size, taken_bytes)
                taken_bytes += size
            except Busy as busy:
                taken.pop().answer.set_exception(busy)
        return taken_bytes

    def _explain_waits(self) -> None:
        self._has_explained_waits = True
        until = time.localtime(time.time() + self._clock.paused_for() + self._waits.settle)
        logger.info(
            "%d spans wait for the rest of their traces: whole traces go out at %s, after %g s of silence; "
            "those with a parent missing wait up to %g s",
            self._store.counters.spans.waiting,
            time.strftime("%H:%M:%S", until),
            self._waits.settle,
            self._waits.max_wait,
        )
