"""Reads attempts and a graph's weight back from records, which may be another producer's."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from msgspec import UnsetType

from otel_bridge.conventions.tokens import Usage
from otel_bridge.records.kinds import Slot
from otel_bridge.statistics.attempts import PlacedAttempt
from otel_bridge.statistics.operations import BARE_NAMES, operation_of

# The least probability that OpenTelemetry's sampling can express.
_LEAST_RATE = 2.0**-56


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


def attempt_of(step: Completion, slots: Mapping[str, Any], tags: Mapping[str, str]) -> PlacedAttempt:
    """`slots` has the values of `slots_needed`. With no span entry, the service is the graph's."""
    logs = slots.get("logs")
    entry = _object(logs[0]) if type(logs) is list and logs else {}
    if entry.get("type") != "span":
        entry = {"service": tags.get("service.name")}
    attributes = (
        _object(slots.get("input")) | _object(entry.get("attributes")) if step.name in BARE_NAMES else {}
    )
    return PlacedAttempt(
        operation_of(entry.get("service"), step.name, attributes),
        step.path,
        step.attempt,
        str(entry.get("span_id") or ""),
        str(entry.get("parent_span_id") or ""),
        step.started_us,
        step.status == "error",
        _usage(entry["usage"]) if "usage" in entry else None,
        duration_us=step.duration_us or 0,
        error_class=step.error_class or None,
    )


def weight_of(tags: Mapping[str, str], attempts: Iterable[PlacedAttempt]) -> float:
    """How many graphs this one stands for."""
    rate = _rate(tags.get("sampling.rate", "")) if tags.get("sampling.reason") == "chance" else None
    # A failure or retry in a graph kept by chance came late. Those of dropped traces are sent too.
    if rate is None or any(attempt.failed or attempt.number for attempt in attempts):
        return 1
    return max(1, (_rate(tags.get("sampling.upstream_rate", "")) or 1) / rate)


def _rate(text: str) -> float | None:
    try:
        rate = float(text)
    except ValueError:
        return None
    return rate if _LEAST_RATE <= rate <= 1 else None


def _usage(usage: Any) -> Usage:
    counts = map(_object(usage).get, Usage._fields)
    return Usage(*(count if type(count) is int and 0 <= count < 1 << 64 else 0 for count in counts))


def _object(value: Any) -> dict[str, Any]:
    return value if type(value) is dict else {}
