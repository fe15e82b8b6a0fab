"""Jaeger and Zipkin have only tags for a span's kind, status and scope. This moves them back."""

from collector.history.formats.building import KINDS, Item, Message
from collector.otlp.json_reading import pairs_of
from otel_bridge.conventions.codes import whole_number
from otel_bridge.records.canonical import well_formed
from otel_bridge.spans import ERROR, OK, UNSET, Attributes

_STATUS_CODES = {"unset": UNSET, "ok": OK, "error": ERROR}
_STATUS_CODES |= {f"status_code_{name}": code for name, code in _STATUS_CODES.items()}
_DROPPED_COUNTS = ("dropped_attributes_count", "dropped_events_count", "dropped_links_count")


def tagged_span(resource: Message, fields: Message, tags: Attributes) -> Item:
    """A tag with a value that we do not know stays an attribute."""
    tags = dict(tags)
    span = fields | {"status": _take_status(tags), "trace_state": _take_text(tags, "w3c.tracestate")}
    if (kind := word_of(tags, "span.kind")) in KINDS and span.setdefault("kind", KINDS[kind]) == KINDS[kind]:
        del tags["span.kind"]
    for name in _DROPPED_COUNTS:
        if (number := whole_number(tags.get(f"otel.{name}"))) is not None and 0 <= number < 1 << 32:
            span[name] = number
            del tags[f"otel.{name}"]
    scope = {
        part: _take_text(tags, f"otel.scope.{part}") or _take_text(tags, f"otel.library.{part}")
        for part in ("name", "version")
    }
    return Item(resource, scope, span | {"attributes": pairs_of(tags)})


def word_of(tags: Attributes, key: str) -> str:
    return str(tags.get(key)).lower()


def _take_status(tags: Attributes) -> Message:
    code = _STATUS_CODES.get(word_of(tags, "otel.status_code"))
    if code is not None:
        del tags["otel.status_code"]
    if word_of(tags, "error") == "true" and code != OK:
        code = ERROR
        del tags["error"]
    return {"code": code or UNSET, "message": _take_text(tags, "otel.status_description")}


def _take_text(tags: Attributes, key: str) -> str:
    return well_formed(tags.pop(key)) if type(tags.get(key)) is str else ""
