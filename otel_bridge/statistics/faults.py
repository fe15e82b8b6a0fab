"""One graph's evidence for findings. `steps` show the fault, and `attempts` are the calls that it cost.

`recovered` counts the steps that speak against it: they recovered, or they paused.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from otel_bridge.statistics.attempts import PlacedAttempt, PlacedStep
from otel_bridge.statistics.storms import storms_of
from otel_bridge.statistics.sums import EXCESS, FUTILE, NO_BACKOFF, STORM, Counts, Example, Subject, Sums

SHORTEST_BACKOFF_US = 10_000
_HIGHEST_LIMIT = 10


def add_faults(sums: Sums, graph_id: str, steps: Sequence[PlacedStep]) -> None:
    # By the `id` of an attempt: from its first call's start to its last call's end.
    busy: dict[int, tuple[int, int]] = {}
    for step in steps:
        if step.parent and step.parent.is_retried:
            start, end = busy.get(id(step.under), (step.attempts[0].started_us, 0))
            busy[id(step.under)] = (
                min(start, step.attempts[0].started_us),
                max(end, step.attempts[-1].ended_us),
            )
    for step in steps:
        if len(step.tries) > 1 and not step.is_pending:
            for subject, counts in (*_futility(step), *_backoff(step, busy), *_excess(step)):
                sums[subject].add(counts)
                if counts.steps:
                    sums.offer(subject, Example(0, counts.wasted_us, graph_id, step.path))
    for storm in storms_of(steps):
        subject, step = Subject(STORM, storm.layers), storm.outermost
        sums[subject].add(Counts(steps=1, attempts=storm.calls, wasted_us=step.wasted_us))
        sums.offer(subject, Example(storm.calls, step.wasted_us, graph_id, step.path, storm.layer_attempts))


def _cost(step: PlacedStep, retries: Sequence[tuple[PlacedAttempt, PlacedAttempt]]) -> Counts:
    """Of the second attempt of each pair, and the wait for it. A step that recovered speaks against it."""
    if step.has_answer:
        return Counts(recovered=1)
    counts = Counts(steps=1, attempts=len(retries))
    for attempt, following in retries:
        counts.wasted_us += max(0, following.started_us - attempt.started_us)
        counts.wasted_usd += following.usage.cost_usd if following.usage else 0
    return counts


def _futility(step: PlacedStep) -> Iterator[tuple[Subject, Counts]]:
    by_class: dict[str, list[tuple[PlacedAttempt, PlacedAttempt]]] = {}
    for pair in pairwise(step.tries):
        if pair[0].failed:
            by_class.setdefault(pair[0].error_class, []).append(pair)
    for error_class, retries in by_class.items():
        yield Subject(FUTILE, (step.operation,), error_class), _cost(step, retries)


def _excess(step: PlacedStep) -> Iterator[tuple[Subject, Counts]]:
    for limit in range(2, min(len(step.tries), _HIGHEST_LIMIT + 1)):
        yield (
            Subject(EXCESS, (step.operation,), str(limit)),
            _cost(step, [*pairwise(step.tries[limit - 1 :])]),
        )


def _backoff(step: PlacedStep, busy: dict[int, tuple[int, int]]) -> Iterator[tuple[Subject, Counts]]:
    if not step.tries[1].failed:
        return  # One quick retry that works needs no pause.
    # Nor does a failover need one. A proxy waits inside its attempts' spans, so the calls in them count.
    pauses = [
        busy.get(id(following), (following.started_us, 0))[0]
        - busy.get(id(attempt), (0, attempt.ended_us))[1]
        for attempt, following in pairwise(step.tries)
        if attempt.failed
        and attempt.operation == following.operation
        and attempt.ended_us <= following.started_us
    ]
    if pauses:
        failed = sum(attempt.failed for attempt in step.tries[1:])
        hasty = Counts(steps=1, attempts=len(pauses), failed_attempts=failed, wasted_us=step.wasted_us)
        yield (
            Subject(NO_BACKOFF, (step.operation,)),
            Counts(recovered=1) if max(pauses) >= SHORTEST_BACKOFF_US else hasty,
        )
