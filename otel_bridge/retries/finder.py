"""Picks out the spans of one placing that could be attempts. Their evidence is costly to read."""

from collections.abc import Callable, Sequence
from functools import cached_property

from otel_bridge.retries import candidates
from otel_bridge.retries.candidates import Candidates
from otel_bridge.retries.evidence import Clues, EvidenceReader
from otel_bridge.retries.failures import COULD_PASS
from otel_bridge.retries.matching import RetryMatcher
from otel_bridge.retries.relatives import Relatives
from otel_bridge.retries.retry_keys import ATTEMPT_NAMES
from otel_bridge.spans import MISSING, SERVER, LogRecord, Span


class RetryFinder:
    """`spans` are in sibling order, and `failed` has the ids of those whose own status says so."""

    def __init__(
        self,
        spans: Sequence[Span],
        failed: set[str],
        logs: Callable[[str], Sequence[LogRecord]],
        known: Candidates,
        reader: EvidenceReader,
        *,
        observes: bool,
    ) -> None:
        self._spans, self._logs, self._known, self._reader, self._observes = (
            spans,
            logs,
            known,
            reader,
            observes,
        )
        self._clues = {span.span_id: reader.clues[tuple(span.attributes)] for span in spans}
        self._unsuccessful = failed | {
            span.span_id
            for span in spans
            if span.kind == SERVER and span.parent_id and reader.is_refusal(span)
        }

    def failed_attempts(self) -> set[str]:
        """A proxy's span around one attempt sets no status: it failed if the call that it ended with did."""
        clues, failed = self._clues, set()
        counted = {
            (s.parent_id, s.name)
            for s in self._spans
            if s.name in ATTEMPT_NAMES or clues[s.span_id].has_counter
        }
        for span in self._spans if counted else ():
            if (span.parent_id, span.name) in counted and self._reader.is_silent(span):
                cause = self._relatives.last_failure_in(span)
                if cause and self._relatives.evidence(cause).failure in COULD_PASS:
                    self._unsuccessful.add(span.span_id)
                    failed.add(span.span_id)
        return failed

    def concerns(self, span: Span) -> bool:
        """Whether, in its turn, the span could continue an attempt or be continued."""
        if span.state == MISSING:
            return False
        clues = self._clues[span.span_id]
        if span.span_id in self._unsuccessful or self._reader.speaks_of_retries(span, clues):
            return True
        return bool(self._known) and self._has_candidates(span, clues)

    @cached_property
    def matcher(self) -> RetryMatcher:
        return RetryMatcher(self._known, self._relatives, observes=self._observes)

    @cached_property
    def _relatives(self) -> Relatives:
        return Relatives(self._spans, self._logs, self._unsuccessful, self._reader)

    def _has_candidates(self, span: Span, clues: Clues) -> bool:
        if clues.libraries or candidates.has_any(self._known, candidates.name_key(span, span.name)):
            return True
        name = clues.model_key and self._reader.call_name(span)
        return name is not None and candidates.has_any(self._known, candidates.name_key(span, name))
