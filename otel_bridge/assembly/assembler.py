"""Decides, for one trace, what is placed now, what is closed, and when it is next due.

`Assembler._place` is the one path that every span takes.
"""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import reduce

from otel_bridge.assembly import deadlines
from otel_bridge.assembly.closing import close_graphs, finished_graphs
from otel_bridge.assembly.counting import count, count_attempts
from otel_bridge.assembly.deadlines import Deadline
from otel_bridge.assembly.judging import judge
from otel_bridge.assembly.ledger import Ledger
from otel_bridge.assembly.outbox_entries import OutboxEntry, outbox_entries
from otel_bridge.assembly.positions import position
from otel_bridge.assembly.redacting import redact
from otel_bridge.assembly.rules import Rules
from otel_bridge.assembly.sampling import Circumstances, sample
from otel_bridge.assembly.tags import RECOVERED_TAG
from otel_bridge.assembly.tree import build_tree
from otel_bridge.assembly.waiting import Waiting
from otel_bridge.assembly.writing import write
from otel_bridge.counters import Counters, Reason
from otel_bridge.settings import GraphSettings, WaitSettings
from otel_bridge.spans import ENDED, Span
from otel_bridge.statistics.sums import Sums

# The `now` at which every wait is over: the end of the files, or of the process.
END_OF_TIME = math.inf
# A trace with a running step is remembered longer, so that its graph's id is not given out again.
_RUNNING_REMEMBER_FACTOR = 24


@dataclass(slots=True)
class Trace:
    waiting: Waiting = field(default_factory=Waiting)
    ledger: Ledger = field(default_factory=Ledger)
    last_arrival: float = 0.0
    # When orphans, stray log records or running steps are next due; None if there are none.
    due: float | None = None
    orphans_due: float | None = None
    # Too much of it waits: it is placed as it is.
    is_too_large: bool = False
    # Whether `waiting` holds all that waits; and if not, whether the rest has spans or only log records.
    is_all_read: bool = True
    has_unread_spans: bool = False
    # Whether another tenant has a part of it. Costly to ask.
    is_shared: Callable[[], bool] = bool


class Assembler:
    def __init__(
        self,
        graph: GraphSettings,
        waits: WaitSettings,
        *,
        in_process: bool = False,
        explains: bool = False,
        checks_rules: bool = False,
    ) -> None:
        self._rules = Rules(graph, explains)
        self._waits = waits
        self._in_process, self._checks_rules = in_process, checks_rules
        self._settle = 0.0 if in_process else waits.settle

    def advance(
        self,
        trace: Trace,
        now: float,
        counters: Counters,
        running: Container[str] = (),
        statistics: Sums | None = None,
    ) -> list[OutboxEntry]:
        """Places what leads to a root or a placed span, and the rest if its wait is over.

        The caller has waited for `settle`. `running` has the ids of spans that this process has
        started and not ended.
        """
        waiting = trace.waiting
        spans = waiting.take_with_descendants(self._anchored(waiting, trace.ledger, running))
        may_defer = now < END_OF_TIME and not trace.is_too_large
        # Finding the orphans' deadline reads them all, so an early answer is kept until it passes.
        if trace.is_all_read and (trace.orphans_due is None or now >= trace.orphans_due or not waiting.spans):
            trace.orphans_due = self._orphans_due(trace)
            if trace.orphans_due is not None and now >= trace.orphans_due:
                spans += waiting.take_with_descendants(list(waiting.spans.values()))
                trace.orphans_due, may_defer = None, False

        entries = self._place(spans, trace, may_defer, counters, statistics) if spans else []
        trace.due = trace.orphans_due
        if not (waiting.spans or trace.has_unread_spans):
            logs_due = self._expire_logs(trace, now, counters) if trace.is_all_read else None
            dues = logs_due, self._close(trace, now, entries, counters)
            trace.due = min((due for due in dues if due is not None), default=None)
        return entries

    def _place(
        self,
        spans: list[Span],
        trace: Trace,
        may_defer: bool,
        counters: Counters,
        statistics: Sums | None,
    ) -> list[OutboxEntry]:
        waiting, ledger, rules = trace.waiting, trace.ledger, self._rules
        has_loss, has_more = (
            bool(ledger.refused or waiting.conflicts),
            bool(waiting.spans) or trace.has_unread_spans,
        )
        trace_tags = {RECOVERED_TAG: "true"} if ledger.recovery_salt else {}

        tree = build_tree(spans, ledger, trace.is_shared, in_process=self._in_process)
        judged, deferred = judge(tree, waiting, ledger, rules, may_defer=may_defer)
        dropped, tags = sample(tree, judged, ledger, rules, Circumstances(has_loss, has_more))
        positioned = position(tree, judged, dropped, ledger, rules)
        redacted = redact(positioned, rules, counters)
        records, completed = write(positioned, redacted, tags, trace_tags, rules, counters)
        count(positioned, completed, counters)
        if self._checks_rules:
            counters.matched_rules.update(
                n for n, rule in rules.named.items() if any(map(rule.matches, spans))
            )
        if statistics is not None:
            count_attempts(positioned, redacted, ledger, statistics)

        for each in judged if waiting.logs else ():
            if each.span.state == ENDED:
                waiting.take_logs(each.span.span_id)
        if deferred:
            waiting.add_spans(deferred, ledger, counters)
            trace.orphans_due = self._orphans_due(trace)
        self._count_conflicts(trace)
        return [
            entry
            for number, own in sorted(records.items())
            for entry in outbox_entries(ledger.graphs[number].graph_id, own, not ledger.graphs[number].closed)
        ]

    def deadline(self, trace: Trace) -> Deadline:
        """When the wait is over for the spans that wait; if there are none, for the first log records."""
        if trace.waiting.spans:
            return deadlines.of_orphans(trace.waiting, self._waits, in_process=self._in_process)
        return reduce(Deadline.earliest, (self._logs_deadline(trace, key) for key in trace.waiting.logs))

    def forget_at(self, trace: Trace) -> float:
        """When a trace with nothing due may be forgotten."""
        factor = _RUNNING_REMEMBER_FACTOR if trace.ledger.has_running_steps() else 1
        return trace.last_arrival + factor * self._waits.remember

    def _anchored(self, waiting: Waiting, ledger: Ledger, running: Container[str]) -> list[Span]:
        nodes, held, in_process = ledger.nodes, waiting.spans, self._in_process
        return [
            span
            for span in waiting.take_fresh()
            if not span.parent_id
            or span.parent_id in nodes
            or span.span_id in nodes
            or (
                in_process
                and span.parent_is_remote
                and not (span.parent_id in held or span.parent_id in running)
            )
        ]

    def _orphans_due(self, trace: Trace) -> float | None:
        if not trace.waiting.spans:
            return None
        return -END_OF_TIME if trace.is_too_large else self.deadline(trace).at(trace.last_arrival)

    def _count_conflicts(self, trace: Trace) -> None:
        waiting, ledger = trace.waiting, trace.ledger
        for conflict in [conflict for conflict in waiting.conflicts if conflict.span_id in ledger.nodes]:
            waiting.conflicts.remove(conflict)
            if (number := ledger.nodes[conflict.span_id].graph) >= 0:
                ledger.graphs[number].lost += 1

    def _logs_deadline(self, trace: Trace, span_id: str) -> Deadline:
        first = next(iter(trace.waiting.logs[span_id].values()))
        return deadlines.of_logs(first, self._waits, span_is_running=span_id in trace.ledger.open_steps)

    def _expire_logs(self, trace: Trace, now: float, counters: Counters) -> float | None:
        waiting, dues = trace.waiting, []
        for span_id in list(waiting.logs):
            due = self._logs_deadline(trace, span_id).at(trace.last_arrival)
            if now >= due:
                reason = Reason.SAMPLED if trace.ledger.has_sampled_out(span_id) else Reason.NO_SPAN
                counters.logs.leave_out(reason, len(waiting.take_logs(span_id)))
            else:
                dues.append(due)
        return min(dues, default=None)

    def _close(
        self, trace: Trace, now: float, entries: list[OutboxEntry], counters: Counters
    ) -> float | None:
        """Closes the graphs that are finished, and says when the others are due."""
        ledger = trace.ledger
        if not ledger.unclosed:
            return None
        if now < trace.last_arrival + self._settle:
            return trace.last_arrival + self._settle
        gives_up_at = trace.last_arrival + self._waits.remember
        finished = ledger.unclosed if now >= gives_up_at else finished_graphs(ledger)
        if finished:
            close_graphs(ledger, finished, entries, counters)
        return gives_up_at if ledger.unclosed else None
