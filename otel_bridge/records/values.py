"""A slot's value as retained bytes: its encoding, its truncation and its content id."""

import base64
from hashlib import sha256
from typing import Any

from otel_bridge.records.canonical import dump, well_formed
from otel_bridge.records.kinds import Handle

# A slot's handle, and the `value` field of the record that goes with it, in UTF-8.
Captured = tuple[Handle, bytes]

CUT_MARK = "…[cut]"
_STRING_LIMITS = (1 << 18, 1 << 16, 1 << 14, 1 << 12, 1 << 10, 1 << 8)
_SPAN_IDENTITY = ("type", "trace_id", "span_id", "parent_span_id")
_BYTES_FOR_CUT_COUNTS = 64


def capture(value: Any, limit: int) -> Captured:
    """Text stays text, bytes go as base64, and anything else as canonical JSON."""
    if type(value) is bytes:
        kept = value[:limit]
        return _handle(kept, "base64", len(value)), base64.b64encode(kept)
    if type(value) is str:
        whole, encoding = well_formed(value).encode(), "text"
    else:
        whole, encoding = dump(value), "json"
    if len(whole) <= limit:
        return Handle("present", sha256(whole).hexdigest(), encoding, len(whole)), whole
    kept = whole[:limit].decode(errors="ignore").encode()  # Only a character that the cut split is dropped.
    return _handle(kept, "text", len(whole)), kept


def capture_logs(entries: list[dict[str, Any]], limit: int) -> Captured:
    """Like `capture`, but a cut leaves a JSON array that still starts with the span entry."""
    whole = dump(entries)
    if len(whole) <= limit:
        return Handle("present", sha256(whole).hexdigest(), "json", len(whole)), whole
    kept = _shortened(entries, limit)
    return _handle(kept, "json", len(whole)), kept


def _handle(kept: bytes, encoding: str, size: int) -> Handle:
    return Handle("present" if len(kept) == size else "truncated", sha256(kept).hexdigest(), encoding, size)


def _shortened(entries: list[dict[str, Any]], limit: int) -> bytes:
    for longest in _STRING_LIMITS:
        entries = _with_strings_cut(entries, longest)
        if len(text := dump(entries)) <= limit:
            return text
    span_entry, *others = entries
    max_bytes = limit - _BYTES_FOR_CUT_COUNTS
    if len(dump(span_entry)) > max_bytes:
        span_entry = _with_members_cut(span_entry, max_bytes)
    kept = _leading_that_fit(others, max_bytes - len(dump(span_entry)))
    if kept < len(others):
        span_entry["entries_cut"] = len(others) - kept
    return dump([span_entry, *others[:kept]])


def _with_strings_cut(value: Any, longest: int) -> Any:
    if type(value) is str and len(value) > longest:
        return value[:longest] + CUT_MARK
    if type(value) is bytes and len(value) > longest:
        return base64.b64encode(value[:longest]).decode() + CUT_MARK
    if type(value) is list:
        return [_with_strings_cut(item, longest) for item in value]
    if type(value) is dict:
        return {key: _with_strings_cut(item, longest) for key, item in value.items()}
    return value


def _with_members_cut(span_entry: dict[str, Any], max_bytes: int) -> dict[str, Any]:
    """Keeps the ids, then the smallest other members and attributes that fit."""
    kept: dict[str, Any] = {key: span_entry[key] for key in _SPAN_IDENTITY} | {"attributes": {}}
    members = [(False, key, item) for key, item in span_entry.items() if key not in kept]
    members += [(True, key, item) for key, item in span_entry["attributes"].items()]
    members.sort(key=lambda member: (len(dump(member)), member[:2]))
    fitting = _leading_that_fit([member[1:] for member in members], max_bytes - len(dump(kept)))
    for is_attribute, key, item in members[:fitting]:
        (kept["attributes"] if is_attribute else kept)[key] = item
    return kept | {"members_cut": len(members) - fitting}


def _leading_that_fit(items: list[Any], max_bytes: int) -> int:
    for position, item in enumerate(items):
        max_bytes -= len(dump(item)) + 1
        if max_bytes < 0:
            return position
    return len(items)
