"""A graph's tags: the resource of its first span, and the first session and user that any span names."""

from typing import Any

from otel_bridge.assembly.rules import Rules
from otel_bridge.conventions.codes import as_text
from otel_bridge.records.canonical import well_formed
from otel_bridge.spans import Span

TRACE_ID_TAG, RECOVERED_TAG = "otel.trace_id", "otel_bridge.recovered"
# Of two keys for one tag, the first wins.
_TAGS_BY_KEY = {
    **dict.fromkeys(("session.id", "langfuse.session.id", "gen_ai.conversation.id"), "session.id"),
    **dict.fromkeys(("user.id", "enduser.id", "langfuse.user.id"), "user.id"),
}
_TAG_KEYS = frozenset(_TAGS_BY_KEY)
_RESOURCE_TAGS_BY_KEY = {
    "service.name": "service.name",
    "service.version": "service.version",
    "deployment.environment.name": "deployment.environment",
    "deployment.environment": "deployment.environment",
}


def graph_tags(first: Span, family: list[Span], rules: Rules) -> dict[str, str]:
    redactor = rules.redactor
    tags, resource = {TRACE_ID_TAG: first.trace_id}, redactor.origin(first.origin).resource
    for key, tag in _RESOURCE_TAGS_BY_KEY.items():
        _set_tag(tags, tag, resource.get(key))
    tagged = [span for span in (first, *family) if not _TAG_KEYS.isdisjoint(span.attributes)]
    for span in tagged:
        for key, tag in _TAGS_BY_KEY.items():
            if key in span.attributes and tag not in tags:
                _set_tag(tags, tag, redactor.attribute(key, span.attributes[key]))
    return tags


def _set_tag(tags: dict[str, str], tag: str, value: Any) -> None:
    if value is not None and value != "":
        tags.setdefault(tag, well_formed(as_text(value)))
