"""Stage 5, positions. Gives spans their paths and attempts, for good, or a reason why they get none."""

import msgspec

from otel_bridge.assembly.judging import Judged
from otel_bridge.assembly.ledger import (
    DEEPEST_PARENT,
    DROPPED,
    OVER_SPAN_CAP,
    OVER_STEP_CAP,
    SAMPLED_OUT,
    Graph,
    Ledger,
    Node,
    OpenStep,
    start_mark,
    step_key,
)
from otel_bridge.assembly.model_calls import position_key
from otel_bridge.assembly.rules import Rules
from otel_bridge.assembly.times import time_zero_ns
from otel_bridge.assembly.tree import Tree, derived_id
from otel_bridge.counters import Reason
from otel_bridge.records import paths
from otel_bridge.records.kinds import STEP_CAP, step_name
from otel_bridge.spans import ENDED, MISSING, Attempt, Span

SPAN_CAP = 100_000
# By a node's path: why all that is below it is left out.
_INHERITED = {DROPPED: Reason.TRACE_FILTER, OVER_STEP_CAP: Reason.STEP_CAP, OVER_SPAN_CAP: Reason.SPAN_CAP}
_SAMPLED_OUT = Node(-1, SAMPLED_OUT)


class Positioned(msgspec.Struct, gc=False):
    judged: Judged
    # None if the span is left out.
    attempt: Attempt | None
    # The graph that has it, or that has lost it.
    graph: Graph | None
    name: str = ""
    # Its parent's resource is another, so its entry holds its own.
    with_resource: bool = False
    # If it starts a graph: itself and all that is below it.
    family: list[Span] | None = None
    left_out: Reason | None = None


def position(
    tree: Tree, judged: list[Judged], dropped: set[str], ledger: Ledger, rules: Rules
) -> list[Positioned]:
    """Goes earliest first, each span after its parent, so that a cap keeps whole ancestor chains."""
    place = _Positioner(tree, dropped, ledger, rules).place
    return [place(each) for each in judged]


class _Positioner:
    def __init__(self, tree: Tree, dropped: set[str], ledger: Ledger, rules: Rules) -> None:
        self._tree, self._dropped, self._ledger, self._rules = tree, dropped, ledger, rules

    def place(self, judged: Judged) -> Positioned:
        span, retry, ledger = judged.span, judged.retry, self._ledger
        parent = ledger.nodes.get(self._tree.parents[span.span_id])
        if span.span_id in self._dropped:
            ledger.is_sampled_out = True
            return self._leave_out(judged, Reason.SAMPLED, _SAMPLED_OUT)

        family = None
        if span.span_id in ledger.open_steps:
            attempt = ledger.end_step(span.span_id)
            if not span.parent_id and ledger.true_root_id is None:
                ledger.true_root_id = ledger.graphs[attempt.graph].root_id
        elif left_out := self._reason_to_leave_out(judged, parent):
            return self._leave_out(judged, *left_out)
        elif retry and (earlier := retry.match.earlier) and (at := earlier.attempt).graph >= 0:
            attempt = Attempt(
                at.graph, at.path, at.number + 1, at.parent_name, False, retry.match.evidence_name
            )
            ledger.graphs[at.graph].spans += 1
        elif parent is None or parent.path == SAMPLED_OUT:
            family = self._tree.family(span)
            attempt = Attempt(self._open_graph(span, family), paths.ROOT, 0, None)
        elif (graph := ledger.graphs[parent.graph]).steps < STEP_CAP:
            graph.steps += 1
            graph.spans += 1
            key = step_key(parent.graph, parent.path)
            ordinal = ledger.next_ordinals.get(key, 0)
            ledger.next_ordinals[key] = ordinal + 1
            attempt = Attempt(parent.graph, paths.child(parent.path, ordinal), 0, parent.name)
        else:
            return self._leave_out(judged, Reason.STEP_CAP, Node(parent.graph, OVER_STEP_CAP))

        name, resource = step_name(self._rules.redactor.name(span.name)), span.origin.resource_key
        self._remember(judged, attempt, name, resource)
        with_resource = parent is None or parent.resource_key != resource
        return Positioned(judged, attempt, ledger.graphs[attempt.graph], name, with_resource, family)

    def _remember(self, judged: Judged, attempt: Attempt, name: str, resource: int) -> None:
        span, ledger = judged.span, self._ledger
        if retry := judged.retry:
            attempt.declared |= retry.is_declared
            if retry.candidate:
                retry.candidate.attempt = attempt
        if judged.call and judged.call.counted:
            ledger.calls[position_key(attempt.graph, attempt.path)] = [judged.call.counted]
        if span.state != ENDED:
            ledger.open_step(span.span_id, OpenStep(attempt, span.state == MISSING))
            resource = 0
        if len(attempt.path) > DEEPEST_PARENT:
            ledger.nodes[span.span_id] = Node(
                attempt.graph, attempt.path[:DEEPEST_PARENT], attempt.parent_name or name
            )
        else:
            ledger.nodes[span.span_id] = Node(
                attempt.graph, attempt.path, name, resource, span.kind, start_mark(span)
            )

    def _reason_to_leave_out(self, judged: Judged, parent: Node | None) -> tuple[Reason, Node] | None:
        """With the node from which its children then hang."""
        if parent is None or parent.path == SAMPLED_OUT:
            return (Reason.TRACE_FILTER, Node(-1, DROPPED)) if self._rules.drops_trace(judged.span) else None
        if parent.path in _INHERITED:
            return _INHERITED[parent.path], parent
        if judged.is_filtered:
            return Reason.SPAN_FILTER, parent
        if self._ledger.graphs[parent.graph].spans >= SPAN_CAP:
            return Reason.SPAN_CAP, Node(parent.graph, OVER_SPAN_CAP)
        return None

    def _leave_out(self, judged: Judged, reason: Reason, node: Node) -> Positioned:
        span, ledger, graph = judged.span, self._ledger, None
        self._note_if_true_root(span)
        # A missing span of a dropped graph may yet come and fail, and is judged then.
        if span.state != MISSING or reason is not Reason.SAMPLED:
            ledger.nodes[span.span_id] = Node(node.graph, node.path, node.name, node.resource_key)
            if span.state != ENDED:
                ledger.unended[span.span_id] = reason.value
        if reason in (Reason.STEP_CAP, Reason.SPAN_CAP):
            graph = ledger.graphs[node.graph]
            graph.truncated |= reason is Reason.STEP_CAP
        return Positioned(judged, None, graph, left_out=reason)

    def _note_if_true_root(self, span: Span) -> bool:
        is_true_root = not span.parent_id and span.state != MISSING and self._ledger.true_root_id is None
        if is_true_root:
            self._ledger.true_root_id = span.span_id
        return is_true_root

    def _open_graph(self, root: Span, family: list[Span]) -> int:
        ledger, is_true_root = self._ledger, self._note_if_true_root(root)
        keeps_id = is_true_root and self._rules.settings.ids == "trace" and not ledger.recovery_salt
        graph_id = root.trace_id if keeps_id else derived_id(root.trace_id + ledger.recovery_salt, family)
        zero_us = time_zero_ns(family) // 1_000_000 * 1000
        return ledger.add_graph(
            Graph(graph_id, zero_us, root.span_id, root.state != MISSING, steps=1, spans=1)
        )
