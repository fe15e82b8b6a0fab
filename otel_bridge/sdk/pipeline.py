"""One process's queues, the worker thread that empties them, and export, flush and shutdown."""

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from opentelemetry.sdk.trace import ReadableSpan

from otel_bridge.assembly.assembler import END_OF_TIME, Assembler
from otel_bridge.assembly.memory import MemoryTraces
from otel_bridge.counters import Counters, Reason
from otel_bridge.delivery.dispatcher import Dispatcher
from otel_bridge.delivery.outbox import EntryInfo, MemoryOutbox
from otel_bridge.delivery.protocol import Backend
from otel_bridge.log import ThrottledLog, logger
from otel_bridge.sdk.delivery_wait import DeliveryWait
from otel_bridge.sdk.feeder import SpanFeeder
from otel_bridge.sdk.reentry import ReentryGuard, on_another_thread, start_worker
from otel_bridge.sdk.started import Start, StartedSpans
from otel_bridge.settings import DeliverySettings, GraphSettings, ProcessSettings, WaitSettings
from otel_bridge.spans import ENDED

Item = TypeVar("Item")

# How long spans wait for delivery to free memory, and a flush for the export that it has interrupted.
_SHORT_WAIT_SECONDS = 2.0
_TICK_SECONDS = 0.5
WAKE_AT_LENGTH = 512
# An estimate, since a queued SDK span is not measured until it is read.
_BYTES_PER_QUEUED_SPAN = 4096


class ProcessOptions(NamedTuple):
    graph: GraphSettings
    waits: WaitSettings
    delivery: DeliverySettings
    process: ProcessSettings


class _OwnOutbox(MemoryOutbox):
    """Looks empty after a fork. Under gevent our threads are greenlets, which go on in the child."""

    def __init__(self) -> None:
        super().__init__()
        self.process_id = os.getpid()

    def oldest(self, after: int, limit: int) -> Sequence[EntryInfo]:
        return super().oldest(after, limit) if os.getpid() == self.process_id else ()


class ProcessPipeline:
    """The queues need no lock. Nothing logs under `_lock`: a logging handler may need it to end a span."""

    def __init__(self, options: ProcessOptions, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self._options = options
        max_memory = options.process.max_memory
        self._max_queued = max(WAKE_AT_LENGTH, max_memory // _BYTES_PER_QUEUED_SPAN)
        self.started: deque[Start] = deque(maxlen=self._max_queued)
        self._recent: list[Start] = []
        self._overdue: list[weakref.ref[ReadableSpan]] = []
        self._ended: deque[ReadableSpan] = deque()
        self._log_records: deque[Any] = deque()
        self._dropped_trace_ids: deque[int] = deque()
        self._dropped_logs = 0
        self._flushes: deque[threading.Event] = deque()
        self._log = ThrottledLog()
        self._traces = MemoryTraces(Assembler(options.graph, options.waits, in_process=True), max_memory)
        self._outbox = _OwnOutbox()
        backend = Backend(options.delivery)
        self._dispatcher = Dispatcher(self._outbox, backend, options.delivery, self._log, start=False)
        self._feeder = SpanFeeder(self._traces, self._outbox, self._dispatcher, max_memory)
        self._wait = DeliveryWait(self._outbox, self._dispatcher, backend)
        self._spans_lost = self._lost_by_last_flush = 0
        self._lock = threading.Lock()
        self._guard = ReentryGuard()
        self._wake = threading.Event()
        self.is_ticking = False
        # Shutdown has begun; shutdown has placed the last spans.
        self.closed = False
        self._all_placed = False

    def start(self) -> None:
        self._dispatcher.add_sender()
        start_worker(self._run, "place queued spans")

    def start_ticking(self) -> bool:
        """Our threads sleep until the first span: a fork made from C can hang if one wants the GIL."""
        self.is_ticking = not self.closed
        self._wake.set()
        return self.is_ticking

    def enqueue_span(self, span: ReadableSpan) -> None:
        queued = len(self._ended)
        if self.closed:
            self._report_lost(Reason.SHUTDOWN, spans=1)
        elif queued < self._max_queued:
            self._ended.append(span)
        elif len(self._dropped_trace_ids) < 16 * self._max_queued:
            self._dropped_trace_ids.append(span.context.trace_id)
        else:
            self._report_lost(Reason.MEMORY, spans=1)
        if queued == WAKE_AT_LENGTH or not self.is_ticking:
            self.start_ticking()

    def enqueue_log(self, record: Any) -> None:
        queued = len(self._log_records)
        if self.closed:
            self._report_lost(Reason.SHUTDOWN, logs=1)
        elif queued >= self._max_queued:
            self._dropped_logs += 1
        else:
            self._log_records.append(record)
            if queued == WAKE_AT_LENGTH or not self.is_ticking:
                self.start_ticking()

    def export(self, sources: Sequence[ReadableSpan]) -> bool:
        """Places what can be placed, and waits for its delivery."""
        if self._guard.is_reentry():
            for source in sources:
                self.enqueue_span(source)
            return True
        return self._guard.enter(self._export, sources)

    def flush(self, timeout: float) -> bool:
        """Whether all that could be placed reached the server in time, with no loss since the last flush."""
        if self._guard.is_reentry():
            return bool(on_another_thread(self._flush, min(timeout, _SHORT_WAIT_SECONDS)))
        return self._guard.enter(self._flush, timeout)

    def shut_down(self, timeout: float) -> None:
        limit = self._options.process.shutdown_timeout
        timeout = timeout if limit is None else min(timeout, limit)
        if self._guard.is_reentry():
            timeout = min(timeout, self._options.delivery.shutdown_timeout)
            on_another_thread(partial(self._shut_down, interrupting=True), timeout)
        else:
            self._guard.enter(self._shut_down, timeout)

    def log_exception(self) -> None:
        self._log.warn("internal error", "spans may be lost to an internal error", exc_info=True)

    def _export(self, sources: Sequence[ReadableSpan]) -> bool:
        deadline = time.monotonic() + _SHORT_WAIT_SECONDS
        if not self.is_ticking:
            self.start_ticking()
        with self._lock:
            took_all = False
            if self.closed:
                self._traces.counters.spans.leave_out(Reason.SHUTDOWN, len(sources))
            else:
                if self._ended:
                    sources = [*_drain(self._ended), *sources]
                self._take_logs()
                took_all = self._feeder.add_spans(self._feeder.read(sources, ENDED), self.clock, deadline)
            counters = self._take_counters()
        self._report(counters)
        if not self._wait.for_export():
            self._log.warn("export", "records are not delivered yet, and are lost if the process ends now")
        return took_all

    def _flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        if not self._all_placed:
            self._flushes.append(placed := threading.Event())
            self._wake.set()
            # Checked again: a shutdown that finished before the append will never set the event.
            if not (self._all_placed or placed.wait(timeout)):
                return False
        ids = range(self._outbox.last_id + 1)
        self._dispatcher.hurry()
        in_time = self._dispatcher.wait_until(
            lambda: not self._outbox.holds_any(ids), deadline - time.monotonic()
        )
        before, self._lost_by_last_flush = (
            self._lost_by_last_flush,
            self._spans_lost + self._outbox.counters.rejected,
        )
        return in_time and self._lost_by_last_flush == before

    def _shut_down(self, timeout: float, interrupting: bool = False) -> None:
        deadline = time.monotonic() + timeout
        if self.closed:
            return
        self.closed, self.is_ticking = True, False
        self._wake.set()
        with self._lock:
            try:
                self._place_queued(END_OF_TIME, deadline)
            finally:
                self._all_placed = True
                for flush in _drain(self._flushes):
                    flush.set()
            counters = self._take_counters()
        self._report(counters)
        if interrupting:
            # The timeout may have been spent waiting for a lock that the interrupted code held.
            deadline = time.monotonic() + timeout
        if self._options.process.shutdown_timeout is None:
            delivered = self._wait.at_exit(deadline - time.monotonic())
        else:
            self._dispatcher.hurry()
            delivered = self._dispatcher.drain(deadline - time.monotonic())
        self._dispatcher.stop()
        self._log.flush(everything=True)
        if not delivered:
            cause = self._dispatcher.trouble or "the backend was too slow"
            logger.warning(
                "%d records were not sent before shutdown: %s", self._outbox.counters.waiting, cause
            )

    def _run(self) -> None:
        while not self.closed:
            self._wake.wait(_TICK_SECONDS if self.is_ticking else None)
            if os.getpid() != self._outbox.process_id:
                return
            self._wake.clear()
            flushes = []
            try:
                with self._lock:
                    if self.closed:
                        return  # Shutdown answers the flushes that wait.
                    flushes, now = _drain(self._flushes), self.clock()
                    self._place_queued(now, time.monotonic() + _SHORT_WAIT_SECONDS)
                    counters = self._take_counters()
                self._report(counters)
                self._report_memory_bound()
            except Exception:
                self.log_exception()
            for flush in flushes:
                flush.set()

    def _place_queued(self, now: float, deadline: float) -> None:
        # In this order, a span that ends meanwhile is seen twice rather than not at all, and
        # no span is taken before its log records.
        starts, before = self._recent + _drain(self.started), now - self._options.process.open_after
        started = self._traces.unannounced = StartedSpans(self._feeder, self._overdue, starts, before)
        try:
            ended = _drain(self._ended)
            self._take_logs()
            for trace_id in _drain(self._dropped_trace_ids):
                self._traces.refuse(f"{trace_id:032x}", self.clock())
            opened = started.take_due(self._feeder.bytes_for_running_steps())
            self._recent, self._overdue = started.recent, started.overdue()
            if spans := opened + self._feeder.read(ended, ENDED):
                self._feeder.add_spans(spans, self.clock, deadline, started.by_id)
            self._feeder.place_due(now)
        finally:
            self._traces.unannounced = None

    def _report_memory_bound(self) -> None:
        if overdue := len(self._overdue):
            message = "%d running spans are not shown until they end or memory is free: raise max_memory"
            self._log.warn("running", message, overdue)
        abandoned, self._traces.abandoned = self._traces.abandoned, 0
        if abandoned:
            self._log.tally("%d running traces were closed early and will split: raise max_memory", abandoned)

    def _take_logs(self) -> None:
        dropped, self._dropped_logs = self._dropped_logs, 0
        self._traces.counters.logs.leave_out(Reason.QUOTA, dropped)
        self._feeder.add_logs(_drain(self._log_records), self.clock())

    def _take_counters(self) -> Counters:
        counters, self._traces.counters = self._traces.counters, Counters()
        return counters

    def _report_lost(self, reason: Reason, spans: int = 0, logs: int = 0) -> None:
        counters = Counters()
        counters.spans.leave_out(reason, spans)
        counters.logs.leave_out(reason, logs)
        self._report(counters)

    def _report(self, counters: Counters) -> None:
        self._spans_lost += sum(counters.spans.lost.values())
        counters.report_losses(self._log)
        self._log.flush()


def _drain(queue: deque[Item]) -> list[Item]:
    return [queue.popleft() for _ in range(len(queue))]
