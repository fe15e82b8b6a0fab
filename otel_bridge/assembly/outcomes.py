"""Finds, among the spans of one placing, those that failed and those that might be attempts."""

from collections.abc import Sequence
from functools import cached_property

from otel_bridge.assembly.ledger import Ledger
from otel_bridge.assembly.rules import Rules
from otel_bridge.assembly.waiting import Waiting
from otel_bridge.conventions.shapes import Shape
from otel_bridge.retries.failures import COULD_PASS
from otel_bridge.retries.matching import RetryMatcher
from otel_bridge.retries.relatives import Relatives
from otel_bridge.retries.retry_keys import ATTEMPT_NAMES, COUNTERS
from otel_bridge.spans import CONSUMER, MISSING, SERVER, Span


class Outcomes:
    """Evidence is costly, so only the spans in `watched` go to `matcher`. Both sets hold span ids."""

    def __init__(
        self, spans: Sequence[Span], shapes: Sequence[Shape], waiting: Waiting, ledger: Ledger, rules: Rules
    ) -> None:
        self.failed: set[str] = set()
        self.watched: set[str] = set()
        self.matcher: RetryMatcher | None = None
        reader, has_rules = rules.evidence, bool(rules.settings.retry_rules)
        refused, counted = set(), set()
        for span, shape in zip(spans, shapes, strict=True):
            status = shape.status
            if (span.status or span.events or status.reads_attributes) and status.failed(span):
                self.failed.add(span.span_id)
            elif span.kind == SERVER and span.parent_id and reader.is_refusal(span):
                refused.add(span.span_id)
            elif not (
                shape.has_retry_keys
                or span.kind == CONSUMER
                or span.name in ATTEMPT_NAMES
                or (has_rules and reader.rule_for(span))
            ):
                continue
            ledger.watched.add((span.parent_id, reader.call_name(span)))
            if span.name in ATTEMPT_NAMES or (shape.has_retry_keys and span.attributes.keys() & COUNTERS):
                counted.add((span.parent_id, span.name))
        if not ((names := ledger.watched) or ledger.is_split):
            return

        watched = [
            span
            for span, shape in zip(spans, shapes, strict=True)
            if ledger.is_split
            or (span.parent_id, span.name) in names
            or (shape.model_key and (span.parent_id, reader.call_name(span)) in names)
        ]
        self._watched = [span for span in watched if span.state != MISSING]
        self.watched = {span.span_id for span in self._watched}
        if not self.watched:
            return
        with_logs = [span.span_id for span in spans if span.span_id in waiting.logs] if waiting.logs else ()
        logs = {span_id: waiting.logs_of(span_id) for span_id in with_logs}
        relatives = Relatives(spans, logs, self.failed | refused, reader)
        self.matcher = RetryMatcher(ledger, relatives, observes=rules.settings.observe_retries)
        for span in watched if counted else ():
            if (span.parent_id, span.name) in counted and _is_failed_attempt(span, relatives):
                self.failed.add(span.span_id)
                relatives.unsuccessful.add(span.span_id)

    @cached_property
    def retries(self) -> set[str]:
        """The spans that will be retries, or that hide some. Finding them changes no ledger."""
        return self.matcher.rehearse(self._watched) if self.matcher else set()


def _is_failed_attempt(span: Span, relatives: Relatives) -> bool:
    """A proxy's span around one attempt sets no status: it failed if the call that it ended with did."""
    cause = relatives.last_failure_in(span) if relatives.reader.is_silent(span) else None
    return cause is not None and relatives.evidence(cause).failure in COULD_PASS
