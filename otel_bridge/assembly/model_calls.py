"""Finds the span that made each model call, among all those that report it.

A span repeats a call if a descendant reports one too, or if another instrumentation reported the
same counts. A call below a tool is the tool's own, and says nothing about the spans above that.
"""

from collections.abc import Iterable, Iterator, Mapping

from otel_bridge.assembly.ledger import Attempt, Call, Ledger, Node
from otel_bridge.assembly.tree import Tree
from otel_bridge.conventions.entries import Entry
from otel_bridge.conventions.usage import Report, Usage
from otel_bridge.records.canonical import well_formed
from otel_bridge.records.paths import ORDINAL_DIGITS
from otel_bridge.redaction.redactor import Redactor
from otel_bridge.spans import ENDED, Span

# The most that any descendant of a span reports.
_NOTHING, _MODEL, _USAGE = range(3)
# Of the calls with equal counts, only the latest are compared, which keeps the cost linear.
_MAX_EQUAL_CALLS = 64
_NOWHERE = Attempt(-1, "", 0, None)


class CallFinder:
    """For one placing. `reports` has, by span id, what its spans say."""

    def __init__(self, tree: Tree, ledger: Ledger, reports: Mapping[str, Report]) -> None:
        self._ledger = ledger
        self._reports = reports
        self._spans = {span.span_id: span for span in tree.spans}
        self._parents = {
            span.span_id: span.parent_id if span.span_id in ledger.open_steps else parent_id
            for span, parent_id in zip(tree.spans, tree.parents, strict=True)
        }
        self._below = dict(ledger.reported_below)
        self._placed_ancestors: dict[str, Node | None] = {}
        self._was_open = set(ledger.open_steps)
        for span_id, report in reports.items():
            if self._spans[span_id].state != ENDED and report.is_tool:
                ledger.running_tools.add(span_id)
        for span_id, report in reports.items():
            if self._spans[span_id].state == ENDED and _level(report):
                self._mark_ancestors(span_id, _level(report))
        ledger.reported_below = {key: level for key, level in self._below.items() if self._stays_open(key)}
        ledger.running_tools = set(filter(self._stays_open, ledger.running_tools))

    def notes(self, span: Span, attempt: Attempt, redactor: Redactor) -> Entry:
        """The `model` and `usage` for the entry of a span that is being completed."""
        if not (report := self._own_report(span, attempt)):
            return {}
        notes: Entry = {"usage": report.usage._asdict()} if report.usage else {}
        if report.model and (model := redactor.attribute(report.model_key, report.model)):
            notes["model"] = model
        return notes

    def usage_of_dropped(self, spans: Iterable[Span]) -> dict[str, Usage]:
        """By span id, for spans that get no position."""
        reports = ((span.span_id, self._own_report(span, _NOWHERE)) for span in spans)
        return {span_id: report.usage for span_id, report in reports if report and report.usage}

    def _own_report(self, span: Span, attempt: Attempt) -> Report | None:
        report = self._reports.get(span.span_id)
        if report is None or self._below.get(span.span_id, _NOTHING) >= _level(report):
            return None
        is_new = not report.usage or self._count(span, attempt, report.usage, report.response_id)
        return report if is_new else None

    def _stays_open(self, span_id: str) -> bool:
        span = self._spans.get(span_id)
        return span.state != ENDED if span else span_id in self._ledger.open_steps

    def _is_tool(self, span_id: str) -> bool:
        report = self._reports.get(span_id)
        return report.is_tool if report else span_id in self._ledger.running_tools

    def _mark_ancestors(self, span_id: str, level: int) -> None:
        for ancestor in self._ancestors(span_id):
            if self._below.get(ancestor, _NOTHING) >= level:
                return
            self._below[ancestor] = level
            if self._is_tool(ancestor):
                return

    def _ancestors(self, span_id: str) -> Iterator[str]:
        """Those in this placing and those that are still open, nearest first."""
        while (span_id := self._parents[span_id]) in self._parents:
            yield span_id
        if node := self._ledger.nodes.get(span_id):
            above = [
                (step.attempt.path, step.attempt.number, open_id)
                for open_id, step in self._ledger.open_steps.items()
                if step.attempt.graph == node.graph and node.path.startswith(step.attempt.path)
            ]
            yield from (open_id for *_, open_id in sorted(above, reverse=True))

    def _count(self, span: Span, attempt: Attempt, usage: Usage, response_id: str) -> bool:
        """Enters a call in the ledger, unless it is there already."""
        if self._is_late_part_of_a_call(span):
            return False
        scope = well_formed(str(span.origin.scope.get("name", "")))
        equals = self._ledger.calls.setdefault(f"{usage.input_tokens} {usage.output_tokens}", [])
        for call in equals:
            has_same_id = bool(response_id) and response_id == call.response_id
            # Any one of these also holds for separate calls that happen to have equal counts.
            if has_same_id + _overlap(span, call) + (scope not in call.scopes) >= 2:
                call.scopes = sorted({*call.scopes, scope})
                return False
        equals.append(Call(span.span_id, span.start_ns, span.end_ns, response_id, [scope]))
        del equals[:-_MAX_EQUAL_CALLS]
        self._ledger.calls[f"at {attempt.graph} {attempt.path}"] = equals[-1:]
        return True

    def _is_late_part_of_a_call(self, span: Span) -> bool:
        """Whether an ancestor was completed with these tokens before this span came."""
        node = self._completed_ancestor(span.span_id)
        if node is None:
            return False
        return any(
            call.span_id not in self._spans and _overlap(span, call)
            for end in range(len(node.path), 0, -ORDINAL_DIGITS)
            for call in self._ledger.calls.get(f"at {node.graph} {node.path[:end]}", ())
        )

    def _completed_ancestor(self, span_id: str) -> Node | None:
        """The node from which the span's branch hangs, if its step is complete and no tool is between."""
        known, branch = self._placed_ancestors, []
        while span_id not in known:
            known[span_id] = None
            branch.append(span_id)
            span_id = self._parents[span_id]
            if self._is_tool(span_id) or span_id in self._was_open:
                return None
            if span_id not in self._parents:
                known[span_id] = self._ledger.nodes.get(span_id)
        known |= dict.fromkeys(branch, known[span_id])
        return known[span_id]


def _level(report: Report) -> int:
    return _USAGE if report.usage else _MODEL if report.model else _NOTHING


def _overlap(span: Span, call: Call) -> bool:
    return span.start_ns < call.end_ns and call.start_ns < span.end_ns
