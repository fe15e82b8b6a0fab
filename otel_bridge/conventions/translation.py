"""Turns one span into its slots, and a graph's spans into its tags."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from otel_bridge.conventions.codes import as_text
from otel_bridge.conventions.dialects import genai
from otel_bridge.conventions.dialects.dialect import Source, is_blank
from otel_bridge.conventions.entries import Entry, entries_of, span_entry
from otel_bridge.conventions.redaction import Redactor, might_hold_default_secret
from otel_bridge.conventions.shapes import TAGS_BY_KEY, Shape, Shapes
from otel_bridge.conventions.status import error_of
from otel_bridge.records.canonical import pick, well_formed
from otel_bridge.records.values import Captured, capture, capture_logs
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


# A step's name, its error class and its slots.
Translated = tuple[str, str | None, dict[str, Captured]]


class Translator:
    def __init__(self, settings: GraphSettings) -> None:
        self.shapes = Shapes(settings)
        self.redactor = Redactor(settings)
        self._max_slot = settings.max_slot
        self._keeps_content = settings.capture_content
        self._redacts_defaults = settings.redact_defaults
        self._resource_tags = lru_cache(maxsize=256)(self._read_resource_tags)

    def translate(
        self,
        span: Span,
        shape: Shape,
        logs: Sequence[LogRecord],
        failed: bool,
        notes: Entry | None,
        with_resource: bool,
    ) -> Translated:
        """`notes` join the span entry."""
        if logs:
            logs = self.redactor.logs(logs)
        if not self.redactor.reads_every_span:
            name, _, slots = translated = self._translate(span, shape, logs, failed, notes, with_resource)
            shown, is_whole = name.encode(), True
            for handle, text in slots.values():
                shown += text
                is_whole &= handle.size_bytes == len(text)
            if not self._redacts_defaults or (is_whole and not might_hold_default_secret(shown)):
                return translated
        span = self.redactor.span(span)
        return self._translate(span, self.shapes[tuple(span.attributes)], logs, failed, notes, with_resource)

    def _translate(
        self,
        span: Span,
        shape: Shape,
        logs: Sequence[LogRecord],
        failed: bool,
        notes: Entry | None,
        with_resource: bool,
    ) -> Translated:
        attributes, limit = span.attributes, self._max_slot
        entries = entries_of(span, logs) if span.events or logs else ()
        slots = {}
        if self._keeps_content:
            recorded, rest = attributes, shape.rest
            if entries and (content := genai.content_of(entries)):
                overruled = {key for key in content if key in attributes and is_blank(attributes[key])}
                recorded = content | attributes | {key: content[key] for key in overruled}
                shape = self.shapes[tuple(recorded)]
                rest = (*(key for key in shape.rest if key in attributes), *overruled)
            for slot, source in (("input", shape.input), ("output", shape.output)):
                if source is None:
                    continue
                if source.is_content and (filled := self._first_filled(slot, source, recorded)) is not source:
                    kept = (key for key in rest if filled.is_half or key not in filled.keys)
                    rest, source = (*kept, *(key for key in source.keys if key in attributes)), filled
                if (value := source.read(recorded)) is not None:
                    slots[slot] = capture(value, limit)
            attributes = pick(rest, attributes)
        error_class = None
        if failed:
            error = error_of(span, entries)
            error_class, slots["error"] = step_name(error["type"]), capture(error, limit)

        entry = span_entry(span, attributes, with_resource)
        name = step_name(span.name)
        if name != span.name and span.name:
            entry["name"] = span.name
        if notes:
            entry |= notes
        slots["logs"] = capture_logs([entry, *entries], limit)
        return name, error_class, slots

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
