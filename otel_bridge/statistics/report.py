"""The report over whole graphs, in the JSON form that the command and the local server share."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from otel_bridge.statistics.attempts import PlacedAttempt
from otel_bridge.statistics.findings import Findings, concluded, described
from otel_bridge.statistics.fold import Counts, Statistics
from otel_bridge.statistics.operations import Operation

MAX_OPERATIONS = 10_000
MAX_SUBJECTS = 30_000


class Report:
    def __init__(self) -> None:
        self.statistics = Statistics(MAX_OPERATIONS)
        self.findings = Findings(MAX_SUBJECTS)
        self._graphs: float = 0
        self._is_estimated = False

    def add(self, graph_id: str, attempts: Sequence[PlacedAttempt], weight: float) -> None:
        if attempts:
            self._graphs += weight
            self._is_estimated |= weight > 1
            self.statistics.add(attempts, weight)
            self.findings.add(graph_id, attempts, weight)

    def as_json(self) -> dict[str, Any]:
        tallies, examples = self.findings.tallies, self.findings.examples
        return {
            "graphs": round(self._graphs),
            **({"estimated": True} if self._is_estimated else {}),
            "totals": whole(self.statistics.totals()),
            "operations": ranked(self.statistics.operations),
            "findings": [described(each, tallies[each], examples[each]) for each in concluded(tallies)],
        }


def whole(counts: Counts) -> dict[str, int]:
    return {key: round(value) for key, value in msgspec.structs.asdict(counts).items()}


def ranked(operations: Mapping[Operation, Counts]) -> list[dict[str, Any]]:
    """By time wasted; then by retried steps, failures and steps."""
    rows = [operation._asdict() | whole(counts) for operation, counts in operations.items()]
    rows.sort(key=lambda row: (row["service"] or "", row["name"]))
    rows.sort(key=lambda row: [-row[key] for key in ("wasted_us", "retried", "failed_attempts", "steps")])
    return rows
