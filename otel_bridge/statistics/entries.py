"""Reads an attempt from its span entry, whether placing has just made that or a record holds it."""

from collections.abc import Mapping
from typing import Any

from otel_bridge.conventions.tokens import Usage
from otel_bridge.spans import Attributes
from otel_bridge.statistics.attempts import CLIENT_CALL, SERVING, TOOL, PlacedAttempt
from otel_bridge.statistics.operations import BARE_NAMES


def role_of(name: str, kind: str, attributes: Attributes) -> str:
    is_tool = "gen_ai.tool.name" in attributes or "ai.toolCall.name" in attributes
    if is_tool or name.startswith("execute_tool") or attributes.get("openinference.span.kind") == "TOOL":
        return TOOL
    return SERVING if kind == "server" else CLIENT_CALL if name in BARE_NAMES else ""


def add_notes(attempt: PlacedAttempt, entry: Mapping[str, Any]) -> None:
    """The entry may be another producer's, and hold anything."""
    if type(usage := entry.get("usage")) is dict:
        *counts, cost = (_number(usage.get(name)) for name in Usage._fields)
        attempt.usage = Usage._make([*map(int, counts), cost])
    attempt.hidden_retries = int(_number(entry.get("hidden_retries")))
    attempt.will_retry = entry.get("will_retry") is True
    attempt.is_reask = entry.get("retry_evidence") == "reask"


def _number(value: Any) -> Any:
    return value if type(value) in (int, float) and 0 <= value < 1 << 64 else 0
