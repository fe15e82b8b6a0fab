"""Notes the attempts of one placing for the statistics."""

from collections.abc import Mapping

from otel_bridge.assembly.ledger import Attempt, Candidate, Graph, Node
from otel_bridge.assembly.times import sound
from otel_bridge.conventions.entries import Entry
from otel_bridge.conventions.usage import Usage
from otel_bridge.spans import Span
from otel_bridge.statistics.attempts import PlacedAttempt, PlacedAttempts
from otel_bridge.statistics.operations import OperationNamer


class AttemptLog:
    def __init__(self, namer: OperationNamer, graphs: list[Graph], placed: PlacedAttempts) -> None:
        self._namer = namer
        self._graphs = graphs
        self._placed = placed
        self._has_retries = False
        self._lists: dict[int, list[PlacedAttempt]] = {}
        self._span_ids: set[str] = set()

    def add(self, span: Span, at: Attempt, failed: bool, notes: Entry, earlier: Candidate | None) -> None:
        if (attempts := self._lists.get(at.graph)) is None:
            attempts = self._lists[at.graph] = []
            self._placed.by_graph.append(attempts)
        self._has_retries |= at.number > 0
        operation, zero_us = self._namer.name(span), self._graphs[at.graph].zero_us
        if earlier and earlier.span_id not in self._span_ids:
            began = sound(earlier.start_ns // 1000 - zero_us)
            position = at.path, earlier.attempt.number, earlier.span_id, span.parent_id
            attempts.append(PlacedAttempt(operation, *position, began, earlier.failed, is_counted=True))
        self._span_ids.add(span.span_id)
        usage = Usage(**notes["usage"]) if "usage" in notes else None
        began = sound(span.start_ns // 1000 - zero_us)
        attempts.append(
            PlacedAttempt(operation, at.path, at.number, span.span_id, span.parent_id, began, failed, usage)
        )

    def add_plain(self, spans: list[Span], nodes: Mapping[str, Node]) -> None:
        """Call it last. Where a span ran matters only if something was retried."""
        if not self._has_retries:
            self._placed.plain += self._namer.names(spans)
            return
        for span in spans:
            node = nodes[span.span_id]
            self.add(span, Attempt(node.graph, node.path, 0, None), False, {}, None)

    def add_dropped(self, spans: list[Span], usage: dict[str, Usage]) -> None:
        """A graph that sampling drops has no failure and no retry, so positions and times do not count."""
        if usage:
            calls = [(self._namer.name(s), usage[s.span_id]) for s in spans if s.span_id in usage]
            self._placed.by_graph.append(
                [PlacedAttempt(name, "", 0, "", "", 0, False, n) for name, n in calls]
            )
            spans = [span for span in spans if span.span_id not in usage]
        self._placed.plain += self._namer.names(spans)
