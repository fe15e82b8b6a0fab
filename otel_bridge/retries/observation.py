"""Decides whether the same request, made again after a failure, is a retry. When in doubt, it is not.

The rules are tried in order, and the first that applies decides.
"""

from typing import NamedTuple

from otel_bridge.retries.candidates import Candidate
from otel_bridge.retries.digests import first_difference
from otel_bridge.retries.evidence import Evidence
from otel_bridge.retries.failures import COULD_PASS, Failure
from otel_bridge.retries.requests import CallKind
from otel_bridge.retries.retry_keys import HTTP_RESEND_COUNTERS
from otel_bridge.retries.run_shape import PAUSE_NS, RunShape
from otel_bridge.spans import Span

# A retry's pauses hold or grow. With jitter they may shrink, but seldom by this factor.
_COLLAPSE = 10
_BACKOFF = 1.3
_FAILURES = {
    Failure.TRANSIENT: "a transient failure",
    Failure.ABORTED: "an aborted transaction",
    Failure.CREDENTIALS: "a failure of credentials",
    Failure.PERMANENT: "a permanent failure",
    Failure.UNKNOWN: "a failure of an unknown kind",
}


class Observed(NamedTuple):
    is_retry: bool
    why: str
    # The failed call may yet be retried by a later span.
    keeps_candidate: bool = False


def observe(earlier: Candidate, span: Span, evidence: Evidence, run: RunShape) -> Observed:
    return (
        _by_numbers(earlier.evidence, evidence)
        or _by_parent(run)
        or _by_backoff(earlier, run)
        or _by_failure(earlier.evidence, evidence, run)
        or _by_sequence(earlier, span, run)
        or _by_other_work(earlier.evidence, evidence, run)
        or _by_pause(earlier, evidence, run)
    )


def _is_hidden(earlier: Evidence, later: Evidence) -> bool:
    return earlier.hides_input or later.hides_input


def _by_numbers(earlier: Evidence, later: Evidence) -> Observed | None:
    if later.counter_key and not later.count and later.counter_key not in HTTP_RESEND_COUNTERS:
        return Observed(False, f"{later.counter_key} says that this is a first attempt")
    if earlier.try_number is None or later.try_number is None:
        return None
    if later.try_number > earlier.try_number:
        return Observed(True, "the same request with a higher attempt number")
    return Observed(False, "its attempt number did not rise")


def _by_parent(run: RunShape) -> Observed | None:
    return (
        Observed(True, "the same request again within one client call") if run.is_within_one_call() else None
    )


def _by_backoff(earlier: Candidate, run: RunShape) -> Observed | None:
    """A client that is backing off may also retry what looks permanent, such as a 409."""
    is_growing = PAUSE_NS <= earlier.pause_ns < run.pause_ns / _BACKOFF
    if is_growing and earlier.evidence.failure is Failure.PERMANENT and not run.between:
        return Observed(True, "the same request again, after a longer pause than before the last attempt")
    return None


def _by_failure(earlier: Evidence, later: Evidence, run: RunShape) -> Observed | None:
    failure = earlier.failure
    if failure is Failure.ANSWER and not (earlier.prompt and later.prompt):
        return Observed(False, "'not found' is an answer, so this is a check or polling")
    # Whatever a model fails with, the same prompt to another model is a failover.
    may_fail_over = failure in COULD_PASS or (earlier.prompt and later.prompt)
    if not may_fail_over and (part := first_difference(earlier.target, later.target)):
        return Observed(False, f"{part} differs, and {_FAILURES[failure]} is no reason for a failover", True)
    if failure is Failure.PERMANENT and _is_hidden(earlier, later):
        return Observed(
            False, "the failure was permanent and the input is not recorded, so this is the next item"
        )
    if failure is Failure.PERMANENT and run.between:
        return Observed(False, "the failure was permanent, and other calls ran in between")
    return None


def _by_sequence(earlier: Candidate, span: Span, run: RunShape) -> Observed | None:
    if earlier.crowded or earlier.evidence.failure is Failure.PERMANENT:
        return None
    if (repeat := run.later_position()) and (earlier.evidence.failure in COULD_PASS or repeat is not span):
        if repeat is span:
            return Observed(True, "the sequence was run again, and this call is at the failed one's position")
        return Observed(False, "the sequence was run again, and the failed call's position comes later", True)
    return None


def _by_other_work(earlier: Evidence, later: Evidence, run: RunShape) -> Observed | None:
    """Where the input is not recorded, the calls around and inside may show that it differs."""
    if not _is_hidden(earlier, later):
        return None
    if later.kind is CallKind.TOOL and run.has_between(CallKind.MODEL):
        return Observed(False, "the arguments are not recorded, and a model chose them anew")
    if run.has_moved_on():
        return Observed(False, "the input is not recorded, and the calls in between moved on to other work")
    if not first_difference(earlier.target, later.target) and run.related_calls_differ():
        return Observed(
            False, "the input is not recorded, and the calls inside or around the two differ", True
        )
    return None


def _by_pause(earlier: Candidate, later: Evidence, run: RunShape) -> Observed:
    failure, is_hidden = earlier.evidence.failure, _is_hidden(earlier.evidence, later)
    other = first_difference(earlier.evidence.target, later.target)
    has_paused = run.pause_ns >= PAUSE_NS
    if earlier.crowded:
        if not has_paused:
            return Observed(False, "such calls ran side by side, and there was no pause")
        if run.follows_a_success():
            return Observed(False, "such calls ran side by side, and this one follows a success", True)
    elif failure is not Failure.ABORTED:
        paces = run.paces_ns(one_repeat_counts=is_hidden or other is not None)
        if run.is_at_pace(paces) or (paces and is_hidden and not has_paused):
            return Observed(False, "successes of the same call keep the same pace, as in a loop or polling")
    if is_hidden and not has_paused:
        if earlier.pause_ns > _COLLAPSE * max(run.pause_ns, PAUSE_NS // 3):
            return Observed(
                False, "the earlier attempts paused and this call did not, so it is the next item"
            )
        if failure not in COULD_PASS:
            return Observed(
                False, "the input is not recorded, the failure may not pass, and there was no pause"
            )
    request = "visible request" if is_hidden else "request"
    why = f"the same {request} {run.pause_ns / 1e6:.1f} ms after {_FAILURES[failure]}"
    return Observed(True, f"{why}, failing over to another {other}" if other else why)
