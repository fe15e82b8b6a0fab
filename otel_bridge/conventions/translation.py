"""Turns one span into the plan of its slots, and a graph's spans into its tags."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from otel_bridge.conventions.codes import as_text
from otel_bridge.conventions.dialects import genai
from otel_bridge.conventions.dialects.dialect import Source, is_blank
from otel_bridge.conventions.entries import entries_of
from otel_bridge.conventions.plans import Plan, keys_of
from otel_bridge.conventions.shapes import TAGS_BY_KEY, Shape, Shapes
from otel_bridge.conventions.status import error_of
from otel_bridge.records.canonical import well_formed
from otel_bridge.redaction.redactor import Redactor
from otel_bridge.settings import GraphSettings
from otel_bridge.spans import Attributes, LogRecord, Origin, Span

UNNAMED = "(unnamed)"
_MAX_NAME_CHARACTERS = 1024
# Of two keys for one tag, the first wins.
_RESOURCE_TAGS_BY_KEY = {
    "service.name": "service.name",
    "service.version": "service.version",
    "deployment.environment.name": "deployment.environment",
    "deployment.environment": "deployment.environment",
}


def step_name(name: str) -> str:
    if name.isascii() and len(name) <= _MAX_NAME_CHARACTERS:
        return name if name.strip() else UNNAMED
    name = well_formed(name) if name.strip() else UNNAMED
    return name if len(name) <= _MAX_NAME_CHARACTERS else name[: _MAX_NAME_CHARACTERS - 1] + "…"


class Translator:
    def __init__(self, settings: GraphSettings) -> None:
        self.shapes = Shapes(settings)
        self.redactor = Redactor(settings)
        self._keeps_content = settings.capture_content
        self._resource_tags = lru_cache(maxsize=256)(self._read_resource_tags)

    def plan(self, span: Span, shape: Shape, logs: Sequence[LogRecord], failed: bool) -> Plan:
        entries = entries_of(span, logs) if span.events or logs else ()
        content = genai.content_of(entries) if entries else None
        if not self._keeps_content:
            plan = Plan(None, None, keys_of(span.attributes), entries)
        elif content or not shape.plan:
            plan = self._plan_content(span.attributes, shape, content)
            plan.entries = entries
        else:
            plan = Plan(shape.plan.input, shape.plan.output, shape.rest, entries)
        if failed:
            plan.error = error_of(span, entries)
            plan.error_class = step_name(plan.error["type"])
        return plan

    def _plan_content(self, attributes: Attributes, shape: Shape, content: Attributes | None) -> Plan:
        """`content` is what the span's events and log records hold, as attributes."""
        recorded, rest = attributes, shape.rest
        if content:
            overruled = {key for key in content if key in attributes and is_blank(attributes[key])}
            recorded = content | attributes | {key: content[key] for key in overruled}
            shape = self.shapes[tuple(recorded)]
            rest = keys_of((*(key for key in shape.rest if key in attributes), *overruled))
        values = []
        for slot, source in (("input", shape.input), ("output", shape.output)):
            is_content = source and source.is_content
            if source and is_content and (filled := self._first_filled(slot, source, recorded)) is not source:
                kept = (key for key in rest if filled.is_half or key not in filled.keys)
                rest, source = keys_of((*kept, *(key for key in source.keys if key in attributes))), filled
            values.append(source.read(recorded) if source else None)
        return Plan(values[0], values[1], rest)

    def _first_filled(self, slot: str, first: Source, attributes: Attributes) -> Source:
        """The best source that is not blank; `first` if all are."""
        source, keys = first, tuple(attributes)
        while source.is_blank(attributes):
            taken = set(source.keys)
            keys = tuple(key for key in keys if key not in taken)
            source = getattr(self.shapes[keys], slot)
            if source is None or not source.is_content:
                return first
        return source

    def tags(self, first: Span, tagged: Iterable[Span]) -> dict[str, str]:
        """Resource tags come from the graph's first span; session and user from the first that has them."""
        tags = {"otel.trace_id": first.trace_id} | self._resource_tags(first.origin)
        for span in tagged:
            for key, tag in TAGS_BY_KEY.items():
                if key in span.attributes and tag not in tags:
                    _set_tag(tags, tag, self.redactor.attribute(key, span.attributes[key]))
        return tags

    def _read_resource_tags(self, origin: Origin) -> dict[str, str]:
        tags: dict[str, str] = {}
        resource = self.redactor.origin(origin).resource
        for key, tag in _RESOURCE_TAGS_BY_KEY.items():
            _set_tag(tags, tag, resource.get(key))
        return tags


def _set_tag(tags: dict[str, str], tag: str, value: Any) -> None:
    if value is not None and value != "":
        tags.setdefault(tag, well_formed(as_text(value)))
