"""Notes the attempts of one placing for the statistics."""

from otel_bridge.assembly.ledger import Attempt, Candidate, Graph
from otel_bridge.assembly.times import sound
from otel_bridge.conventions.entries import Entry
from otel_bridge.conventions.usage import Usage
from otel_bridge.spans import Span
from otel_bridge.statistics.attempts import PlacedAttempt
from otel_bridge.statistics.operations import OperationNamer


class AttemptLog:
    """Adds to `by_graph` one list for each graph."""

    def __init__(
        self, namer: OperationNamer, graphs: list[Graph], by_graph: list[list[PlacedAttempt]]
    ) -> None:
        self._name = namer.name
        self._graphs = graphs
        self._by_graph = by_graph
        self._lists: dict[int, list[PlacedAttempt]] = {}
        self._span_ids: set[str] = set()

    def add(self, span: Span, at: Attempt, failed: bool, notes: Entry, earlier: Candidate | None) -> None:
        if (attempts := self._lists.get(at.graph)) is None:
            attempts = self._lists[at.graph] = []
            self._by_graph.append(attempts)
        operation, zero_us = self._name(span), self._graphs[at.graph].zero_us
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

    def add_dropped(self, spans: list[Span], usage: dict[str, Usage]) -> None:
        """A graph that sampling drops has no failure and no retry, so positions and times do not count."""
        name, usage_of = self._name, usage.get
        self._by_graph.append(
            [PlacedAttempt(name(span), "", 0, "", "", 0, False, usage_of(span.span_id)) for span in spans]
        )
