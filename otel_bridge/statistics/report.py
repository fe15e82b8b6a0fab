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
        self.graphs: float = 0
        self.is_estimated = False

    def add(self, graph_id: str, attempts: Sequence[PlacedAttempt], weight: float) -> None:
        """Takes the completed attempts of one graph, which stands for `weight` graphs."""
        if attempts:
            self.graphs += weight
            self.is_estimated |= weight > 1
            self.statistics.add(attempts, weight)
            self.findings.add(graph_id, attempts)

    def as_json(self) -> dict[str, Any]:
        tallies, examples = self.findings.tallies, self.findings.examples
        return {
            "graphs": round(self.graphs),
            **({"estimated": True} if self.is_estimated else {}),
            "totals": _whole(self.statistics.totals()),
            "operations": _ranked(self.statistics.operations),
            "findings": [described(each, tallies[each], examples[each]) for each in concluded(tallies)],
        }


def _whole(counts: Counts) -> dict[str, int]:
    return {key: round(value) for key, value in msgspec.structs.asdict(counts).items()}


def _ranked(operations: Mapping[Operation, Counts]) -> list[dict[str, Any]]:
    """By time wasted; then by tokens wasted, retried steps, failures and steps."""
    rows = [operation._asdict() | _whole(counts) for operation, counts in operations.items()]
    ranking = "wasted_us", "wasted_tokens", "retried", "failed_attempts", "steps"
    return sorted(rows, key=lambda row: (*(-row[key] for key in ranking), row["service"] or "", row["name"]))
