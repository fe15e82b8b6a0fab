"""Counts one graph from its records, which may be another producer's."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from msgspec import UnsetType

from collector.report.prices import PriceSettings
from otel_bridge.conventions.sampling import PARTIAL, RATE, REASON, UPSTREAM_RATE, KeptFor
from otel_bridge.records.canonical import well_formed
from otel_bridge.records.kinds import Slot
from otel_bridge.statistics.attempts import PlacedAttempt, name_client_calls
from otel_bridge.statistics.entries import add_notes, role_of
from otel_bridge.statistics.fold import fold
from otel_bridge.statistics.operations import BARE_NAMES, operation_of
from otel_bridge.statistics.sums import WHOLE, Sums

# The least probability that OpenTelemetry's sampling can express.
_LEAST_RATE = 2.0**-56
_MAX_CHARACTERS = 200


class Completion(Protocol):
    """A `step` record."""

    path: str
    attempt: int
    name: str
    started_us: int

    @property
    def status(self) -> str: ...
    @property
    def duration_us(self) -> int | None: ...
    @property
    def error_class(self) -> str | UnsetType | None: ...


def slots_needed(step: Completion) -> tuple[Slot, ...]:
    return ("logs", "input") if step.name in BARE_NAMES else ("logs",)


class CountedGraph(NamedTuple):
    id: str
    tags: Mapping[str, str]
    zero_ms: int
    attempts: list[PlacedAttempt]

    def add(self, step: Completion, slots: Mapping[Any, Any], prices: PriceSettings) -> None:
        """`slots` has the values of `slots_needed`. With no span entry, the service is the graph's."""
        logs = slots.get("logs")
        entry = _object(logs[0]) if type(logs) is list and logs else {}
        if entry.get("type") != "span":
            entry = {"service": self.tags.get("service.name")}
        attributes, kind = (
            _object(slots.get("input")) | _object(entry.get("attributes")),
            str(entry.get("kind")),
        )
        began = self.zero_ms * 1000 + step.started_us
        attempt = PlacedAttempt(
            operation_of(entry.get("service"), step.name, kind, attributes),
            step.path,
            step.attempt,
            _text(entry.get("span_id")),
            _text(entry.get("parent_span_id")),
            began,
            began + (step.duration_us or 0),
            step.status == "error",
            role_of(step.name, kind, attributes),
            error_class=_text(step.error_class),
            work_id=_text(entry.get("work_id")),
        )
        add_notes(attempt, entry)
        if (usage := attempt.usage) and usage.tokens and not usage.cost_usd:
            cost = prices.cost_of(usage, model := _text(entry.get("model")), attributes, began)
            attempt.usage, attempt.unpriced_model = (
                usage._replace(cost_usd=cost or 0),
                model if cost is None else None,
            )
        self.attempts.append(attempt)

    @property
    def weight(self) -> float:
        """How many graphs this one stands for. What came late of a dropped trace stands for none."""
        if PARTIAL in self.tags:
            return 0
        rate = _rate(self.tags.get(RATE, "")) if self.tags.get(REASON) == KeptFor.CHANCE else None
        return max(1, (_rate(self.tags.get(UPSTREAM_RATE, "")) or 1) / rate) if rate else 1

    def sums(self) -> Sums:
        sums = Sums()
        name_client_calls(self.attempts)
        if self.attempts:
            sums[WHOLE].graphs, sums[WHOLE].sampled_graphs = self.weight, REASON in self.tags
            fold(sums, self.id, self.attempts, self.weight)
        return sums


def _rate(text: str) -> float | None:
    with suppress(ValueError):
        return float(text) if _LEAST_RATE <= float(text) <= 1 else None
    return None


def _text(value: Any) -> str:
    return well_formed(str(value or "")[:_MAX_CHARACTERS])


def _object(value: Any) -> dict[str, Any]:
    return value if type(value) is dict else {}
