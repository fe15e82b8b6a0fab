"""Finds the span that made each model call, among all those that report it.

A span repeats a call if a descendant reports one too, or if another instrumentation reported the
same counts. A call below a tool is the tool's own, and says nothing about the spans above that.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from otel_bridge.assembly.ledger import Call, Ledger, Node, step_key
from otel_bridge.assembly.tree import Tree
from otel_bridge.conventions.tokens import Usage
from otel_bridge.conventions.usage import CallReport
from otel_bridge.records.canonical import well_formed
from otel_bridge.records.paths import lineage
from otel_bridge.spans import ENDED, Span

# The most that any descendant of a span reports.
_NOTHING, _MODEL, _USAGE = range(3)
# Of the calls with equal counts, only the latest are compared, which keeps the cost linear.
_MAX_EQUAL_CALLS = 64


class ModelCall(NamedTuple):
    report: CallReport
    # Its entry in the ledger, if it has tokens.
    counted: Call | None


def position_key(graph: int, path: str) -> str:
    return f"at {step_key(graph, path)}"


class CallFinder:
    """For one placing. `reports` has, by span id, what its spans say."""

    def __init__(self, tree: Tree, ledger: Ledger, reports: Mapping[str, CallReport]) -> None:
        self._ledger = ledger
        self._reports = reports
        self._spans = {span.span_id: span for span in tree.spans}
        self._parents = tree.parents | {
            s.span_id: s.parent_id for s in tree.spans if s.span_id in ledger.open_steps
        }
        self._placed_ancestors: dict[str, Node | None] = {}
        # The most that each span's descendants report, beside what the ledger knows of open steps.
        self._below: dict[str, int] = {}
        for span_id, report in reports.items():
            if self._spans[span_id].state == ENDED and _level(report):
                self._mark_ancestors(span_id, _level(report))

    def own_call(self, span: Span) -> ModelCall | None:
        """None if the span made none, or only repeats one."""
        report = self._reports.get(span.span_id)
        if report is None or self._reported_below(span.span_id) >= _level(report):
            return None
        counted = report.usage and self._count(span, report.usage, report.response_id)
        return ModelCall(report, counted) if counted or not report.usage else None

    def remember_open_steps(self) -> None:
        """Tells the ledger what it must know of them when they end."""
        for span_id, level in self._below.items():
            if span_id not in self._spans or self._spans[span_id].state != ENDED:
                self._ledger.reported_below[span_id] = level
        for span_id, report in self._reports.items():
            if report.is_tool and self._spans[span_id].state != ENDED:
                self._ledger.running_tools.add(span_id)

    def _reported_below(self, span_id: str) -> int:
        return self._below.get(span_id) or self._ledger.reported_below.get(span_id, _NOTHING)

    def _is_tool(self, span_id: str) -> bool:
        report = self._reports.get(span_id)
        return report.is_tool if report else span_id in self._ledger.running_tools

    def _mark_ancestors(self, span_id: str, level: int) -> None:
        for ancestor in self._ancestors(span_id):
            if self._reported_below(ancestor) >= level:
                return
            self._below[ancestor] = level
            if self._is_tool(ancestor):
                return

    def _ancestors(self, span_id: str) -> Iterator[str]:
        """Those in this placing and those that are still open, nearest first."""
        while (span_id := self._parents[span_id]) in self._parents:
            yield span_id
        if node := self._ledger.nodes.get(span_id):
            for path in lineage(node.path):
                yield from reversed(self._ledger.open_at.get(step_key(node.graph, path), ()))

    def _count(self, span: Span, usage: Usage, response_id: str) -> Call | None:
        """Enters a call in the ledger, unless it is there already."""
        if self._is_late_part_of_a_call(span):
            return None
        scope = well_formed(str(span.origin.scope.get("name", "")))
        equals = self._ledger.calls.setdefault(f"{usage.input_tokens} {usage.output_tokens}", [])
        for call in equals:
            has_same_id = bool(response_id) and response_id == call.response_id
            # Any one of these also holds for separate calls that happen to have equal counts.
            if has_same_id + _overlap(span, call) + (scope not in call.scopes) >= 2:
                call.scopes = sorted({*call.scopes, scope})
                return None
        equals.append(Call(span.span_id, span.start_ns, span.end_ns, response_id, [scope]))
        del equals[:-_MAX_EQUAL_CALLS]
        return equals[-1]

    def _is_late_part_of_a_call(self, span: Span) -> bool:
        """Whether an ancestor was completed with these tokens before this span came."""
        node = self._completed_ancestor(span.span_id)
        if node is None:
            return False
        return any(
            call.span_id not in self._spans and _overlap(span, call)
            for path in lineage(node.path)
            for call in self._ledger.calls.get(position_key(node.graph, path), ())
        )

    def _completed_ancestor(self, span_id: str) -> Node | None:
        """The node from which the span's branch hangs, if its step is complete and no tool is between."""
        known, branch = self._placed_ancestors, []
        while span_id not in known:
            known[span_id] = None
            branch.append(span_id)
            span_id = self._parents[span_id]
            if self._is_tool(span_id) or span_id in self._ledger.open_steps:
                return None
            if span_id not in self._parents:
                known[span_id] = self._ledger.nodes.get(span_id)
        known |= dict.fromkeys(branch, known[span_id])
        return known[span_id]


def _level(report: CallReport) -> int:
    return _USAGE if report.usage else _MODEL if report.model else _NOTHING


def _overlap(span: Span, call: Call) -> bool:
    return span.start_ns < call.end_ns and call.start_ns < span.end_ns
