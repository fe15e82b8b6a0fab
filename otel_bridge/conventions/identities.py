"""Ids that libraries keep the same across the attempts of one piece of work."""

from collections.abc import Callable
from typing import Any, NamedTuple

from otel_bridge.records.canonical import parse_structure
from otel_bridge.spans import Span


class Library(NamedTuple):
    name: str
    identify: Callable[[Span], Any]
    # Whether a retry has another parent than the attempt before it.
    nests: bool = False


def _celery(span: Span) -> Any:
    if span.attributes.get("celery.action") != "run":
        return None
    return span.attributes.get("messaging.message.id") or span.attributes.get("messaging.message_id")


def _temporal(span: Span) -> Any:
    activity = span.attributes.get("temporalActivityID")
    return None if activity is None else [span.attributes.get("temporalRunID"), activity]


def _langgraph(span: Span) -> Any:
    attributes = span.attributes
    metadata = parse_structure(attributes.get("metadata") or attributes.get("langfuse.observation.metadata"))
    if not isinstance(metadata, dict):
        metadata = {key.rpartition(".")[2]: value for key, value in attributes.items() if "langgraph_" in key}
    # Everything that a node calls inherits its namespace; only the node's own span is the attempt.
    node = metadata.get("langgraph_node")
    is_node = isinstance(node, str) and span.name in (node, f"{node}.task", f"execute_task {node}")
    return metadata.get("langgraph_checkpoint_ns") if is_node else None


LIBRARIES = (
    Library("celery", _celery, nests=True),
    Library("temporal", _temporal),
    Library("langgraph", _langgraph),
)
# A span with one of these may continue a span that is not its sibling.
NESTING_KEYS = frozenset({"celery.action"})
