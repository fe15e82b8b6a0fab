"""Writes the spans and log records of requests to the store, within the limits on each."""

from collections.abc import Sequence
from typing import NamedTuple

from collector.otlp.decoding import is_root
from collector.otlp.requests import TRACES, Group, ParsedRequest, pack_groups
from collector.pipeline.dropped import Dropped
from collector.storage.store import Store, StoreCounters
from collector.storage.traces import TRACE_ROW_BYTES, SpanChunk, TraceRow, Traces
from otel_bridge.assembly.deadlines import MAX_WAIT_FACTOR
from otel_bridge.counters import LOSS_REASONS, ItemCounters, Reason

_AT_ONCE = -1.0


class PartialSuccess(NamedTuple):
    """As in OTLP's response."""

    rejected: int = 0
    message: str = ""


_ALL_TAKEN = PartialSuccess()


def stored_size(request: ParsedRequest) -> int:
    """About what a request will take in the store."""
    return request.size + TRACE_ROW_BYTES * len(request.by_trace)


class Admission:
    def __init__(self, store: Store, max_trace_spans: int, settle: float) -> None:
        self._store = store
        self._traces = Traces(store)
        self._max_trace_spans = max_trace_spans
        self._settle = settle
        self.dropped = Dropped()

    def admit(
        self, requests: Sequence[ParsedRequest], now: float, counters: StoreCounters
    ) -> list[PartialSuccess]:
        """In the caller's transaction, so that many requests can share a commit."""
        with_loss = set(self.dropped.telling)
        known = self._traces.find(list(with_loss.union(*(request.by_trace for request in requests))))
        last_id = self._traces.last_id()
        rows = {trace_id: known[trace_id] for trace_id in with_loss if trace_id in known}
        chunks, results = [], []
        for request in requests:
            signal, items = request.signal, request.signal.counters(counters)
            items.received += request.received
            by_trace, rejected = self._acceptable(request, counters)
            for trace_id, groups in by_trace.items():
                if trace_id not in rows:
                    last_id += trace_id not in known
                    rows[trace_id] = known.get(trace_id) or TraceRow(last_id, trace_id)
                row = rows[trace_id]
                if signal is TRACES:
                    groups = self._within_trace_limit(groups, row, rejected)
                if groups:
                    body = pack_groups(groups)
                    chunks.append((row, SpanChunk(0, row.id, signal.number, now, body)))
                    row.waiting_bytes += len(body)
                    items.waiting += _count(groups)
                    items.waiting_bytes += len(body)
            results.append(_count_rejected(rejected, items) if any(rejected.values()) else _ALL_TAKEN)
        for row in rows.values():
            row.refused += self.dropped.take_spans(row.trace_id)
            schedule(row, now, self._settle, self._store.budget.largest_trace)
        self._traces.save(rows.values())
        self._traces.add_chunks(chunks)
        counters.request_commits += 1
        counters.ledger_bytes += TRACE_ROW_BYTES * len(rows.keys() - known.keys())
        return results

    def _acceptable(
        self, request: ParsedRequest, counters: StoreCounters
    ) -> tuple[dict[bytes, list[Group]], dict[Reason, int]]:
        """What may be stored of a request, and how much of it is rejected."""
        if request.signal is TRACES:
            return request.by_trace, {Reason.INVALID: request.unaddressed, Reason.TRACE_TOO_LARGE: 0}
        # Log records outside any span are ordinary, so the sender is not told of them.
        counters.logs.leave_out(Reason.NO_SPAN, request.unaddressed)
        waiting_bytes = self._store.counters.logs.waiting_bytes + counters.logs.waiting_bytes
        if waiting_bytes > self._store.budget.waiting_logs:
            return {}, {Reason.QUOTA: request.received - request.unaddressed}
        return request.by_trace, {}

    def _within_trace_limit(
        self, groups: list[Group], row: TraceRow, rejected: dict[Reason, int]
    ) -> list[Group]:
        offered = kept = _count(groups)
        if offered > (allowed := self._max_trace_spans - row.waiting_spans):
            groups = _leading_and_roots(groups, allowed)
            kept = _count(groups)
            row.refused += offered - kept
            rejected[Reason.TRACE_TOO_LARGE] += offered - kept
        row.waiting_spans += kept
        return groups


def schedule(row: TraceRow, arrival: float, settle: float, largest_trace: int) -> None:
    row.last_arrival, row.forget_at = arrival, None
    if row.due_by is None:
        row.due_by = arrival + MAX_WAIT_FACTOR * settle
    row.due = _AT_ONCE if row.waiting_bytes > largest_trace else min(arrival + settle, row.due_by)


def _count_rejected(rejected: dict[Reason, int], items: ItemCounters) -> PartialSuccess:
    for reason, number in rejected.items():
        items.leave_out(reason, number)
    reasons = (f"{n} refused: {LOSS_REASONS[reason]}" for reason, n in rejected.items() if n)
    return PartialSuccess(sum(rejected.values()), "; ".join(reasons))


def _count(groups: list[Group]) -> int:
    return sum([len(group.items) for group in groups])


def _leading_and_roots(groups: list[Group], allowed: int) -> list[Group]:
    """The root arrives last, and without it the rest would have no graph to be counted in."""
    kept = []
    for group in groups:
        fitting = max(allowed, 0)
        items = group.items[:fitting] + [raw for raw in group.items[fitting:] if is_root(raw)][:1]
        allowed -= len(items)
        if items:
            kept.append(Group(group.origin, items))
    return kept
