"""What the statistics need to know of a completed attempt, and how attempts form steps."""

from collections.abc import Iterable
from operator import attrgetter

import msgspec

from otel_bridge.conventions.tokens import Usage
from otel_bridge.records.paths import ORDINAL_DIGITS
from otel_bridge.statistics.operations import Operation


class PlacedAttempt(msgspec.Struct, gc=False):
    operation: Operation
    path: str
    number: int
    span_id: str
    parent_id: str
    started_us: int
    failed: bool
    usage: Usage | None = None
    # It was counted in an earlier fold, and is here because a later attempt continues it.
    is_counted: bool = False
    # Only the findings read these, so placing leaves them out.
    duration_us: int = 0
    error_class: str | None = None


class PlacedStep(msgspec.Struct):
    # In order of number.
    attempts: list[PlacedAttempt]
    # The nearest step above, and the attempt of it under which this one ran.
    parent: "PlacedStep | None" = None
    under: PlacedAttempt | None = None
    # It ran somewhere under an attempt that was followed by another.
    is_wasted: bool = False

    @property
    def operation(self) -> Operation:
        """A retry that failed over to another host or model counts for the one that was tried first."""
        return self.attempts[0].operation

    @property
    def path(self) -> str:
        return self.attempts[0].path

    @property
    def is_retried(self) -> bool:
        return len(self.attempts) > 1

    @property
    def wasted_us(self) -> int:
        return max(0, self.attempts[-1].started_us - self.attempts[0].started_us)


def steps_of(attempts: Iterable[PlacedAttempt]) -> list[PlacedStep]:
    """The steps of one graph, each after its parent."""
    steps: dict[str, PlacedStep] = {}
    by_span: dict[tuple[str, str], PlacedAttempt] = {}
    for attempt in sorted(attempts, key=attrgetter("path", "number")):
        if attempt.span_id:
            by_span[attempt.path, attempt.span_id] = attempt
        if attempt.path in steps:
            steps[attempt.path].attempts.append(attempt)
            continue
        step = steps[attempt.path] = PlacedStep([attempt])
        above = attempt.path[:-ORDINAL_DIGITS]
        while above and above not in steps:
            above = above[:-ORDINAL_DIGITS]
        if above:
            parent = step.parent = steps[above]
            # The children of all attempts share their step's path, so the span's parent says whose it is.
            step.under = by_span.get((above, attempt.parent_id)) or _running_at(parent, attempt.started_us)
            step.is_wasted = parent.is_wasted or step.under is not parent.attempts[-1]
    return list(steps.values())


def _running_at(step: PlacedStep, time_us: int) -> PlacedAttempt:
    """For a span whose own parent was filtered out or never came, and for records with no span ids."""
    return next((each for each in reversed(step.attempts) if each.started_us <= time_us), step.attempts[0])
