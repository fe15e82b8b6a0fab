"""The spans that have started and have no step yet."""

import weakref
from collections.abc import Iterable
from functools import cached_property

from opentelemetry.sdk.trace import ReadableSpan

from otel_bridge.assembly.memory import BYTES_PER_NEW_TRACE
from otel_bridge.sdk.feeder import SpanFeeder
from otel_bridge.spans import RUNNING, Span

# A span with the time it started. A Struct would cost the app's thread more than a pair.
Start = tuple[ReadableSpan, float]


class StartedSpans:
    """One round of the worker. Make it before taking the ended spans, so that none is missed by both."""

    def __init__(
        self,
        feeder: SpanFeeder,
        overdue: Iterable[weakref.ref[ReadableSpan]],
        starts: list[Start],
        before: float,
    ) -> None:
        self._feeder = feeder
        alive = [span for reference in overdue if (span := reference())]
        self._all = alive + [span for span, _ in starts]
        running = [(s, since) for s, since in starts if not s.end_time and s.context.trace_flags.sampled]
        self.recent = [(span, since) for span, since in running if since > before]
        self._due = [s for s in alive if not s.end_time] + [s for s, since in running if since <= before]

    @cached_property
    def by_id(self) -> dict[str, ReadableSpan]:
        return {span.context.span_id.to_bytes(8).hex(): span for span in self._all}

    @cached_property
    def _trace_ids(self) -> set[int]:
        return {span.context.trace_id for span in self._all}

    def has_trace(self, trace_id: str) -> bool:
        return int(trace_id, 16) in self._trace_ids

    def span(self, span_id: str) -> Span | None:
        source = self.by_id.get(span_id)
        if source is None or not source.context.trace_flags.sampled:
            return None
        return next(iter(self._feeder.read([source], RUNNING)), None)

    def take_due(self, free_bytes: int) -> list[Span]:
        """As many as fit. Oldest first, so that a parent comes before its children."""
        spans, taken = [], 0
        while taken < len(self._due) and free_bytes > 0:
            for span in self._feeder.read([self._due[taken]], RUNNING):
                spans.append(span)
                free_bytes -= span.weight + BYTES_PER_NEW_TRACE
            taken += 1
        del self._due[:taken]
        return spans

    def overdue(self) -> list[weakref.ref[ReadableSpan]]:
        """Those that did not fit. The references are weak, or spans that the app never ends would pile up."""
        return list(map(weakref.ref, self._due))
