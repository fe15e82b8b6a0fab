"""Decides whether a span is the next attempt of an earlier one.

The evidence, strongest first: the user's word, an identity, a counter, and `observation.py`.
"""

from typing import NamedTuple

from msgspec.structs import replace

from otel_bridge.assembly.ledger import Attempt, Candidate, Ledger
from otel_bridge.conventions.entries import Entry
from otel_bridge.retries import candidates, retry_keys
from otel_bridge.retries.digests import Digests, digest
from otel_bridge.retries.evidence import Evidence
from otel_bridge.retries.identities import message_ids
from otel_bridge.retries.observation import observe
from otel_bridge.retries.relatives import Relatives, first_difference
from otel_bridge.retries.requests import CallKind
from otel_bridge.retries.run_shape import RunShape, ended_before, ran_beside_same_call
from otel_bridge.spans import CONSUMER, PRODUCER, RUNNING, Span

OBSERVATION = "observation"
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


class RetryMatcher:
    """Is asked, in start order, about the spans of one placing that might be attempts."""

    def __init__(self, ledger: Ledger, relatives: Relatives, *, observes: bool) -> None:
        self._ledger = ledger
        self._relatives = relatives
        self._reader = relatives.reader
        self._observes = observes

    def match(self, span: Span) -> Match:
        """The candidate that it returns is taken out of the ledger."""
        evidence = self._relatives.evidence(span)
        recent = candidates.recent(self._ledger, self._key(span), lambda c: self._asked_like(c, span))
        if not recent:
            return Match()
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
                or self._by_redelivery(recent, span)
                or self._by_observation(recent, span, evidence)
            )
        if match.earlier:
            recent.remove(match.earlier)
        return match

    def is_bystander(self, span: Span) -> bool:
        """Whether, in its turn, an ended span continues nothing and can be continued by nothing."""
        if span.span_id in self._relatives.unsuccessful or not self._reader.says_nothing(span):
            return False
        recent = candidates.all_by_name(self._ledger, span)
        if not recent:
            return recent is not None
        asked = self._relatives.evidence(span).asked
        for candidate in recent:
            earlier = candidate.evidence
            if not earlier.kind or earlier.requests_retry or first_difference(earlier.asked, asked) is None:
                return False
        return True

    def is_declared(self, span: Span, match: Match) -> bool:
        """Whether something other than observation says that the span's step may be retried."""
        evidence = self._relatives.evidence(span)
        if evidence.retryable is not None:
            return evidence.retryable
        is_counted = (evidence.count > 0 or evidence.is_repeat) and not match.follows_redirect
        return is_counted or evidence.declares_retry or match.evidence_name not in ("", OBSERVATION)

    def notes(self, span: Span, attempt: Attempt, match: Match, *, explains: bool) -> Entry:
        """What the entry of an ended span says about retries."""
        evidence = self._relatives.evidence(span)
        is_explained = match.follows_redirect or match.evidence_name == evidence.counter_key
        hidden = self._reader.hidden_retries(
            span, evidence, is_explained or 0 < evidence.count == attempt.number
        )
        notes: Entry = {"hidden_retries": hidden} if hidden else {}
        if explains and match.why:
            notes[WHY] = match.why
        elif explains and attempt.number:
            notes[WHY] = f"{attempt.evidence_name}, judged while it was running"
        return notes

    def remember(self, span: Span, attempt: Attempt, match: Match) -> None:
        """Makes an ended span a candidate, if anything could continue it."""
        evidence = self._relatives.evidence(span)
        candidate = Candidate(attempt, span.start_ns, span.end_ns, False, evidence, span_id=span.span_id)
        candidate.failed = span.span_id in self._relatives.unsuccessful
        if match.earlier and match.earlier.is_sole_message:
            candidate.is_sole_message, candidate.message_id = True, match.earlier.message_id
        elif sender := self._sole_sender(span):
            candidate.is_sole_message, candidate.message_id = True, _message_id(sender)
        may_continue = (
            evidence.user_key or evidence.redelivers or evidence.is_redirect or evidence.counter_key
        )
        if candidate.failed:
            candidate.crowded = ran_beside_same_call(span, self._relatives)
            candidate.pause_ns = span.start_ns - match.earlier.end_ns if match.earlier else 0
        elif not (may_continue or candidate.is_sole_message):
            return
        candidates.add(self._ledger, self._key(self._as_next_expected(span, candidate)), candidate)

    def rehearse(self, spans: list[Span]) -> set[str]:
        """The ids of those that will be attempts of a retried step, or that hide retries."""
        found, copy = set(), Ledger()
        for span in spans:
            if earlier := self._ledger.candidates.get(key := self._key(span)):
                copy.candidates[key] = list(earlier)
                if candidates.has_overflowed(self._ledger, key):
                    found.add(span.span_id)  # It may continue one that is not copied.
        scratch = RetryMatcher(copy, self._relatives, observes=self._observes)
        for span in spans:
            match, attempt = scratch.match(span) if span.parent_id else Match(), Attempt(0, "", 0, None)
            if match.earlier:
                found |= {span.span_id, match.earlier.span_id}
            elif scratch.notes(span, attempt, match, explains=False):
                found.add(span.span_id)
            scratch.remember(span, attempt, match)
        return found

    def _as_next_expected(self, span: Span, candidate: Candidate) -> Span:
        """A worker that sends its own message again has its next attempt under that send."""
        for child in self._relatives.calls_in(span) if candidate.message_id else ():
            if child.kind == PRODUCER and _message_id(child) == candidate.message_id:
                return replace(span, parent_id=child.span_id)
        return span

    def _key(self, span: Span) -> str:
        evidence, stored = self._relatives.evidence(span), self._ledger.candidates
        # Format 1 kept the model's name in the key.
        if (key := candidates.key_of(span, span.name, evidence)) in stored:
            return key
        return candidates.key_of(span, self._reader.call_name(span), evidence)

    def _asked_like(self, candidate: Candidate, span: Span) -> Digests:
        """The span's request, in the form that the candidate's has."""
        if candidate.evidence.kind is None:
            return self._reader.read_as_format_1(span, self._relatives.logs(span))
        return self._relatives.evidence(span).asked

    def _difference(self, candidate: Candidate, span: Span) -> str | None:
        return first_difference(candidate.evidence.asked, self._asked_like(candidate, span))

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
