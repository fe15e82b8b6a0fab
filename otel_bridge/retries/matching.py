"""Decides whether a span is the next attempt of an earlier one.

The evidence, strongest first: the user's word, an identity, a counter, and `observation.py`.
"""

from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from otel_bridge.retries import candidates, retry_keys
from otel_bridge.retries.candidates import Candidate, Candidates
from otel_bridge.retries.corrections import correction
from otel_bridge.retries.digests import Digests, digest, first_difference
from otel_bridge.retries.evidence import Evidence
from otel_bridge.retries.failures import Failure
from otel_bridge.retries.identities import message_ids
from otel_bridge.retries.observation import observe
from otel_bridge.retries.relatives import Relatives
from otel_bridge.retries.requests import CallKind
from otel_bridge.retries.run_shape import RunShape, ended_before, ran_beside_same_call
from otel_bridge.spans import CONSUMER, ENDED, PRODUCER, RUNNING, Attempt, Span

OBSERVATION, REASK = "observation", "reask"
# The key of the span entry that `show --why` reads. It is in no record that is sent.
WHY = "retry_why"
# Between a tool call that asks for a retry and that retry, the model has a turn.
_MODEL_TURN_NS = 10_000_000


class Match(NamedTuple):
    """The candidate that a span continues, if any, and in plain words why or why not."""

    earlier: Candidate | None = None
    evidence_name: str = ""
    why: str = ""
    follows_redirect: bool = False
    # A running span has not recorded enough yet.
    is_undecided: bool = False


_NO_MATCH = Match()


class Retry(msgspec.Struct, gc=False):
    """What retries have to do with one span."""

    match: Match
    # Something other than observation says that its step may be retried.
    is_declared: bool = False
    # The retries that the span says it holds.
    hidden: int = 0
    # The span itself, if a later one could continue it. It is in the ledger, and has no position yet.
    candidate: Candidate | None = None


class RetryMatcher:
    """Is asked about the spans of one placing in order, and keeps the ledger's candidates up to date."""

    def __init__(self, known: Candidates, relatives: Relatives, *, observes: bool) -> None:
        self._known = known
        self._relatives = relatives
        self._reader = relatives.reader
        self._observes = observes

    def judge(self, span: Span, opened: Attempt | None, *, may_defer: bool) -> Retry | None:
        """`opened` is the position that it was given while it ran. None if it is to wait until it ends."""
        evidence = self._relatives.evidence(span)
        key = self._key(span, evidence)
        match = self._match(span, evidence, key) if span.parent_id and not opened else _NO_MATCH
        if match.is_undecided and may_defer:
            return None
        retry = Retry(match, _is_declared(evidence, match))
        if span.state == ENDED:
            number = opened.number if opened else match.earlier.attempt.number + 1 if match.earlier else 0
            is_explained = match.follows_redirect or match.evidence_name == evidence.counter_key
            retry.hidden = self._reader.hidden_retries(
                span, evidence, is_explained or 0 < evidence.count == number
            )
            retry.candidate = self._remember(span, evidence, key, number, match.earlier)
        return retry

    def _match(self, span: Span, evidence: Evidence, key: str) -> Match:
        """The candidate that it returns is taken out of the ledger."""
        recent = candidates.recent(self._known, key, lambda c: self._asked_like(c, span))
        if not recent:
            return _NO_MATCH
        if evidence.retryable is False:
            return Match(why=f"{retry_keys.RETRYABLE} or a retry rule says that it is never retried")
        if evidence.user_key:
            match = Match(recent[-1], retry_keys.RETRY_KEY, "the same retry key")
        elif evidence.identity:
            match = self._by_identity(recent, span, evidence)
        else:
            match = (
                self._by_counter(recent, span, evidence)
                or _by_request(recent, span)
                or self._by_complaint(recent, span, evidence)
                or self._by_redelivery(recent, span)
                or self._by_observation(recent, span, evidence)
            )
        if match.earlier:
            recent.remove(match.earlier)
        return match

    def _remember(
        self, span: Span, evidence: Evidence, key: str, number: int, earlier: Candidate | None
    ) -> Candidate | None:
        failed = span.span_id in self._relatives.unsuccessful
        candidate = Candidate(Attempt(-1, "", number, None), span.start_ns, span.end_ns, failed, evidence)
        candidate.span_id = span.span_id
        if earlier and earlier.is_sole_message:
            candidate.is_sole_message, candidate.message_id = True, earlier.message_id
        elif sender := self._sole_sender(span):
            candidate.is_sole_message, candidate.message_id = True, _message_id(sender)
        may_continue = (
            evidence.user_key
            or evidence.redelivers
            or evidence.is_redirect
            or evidence.counter_key
            or evidence.prompt
        )
        if failed:
            candidate.crowded = ran_beside_same_call(span, self._relatives)
            candidate.pause_ns = max(0, span.start_ns - earlier.end_ns) if earlier else 0
        elif not (may_continue or candidate.is_sole_message):
            return None
        if candidate.message_id:
            key = self._key(self._as_next_expected(span, candidate), evidence)
        candidates.add(self._known, key, candidate)
        return candidate

    def _as_next_expected(self, span: Span, candidate: Candidate) -> Span:
        """A worker that sends its own message again has its next attempt under that send."""
        for child in self._relatives.calls_in(span):
            if child.kind == PRODUCER and _message_id(child) == candidate.message_id:
                return replace(span, parent_id=child.span_id)
        return span

    def _key(self, span: Span, evidence: Evidence) -> str:
        keys = [candidates.key_of(span, name, evidence) for name in self._reader.names_in_ledgers(span)]
        return next((key for key in keys if candidates.has_any(self._known, key)), keys[-1])

    def _asked_like(self, candidate: Candidate, span: Span) -> Digests:
        """The span's request, in the form that the candidate's has."""
        if candidate.evidence.kind is None:
            return self._reader.read_as_format_1(span, self._relatives.logs(span))
        return self._relatives.evidence(span).asked

    def _difference(self, candidate: Candidate, span: Span) -> str | None:
        if candidate.evidence.kind is None:
            return first_difference(candidate.evidence.asked, self._asked_like(candidate, span))
        return candidate.evidence.difference(self._relatives.evidence(span))

    def _by_complaint(self, recent: list[Candidate], span: Span, evidence: Evidence) -> Match | None:
        for candidate in reversed(recent) if evidence.asks_again else ():
            # A re-ask that failed, and is simply made again, is left to observation.
            if candidate.failed and candidate.evidence.prompt == evidence.prompt:
                break
            if candidate.evidence.prompt == evidence.asks_again and ended_before(candidate, span):
                if RunShape(candidate, span, self._relatives).has_between(CallKind.TOOL):
                    return Match(why="a tool ran in between, so the last message is its result")
                return Match(candidate, REASK, "the same messages, with the answer and a complaint about it")
        return None

    def _by_identity(self, recent: list[Candidate], span: Span, evidence: Evidence) -> Match:
        for candidate in reversed(recent):
            is_in_turn = ended_before(candidate, span) or evidence.count > 0
            # Siblings that consume one message at the same time are subscribers of a topic.
            other = self._relatives.get(candidate.span_id)
            is_subscriber = span.kind == CONSUMER and other and other.parent_id == span.parent_id
            follows_failure = candidate.failed and (is_in_turn or not is_subscriber)
            if candidate.start_ns <= span.start_ns and (
                follows_failure or (evidence.redelivers and is_in_turn)
            ):
                return Match(candidate, evidence.library, f"the same {evidence.library} id")
        return Match()

    def _by_counter(self, recent: list[Candidate], span: Span, evidence: Evidence) -> Match | None:
        """A counter shows earlier tries, not that they have spans. So it never joins a success."""
        if not (evidence.count or evidence.is_repeat):
            return None
        name = evidence.counter_key or retry_keys.TRANSPARENT_RETRY
        expected = evidence.count if evidence.is_repeat else evidence.count - 1
        previous = [c for c in recent if c.evidence.count == expected and c.start_ns <= span.start_ns]
        ended = [c for c in previous if ended_before(c, span)]
        if failed := [c for c in ended if c.failed and self._difference(c, span) is None]:
            return Match(_likeliest(failed, evidence), name, f"{name} counts on from the failed attempt")
        if redirects := [c for c in ended if c.evidence.is_redirect]:
            recent.remove(_likeliest(redirects, evidence))
            return Match(why=f"{name} counts a redirect", follows_redirect=True)
        # The counter vouches for what may be new on each try: a query, or a custom span's attributes.
        is_custom = evidence.kind is CallKind.CUSTOM
        if failed := [
            c for c in ended if c.failed and (is_custom or self._difference(c, span) == "url.query")
        ]:
            return Match(_likeliest(failed, evidence), name, f"{name} counts on from the failed attempt")
        running = [c for c in previous if c.evidence.counter_key and not ended_before(c, span)]
        hedged = [c for c in running if self._difference(c, span) is None]
        if hedged and not (evidence.hides_input and name in retry_keys.HTTP_RESEND_COUNTERS):
            return Match(hedged[-1], name, f"{name} counts on from a hedged attempt")
        return None

    def _sole_sender(self, span: Span) -> Span | None:
        """Its parent, if that sent just one message, which identifies a message that has no id."""
        parent = self._relatives.get(span.parent_id) if span.kind == CONSUMER else None
        if not parent or parent.kind != PRODUCER:
            return None
        is_message = "messaging.system" in parent.attributes or message_ids(parent)
        is_single = parent.attributes.get("messaging.batch.message_count") in (None, 1)
        return parent if is_message and is_single else None

    def _by_redelivery(self, recent: list[Candidate], span: Span) -> Match | None:
        target = self._relatives.evidence(span).target
        for candidate in recent:
            is_same_consumer = candidate.evidence.target.get("service.name") == target.get("service.name")
            is_later = candidate.is_sole_message and is_same_consumer and ended_before(candidate, span)
            if is_later and self._observes and self._difference(candidate, span) is None:
                return Match(candidate, OBSERVATION, "the same message, given to the same consumer again")
        return None

    def _by_observation(self, recent: list[Candidate], span: Span, evidence: Evidence) -> Match:
        failed = [c for c in recent if c.failed and not c.evidence.never_observed]
        ended = [c for c in failed if ended_before(c, span)]
        alike = [c for c in ended if self._difference(c, span) is None]
        for candidate in ended[-1:] if self._observes else ():
            if (not alike or candidate.evidence.failure is Failure.PERMANENT) and (
                changed := correction(candidate, span, self._relatives)
            ):
                return Match(candidate, OBSERVATION, f"the same request with {changed}")
        if not alike:
            if ended:
                part = self._reader.source_of(self._difference(ended[-1], span) or "", span)
                return Match(why=f"{part} differs from the failed call's")
            return Match(why="it began before the failed call ended" if failed else "")
        if not (self._observes or evidence.retryable):
            return Match(why="observe-retries is off")
        earlier = _likeliest(alike, evidence)
        if span.state == RUNNING and earlier.evidence.asked.keys() - self._asked_like(earlier, span).keys():
            return Match(is_undecided=True)
        if evidence.retryable and not (evidence.counter_key and not evidence.count):
            return Match(
                earlier, retry_keys.RETRYABLE, "it is declared retryable, and the request is the same"
            )
        observed = observe(earlier, span, evidence, RunShape(earlier, span, self._relatives))
        if observed.is_retry:
            return Match(earlier, OBSERVATION, observed.why)
        if not observed.keeps_candidate:
            recent.remove(earlier)  # The run has moved on, so a later call must not pass for its retry.
        return Match(why=observed.why)


def _is_declared(evidence: Evidence, match: Match) -> bool:
    if evidence.retryable is not None:
        return evidence.retryable
    is_counted = (evidence.count > 0 or evidence.is_repeat) and not match.follows_redirect
    return is_counted or evidence.declares_retry or match.evidence_name not in ("", OBSERVATION)


def _message_id(sender: Span) -> bytes:
    return digest(ids) if (ids := message_ids(sender)) else b""


def _likeliest(alike: list[Candidate], evidence: Evidence) -> Candidate:
    """Preferably on the same host: the latest, or the first of those that failed side by side."""
    alike = [c for c in alike if first_difference(c.evidence.target, evidence.target) is None] or alike
    latest = alike[-1]
    return next(c for c in alike if c is latest or c.end_ns > latest.start_ns)


def _by_request(recent: list[Candidate], span: Span) -> Match | None:
    asking = [c for c in recent if c.evidence.requests_retry and span.start_ns - c.end_ns >= _MODEL_TURN_NS]
    if not asking:
        return None
    earlier = _likeliest(asking, asking[-1].evidence)
    return Match(earlier, retry_keys.RETRY_REQUESTED, "the failed call asked the model to try again")
