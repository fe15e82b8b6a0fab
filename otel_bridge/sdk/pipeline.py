"""One process's traces, outbox and threads."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from opentelemetry.sdk.trace import ReadableSpan

from otel_bridge.assembly.assembler import END_OF_TIME, Assembler
from otel_bridge.assembly.memory import MemoryTraces
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.counters import Counters, Reason
from otel_bridge.delivery.dispatcher import Dispatcher
from otel_bridge.delivery.outbox import MemoryOutbox
from otel_bridge.delivery.protocol import Backend
from otel_bridge.log import ThrottledLog, logger
from otel_bridge.sdk.reading import Reader
from otel_bridge.sdk.reentry import PLACER_THREAD, Callers, on_another_thread
from otel_bridge.settings import DeliverySettings, GraphSettings, ProcessSettings, WaitSettings
from otel_bridge.spans import ENDED, RUNNING, Span

Item = TypeVar("Item")

EXPORT_WAIT_SECONDS = 2.0
_TICK_SECONDS = 0.5
_WAKE_AT_LENGTH = 512
# An ended SDK span holds about this much, and is not weighed until it is read.
_BYTES_PER_HANDED_OVER = 4096


class Options(NamedTuple):
    graph: GraphSettings
    waits: WaitSettings
    delivery: DeliverySettings
    process: ProcessSettings


class Pipeline:
    """The app's threads touch only `started` and the other queues, which need no lock."""

    def __init__(self, options: Options, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self._ended: deque[ReadableSpan] = deque()
        self._emitted: deque[Any] = deque()
        # What did not fit in the queues: the trace ids of spans, and a count of log records.
        self._spilled: deque[int] = deque()
        self._spilled_logs = 0
        self._max_queued = max(_WAKE_AT_LENGTH, options.process.max_memory // _BYTES_PER_HANDED_OVER)
        self.started: deque[tuple[ReadableSpan, float]] = deque(maxlen=self._max_queued)
        self._unannounced: list[tuple[ReadableSpan, float]] = []
        self._options = options
        self._log = ThrottledLog()
        self._reader = Reader()
        self._traces = MemoryTraces(
            Assembler(options.graph, options.waits, in_process=True), options.process.max_memory
        )
        self._outbox = MemoryOutbox()
        self._dispatcher = Dispatcher(self._outbox, Backend(options.delivery), options.delivery, self._log)
        self._lock = threading.Lock()
        self._callers = Callers()
        # Losses are logged once the lock is free: a logging handler may be waiting for it to make a span.
        self._unreported: deque[Counters] = deque()
        self._wake = threading.Event()
        self.closed = False
        self.is_ticking = False
        self._gave_up_at_success = -1
        self._flushes: deque[threading.Event] = deque()
        self._thread = threading.Thread(target=self._run, name=PLACER_THREAD, daemon=True)
        with contextlib.suppress(RuntimeError):  # None can start while the interpreter exits.
            self._thread.start()

    def start_ticking(self) -> bool:
        """Until the first span our threads never run: a fork made from C can hang if one wants the GIL."""
        self.is_ticking = not self.closed
        self._wake.set()
        return self.is_ticking

    def hand_over_span(self, span: ReadableSpan) -> None:
        queued = len(self._ended)
        if self.closed:
            self._report(_lost(Reason.SHUTDOWN))
        elif queued < self._max_queued:
            self._ended.append(span)
        elif len(self._spilled) < 16 * self._max_queued:
            self._spilled.append(span.context.trace_id)
        else:
            self._report(_lost(Reason.MEMORY))
        if queued == _WAKE_AT_LENGTH or not self.is_ticking:
            self.start_ticking()

    def hand_over_log(self, emitted: Any) -> None:
        queued = len(self._emitted)
        if queued >= self._max_queued or self.closed:
            self._spilled_logs += 1
            return
        self._emitted.append(emitted)
        if queued == _WAKE_AT_LENGTH or not self.is_ticking:
            self.start_ticking()

    def export(self, sources: Sequence[ReadableSpan]) -> bool:
        """Places what can be placed, and gives a healthy server a moment to take it."""
        if self._callers.is_reentry():
            for source in sources:
                self.hand_over_span(source)
            return True
        return self._callers.enter(self._export, sources)

    def flush(self, timeout: float) -> bool:
        """Whether all that could be placed reached the server in time. Never overstays `timeout`."""
        if self._callers.is_reentry():
            return bool(on_another_thread(self._flush, min(timeout, EXPORT_WAIT_SECONDS)))
        return self._callers.enter(self._flush, timeout)

    def shut_down(self, timeout: float) -> None:
        timeout = min(timeout, self._options.delivery.shutdown_timeout)
        if self._callers.is_reentry():
            on_another_thread(lambda seconds: self._shut_down(seconds, interrupting=True), timeout)
        else:
            self._callers.enter(self._shut_down, timeout)

    def _export(self, sources: Sequence[ReadableSpan]) -> bool:
        deadline = time.monotonic() + EXPORT_WAIT_SECONDS
        if not self.is_ticking:
            self.start_ticking()
        with self._lock:
            first_id, took_all = self._outbox.last_id + 1, False
            if self.closed:
                self._unreported.append(_lost(Reason.SHUTDOWN, len(sources)))
            else:
                if self._ended:
                    sources = [*_drained(self._ended), *sources]
                self._take_logs()
                took_all = self._take_spans(self._read(sources, ENDED), deadline)
            entry_ids = range(first_id, self._outbox.last_id + 1)
        self._report_losses()
        if entry_ids:
            self._wait_for_healthy_server(lambda: not self._outbox.holds_any(entry_ids), deadline)
        return took_all

    def _flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        if not self.closed:
            placed = threading.Event()
            self._flushes.append(placed)
            self._wake.set()
            if not placed.wait(timeout):
                return False
            entry_ids = range(self._outbox.last_id + 1)
            self._dispatcher.wait_until(
                lambda: not self._outbox.holds_any(entry_ids), deadline - time.monotonic()
            )
            return not self._outbox.holds_any(entry_ids)
        return not self._outbox.weight

    def _shut_down(self, timeout: float, interrupting: bool = False) -> None:
        deadline = time.monotonic() + timeout
        if self.closed:
            return
        self.closed, self.is_ticking = True, False
        self._wake.set()
        with self._lock:
            self._take_handed_over(END_OF_TIME, deadline)
            self._send(self._traces.tick(END_OF_TIME))
        self._report_losses()
        self._dispatcher.hurry()
        if interrupting:
            # The time so far may all have gone on waiting for a lock that the interrupted code held.
            deadline = time.monotonic() + timeout
        delivered = self._dispatcher.drain(deadline - time.monotonic())
        self._dispatcher.stop()
        self._log.flush(everything=True)
        if not delivered:
            logger.warning(
                "%d records were not sent before shutdown: %s",
                self._outbox.counters.waiting,
                self._dispatcher.trouble or "the backend was too slow",
            )

    def report_fault(self) -> None:
        self._log.warn("fault", "spans may be lost to an internal error", exc_info=True)

    def _run(self) -> None:
        while not self.closed:
            self._wake.wait(_TICK_SECONDS if self.is_ticking else None)
            self._wake.clear()
            flushes = _drained(self._flushes)
            try:
                with self._lock:
                    if not self.closed:
                        now = self.clock()
                        self._take_handed_over(now, time.monotonic() + EXPORT_WAIT_SECONDS)
                        self._send(self._traces.tick(now))
                self._report_losses()
            except Exception:
                self.report_fault()
            for flush in flushes:
                flush.set()

    def _take_handed_over(self, now: float, deadline: float) -> None:
        # In this order, a span that ends meanwhile is seen twice rather than not at all, and
        # the log records of every span that is taken are taken too.
        started = self._unannounced + _drained(self.started)
        running = [
            entry for entry in started if not entry[0].end_time and entry[0].context.trace_flags.sampled
        ]
        ended = _drained(self._ended)
        self._take_logs()
        for trace_id in _drained(self._spilled):
            self._traces.refuse(f"{trace_id:032x}", self.clock())
        latest_start = now - self._options.process.open_after
        self._unannounced = [(span, since) for span, since in running if since > latest_start]
        announced = self._read([span for span, since in running if since <= latest_start], RUNNING)
        expected = (
            {span.context.span_id.to_bytes(8).hex() for span, _ in started} if ended or announced else set()
        )
        self._take_spans(self._read(ended, ENDED) + announced, deadline, expected)

    def _read(self, sources: Iterable[ReadableSpan], state: int) -> list[Span]:
        spans, counters = [], self._traces.counters
        for source in sources:
            try:
                span, loss = self._reader.span(source, state), Reason.INVALID
            except Exception as error:
                span, loss, counters.error = None, Reason.UNTRANSLATABLE, error
            if span:
                spans.append(span)
            elif state == ENDED:
                counters.spans.leave_out(loss)
        return spans

    def _take_logs(self) -> None:
        counters = self._traces.counters
        spilled, self._spilled_logs = self._spilled_logs, 0
        counters.logs.leave_out(Reason.QUOTA, spilled)
        for emitted in _drained(self._emitted):
            try:
                if record := self._reader.log_record(emitted):
                    self._traces.add_logs([record], self.clock())
            except Exception as error:
                counters.error = error
                counters.logs.leave_out(Reason.UNTRANSLATABLE)

    def _take_spans(self, spans: list[Span], deadline: float, running: Collection[str] = ()) -> bool:
        """Takes as many as there is room for, and lets delivery make more before it drops any."""
        start = 0
        while start < len(spans):
            if self._room() <= 0:
                self._wait_for_healthy_server(lambda: self._room() > 0, deadline)
            end, room = start, self._room()
            while end < len(spans) and room > 0:
                room -= spans[end].weight
                end += 1
            if end == start:
                break
            # A parent further on is as good as held.
            expected = running if end == len(spans) else {span.span_id for span in spans[end:]} | {*running}
            self._send(self._traces.add_spans(spans[start:end], self.clock(), expected))
            start = end
        for span in spans[start:]:
            if span.state == ENDED:
                self._traces.refuse(span.trace_id, self.clock())
        self._send(())
        return start == len(spans)

    def _room(self) -> int:
        return self._options.process.max_memory - self._traces.weight - self._outbox.weight

    def _send(self, entries: Sequence[OutboxEntry]) -> None:
        if entries:
            self._outbox.add(entries)
            self._dispatcher.wake()
        counters, self._traces.counters = self._traces.counters, Counters()
        self._unreported.append(counters)

    def _report_losses(self) -> None:
        with contextlib.suppress(IndexError):  # Another thread took the last.
            while self._unreported:
                self._report(self._unreported.popleft())

    def _report(self, counters: Counters) -> None:
        counters.report_losses(self._log)
        self._log.flush()

    def _wait_for_healthy_server(self, done: Callable[[], bool], deadline: float) -> None:
        """After a failure or a timeout, the app is not kept waiting again until a send succeeds."""
        dispatcher = self._dispatcher
        if dispatcher.trouble or dispatcher.successes == self._gave_up_at_success:
            return
        if not dispatcher.wait_until(lambda: done() or bool(dispatcher.trouble), deadline - time.monotonic()):
            self._gave_up_at_success = dispatcher.successes


def _lost(reason: Reason, number: int = 1) -> Counters:
    counters = Counters()
    counters.spans.leave_out(reason, number)
    return counters


def _drained(queue: deque[Item]) -> list[Item]:
    return [queue.popleft() for _ in range(len(queue))]
