"""The shape of a run of siblings: its pauses, its pace, and whether a sequence of calls is run again."""

from bisect import bisect_right
from itertools import pairwise
from operator import attrgetter

from otel_bridge.retries.candidates import Candidate
from otel_bridge.retries.failures import Failure
from otel_bridge.retries.relatives import Relatives
from otel_bridge.retries.requests import CallKind
from otel_bridge.spans import CONSUMER, ENDED, SERVER, Span

# Less than this is no pause: a loop moves on at once, and handling an exception takes a little time.
PAUSE_NS = 3_000_000
# Node's SDK rounds start times down to the millisecond, so a retry can seem to start early.
_ROUNDING_NS = 1_000_000
_PACE_TOLERANCE = 1.5
_span_id, _start_ns = attrgetter("span_id"), attrgetter("start_ns")


def ended_before(earlier: Candidate | Span, span: Span) -> bool:
    if earlier.end_ns <= span.start_ns:
        return True
    is_rounded = span.start_ns % _ROUNDING_NS == 0 and span.start_ns > earlier.start_ns
    return is_rounded and earlier.end_ns - span.start_ns < _ROUNDING_NS


def ran_beside_same_call(span: Span, relatives: Relatives) -> bool:
    start_ns, end_ns = span.start_ns, span.end_ns
    pairs = [(other, span) for other in relatives.before(span) if other.end_ns > start_ns]
    pairs += [(span, other) for other in relatives.after(span) if other.start_ns < end_ns]
    return any(not ended_before(*pair) and relatives.are_same_call(*pair) for pair in pairs)


class RunShape:
    """What lies around a failed call and a later one like it. Only spans that are placed now are seen."""

    def __init__(self, earlier: Candidate, span: Span, relatives: Relatives) -> None:
        self._earlier = earlier
        self._span = span
        self._relatives = relatives
        self._failed_span = relatives.get(earlier.span_id)
        self._siblings = [*relatives.before(span), span, *relatives.after(span)]
        self.between = self._between(earlier, span)
        self.pause_ns = self._idle_ns(earlier, span)

    def is_within_one_call(self) -> bool:
        """Whether the parent is itself one call of a client, such as an SDK's span above its requests."""
        parent = self._relatives.get(self._span.parent_id)
        if not parent or parent.kind in (SERVER, CONSUMER):
            return False
        calls = CallKind.REMOTE, CallKind.MODEL
        return all(self._relatives.evidence(each).kind in calls for each in (parent, self._span))

    def paces_ns(self, *, one_repeat_counts: bool) -> list[int]:
        """The pauses after successes of the same call.

        A retry that succeeds may be followed by one more such call, which shows no loop by itself.
        """
        relatives = self._relatives
        if relatives.unsuccessful.issuperset(map(_span_id, self._siblings)):
            return []
        alike = [other for other in self._siblings if relatives.are_same_call(self._span, other)]
        pairs = [
            (first, second)
            for first, second in pairwise(alike)
            if first.span_id not in relatives.unsuccessful
            and first.state == ENDED
            and ended_before(first, second)
        ]
        if len(pairs) == 1 and pairs[0][0] is self._span and not one_repeat_counts:
            return []
        return [self._idle_ns(*pair) for pair in pairs]

    def is_at_pace(self, paces_ns: list[int]) -> bool:
        pause = self.pause_ns
        return any(max(pace, pause) <= _PACE_TOLERANCE * min(pace, pause) + PAUSE_NS for pace in paces_ns)

    def follows_a_success(self) -> bool:
        """Whether it began as the same call succeeded, like the next item of another worker."""
        relatives, span = self._relatives, self._span
        return any(
            other.span_id not in relatives.unsuccessful
            and other.end_ns > self._earlier.end_ns
            and ended_before(other, span)
            and span.start_ns - other.end_ns < PAUSE_NS
            and relatives.are_same_call(span, other)
            for other in relatives.before(span)
        )

    def has_moved_on(self) -> bool:
        """Whether a call from before the failure was made in between with another request."""
        relatives = self._relatives
        before = relatives.before(self._failed_span) if self._failed_span else []
        for other in self.between:
            namesakes = [each for each in before if each.name == other.name != self._span.name]
            if namesakes and not any(relatives.are_same_call(other, each) for each in namesakes):
                return True
        return False

    def has_read_again(self) -> bool:
        """Whether the last call before the failure, with all of its request on record, was made again."""
        relatives = self._relatives
        before = relatives.before(self._failed_span)[-3:] if self._failed_span else []
        reads = [each for each in before if each.name != self._span.name or not self._is_like_failed(each)]
        visible = [each for each in reads if not relatives.evidence(each).hides_input][-1:]
        return any(relatives.are_same_call(read, other) for read in visible for other in self.between)

    def _is_like_failed(self, span: Span) -> bool:
        return not self._earlier.evidence.difference(self._relatives.evidence(span))

    def has_between(self, kind: CallKind) -> bool:
        """Also inside a span in between, such as one for all of a turn's tools."""
        calls = (call for other in self.between for call in (other, *self._relatives.calls_in(other)))
        return any(self._relatives.evidence(call).kind is kind for call in calls)

    def related_calls_differ(self) -> bool:
        """Whether both spans have related calls of one name, and none of those asked the same."""
        relatives = self._relatives
        earlier = self._related_calls(self._failed_span) if self._failed_span else []
        later = self._related_calls(self._span) if earlier else []
        pairs = [(one, other) for one in earlier for other in later if one.name == other.name]
        return bool(pairs) and not any(relatives.are_same_call(*pair) for pair in pairs)

    def later_position(self) -> Span | None:
        """If a sequence with several such calls is run again, the one at the failed call's position.

        None if that is the first such call after the failure.
        """
        relatives, failed = self._relatives, self._failed_span
        if not failed:
            return None
        before, after = [*relatives.before(failed), failed], relatives.after(failed)
        is_aborted = self._earlier.evidence.failure is Failure.ABORTED
        if len(after) < 2 or (not is_aborted and relatives.are_same_call(failed, after[0])):
            return None  # It was repeated at once, so no sequence began again.
        repeats = [index for index, other in enumerate(after) if relatives.are_same_call(failed, other)]
        if len(repeats) < 2:
            return None
        found, longest = None, 0
        for index in repeats:
            # How far back the calls up to this one match those up to the failure.
            pairs = zip(reversed(before), reversed(after[: index + 1]), strict=False)
            length = next(
                (n for n, pair in enumerate(pairs) if not relatives.are_same_call(*pair)),
                min(len(before), index + 1),
            )
            start = index + 1 - length
            if length <= longest or start > repeats[0]:
                break
            longest = length
            # A sequence begins with a call such as BEGIN. Some drivers record none, and no ROLLBACK.
            has_opening = not any(
                relatives.are_same_call(after[start], o) for o in after[start + 1 : index + 1]
            )
            if index > repeats[0] and (has_opening or (start == 0 and is_aborted)):
                found = after[index]
        return found

    def _related_calls(self, span: Span) -> list[Span]:
        """Those with a whole request inside it; and a model call around it that is not its parent."""
        evidence = self._relatives.evidence
        around = [
            other
            for other in self._relatives.before(span)
            if other.end_ns >= span.end_ns
            and other.name != span.name
            and evidence(other).kind is CallKind.MODEL
        ]
        calls = around + self._relatives.calls_in(span)
        return [c for c in calls if not evidence(c).hides_input and evidence(c).kind is not CallKind.CUSTOM]

    def _between(self, first: Candidate | Span, second: Span) -> list[Span]:
        low, high = (bisect_right(self._siblings, each.start_ns, key=_start_ns) for each in (first, second))
        return [
            other
            for other in self._siblings[low:high]
            if other is not second
            and other.state == ENDED
            and ended_before(first, other)
            and ended_before(other, second)
        ]

    def _idle_ns(self, first: Candidate | Span, second: Span) -> int:
        """The longest time between the two in which no sibling ran."""
        longest, busy_until = 0, first.end_ns
        # Other workers' calls say nothing of this one's pause.
        for other in (*([] if self._earlier.crowded else self._between(first, second)), second):
            longest, busy_until = max(longest, other.start_ns - busy_until), max(busy_until, other.end_ns)
        return longest
