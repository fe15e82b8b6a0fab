"""Counts steps, attempts, and the time and tokens that retries took, by operation."""

from collections.abc import Sequence

import msgspec

from otel_bridge.statistics.attempts import PlacedAttempt, PlacedStep, steps_of
from otel_bridge.statistics.operations import OTHER, Operation


class Counts(msgspec.Struct, gc=False):
    """The names are public. The values are whole numbers, unless sampled graphs were weighed."""

    steps: float = 0
    attempts: float = 0
    failed_attempts: float = 0
    retried: float = 0
    recovered: float = 0
    gave_up: float = 0
    wasted_us: float = 0
    input_tokens: float = 0
    output_tokens: float = 0
    wasted_tokens: float = 0


class Statistics:
    def __init__(self, max_operations: float) -> None:
        self.operations: dict[Operation, Counts] = {}
        # The part of the operations' `wasted_us` that lies inside an attempt that was itself retried.
        self.nested_wasted_us: float = 0
        self._max_operations = max_operations

    def add(self, attempts: Sequence[PlacedAttempt], weight: float = 1) -> None:
        """Takes attempts of one graph, which stands for `weight` graphs."""
        if any([attempt.number for attempt in attempts]):  # noqa: C419 (a list is quicker)
            for step in steps_of(attempts):
                self._add_step(step, weight)
            return
        # Most graphs have no retry, and need no tree.
        operations = self.operations
        for attempt in attempts:
            counts = operations.get(attempt.operation) or self._counts(attempt.operation)
            counts.steps += weight
            counts.attempts += weight
            if attempt.failed or attempt.usage:
                _add_outcome(counts, attempt, weight, is_wasted=False)

    def update(self, other: "Statistics") -> None:
        self.nested_wasted_us += other.nested_wasted_us
        for operation, theirs in other.operations.items():
            counts = self._counts(operation)
            for name in Counts.__struct_fields__:
                setattr(counts, name, getattr(counts, name) + getattr(theirs, name))

    def totals(self) -> Counts:
        rows = map(msgspec.structs.astuple, self.operations.values())
        totals = Counts(*map(sum, zip(*rows, strict=True)))
        totals.wasted_us -= self.nested_wasted_us
        return totals

    def _counts(self, operation: Operation) -> Counts:
        if operation not in self.operations and len(self.operations) >= self._max_operations:
            operation = OTHER
        return self.operations.setdefault(operation, Counts())

    def _add_step(self, step: PlacedStep, weight: float) -> None:
        counts, first, last = self._counts(step.operation), step.attempts[0], step.attempts[-1]
        counts.steps += weight * (not first.is_counted)
        for attempt in step.attempts:
            if not attempt.is_counted:
                counts.attempts += weight
                _add_outcome(counts, attempt, weight, is_wasted=step.is_wasted or attempt is not last)
        if last is first:
            return
        if first.is_counted and first.number:
            _add_ending(counts, first, -weight)  # It seemed to be the last.
        else:
            counts.retried += weight
        _add_ending(counts, last, weight)
        wasted_us = weight * step.wasted_us
        counts.wasted_us += wasted_us
        self.nested_wasted_us += wasted_us * step.is_wasted


def _add_outcome(counts: Counts, attempt: PlacedAttempt, weight: float, *, is_wasted: bool) -> None:
    counts.failed_attempts += weight * attempt.failed
    if usage := attempt.usage:
        counts.input_tokens += weight * usage.input_tokens
        counts.output_tokens += weight * usage.output_tokens
        counts.wasted_tokens += weight * usage.tokens * is_wasted


def _add_ending(counts: Counts, last: PlacedAttempt, weight: float) -> None:
    if last.failed:
        counts.gave_up += weight
    else:
        counts.recovered += weight
