"""Picks out the spans of one placing that could be attempts. Their evidence is costly to read."""

from collections.abc import Callable, Sequence
from functools import cached_property

from otel_bridge.conventions.codes import as_text, http_status
from otel_bridge.retries import candidates
from otel_bridge.retries.candidates import Candidates
from otel_bridge.retries.evidence import Clues, EvidenceReader
from otel_bridge.retries.failures import COULD_PASS, Failure
from otel_bridge.retries.matching import RetryMatcher
from otel_bridge.retries.relatives import Relatives
from otel_bridge.retries.retry_keys import ATTEMPT_NAMES
from otel_bridge.retries.run_shape import ended_before
from otel_bridge.spans import CLIENT, ENDED, MISSING, SERVER, LogRecord, Span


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
        self.abandoned = {
            span.span_id
            for span in spans
            if ((clues := self._clues[span.span_id]).abandon_keys or clues.lacks_response)
            if span.span_id not in failed and self._is_abandoned(span, clues)
        }
        self._unsuccessful.update(self.abandoned)
        self._model_calls = self._may_be_asked_again()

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
        if (
            span.span_id in self._unsuccessful
            or span.span_id in self._model_calls
            or self._reader.speaks_of_retries(span, clues)
        ):
            return True
        return bool(self._known) and self._has_candidates(span, clues)

    @cached_property
    def matcher(self) -> RetryMatcher:
        for span in filter(None, map(self._relatives.get, self.abandoned)):
            self._relatives.evidence(span).failure = Failure.TRANSIENT
        return RetryMatcher(self._known, self._relatives, observes=self._observes)

    @cached_property
    def _relatives(self) -> Relatives:
        return Relatives(self._spans, self._logs, self._unsuccessful, self._reader)

    def _has_candidates(self, span: Span, clues: Clues) -> bool:
        keys = (candidates.name_key(span, name) for name in self._reader.names_in_ledgers(span))
        return bool(clues.libraries) or any(candidates.has_any(self._known, key) for key in keys)

    def _is_abandoned(self, span: Span, clues: Clues) -> bool:
        """It says so; or it has no response, where the same call records one when it succeeds."""
        if any(as_text(span.attributes[key]).lower() == "true" for key in clues.abandon_keys):
            return True
        if not (span.kind == CLIENT and clues.lacks_response and span.state == ENDED):
            return False
        later = self._relatives.after(span)
        return any(other.name == span.name and 200 <= http_status(other.attributes) < 400 for other in later)

    def _may_be_asked_again(self) -> set[str]:
        """The model calls beside one that may complain, or under a parent that may have more to come."""
        calls = [s for s in self._spans if s.parent_id and self._clues[s.span_id].is_model_call(s.attributes)]
        ended = {span.span_id for span in self._spans if span.state == ENDED} if calls else ()
        parents, seen = set(), set()
        for span in calls:
            is_repeat = span.parent_id in seen and span.parent_id not in parents
            if span.parent_id not in ended or (
                is_repeat and self._reader.may_ask_again(span, self._logs(span.span_id))
            ):
                parents.add(span.parent_id)
            seen.add(span.parent_id)
        return {span.span_id for span in calls if span.parent_id in parents}

    def work_id(self, span: Span) -> str:
        return self._reader.work_id(span, self._clues[span.span_id])

    def near_miss(self, span: Span) -> str:
        """Why a span that no rule had cause to look at is no retry of the sibling before it."""
        before = self._relatives.before(span)[-1:] if span.parent_id and span.state == ENDED else []
        for other in (each for each in before if ended_before(each, span) and each.kind == span.kind):
            if other.span_id in self._unsuccessful and other.name != span.name:
                return "its name differs from the failed call's"
            if other.span_id not in self._unsuccessful and self._relatives.are_same_call(other, span):
                return "the same call before it did not fail"
            if self._reader.is_model_call(other) and self._reader.is_model_call(span):
                return (
                    "the call before it did not fail, and its last message is no complaint about that answer"
                )
        return ""
