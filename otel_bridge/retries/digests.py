"""Digests of attribute values, by which the ledger compares calls without storing their content.

If they change, a retry after an upgrade misses its earlier attempt.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from otel_bridge.conventions.dialects import logfire
from otel_bridge.records.canonical import dump, pick
from otel_bridge.spans import Attributes

Digests = dict[str, bytes]

_LIST_NAME = re.compile(r"(.*?)\.\d+(?:\.|$)")
_URL_KEYS = ("url.full", "url.query", "http.url", "http.target")
_QUERY_PARAMETER = re.compile(r"(?<![^?&])([^=&?]*)=([^&#]*)")
_PER_TRY_PARAMETER = re.compile(
    r"sig|.*signature|.*nonce|x-(?:amz|goog)-date|attempt|retry_?(?:count)?|request_?guid", re.IGNORECASE
)
_EPOCH_TIME = re.compile(r"\d{10}(?:\.\d+|\d{3}|\d{6}|\d{9})?")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.]{0,10}(?:Z|[+-]\d\d:\d\d)")
_CLOCK_TOLERANCE_SECONDS = 5
_LONGEST_REMEMBERED = 32
_FRESH_HASHER = blake2b(digest_size=8)


def digest(value: Any) -> bytes:
    is_likely_repeated = type(value) is int or (type(value) is str and len(value) <= _LONGEST_REMEMBERED)
    return _remembered_digest(value) if is_likely_repeated else _digest(value)


def _digest(value: Any) -> bytes:
    hasher = _FRESH_HASHER.copy()  # Half the cost of making one.
    hasher.update(dump(value))
    return hasher.digest()


_remembered_digest = lru_cache(maxsize=1024)(_digest)


def first_difference(earlier: Digests, later: Digests) -> str | None:
    """What only one of them has is no difference: a success often records more than a failure."""
    return next((part for part, own in earlier.items() if later.get(part, own) != own), None)


class AttributeDigests:
    """One digest for each of some keys. A flattened list, `name.0.x` and so on, has one for all its keys."""

    def __init__(self, keys: Iterable[str]) -> None:
        groups = defaultdict(list)
        for key in keys:
            in_list = _LIST_NAME.match(key)
            groups[in_list[1] if in_list else key].append(key)
        self._singles = [name for name, members in groups.items() if members == [name]]
        self._lists = {name: tuple(members) for name, members in groups.items() if members != [name]}

    def read(self, attributes: Attributes, start_ns: int) -> Digests:
        digests = {}
        for key in self._singles:
            value = attributes[key]
            if key in _URL_KEYS and type(value) is str:
                value = steady_url(value, start_ns)
            elif key in logfire.TRANSCRIPTS:
                value = logfire.question_in(value)
            digests[key] = digest(value)
        for name, keys in self._lists.items():
            digests[name] = digest(pick(keys, attributes))
        return digests


def steady_url(url: str, start_ns: int) -> str:
    """The URL without the values of signatures, and of parameters that only say what time it is."""

    def steady(parameter: re.Match[str]) -> str:
        name, value = parameter.groups()
        is_per_try = _PER_TRY_PARAMETER.fullmatch(name) or is_time_within(value, start_ns, start_ns)
        return name if is_per_try else parameter[0]

    return _QUERY_PARAMETER.sub(steady, url) if "=" in url else url


def is_time_within(value: Any, start_ns: int, end_ns: int) -> bool:
    """Whether the value is a reading of the clock, taken at about that time."""
    text = str(value) if type(value) in (int, float) else value
    if type(text) is not str or len(text) < len("1970-01-01"):
        return False
    if _EPOCH_TIME.fullmatch(text):
        seconds = int(text[:10])
    elif _ISO_TIME.fullmatch(text):
        try:
            seconds = int(datetime.fromisoformat(text).timestamp())
        except ValueError:
            return False  # Such as a 13th month.
    else:
        return False
    latest = max(start_ns, end_ns) // 10**9 + _CLOCK_TOLERANCE_SECONDS
    return start_ns // 10**9 - _CLOCK_TOLERANCE_SECONDS <= seconds <= latest
