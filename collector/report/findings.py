"""Decides from the summed evidence what is a finding, and says what to change and what that would save."""

from collections.abc import Sequence
from typing import Any

import msgspec

from collector.wording import counted, dollars, duration
from otel_bridge.statistics.faults import SHORTEST_BACKOFF_US
from otel_bridge.statistics.fold import subject_of
from otel_bridge.statistics.sums import (
    EXCESS,
    FINDINGS,
    FUTILE,
    NO_BACKOFF,
    STORM,
    Counts,
    Example,
    Subject,
    Sums,
)

EXAMPLES = 3
_LEAST_STEPS_FOR_ADVICE, _LEAST_STEPS_FOR_A_LIMIT = 5, 10
_ALMOST_NEVER = 0.05


def _holds(subject: Subject, sums: Sums) -> bool:
    counts = sums.get(subject) or Counts()
    if subject.kind == EXCESS:
        # Earlier attempts must help, or the retries are futile. Only the lowest such limit is a finding.
        helps = sums.get(subject_of(subject.operations[0]), Counts()).recovered > counts.recovered
        is_rare = (
            counts.steps >= _LEAST_STEPS_FOR_A_LIMIT and counts.recovered <= _ALMOST_NEVER * counts.steps
        )
        lower = (subject._replace(detail=str(limit)) for limit in range(2, int(subject.detail)))
        return helps and is_rare and not any(_holds(each, sums) for each in lower)
    if subject.kind == NO_BACKOFF:
        return counts.attempts >= 2 and counts.recovered <= counts.steps
    return counts.attempts >= 3 and not counts.recovered if subject.kind == FUTILE else counts.steps >= 1


def concluded(sums: Sums) -> list[Subject]:
    """The subjects that are findings: by kind, and then by time wasted."""
    found = [subject for subject in sums if subject.kind in FINDINGS and _holds(subject, sums)]
    return sorted(
        found, key=lambda s: (FINDINGS.index(s.kind), -round(sums[s].wasted_us), msgspec.json.encode(s))
    )


def described(subject: Subject, sums: Sums, examples: Sequence[Example]) -> dict[str, Any]:
    """A finding as JSON. A storm's operation is its innermost."""
    operation, counts = subject.operations[-1], sums[subject]
    steps, calls = round(counts.steps), round(counts.attempts)
    retries = f"({counted(calls, 'retry', 'retries')} of {counted(steps, 'step')})"
    money = f" and {dollars(counts.wasted_usd)}" if counts.wasted_usd > 0 else ""
    saving = f"That would have saved {counted(calls, 'call')}, {duration(round(counts.wasted_us))}{money}"
    own: dict[str, Any]
    if subject.kind == STORM:
        text, advice, calls, own = _storm(subject, sums, examples[0])
    elif subject.kind == FUTILE:
        own = {"error_class": subject.detail}
        text = f'Futile retries: {operation} never recovered from "{subject.detail}" {retries}.'
        advice = f"Do not retry after this error. {saving}."
    elif subject.kind == EXCESS:
        own, won = {"max_attempts": int(subject.detail)}, round(counts.recovered)
        text = f"Too many attempts: {operation} recovered {won:,} of {steps + won:,} steps"
        text += f" that took over {subject.detail} attempts."
        advice = f"Stop after {subject.detail} attempts. {saving}" + (
            f", and lost those {won:,}." if won else "."
        )
    else:
        own, calls = {}, round(counts.failed_attempts)
        within = f"within {SHORTEST_BACKOFF_US // 1000} ms of failing"
        text = f"No backoff: {operation} tries again {within} {retries}."
        advice = f"Pause, and longer each time. That could have saved {counted(calls, 'failed call')}."
    is_enough = steps >= _LEAST_STEPS_FOR_ADVICE
    return {
        **{"kind": subject.kind, "text": text, "steps": steps, "wasted_us": round(counts.wasted_us)},
        **{"advice": advice if is_enough else None, "calls_saved": calls if is_enough else None},
        **operation._asdict(),
        **own,
        "examples": [example.graph_id for example in examples],
    }


def _storm(subject: Subject, sums: Sums, worst: Example) -> tuple[str, str, int, dict[str, Any]]:
    counts, steps = sums[subject], round(sums[subject].steps)
    layers = [
        (layer, attempts, round(sums.get(subject_of(layer), Counts()).recovered))
        for layer, attempts in zip(subject.operations, worst.layer_attempts, strict=True)
    ]
    named = " > ".join(f"{layer} x{attempts}" for layer, attempts, _ in layers)
    seen = {1: "once", 2: "twice"}.get(steps, f"{steps:,} times")
    text = f"Storm: nested retries made up to {worst.calls:,} calls, seen {seen}. The layers are {named}."
    kept, attempts, _ = max(layers[::-1], key=lambda each: each[2])
    saved = max(0, round(counts.attempts) - steps * attempts)
    helped = ", ".join(f"{recovered:,} in {layer}" for layer, _, recovered in layers)
    advice = f"Retry only in {kept}. That would have saved {saved:,} of {round(counts.attempts):,} calls. "
    listed = [layer._asdict() | {"attempts": n, "recovered": recovered} for layer, n, recovered in layers]
    return (
        text,
        f"{advice}Steps that retries recovered: {helped}.",
        saved,
        {"calls": worst.calls, "layers": listed},
    )
