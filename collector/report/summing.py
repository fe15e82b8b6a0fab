"""The report's JSON, from sums over any number of graphs."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from collector.report.findings import concluded, described
from otel_bridge.statistics.fold import subject_of
from otel_bridge.statistics.operations import OTHER
from otel_bridge.statistics.sums import OPERATION, TOTALS, UNPRICED, Counts, Example, Subject, Sums

KEYS = Counts.__struct_fields__[:-2]
SORTS = {"time": "wasted_us", "tokens": "wasted_tokens", "cost": "wasted_usd"}
# Sampling keeps every failure and retry, so the other figures are exact.
ESTIMATES = ("graphs", "steps", "attempts", "input_tokens", "output_tokens", "cost_usd", "unpriced_tokens")
MAX_OPERATIONS, MAX_SUBJECTS = 10_000, 30_000
OTHER_OPERATIONS = subject_of(OTHER)


def admitted(new: Iterable[Subject], known: Counter[bool]) -> list[Subject]:
    """Those that fit within the bounds. `known` counts subjects, by whether they are operations."""
    fitting = []
    for subject in new:
        is_operation, is_free = (
            subject.kind == OPERATION,
            subject.kind == TOTALS or subject == OTHER_OPERATIONS,
        )
        if is_free or known[is_operation] < (MAX_OPERATIONS if is_operation else MAX_SUBJECTS):
            fitting.append(subject)
            known[is_operation] += not is_free
    return fitting


def bounded(sums: Sums, is_known: Callable[[Subject], bool]) -> Sums:
    """With the other operations as one, and without the other subjects."""
    for subject in [subject for subject in sums if not is_known(subject)]:
        counts, example = sums.pop(subject), sums.examples.pop(subject, None)
        if subject.kind == OPERATION:
            sums[OTHER_OPERATIONS].add(counts)
            if example:
                sums.offer(OTHER_OPERATIONS, example)
    return sums


def rounded(key: str, value: float) -> float:
    return round(value, 8) + 0.0 if key.endswith("_usd") else round(value)


def as_json(sums: Sums, examples: Callable[[Subject], Sequence[Example]], sort: str) -> dict[str, Any]:
    def figures(counts: Counts) -> dict[str, Any]:
        return {key: rounded(key, getattr(counts, key)) for key in KEYS}

    totals = sums.totals()
    rows = [s.operations[0]._asdict() | figures(counts) for s, counts in sums.items() if s.kind == OPERATION]
    ranking = SORTS[sort], *SORTS.values(), "retried", "hidden_retries", "failed_attempts", "steps"
    rows.sort(key=lambda row: (*(-row[key] for key in ranking), row["service"] or "", row["name"]))
    unpriced = (
        s.detail for s, counts in sums.items() if s.kind == UNPRICED and counts.unpriced_tokens >= 0.5
    )
    return {
        "graphs": round(totals.graphs),
        **({"estimated": True, "estimates": ESTIMATES} if totals.sampled_graphs else {}),
        "totals": figures(totals),
        "unpriced_models": sorted(unpriced),
        "operations": [row for row in rows if row["attempts"]],
        "findings": [
            described(subject, sums, best) for subject in concluded(sums) if (best := examples(subject))
        ],
    }
