"""A slot's value as retained bytes: its encoding, its truncation and its content id."""

import base64
import re
from collections.abc import Callable
from hashlib import sha256
from typing import Any

import msgspec

from otel_bridge.records.canonical import dump, well_formed
from otel_bridge.records.kinds import Encoding, Handle

# A slot's handle, and the `value` field of the record that goes with it, in UTF-8.
Captured = tuple[Handle, bytes]

CUT_MARK = "…[cut]"
# No string is cut below these sizes in bytes, so ids, roles and the like stay whole.
_SHORTEST_STRING, _SHORTEST_LOG_STRING = 64, 256
_CUT_ENDING = f'{CUT_MARK}"'.encode()
# The start of a JSON string's text, up to an escape that a cut split.
_WHOLE_ESCAPES = re.compile(r"(?:[^\\]+|\\u.{4}|\\[^u])*")
_SPAN_IDENTITY = ("type", "trace_id", "span_id", "parent_span_id")
_BYTES_FOR_CUT_COUNTS = 64


def capture(value: Any, limit: int) -> Captured:
    """Text stays text, bytes go as base64, and anything else as canonical JSON.

    JSON over the limit loses the ends of its largest strings, and becomes text if that is not enough.
    """
    if type(value) is bytes:
        kept = value[:limit]
        return _handle(kept, "base64", len(value)), base64.b64encode(kept)
    encoding: Encoding
    if type(value) is str:
        whole, encoding = well_formed(value).encode(), "text"
    else:
        whole, encoding = dump(value), "json"
    if len(whole) <= limit:
        return Handle("present", sha256(whole).hexdigest(), encoding, len(whole)), whole
    if encoding == "json":
        kept = dump(_with_strings_cut(value, len(whole) - limit, _SHORTEST_STRING))
        if len(kept) <= limit:
            return _handle(kept, "json", len(whole)), kept
    kept = whole[:limit].decode(errors="ignore").encode()  # Only a character that the cut split is dropped.
    return _handle(kept, "text", len(whole)), kept


def capture_logs(entries: list[dict[str, Any]], limit: int) -> Captured:
    """Like `capture`, but a cut leaves a JSON array that still starts with the span entry."""
    whole = dump(entries)
    if len(whole) <= limit:
        return Handle("present", sha256(whole).hexdigest(), "json", len(whole)), whole
    kept = _shortened(entries, len(whole), limit)
    return _handle(kept, "json", len(whole)), kept


def _handle(kept: bytes, encoding: Encoding, size: int) -> Handle:
    return Handle("present" if len(kept) == size else "truncated", sha256(kept).hexdigest(), encoding, size)


def _shortened(entries: list[dict[str, Any]], size: int, limit: int) -> bytes:
    entries = _with_strings_cut(entries, size - limit, _SHORTEST_LOG_STRING)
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


def _with_strings_cut(value: Any, excess: int, shortest: int) -> Any:
    """Cuts the largest strings to one size: the greatest that saves `excess` bytes, or `shortest`."""
    sizes: list[int] = []
    _map_strings(value, lambda string: sizes.append(len(dump(string))))
    sizes = sorted((size for size in sizes if size > shortest), reverse=True)
    longest, total = shortest, 0
    for count, (size, following) in enumerate(zip(sizes, [*sizes[1:], shortest], strict=False), 1):
        total += size
        if total - count * following >= excess:
            longest = (total - excess) // count
            break

    def cut(string: str | bytes) -> Any:
        if len(text := dump(string)) <= longest:
            return string
        start = _WHOLE_ESCAPES.match(text[: longest - len(_CUT_ENDING)].decode(errors="ignore"))
        assert start
        return msgspec.Raw(start[0].encode() + _CUT_ENDING)

    return _map_strings(value, cut)


def _map_strings(value: Any, change: Callable[[str | bytes], Any]) -> Any:
    if type(value) in (str, bytes):
        return change(value)
    if type(value) in (list, tuple):
        return [_map_strings(item, change) for item in value]
    if type(value) is dict:
        return {key: _map_strings(item, change) for key, item in value.items()}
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
