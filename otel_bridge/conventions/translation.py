"""Turns one span into its slots, and a graph's spans into its tags."""

from collections.abc import Iterable, Sequence
from typing import Any

from otel_bridge.conventions.dialects import genai
from otel_bridge.conventions.entries import Entry, entries_of, span_entry
from otel_bridge.conventions.redaction import Redactor
from otel_bridge.conventions.shapes import TAG_KEYS, Shape, Shapes
from otel_bridge.conventions.status import as_text, error_of
from otel_bridge.records.canonical import well_formed
from otel_bridge.records.values import Captured, capture, capture_logs
from otel_bridge.settings import GraphSettings
from otel_bridge.spans import LogRecord, Span

UNNAMED = "(unnamed)"
_MAX_NAME_CHARACTERS = 1024
_RESOURCE_TAGS = {
    "service.name": ("service.name",),
    "service.version": ("service.version",),
    "deployment.environment": ("deployment.environment.name", "deployment.environment"),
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
        self._max_slot = settings.max_slot
        self._keeps_content = settings.capture_content

    def translate(
        self,
        original: Span,
        shape: Shape,
        logs: Sequence[LogRecord],
        failed: bool,
        parents_resource: int,
        notes: Entry | None,
    ) -> tuple[str, str | None, dict[str, Captured]]:
        """The step's name, its error class and its slots. `notes` join the span entry."""
        span = self.redactor.span(original)
        attributes = span.attributes
        entries: list[Entry] = []
        if span.events or logs:
            entries = entries_of(span, self.redactor.logs(logs))
            if self._keeps_content:
                attributes = genai.content_of(entries) | attributes
        if attributes is not original.attributes:
            shape = self.shapes[tuple(attributes)]

        limit = self._max_slot
        slots = {}
        if self._keeps_content:
            if shape.input and (value := shape.input.read(attributes)) is not None:
                slots["input"] = capture(value, limit)
            if shape.output and (value := shape.output.read(attributes)) is not None:
                slots["output"] = capture(value, limit)
            own = span.attributes
            attributes = {key: own[key] for key in shape.rest if key in own}
        error_class = None
        if failed:
            error = error_of(span, entries)
            error_class, slots["error"] = step_name(error["type"]), capture(error, limit)

        entry = span_entry(span, attributes, with_resource=original.origin.resource_key != parents_resource)
        name = step_name(span.name)
        if name != span.name and span.name:
            entry["name"] = span.name
        if notes:
            entry |= notes
        slots["logs"] = capture_logs([entry, *entries], limit)
        return name, error_class, slots

    def tags(self, first: Span, tagged: Iterable[Span]) -> dict[str, str]:
        """Resource tags come from the graph's first span; session and user from the first that has them."""
        resource = self.redactor.origin(first.origin).resource
        tags = {"otel.trace_id": first.trace_id} | _picked(_RESOURCE_TAGS, resource)
        for span in tagged:
            tags = _picked(TAG_KEYS, self.redactor.span(span).attributes) | tags
            if TAG_KEYS.keys() <= tags.keys():
                break
        return tags


def _picked(table: dict[str, Any], attributes: dict[str, Any]) -> dict[str, str]:
    return {
        tag: well_formed(as_text(attributes[key]))
        for tag, keys in table.items()
        for key in reversed(keys)
        if attributes.get(key) not in (None, "")
    }
