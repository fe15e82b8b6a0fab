"""The parent, siblings and descendants of a span, among those that are placed with it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from otel_bridge.conventions.entries import entries_of
from otel_bridge.retries.evidence import Evidence, EvidenceReader
from otel_bridge.retries.failures import Failure, failure_of
from otel_bridge.spans import MISSING, LogRecord, Span

# How far we look from one span, so that its cost does not grow with its trace.
_REACH = 32


class Relatives:
    def __init__(
        self,
        spans: Sequence[Span],
        logs: Callable[[str], Sequence[LogRecord]],
        unsuccessful: set[str],
        reader: EvidenceReader,
    ) -> None:
        """`spans` are in sibling order. `unsuccessful` has the ids of those that failed or were refused."""
        self.unsuccessful = unsuccessful
        self.reader = reader
        self._by_id = {span.span_id: span for span in spans if span.state != MISSING}
        children: dict[str, list[Span]] = defaultdict(list)
        self._children = children
        for span in self._by_id.values():
            children[span.parent_id].append(span)
        self._logs = logs
        self._positions = {
            span.span_id: n for siblings in children.values() for n, span in enumerate(siblings)
        }
        self._evidence: dict[str, Evidence] = {}

    def get(self, span_id: str) -> Span | None:
        return self._by_id.get(span_id)

    def evidence(self, span: Span) -> Evidence:
        if (evidence := self._evidence.get(span.span_id)) is None:
            failed = span.span_id in self.unsuccessful
            evidence = self._evidence[span.span_id] = self.reader.read(span, self.logs(span), failed)
            if failed and evidence.failure is Failure.UNKNOWN and (cause := self.last_failure_in(span)):
                evidence.failure = failure_of(cause, entries_of(cause, self.logs(cause)))
        return evidence

    def logs(self, span: Span) -> Sequence[LogRecord]:
        return self._logs(span.span_id)

    def are_same_call(self, one: Span, other: Span) -> bool:
        """Whether they asked the same, of any host or model."""
        if one.name != other.name and self.reader.shared_name(one) != self.reader.shared_name(other):
            return False
        return self.evidence(one).difference(self.evidence(other)) is None

    def before(self, span: Span) -> list[Span]:
        """The nearest siblings that began before it, in start order."""
        position = self._positions[span.span_id]
        return self._children[span.parent_id][max(0, position - _REACH) : position]

    def after(self, span: Span) -> list[Span]:
        position = self._positions[span.span_id] + 1
        return self._children[span.parent_id][position : position + _REACH]

    def last_failure_in(self, span: Span) -> Span | None:
        """The innermost failure among its last child, that child's last child, and so on."""
        found = None
        for _ in range(_REACH):
            if not (children := self._children.get(span.span_id)):
                break
            span = children[-1]
            if span.span_id in self.unsuccessful:
                found = span
            elif found or not self.reader.is_silent(span):
                break
        return found

    def calls_in(self, span: Span) -> list[Span]:
        """Its first descendants."""
        return list(islice(self._descendants(span), _REACH))

    def _descendants(self, span: Span) -> Iterator[Span]:
        parents = [span]
        for parent in parents:
            for child in self._children.get(parent.span_id, ()):
                parents.append(child)
                yield child
