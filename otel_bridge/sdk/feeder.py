"""Turns the SDK's spans and log records into outbox entries, within `max_memory`."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from otel_bridge.assembly.memory import MemoryTraces
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.counters import Reason
from otel_bridge.delivery.dispatcher import Dispatcher
from otel_bridge.delivery.outbox import MemoryOutbox
from otel_bridge.sdk.reading import SdkReader
from otel_bridge.spans import ENDED, Span


class SpanFeeder:
    """Used under the pipeline's lock, so it never logs: it counts losses in `traces.counters`."""

    def __init__(
        self, traces: MemoryTraces, outbox: MemoryOutbox, dispatcher: Dispatcher, max_memory: int
    ) -> None:
        self._traces, self._outbox, self._dispatcher = traces, outbox, dispatcher
        self._max_memory = max_memory
        self._reader = SdkReader()

    def read(self, sources: Iterable[ReadableSpan], state: int) -> list[Span]:
        spans, counters = [], self._traces.counters
        for source in sources:
            try:
                span, loss = self._reader.span(source, state), Reason.INVALID
            except Exception:
                span, loss = None, Reason.UNTRANSLATABLE
                counters.note_error()
            if span:
                spans.append(span)
            elif state == ENDED:
                counters.spans.leave_out(loss)
        return spans

    def add_logs(self, sources: Iterable[Any], now: float) -> None:
        for source in sources:
            try:
                if record := self._reader.log_record(source):
                    self._traces.add_logs([record], now)
            except Exception:
                self._traces.counters.note_error()
                self._traces.counters.logs.leave_out(Reason.UNTRANSLATABLE)

    def add_spans(
        self, spans: list[Span], clock: Callable[[], float], deadline: float, running: Collection[str] = ()
    ) -> bool:
        """Whether all fitted. Delivery has until `deadline` to free memory before any is dropped."""
        start = 0
        while start < len(spans):
            if self._free_bytes() <= 0:
                self._dispatcher.wait_while_healthy(lambda: self._free_bytes() > 0, deadline)
            end, free = start, self._free_bytes()
            while end < len(spans) and free > 0:
                free -= spans[end].weight
                end += 1
            if end == start:
                break
            # A parent later in the list must not be taken for missing.
            expected = running if end == len(spans) else {span.span_id for span in spans[end:]} | {*running}
            self._send(self._traces.add_spans(spans[start:end], clock(), expected))
            start = end
        for span in spans[start:]:
            if span.state == ENDED:
                self._traces.refuse(span.trace_id, clock())
        return start == len(spans)

    def place_due(self, now: float) -> None:
        self._send(self._traces.tick(now))

    def bytes_for_running_steps(self) -> int:
        """Half of the bound is kept for spans that end."""
        return self._free_bytes() - self._max_memory // 2

    def _free_bytes(self) -> int:
        return self._max_memory - self._traces.weight - self._outbox.weight

    def _send(self, entries: Sequence[OutboxEntry]) -> None:
        if entries:
            self._outbox.add(entries)
            self._dispatcher.wake()
