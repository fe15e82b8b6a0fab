"""Gives spans their paths and attempts, for good, and writes their records."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress
from operator import attrgetter

from otel_bridge.assembly.attempt_log import AttemptLog
from otel_bridge.assembly.ledger import (
    DEEPEST_PARENT,
    DROPPED,
    LEFT_OUT,
    OVER_SPAN_CAP,
    OVER_STEP_CAP,
    SAMPLED_OUT,
    Attempt,
    Graph,
    Ledger,
    Node,
    OpenStep,
)
from otel_bridge.assembly.model_calls import CallFinder
from otel_bridge.assembly.outcomes import Outcomes
from otel_bridge.assembly.rules import Rules
from otel_bridge.assembly.sampling import Sampler, Tags
from otel_bridge.assembly.times import time_zero_ns
from otel_bridge.assembly.tree import Tree, derived_id
from otel_bridge.assembly.waiting import Waiting
from otel_bridge.assembly.writing import Writer
from otel_bridge.conventions.entries import Entry
from otel_bridge.conventions.usage import Report, report_of
from otel_bridge.counters import Counters, Reason
from otel_bridge.records import paths
from otel_bridge.records.kinds import STEP_CAP, as_line, trace_open
from otel_bridge.retries.matching import Match
from otel_bridge.spans import ENDED, ERROR, MISSING, RUNNING, LogRecord, Span

SPAN_CAP = 100_000
RECOVERED_TAG = "otel_bridge.recovered"
_NO_MATCH = Match()
_has_tags = attrgetter("has_tags")
_SAMPLED_OUT = Node(-1, SAMPLED_OUT)


class Positioner:
    """Places spans earliest first, each after its parent, so that a cap keeps whole ancestor chains."""

    def __init__(
        self, tree: Tree, waiting: Waiting, ledger: Ledger, rules: Rules, counters: Counters
    ) -> None:
        self._tree = tree
        self._waiting = waiting
        self._ledger = ledger
        self._rules = rules
        self._counters = counters
        self._records: dict[int, list[bytes]] = defaultdict(list)
        self._writer = Writer(ledger, rules, self._records, counters)
        self._may_leave_out = (
            rules.has_filters or ledger.is_split or len(ledger.nodes) + len(tree.spans) > SPAN_CAP
        )
        shapes = rules.translator.shapes
        self._shapes = [shapes[tuple(span.attributes)] for span in tree.spans]
        self._tagged = {span.span_id for span in compress(tree.spans, map(_has_tags, self._shapes))}
        self._outcomes = Outcomes(tree.spans, self._shapes, waiting, ledger, rules)
        self._reports = self._call_reports()
        self._calls = CallFinder(tree, ledger, self._reports) if self._reports else None
        self._dropped: set[str] = set()
        # By the id of a graph's first span.
        self._sampling_tags: dict[str, Tags] = {}
        self._log = None
        if counters.attempts is not None:
            self._log = AttemptLog(rules.operations, ledger.graphs, counters.attempts)
        # The descendants of a running span that cannot be placed before it ends. They go on waiting.
        self.deferred: list[Span] = []

    def _call_reports(self) -> dict[str, Report]:
        """What spans say of model calls, by their ids."""
        reports, rules, waiting_logs = {}, self._rules, self._waiting.logs
        for span, shape in zip(self._tree.spans, self._shapes, strict=True):
            if shape.may_report_call or span.events or (waiting_logs and span.span_id in waiting_logs):
                logs = self._waiting.logs_of(span.span_id) if waiting_logs else ()
                report = report_of(span, logs, shape.may_report_call)
                # A filtered span has no entry, so its tokens are left to a span that repeats them.
                if report and not (rules.has_filters and span.parent_id and rules.filters(span)):
                    reports[span.span_id] = report
        return reports

    def sample(self, *, has_more: bool) -> None:
        """Drops the graphs that sampling does not keep. Call it before `run`."""
        sampler = Sampler(self._tree, self._outcomes, self._waiting, self._ledger, self._rules, has_more)
        for root, family, tags in list(sampler.decisions()):
            if tags is None:
                self._drop(root, family)
            else:
                self._sampling_tags[root.span_id] = tags
        if self._dropped and self._ledger.true_root_id is None:
            roots = (s.span_id for s in self._tree.spans if not s.parent_id and s.state != MISSING)
            if (first := next(roots, None)) in self._dropped:
                self._ledger.true_root_id = first

    def _drop(self, root: Span, family: list[Span]) -> None:
        ledger, waiting, rules = self._ledger, self._waiting, self._rules
        ledger.is_sampled_out = True
        self._dropped.update([span.span_id for span in family])
        ended = [span for span in family if span.state == ENDED]
        ledger.nodes.update({span.span_id: _SAMPLED_OUT for span in ended})
        # The others may yet fail, and are judged when they have ended. A running one is no missing parent.
        for span in family if len(ended) < len(family) else ():
            if span.state == RUNNING:
                ledger.nodes[span.span_id] = _SAMPLED_OUT
                ledger.unended[span.span_id] = f"spans.filtered.{Reason.SAMPLED}"
        self._counters.spans.leave_out(Reason.SAMPLED, len(ended))
        for span in ended if waiting.logs else ():
            self._counters.logs.leave_out(Reason.SAMPLED, len(waiting.take_logs(span.span_id)))
        if self._log:
            if rules.has_filters:
                ended = [span for span in ended if not (span.parent_id and rules.filters(span))]
            self._log.add_dropped(ended, self._calls.usage_of_dropped(ended) if self._calls else {})

    def run(self, *, may_defer: bool) -> dict[int, list[bytes]]:
        """The new records' lines, by graph number."""
        spans, parents, nodes = self._tree.spans, self._tree.parents, self._ledger.nodes
        unplaced: set[str] = set()
        dropped = self._dropped
        for rank in self._ranks_to_decide() if len(dropped) < len(spans) else ():
            span = spans[rank]
            if dropped and span.span_id in dropped:
                continue
            if unplaced and parents[rank] in unplaced:
                unplaced.add(span.span_id)
                self.deferred.append(span)
            elif node := self._place(span, rank, nodes.get(parents[rank]), may_defer):
                nodes[span.span_id] = node
            else:
                unplaced.add(span.span_id)
        self._counters.spans.placed += self._writer.steps_written
        return self._records

    def _ranks_to_decide(self) -> Iterator[int]:
        """The ranks in order, less those of the plain spans, which the native module places in their turn."""
        tree, ledger, outcomes, order = self._tree, self._ledger, self._outcomes, self._tree.order()
        if not self._rules.plain or self._may_leave_out:
            yield from order
            return
        others = {span.span_id for span in tree.spans if span.status == ERROR or span.state != ENDED}
        others.update(outcomes.failed, self._reports)
        for held in (ledger.open_steps, self._waiting.logs):
            others.update([span.span_id for span in tree.spans if span.span_id in held] if held else ())
        # Most siblings of a failed span turn out, when their turn comes, to have nothing to do with it.
        in_doubt = set() if self._rules.explains else outcomes.watched - others
        others |= outcomes.watched
        placed: list[Span] = []
        given = tree.spans, self._shapes, tree.parents, others, ledger, self._records, placed
        place, position = self._rules.plain.place, 0
        while (position := place(order, position, *given)) < len(order):
            span = tree.spans[order[position]]
            if span.span_id in in_doubt and outcomes.matcher and outcomes.matcher.is_bystander(span):
                in_doubt.remove(span.span_id)
                others.remove(span.span_id)
            else:
                yield order[position]
                position += 1
        self._counters.spans.placed += len(placed)
        if self._log:
            self._log.add_plain(placed, ledger.nodes)

    def _place(self, span: Span, rank: int, parent: Node | None, may_defer: bool) -> Node | None:
        """None for a running span that may turn out to be a retry. It is placed when it has ended."""
        ledger, outcomes = self._ledger, self._outcomes
        logs = self._waiting.take_logs(span.span_id) if self._waiting.logs and span.state == ENDED else ()
        opened = ledger.open_steps.pop(span.span_id, None) if ledger.open_steps else None
        if parent and parent.path == SAMPLED_OUT:
            parent = None
        may_be_left_out = parent is None or parent.path in LEFT_OUT or self._may_leave_out
        if may_be_left_out and not opened and (left_out := self._leave_out(span, parent, logs)):
            return left_out

        matcher = outcomes.matcher if span.span_id in outcomes.watched else None
        match, declared = _NO_MATCH, False
        if matcher:
            match = matcher.match(span) if span.parent_id and not opened else _NO_MATCH
            if match.is_undecided and may_defer:
                return None
            declared = matcher.is_declared(span, match)
        if opened:
            attempt = self._complete(span, opened, declared)
        elif match.earlier:
            earlier = match.earlier.attempt
            attempt = Attempt(earlier.graph, earlier.path, earlier.number + 1, earlier.parent_name)
            attempt.declared, attempt.evidence_name = declared, match.evidence_name
        elif parent is None:
            attempt = Attempt(self._open_graph(span), paths.ROOT, 0, None, declared)
        else:
            number, parent_path = parent.graph, parent.path
            graph = ledger.graphs[number]
            if graph.steps >= STEP_CAP:
                return self._lose(span, number, OVER_STEP_CAP, logs)
            graph.steps += 1
            ordinal = graph.next_ordinals.get(parent_path, 0)
            graph.next_ordinals[parent_path] = ordinal + 1
            attempt = Attempt(number, paths.child(parent_path, ordinal), 0, parent.name, declared)
        if not opened:
            ledger.graphs[attempt.graph].spans += 1

        if span.state == ENDED:
            failed, resource = span.span_id in outcomes.failed, span.origin.resource_key
            with_resource = not parent or parent.resource_key != resource
            # The record's status is not the span's, so the span entry keeps that.
            notes: Entry = {"status": "error"} if span.status == ERROR and not failed else {}
            if matcher:
                notes |= matcher.notes(span, attempt, match, explains=self._rules.explains)
                matcher.remember(span, attempt, match)
            if self._calls:
                notes |= self._calls.notes(span, attempt, self._rules.translator.redactor)
            if self._log:
                self._log.add(span, attempt, failed, notes, match.earlier)
            name = self._writer.complete(
                span, self._shapes[rank], logs, failed, with_resource, attempt, notes
            )
        else:
            name, resource = self._writer.announce(span, attempt), 0
            ledger.open_steps[span.span_id] = OpenStep(attempt, span.state == MISSING)
        if len(attempt.path) > DEEPEST_PARENT:
            return Node(attempt.graph, attempt.path[:DEEPEST_PARENT], attempt.parent_name or name)
        return Node(attempt.graph, attempt.path, name, resource)

    def _complete(self, span: Span, opened: OpenStep, declared: bool) -> Attempt:
        attempt = opened.attempt
        attempt.declared |= declared
        if not span.parent_id and self._ledger.true_root_id is None:
            self._ledger.true_root_id = self._ledger.graphs[attempt.graph].root_id
        return attempt

    def _leave_out(self, span: Span, parent: Node | None, logs: Sequence[LogRecord]) -> Node | None:
        """The node of a span that gets no step of its own."""
        if parent is None:
            if not self._rules.drops_trace(span):
                return None
            if not span.parent_id and span.state != MISSING and self._ledger.true_root_id is None:
                self._ledger.true_root_id = span.span_id
            return self._filter(span, Reason.TRACE_FILTER, logs, Node(-1, DROPPED))
        if parent.path in LEFT_OUT:
            if parent.path == DROPPED:
                return self._filter(span, Reason.TRACE_FILTER, logs, parent)
            return self._lose(span, parent.graph, parent.path, logs)
        if self._rules.has_filters and self._rules.filters(span):
            return self._filter(span, Reason.SPAN_FILTER, logs, parent)
        if self._ledger.graphs[parent.graph].spans >= SPAN_CAP:
            return self._lose(span, parent.graph, OVER_SPAN_CAP, logs)
        return None

    def _filter(self, span: Span, reason: Reason, logs: Sequence[LogRecord], node: Node) -> Node:
        self._counters.spans.leave_out(reason, span.state == ENDED)
        self._counters.logs.leave_out(reason, len(logs))
        if span.state != ENDED:
            self._ledger.unended[span.span_id] = f"spans.filtered.{reason}"
        return node

    def _lose(self, span: Span, number: int, cap: str, logs: Sequence[LogRecord]) -> Node:
        graph = self._ledger.graphs[number]
        graph.truncated |= cap == OVER_STEP_CAP
        self._writer.count_loss(graph)
        self._counters.spans.leave_out(Reason(cap), span.state == ENDED)
        self._counters.logs.leave_out(Reason(cap), len(logs))
        if span.state != ENDED:
            self._ledger.unended[span.span_id] = f"spans.lost.{cap}"
        return Node(number, cap)

    def _open_graph(self, root: Span) -> int:
        ledger = self._ledger
        family = self._tree.family(root)
        is_true_root = not root.parent_id and root.state != MISSING and ledger.true_root_id is None
        if is_true_root:
            ledger.true_root_id = root.span_id
        keeps_id = is_true_root and self._rules.settings.ids == "trace" and not ledger.recovery_salt
        graph_id = root.trace_id if keeps_id else derived_id(root.trace_id + ledger.recovery_salt, family)
        zero_ms = time_zero_ns(family) // 1_000_000
        number = len(ledger.graphs)
        ledger.graphs.append(Graph(graph_id, zero_ms * 1000, root.span_id, root.state != MISSING, steps=1))
        ledger.unclosed.append(number)

        translator = self._rules.translator
        tagged = [span for span in (root, *family) if span.span_id in self._tagged] if self._tagged else []
        tags = translator.tags(root, tagged) | self._sampling_tags.get(root.span_id, {})
        if ledger.recovery_salt:
            tags[RECOVERED_TAG] = "true"
        self._records[number].append(as_line(trace_open(graph_id, zero_ms, tags)))
        return number
