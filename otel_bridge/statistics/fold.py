"""Counts steps, attempts, and the time, tokens and money that retries took."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from otel_bridge.records.paths import ORDINAL_DIGITS, lineage
from otel_bridge.statistics.attempts import TOOL, PlacedAttempt, PlacedStep, steps_of
from otel_bridge.statistics.faults import add_faults
from otel_bridge.statistics.operations import Operation
from otel_bridge.statistics.sums import OPERATION, UNPRICED, WHOLE, Counts, Example, Subject, Sums


@lru_cache(maxsize=4096)
def subject_of(operation: Operation) -> Subject:
    return Subject(OPERATION, (operation,))


def fold(
    sums: Sums, graph_id: str, attempts: Sequence[PlacedAttempt], weight: float = 1, is_wasted: bool = False
) -> None:
    """Adds attempts of one graph. An ordinary step stands for `weight` steps: sampling keeps all others."""
    if not is_wasted and not any([attempt.number for attempt in attempts]):  # noqa: C419 (a list is quicker)
        for attempt in attempts:  # Most graphs have no retry, and need no tree.
            counts = sums[subject_of(attempt.operation)]
            share = 1 if attempt.failed or attempt.hidden_retries else weight
            counts.steps += share
            counts.attempts += share
            if attempt.failed or attempt.usage or attempt.hidden_retries:
                counts.failed_attempts += attempt.failed
                _add_spending(sums, counts, attempt, share, is_wasted=False)
        return
    steps = steps_of(attempts, is_wasted)
    in_vain = _calls_whose_tools_failed(steps)
    for step in steps:
        counts, final = sums[subject := subject_of(step.operation)], step.tries[-1]
        is_exact = (
            step.is_retried or step.is_wasted or final.failed or final.hidden_retries or id(final) in in_vain
        )
        share, wasted_before = 1 if is_exact else weight, counts.wasted_tokens
        counts.steps += share
        counts.attempts += share * len(step.attempts)
        counts.failed_attempts += sum(attempt.failed for attempt in step.tries)
        for attempt in step.attempts:
            is_spent = step.is_wasted or attempt is not final or id(attempt) in in_vain
            _add_spending(sums, counts, attempt, share, is_wasted=is_spent)
        if step.is_retried:
            counts.retried += 1
            counts.recovered += step.has_answer
            counts.gave_up += not (step.has_answer or step.is_pending)
            counts.pending += step.is_pending
            counts.wasted_us += step.wasted_us
            sums[WHOLE].wasted_us -= step.wasted_us * step.is_wasted
        if step.is_retried or counts.wasted_tokens > wasted_before:
            sums.offer(subject, Example(int(step.is_retried), step.wasted_us, graph_id, step.path))
    add_faults(sums, graph_id, steps)


def _add_spending(
    sums: Sums, counts: Counts, attempt: PlacedAttempt, share: float, *, is_wasted: bool
) -> None:
    counts.hidden_retries += attempt.hidden_retries
    if usage := attempt.usage:
        counts.input_tokens += share * usage.input_tokens
        counts.output_tokens += share * usage.output_tokens
        counts.cost_usd += share * usage.cost_usd
        counts.wasted_tokens += usage.tokens * is_wasted
        counts.wasted_usd += usage.cost_usd * is_wasted
        if attempt.unpriced_model is not None:
            counts.unpriced_tokens += share * usage.tokens
            sums[Subject(UNPRICED, (), attempt.unpriced_model)].unpriced_tokens += share * usage.tokens


def _calls_whose_tools_failed(steps: Sequence[PlacedStep]) -> set[int]:
    """The `id`s of model calls whose tool calls all failed, one of them in a retried step.

    A tool call is taken for that of the latest model call beside it, or else beside its nearest ancestor.
    """
    timed = [(each, step) for step in steps for each in step.attempts if each.usage or each.role == TOOL]
    latest: dict[str, PlacedAttempt] = {}
    tools = defaultdict(list)
    for attempt, step in sorted(timed, key=lambda each: each[0].started_us):
        above = attempt.path[:-ORDINAL_DIGITS]
        if attempt.role != TOOL:
            latest[above] = attempt
        elif call := next(filter(None, map(latest.get, lineage(above))), None):
            tools[id(call)].append((attempt.failed, step.is_retried))
    return {call for call, own in tools.items() if (True, True) in own and all(failed for failed, _ in own)}
