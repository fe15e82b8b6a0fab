"""The retry statistics as metrics, by service and operation."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, Metric

from otel_bridge.statistics.fold import Statistics
from otel_bridge.statistics.operations import Operation

_MEANINGS = {
    "steps": "Steps",
    "attempts": "Attempts",
    "failed_attempts": "Attempts that failed",
    "retried": "Steps with several attempts",
    "recovered": "Retried steps whose last attempt was ok",
    "gave_up": "Retried steps whose last attempt failed",
    "wasted_us": "Time from a retried step's first start to its last attempt's start",
    "input_tokens": "Tokens sent to models",
    "output_tokens": "Tokens that models answered with",
    "wasted_tokens": "Tokens in or under an attempt that was followed by another",
}


class OperationMetrics:
    def __init__(self, statistics: Statistics) -> None:
        self._statistics = statistics
        # A late attempt can change how a step ended. A counter must not fall, so it waits to be passed.
        self._highest: dict[tuple[Operation, str], float] = {}

    def collect(self) -> Iterator[Metric]:
        operations = self._statistics.operations.copy()  # The engine's thread adds to it.
        for key, meaning in _MEANINGS.items():
            name, divisor = ("wasted_seconds", 1e6) if key == "wasted_us" else (key, 1)
            family = CounterMetricFamily(
                f"otel_bridge_operation_{name}", meaning, labels=["service", "operation"]
            )
            for operation, counts in operations.items():
                value = max(getattr(counts, key), self._highest.get((operation, key), 0))
                self._highest[operation, key] = value
                family.add_metric([operation.service or "", operation.name], value / divisor)
            yield family
