"""Canonical JSON: RFC 8785, except that integers keep their exact digits.

msgspec writes that form for everything but some floats, some key orders and lone surrogates.
Floats are therefore normalised once, when a value enters (`plain`), and `dump` watches for the
other two, which are rare.
"""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
import rfc8785

MAX_TEXT_DEPTH = 100

_PLAIN_TYPES = frozenset({str, int, bool, bytes, type(None), msgspec.Raw})
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_encode_as_given = msgspec.json.Encoder().encode


def number(value: float) -> float | int | str | msgspec.Raw:
    """A stand-in for the float that `dump` writes as RFC 8785 asks."""
    if abs(value) < 1e15:
        if value.is_integer():
            return int(value)
        if abs(value) >= 1e-4:
            return value
    if math.isfinite(value):
        return msgspec.Raw(rfc8785.dumps(value))
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def plain(value: Any) -> Any:
    """A copy of a Python value that `dump` can write."""
    if type(value) in _PLAIN_TYPES:
        return value
    if isinstance(value, float):
        return number(float(value))
    if isinstance(value, (list, tuple)):
        return [item if type(item) in _PLAIN_TYPES else plain(item) for item in value]
    if isinstance(value, Mapping):
        return {
            key if type(key) is str else _as_str(key): item if type(item) in _PLAIN_TYPES else plain(item)
            for key, item in value.items()
        }
    if isinstance(value, int):
        return int(value)
    return _as_str(value)


def _as_str(value: object) -> str:
    # `str()` of an enum that extends str is its name, where OTLP would carry its text.
    return str.__str__(value) if isinstance(value, str) else str(value)


def dump(value: Any) -> bytes:
    """The canonical text of a value that `plain` or `parse` made."""
    try:
        text = _encode_sorted(value)
    except UnicodeEncodeError:
        return _encode_as_given(_in_utf16_order(value))
    # Code point order and UTF-16 order differ only where U+E000 to U+FFFF take part.
    if 0xEF in text or 0xEE in text:
        return _encode_as_given(_in_utf16_order(value))
    return text


def pick(keys: tuple[str, ...], members: dict[str, Any]) -> dict[str, Any]:
    return {key: members[key] for key in keys}


def _in_utf16_order(value: Any) -> Any:
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, list | tuple):
        return [_in_utf16_order(item) for item in value]
    if isinstance(value, dict):
        members = {well_formed(key): _in_utf16_order(item) for key, item in value.items()}
        return dict(sorted(members.items(), key=lambda member: member[0].encode("utf-16-be")))
    return value


def well_formed(text: str) -> str:
    """The text with U+FFFD for each lone surrogate."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


_decode = msgspec.json.Decoder(float_hook=lambda digits: number(float(digits))).decode


def parse(text: str) -> Any:
    """The plain value of JSON text; the text itself if it is not JSON or nests too deep."""
    try:
        value = _decode(text)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return text
    may_be_deep = len(text) > 2 * MAX_TEXT_DEPTH and text.count("[") + text.count("{") > MAX_TEXT_DEPTH
    return text if may_be_deep and _is_deeper(value, MAX_TEXT_DEPTH) else value


def parse_structure(value: Any) -> Any:
    """Parses text that holds a JSON object or array, and leaves any other value alone."""
    if type(value) is str and value.lstrip()[:1] in ("{", "["):
        return parse(value)
    return value


def _is_deeper(value: Any, limit: int) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limit):
        if not level:
            break
        members = (member for node in level for member in (node.values() if type(node) is dict else node))
        level = [member for member in members if type(member) in (dict, list)]
    return bool(level)
