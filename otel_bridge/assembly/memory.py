"""Keeps waiting spans and the ledger in memory, within a bound. One thread at a time."""

import pickle
from collections import OrderedDict, defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple, Protocol

from otel_bridge.assembly.assembler import END_OF_TIME, Assembler, Trace
from otel_bridge.assembly.ledger import TRACE_ID_TAKEN, Ledger
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.assembly.waiting import Waiting
from otel_bridge.conventions.dialects import logfire
from otel_bridge.counters import Counters, Reason
from otel_bridge.spans import ENDED, LogRecord, Span

# One id of a forgotten trace is kept for each so many bytes of the bound.
_BYTES_PER_FORGOTTEN_ID = 2048
# The ledger of a trace with one step.
BYTES_PER_NEW_TRACE = 3600


class Unannounced(Protocol):
    """The spans that this process has started, and that have no step yet."""

    def has_trace(self, trace_id: str) -> bool: ...

    def span(self, span_id: str) -> Span | None: ...


class _Packed(NamedTuple):
    """A trace that still runs, in a fraction of its memory."""

    ledger: bytes
    logs: Waiting | None
    last_arrival: float
    due: float

    @property
    def weight(self) -> int:
        return 300 + len(self.ledger) + (600 + self.logs.weight if self.logs else 0)


def _weight(ledger: Ledger) -> int:
    """About how many bytes a remembered trace holds."""
    return 2000 + 1000 * len(ledger.graphs) + 600 * len(ledger.nodes) + 1500 * len(ledger.candidates)


def _is_mostly_ended(ledger: Ledger) -> bool:
    """Whether a trace that still runs would free much by forgetting its ended spans."""
    unended = len(ledger.open_steps) + len(ledger.unended) + len(ledger.graphs)
    return bool(ledger.open_steps) and len(ledger.nodes) > 2 * unended


class MemoryTraces:
    """Half of the bound is for waiting spans and a quarter for the ledger.

    A trace that still runs is packed rather than closed or forgotten, which would split its graph.
    """

    def __init__(self, assembler: Assembler, max_bytes: int) -> None:
        self.counters = Counters()
        self.unannounced: Unannounced | None = None
        # Running traces that did not fit even when packed.
        self.abandoned = 0
        self._assembler = assembler
        self._max_bytes = max_bytes
        # Both in order of last arrival. An idle trace has nothing waiting and no graph open.
        self._active: OrderedDict[str, Trace] = OrderedDict()
        self._idle: OrderedDict[str, Trace] = OrderedDict()
        self._packed: OrderedDict[str, _Packed] = OrderedDict()
        # Traces that were forgotten while they ran. Their ids are taken, so the rest of them gets others.
        self._forgotten: OrderedDict[str, None] = OrderedDict()
        self._waiting_weight = 0
        self._ledger_weight = 0
        self._packed_weight = 0

    @property
    def weight(self) -> int:
        return self._waiting_weight + self._ledger_weight + self._packed_weight

    def add_logs(self, logs: Iterable[LogRecord], now: float) -> None:
        for log in logs:
            self.counters.logs.received += 1
            if self._waiting_weight + self._packed_weight + log.weight > self._max_bytes // 2:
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
            members, logs, stand_ins = logfire.sort_out(members)
            for meaning in stand_ins:
                logfire.count_stand_in(meaning, self.counters)
            trace.waiting.add_logs(logs, trace.ledger, self.counters)
            trace.waiting.add_spans(members, trace.ledger, self.counters)
            self._waiting_weight += trace.waiting.weight - before
            entries += self._advance(trace_id, now, running)
        return entries + self._keep_to_bound(now)

    def refuse(self, trace_id: str, now: float) -> None:
        """Counts a span that does not fit in memory, so that its graph's `trace-close` tells of it."""
        self.counters.spans.received += 1
        self.counters.spans.leave_out(Reason.MEMORY)
        was_packed = trace_id in self._packed
        trace = self._active.get(trace_id) or self._touch(trace_id, now)
        trace.ledger.refused += 1
        if trace.due is None:
            self._idle[trace_id] = self._active.pop(trace_id)
            self._forget(now)
        elif was_packed:
            self._pack(trace_id, self._active.pop(trace_id))

    def tick(self, now: float) -> list[OutboxEntry]:
        due = [key for key, trace in self._active.items() if trace.due is not None and now >= trace.due]
        entries = [entry for trace_id in due for entry in self._advance(trace_id, now)]
        for trace_id in [key for key, packed in self._packed.items() if now >= packed.due]:
            self._active[trace_id] = self._unpack(trace_id)
            entries += self._advance(trace_id, now)
            self._forget(now)
        self._forget(now)
        return entries

    def _touch(self, trace_id: str, now: float) -> Trace:
        trace = self._active.pop(trace_id, None) or self._idle.pop(trace_id, None)
        if trace is None and trace_id in self._packed:
            trace = self._unpack(trace_id)
        elif trace is None:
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
        if trace.orphans_due is not None and now >= trace.orphans_due:
            self._add_running_parents(trace)
        waiting_spans, waiting_logs = len(trace.waiting.spans), len(trace.waiting.logs)
        try:
            entries = self._assembler.advance(trace, now, self.counters, running)
        except Exception:
            # Its ledger may be half changed, so the rest of the trace starts anew. No other trace is lost.
            self.counters.note_error()
            self.counters.spans.leave_out(Reason.UNTRANSLATABLE, waiting_spans)
            self.counters.logs.leave_out(Reason.UNTRANSLATABLE, waiting_logs)
            ledger = Ledger(true_root_id=TRACE_ID_TAKEN, refused=waiting_spans)
            entries, trace = [], Trace(ledger=ledger, last_arrival=trace.last_arrival)
            self._active[trace_id] = trace
        self._waiting_weight += trace.waiting.weight - waiting_before
        if ledger_before > self._max_bytes // 4 and _is_mostly_ended(trace.ledger):
            trace.ledger.forget_ended_spans()
        self._ledger_weight += _weight(trace.ledger) - ledger_before
        if trace.due is None:
            self._idle[trace_id] = self._active.pop(trace_id)
        return entries

    def _add_running_parents(self, trace: Trace) -> None:
        """Spans that can wait no longer must not take a parent that still runs for lost."""
        waiting, ledger = trace.waiting, trace.ledger
        orphans = waiting.orphans()
        for orphan in orphans:
            is_known = orphan.parent_id in waiting.spans or orphan.parent_id in ledger.nodes
            if not is_known and self.unannounced and (parent := self.unannounced.span(orphan.parent_id)):
                parent.arrived = orphan.arrived
                waiting.add_spans([parent], ledger, self.counters)
                orphans.append(parent)

    def _is_running(self, trace_id: str, trace: Trace) -> bool:
        unannounced = self.unannounced
        return trace.ledger.has_running_steps() or bool(unannounced and unannounced.has_trace(trace_id))

    def _keep_to_bound(self, now: float) -> list[OutboxEntry]:
        self._forget(-END_OF_TIME)
        entries = []
        while self._waiting_weight > self._max_bytes // 2 or self.weight > self._max_bytes * 3 // 4:
            if self._active:
                entries += self._evict(next(iter(self._active)), now)
            elif self._packed:
                entries += self._abandon(next(iter(self._packed)))
            else:
                break
            self._forget(-END_OF_TIME)
        return entries

    def _evict(self, trace_id: str, now: float) -> list[OutboxEntry]:
        """Places what waits. The trace is then packed if it still runs, and otherwise closed."""
        trace = self._active[trace_id]
        trace.is_too_large, trace.orphans_due = True, -END_OF_TIME
        entries = self._advance(trace_id, now)
        trace.is_too_large = False
        if trace_id in self._active and self._is_running(trace_id, trace):
            self._pack(trace_id, self._active.pop(trace_id))
        elif trace_id in self._active:
            entries += self._advance(trace_id, END_OF_TIME)
        return entries

    def _abandon(self, trace_id: str) -> list[OutboxEntry]:
        self.abandoned += 1
        self._active[trace_id] = self._unpack(trace_id)
        entries = self._advance(trace_id, END_OF_TIME)
        self._drop(trace_id, self._idle.pop(trace_id))
        return entries

    def _pack(self, trace_id: str, trace: Trace) -> None:
        due = self._assembler.forget_at(trace) if trace.due is None else trace.due
        packed = _Packed(pickle.dumps(trace.ledger), trace.waiting or None, trace.last_arrival, due)
        self._packed[trace_id] = packed
        self._packed_weight += packed.weight
        self._waiting_weight -= trace.waiting.weight
        self._ledger_weight -= _weight(trace.ledger)

    def _unpack(self, trace_id: str) -> Trace:
        packed = self._packed.pop(trace_id)
        trace = Trace(packed.logs or Waiting(), pickle.loads(packed.ledger), packed.last_arrival, packed.due)
        self._packed_weight -= packed.weight
        self._waiting_weight += trace.waiting.weight
        self._ledger_weight += _weight(trace.ledger)
        return trace

    def _forget(self, now: float) -> None:
        while self._idle:
            trace_id, trace = next(iter(self._idle.items()))
            is_expired = now >= self._assembler.forget_at(trace)
            if self._ledger_weight <= self._max_bytes // 4 and not is_expired:
                if trace.ledger.has_running_steps():
                    self._idle.move_to_end(trace_id)  # It is kept longer than those behind it.
                return
            del self._idle[trace_id]
            if not is_expired and self._is_running(trace_id, trace):
                self._pack(trace_id, trace)
            else:
                self._drop(trace_id, trace)

    def _drop(self, trace_id: str, trace: Trace) -> None:
        self._ledger_weight -= _weight(trace.ledger)
        if trace.ledger.true_root_id in trace.ledger.open_steps:
            self._forgotten[trace_id] = None
            if len(self._forgotten) > self._max_bytes // _BYTES_PER_FORGOTTEN_ID:
                self._forgotten.popitem(last=False)
