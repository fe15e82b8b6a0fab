"""Chooses a span's input and output, among its attributes and the content of its events and log records."""

from collections.abc import Sequence
from typing import Any

from otel_bridge.conventions.dialects import genai
from otel_bridge.conventions.dialects.dialect import Source, is_blank
from otel_bridge.conventions.entries import Entry
from otel_bridge.conventions.shapes import Shape, Shapes
from otel_bridge.spans import Attributes


def input_and_output(
    attributes: Attributes, shape: Shape, entries: Sequence[Entry], shapes: Shapes
) -> tuple[Any, Any, tuple[str, ...]]:
    """Each is None if there is none. With them come the keys of the attributes that neither has taken."""
    recorded, rest = attributes, shape.rest
    if entries and (content := genai.content_of(entries)):
        overruled = {key for key in content if key in attributes and is_blank(attributes[key])}
        recorded = content | attributes | {key: content[key] for key in overruled}
        shape = shapes[tuple(recorded)]
        rest = (*(key for key in shape.rest if key in attributes), *overruled)
    asked, answered = shape.input, shape.output
    if shape.has_content:
        asked, rest = _first_filled("input", asked, recorded, attributes, rest, shapes)
        answered, rest = _first_filled("output", answered, recorded, attributes, rest, shapes)
    return asked and asked.read(recorded), answered and answered.read(recorded), rest


def _first_filled(
    slot: str,
    first: Source | None,
    recorded: Attributes,
    attributes: Attributes,
    rest: tuple[str, ...],
    shapes: Shapes,
) -> tuple[Source | None, tuple[str, ...]]:
    """The best source that is not blank, or `first` if all are; and the keys that are then the rest."""
    if not (first and first.is_content and first.is_blank(recorded)):
        return first, rest
    source, keys = first, tuple(recorded)
    while source.is_blank(recorded):
        taken = set(source.keys)
        keys = tuple(key for key in keys if key not in taken)
        source = getattr(shapes[keys], slot)
        if source is None or not source.is_content:
            return first, rest
    kept = (key for key in rest if source.is_half or key not in source.keys)
    return source, (*kept, *(key for key in first.keys if key in attributes))
