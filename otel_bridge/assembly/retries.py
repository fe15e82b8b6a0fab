"""Decides whether a span is the next attempt of an earlier one. When in doubt, it is not."""

from collections.abc import Iterable
from typing import NamedTuple

from otel_bridge.assembly.ledger import Attempt, Candidate, Ledger
from otel_bridge.conventions import retry_keys
from otel_bridge.conventions.evidence import Evidence
from otel_bridge.conventions.inputs import digest
from otel_bridge.spans import ENDED, Span

# A loop moves to its next item at once; code that retries nearly always sleeps first.
PAUSE_NS = 3_000_000
# Between a tool call that asks for a retry and that retry, the model has a turn.
MODEL_TURN_NS = 10_000_000
# Node's SDK rounds start times down to the millisecond, so a retry can seem to start early.
_ROUNDING_NS = 1_000_000
# Each span is compared with this many. Older failures are shelved, and found again by their input.
_MAX_CANDIDATES = 32
_MAX_SHELVED_ALIKE = 1000
_MESSAGE_IDS = ("messaging.message.id", "messaging.message_id")


class Verdict(NamedTuple):
    earlier: Attempt | None
    declared: bool
    evidence_name: str = ""


class RetryMatcher:
    """Sees, in start order, the spans of one placing that a failure or a counter made of interest."""

    def __init__(self, ledger: Ledger, *, observe: bool) -> None:
        self._ledger = ledger
        self._observe = observe
        self._busy_until: dict[str, int] = {}

    def judge(self, span: Span, evidence: Evidence, *, may_join: bool) -> Verdict:
        if evidence.retryable is False:
            return Verdict(None, False)
        key = _key(span, evidence)
        candidates = self._ledger.candidates.get(key, [])
        counted = evidence.count > 0 or evidence.is_repeat
        declared = bool(evidence.retryable or evidence.declares_retry or counted)
        if not may_join:
            return Verdict(None, declared)
        self._unshelve(key, evidence)
        for candidate in candidates:
            candidate.crowded |= not _ended_before(candidate, span)

        if evidence.user_key:
            earlier, name = (candidates[-1] if candidates else None), retry_keys.RETRY_KEY
        elif evidence.identity:
            earlier, name = _by_identity(candidates, span), evidence.library
        elif counted:
            earlier = _by_counter(candidates, span, evidence)
            name = evidence.counter_key or retry_keys.TRANSPARENT_RETRY
            if earlier and earlier.evidence.is_redirect:
                candidates.remove(earlier)
                return Verdict(None, bool(evidence.retryable))
        elif earlier := _by_request(candidates, span):
            name = retry_keys.RETRY_REQUESTED
        else:
            earlier = self._by_observation(candidates, span, evidence)
            name = retry_keys.RETRYABLE if evidence.retryable else "observation"
        if earlier is None:
            return Verdict(None, declared)
        candidates.remove(earlier)
        return Verdict(earlier.attempt, declared or name != "observation", name)

    def remember(self, span: Span, evidence: Evidence, attempt: Attempt, failed: bool) -> None:
        """Makes an ended span a candidate, if anything could continue it."""
        key = _key(span, evidence)
        crowded = span.start_ns + _ROUNDING_NS < self._busy_until.get(key, 0)
        self._busy_until[key] = max(span.end_ns, self._busy_until.get(key, 0))
        if evidence.retryable is False or (evidence.identity and not failed and not evidence.user_key):
            return
        candidates = self._ledger.candidates.setdefault(key, [])
        candidates.append(Candidate(attempt, span.start_ns, span.end_ns, failed, evidence, crowded))
        # One success is enough for a later counter to find; failures are worth more room.
        candidates[:-1] = [c for c in candidates[:-1] if c.failed or not _ended_before(c, span)]
        while len(candidates) > _MAX_CANDIDATES:
            if (oldest := candidates.pop(0)).failed:
                self._shelve(key, oldest)

    def _shelve(self, key: str, candidate: Candidate) -> None:
        candidates, evidence = self._ledger.candidates, candidate.evidence
        alike = candidates.setdefault(_shelf(key, evidence.inputs, evidence), [])
        alike.append(candidate)
        del alike[:-_MAX_SHELVED_ALIKE]
        # A success may carry more than a failure, so the latest failure says which inputs to look up.
        candidates[f"sample {key}"] = [candidate]

    def _unshelve(self, key: str, evidence: Evidence) -> None:
        candidates = self._ledger.candidates
        if sample := candidates.get(f"sample {key}"):
            shelf = _shelf(key, sample[0].evidence.inputs, evidence)
            if alike := candidates.get(shelf):
                candidates[key].insert(0, alike.pop())
                if not alike:
                    del candidates[shelf]

    def _by_observation(
        self, candidates: list[Candidate], span: Span, evidence: Evidence
    ) -> Candidate | None:
        alike = [
            candidate
            for candidate in candidates
            if candidate.failed
            and not candidate.evidence.never_observed
            and _ended_before(candidate, span)
            and _same_input(candidate, span, evidence)
        ]
        counts_as_first = bool(evidence.counter_key)
        if (self._observe or evidence.retryable) and not counts_as_first:
            paused = [
                c for c in alike if span.start_ns - c.end_ns >= PAUSE_NS or not _needs_pause(c, evidence)
            ]
            if paused:
                return _likeliest(paused)
        if alike and (evidence.hides_input or counts_as_first):
            # The loop has moved on, so a later item must not pass for a retry after a pause.
            candidates.remove(_likeliest(alike))
        return None


def _key(span: Span, evidence: Evidence) -> str:
    if evidence.user_key:
        return f"{span.parent_id} key {evidence.user_key}"
    if evidence.identity:
        return f"{'' if evidence.nests else span.parent_id} id {evidence.identity.hex()} {span.name}"
    return f"{span.parent_id} name {span.name}"


def _shelf(key: str, names: Iterable[str], evidence: Evidence) -> str:
    return f"shelf {digest({name: evidence.inputs.get(name) for name in names}).hex()} {key}"


def _ended_before(candidate: Candidate, span: Span) -> bool:
    if candidate.end_ns <= span.start_ns:
        return True
    is_rounded = span.start_ns % _ROUNDING_NS == 0 and span.start_ns > candidate.start_ns
    return is_rounded and candidate.end_ns - span.start_ns < _ROUNDING_NS


def _same_input(candidate: Candidate, span: Span, evidence: Evidence) -> bool:
    # A running span may not have its input yet, so it must show all that the earlier one did.
    absent_is_same = span.state == ENDED
    return all(
        evidence.inputs[name] == digest if name in evidence.inputs else absent_is_same
        for name, digest in candidate.evidence.inputs.items()
    )


def _needs_pause(candidate: Candidate, evidence: Evidence) -> bool:
    return (evidence.hides_input or candidate.crowded) and not evidence.retryable


def _likeliest(candidates: list[Candidate]) -> Candidate:
    """The latest; or, of workers that failed side by side, the first to begin."""
    latest = candidates[-1]
    return next(c for c in candidates if c is latest or c.end_ns > latest.start_ns)


def _by_identity(candidates: list[Candidate], span: Span) -> Candidate | None:
    return next((c for c in reversed(candidates) if c.failed and c.start_ns <= span.start_ns), None)


def _by_request(candidates: list[Candidate], span: Span) -> Candidate | None:
    asking = [
        c for c in candidates if c.evidence.requests_retry and span.start_ns - c.end_ns >= MODEL_TURN_NS
    ]
    return _likeliest(asking) if asking else None


def _is_another_message(earlier: Evidence, later: Evidence) -> bool:
    shared = (key for key in _MESSAGE_IDS if key in earlier.inputs and key in later.inputs)
    return any(earlier.inputs[key] != later.inputs[key] for key in shared)


def _by_counter(candidates: list[Candidate], span: Span, evidence: Evidence) -> Candidate | None:
    def fit(candidate: Candidate) -> tuple[bool, bool, bool] | None:
        earlier = candidate.evidence
        same_input = _same_input(candidate, span, evidence)
        expected = evidence.count if evidence.is_repeat else evidence.count - 1
        if earlier.count > expected or candidate.start_ns > span.start_ns:
            return None
        counts_on = bool(earlier.counter_key) and earlier.count == expected
        if not (same_input or candidate.failed or earlier.is_redirect or counts_on):
            return None
        if not same_input and _is_another_message(earlier, evidence):
            return None
        # Hedged gRPC attempts overlap; anything else that does is another call.
        if not (_ended_before(candidate, span) or (earlier.counter_key and same_input)):
            return None
        return earlier.count == expected, same_input and candidate.failed, earlier.is_redirect or same_input

    fits = [(found, candidate) for candidate in candidates if (found := fit(candidate))]
    best = max((found for found, _ in fits), default=None)
    return _likeliest([candidate for found, candidate in fits if found == best]) if fits else None
