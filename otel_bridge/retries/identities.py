"""Ids that libraries keep the same across the attempts of one piece of work."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from otel_bridge.conventions.protocols import keys_like
from otel_bridge.records.canonical import parse_structure
from otel_bridge.spans import CONSUMER, Attributes, Span


class Library(NamedTuple):
    name: str
    # Only a span with such a key can have an id.
    marks: re.Pattern[str]
    identify: Callable[[Span], Any]
    # Whether a retry has another parent than the attempt before it.
    nests: bool = False
    # Whether the same id after a success is a redelivery.
    redelivers: bool = False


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


_MESSAGE_ID = keys_like(
    "messaging.kafka.offset messaging.kafka.message.offset",
    *(f"{word}.id {word}_id *.{word}.id *.{word}_id" for word in ("message", "job", "task")),
)
# With its id, these tell one message from another, and one consumer from another.
_MESSAGE_SCOPE = keys_like(
    "messaging.destination messaging.destination.name messaging.source.name *.queue.name",
    "messaging.*partition messaging.*partition.id messaging.*group messaging.*group.name",
    "messaging.*subscription.name messaging.operation messaging.operation.name messaging.operation.type",
)


def message_ids(span: Span) -> Attributes:
    ids = {key: value for key, value in span.attributes.items() if _MESSAGE_ID.fullmatch(key)}
    # A message that is published again keeps its id, and gets another offset.
    return {key: value for key, value in ids.items() if "offset" not in key and value not in ("", None)} or {
        key: value for key, value in ids.items() if "offset" in key
    }


def scope_of(span: Span) -> Attributes:
    return {key: value for key, value in span.attributes.items() if _MESSAGE_SCOPE.fullmatch(key)}


def _message(span: Span) -> Any:
    if span.kind != CONSUMER or not (ids := message_ids(span)):
        return None
    return [ids, scope_of(span), span.origin.service]


# The first that finds an id applies.
LIBRARIES = (
    Library("celery", keys_like("celery.action"), _celery, nests=True, redelivers=True),
    Library("temporal", keys_like("temporalActivityID"), _temporal, redelivers=True),
    Library("langgraph", keys_like("metadata langfuse.observation.metadata *langgraph_*"), _langgraph),
    Library("message", _MESSAGE_ID, _message, nests=True, redelivers=True),
)
