"""Keeps waiting spans and the ledger in memory, within a bound. One thread at a time."""

from collections import OrderedDict, defaultdict
from collections.abc import Container, Iterable, Sequence

from otel_bridge.assembly.assembler import END_OF_TIME, Assembler, Trace
from otel_bridge.assembly.ledger import TRACE_ID_TAKEN, Ledger
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.counters import Counters, Reason
from otel_bridge.spans import ENDED, LogRecord, Span

# One id of a forgotten trace is kept for each so many bytes of the bound.
_BYTES_PER_FORGOTTEN_ID = 2048


def _weight(ledger: Ledger) -> int:
    """About how many bytes a remembered trace holds."""
    return 2000 + 1000 * len(ledger.graphs) + 600 * len(ledger.nodes) + 1500 * len(ledger.candidates)


def _is_mostly_ended(ledger: Ledger) -> bool:
    """Whether a trace that still runs would free much by forgetting its ended spans."""
    unended = len(ledger.open_steps) + len(ledger.unended) + len(ledger.graphs)
    return bool(ledger.open_steps) and len(ledger.nodes) > 2 * unended


class MemoryTraces:
    """Half of the bound is for waiting spans and a quarter for the ledger."""

    def __init__(self, assembler: Assembler, max_bytes: int) -> None:
        self.counters = Counters()
        self._assembler = assembler
        self._max_bytes = max_bytes
        # Both in order of last arrival. An idle trace has nothing waiting and no graph open.
        self._active: OrderedDict[str, Trace] = OrderedDict()
        self._idle: OrderedDict[str, Trace] = OrderedDict()
        # Traces that were forgotten while they ran. Their ids are taken, so the rest of them gets others.
        self._forgotten: OrderedDict[str, None] = OrderedDict()
        self._waiting_weight = 0
        self._ledger_weight = 0

    @property
    def weight(self) -> int:
        return self._waiting_weight + self._ledger_weight

    def add_logs(self, logs: Iterable[LogRecord], now: float) -> None:
        for log in logs:
            self.counters.logs.received += 1
            if self._waiting_weight + log.weight > self._max_bytes // 2:
                self.counters.logs.leave_out(Reason.QUOTA)  # They never push spans out.
                continue
            trace = self._touch(log.trace_id, now)
            log.arrived, before = now, trace.waiting.weight
            trace.waiting.add_logs([log], trace.ledger, self.counters)
            self._waiting_weight += trace.waiting.weight - before
            trace.due = trace.due or now

    def add_spans(self, spans: Sequence[Span], now: float, running: Container[str] = ()) -> list[OutboxEntry]:
        by_trace = defaultdict(list)
        for span in spans:
            span.arrived = now
            by_trace[span.trace_id].append(span)
        self.counters.spans.received += sum([span.state == ENDED for span in spans])
        entries = []
        for trace_id, members in by_trace.items():
            trace = self._touch(trace_id, now)
            before = trace.waiting.weight
            trace.waiting.add_spans(members, trace.ledger, self.counters)
            self._waiting_weight += trace.waiting.weight - before
            entries += self._advance(trace_id, now, running)
        return entries + self._keep_to_bound()

    def refuse(self, trace_id: str, now: float) -> None:
        """Counts a span that does not fit in memory, so that its graph's `trace-close` tells of it."""
        self.counters.spans.received += 1
        self.counters.spans.leave_out(Reason.MEMORY)
        trace = self._active.get(trace_id)
        if trace is None:
            trace = self._touch(trace_id, now)
            self._idle[trace_id] = self._active.pop(trace_id)
            self._forget(now)
        trace.ledger.refused += 1

    def tick(self, now: float) -> list[OutboxEntry]:
        due = [key for key, trace in self._active.items() if trace.due is not None and now >= trace.due]
        entries = [entry for trace_id in due for entry in self._advance(trace_id, now)]
        self._forget(now)
        return entries

    def _touch(self, trace_id: str, now: float) -> Trace:
        trace = self._active.pop(trace_id, None) or self._idle.pop(trace_id, None)
        if trace is None:
            trace = Trace()
            if trace_id in self._forgotten:
                trace.ledger.true_root_id = TRACE_ID_TAKEN
            self._ledger_weight += _weight(trace.ledger)
        trace.last_arrival = now
        self._active[trace_id] = trace
        return trace

    def _advance(self, trace_id: str, now: float, running: Container[str] = ()) -> list[OutboxEntry]:
        trace = self._active[trace_id]
        waiting_before, ledger_before = trace.waiting.weight, _weight(trace.ledger)
        entries = self._assembler.advance(trace, now, self.counters, running)
        self._waiting_weight += trace.waiting.weight - waiting_before
        if ledger_before > self._max_bytes // 4 and _is_mostly_ended(trace.ledger):
            trace.ledger.forget_ended_spans()
        self._ledger_weight += _weight(trace.ledger) - ledger_before
        if trace.due is None:
            self._idle[trace_id] = self._active.pop(trace_id)
        return entries

    def _keep_to_bound(self) -> list[OutboxEntry]:
        self._forget(-END_OF_TIME)
        entries = []
        while self._active and (
            self._waiting_weight > self._max_bytes // 2 or self.weight > self._max_bytes * 3 // 4
        ):
            entries += self._advance(next(iter(self._active)), END_OF_TIME)
            self._forget(-END_OF_TIME)
        return entries

    def _forget(self, now: float) -> None:
        while self._idle:
            trace_id, trace = next(iter(self._idle.items()))
            if self._ledger_weight <= self._max_bytes // 4 and now < self._assembler.forget_at(trace):
                if trace.ledger.has_running_steps():
                    self._idle.move_to_end(trace_id)  # It is kept longer than those behind it.
                return
            del self._idle[trace_id]
            self._ledger_weight -= _weight(trace.ledger)
            if trace.ledger.true_root_id in trace.ledger.open_steps:
                self._forgotten[trace_id] = None
                if len(self._forgotten) > self._max_bytes // _BYTES_PER_FORGOTTEN_ID:
                    self._forgotten.popitem(last=False)
