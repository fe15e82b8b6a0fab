"""A plan says what goes into each slot of a step. The rules make it; Python or native code carries it out."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from otel_bridge.conventions.entries import Entry


class Keys(tuple[str, ...]):
    """Stands for the object of a span's attributes with these keys, which are in canonical order."""

    __slots__ = ()


def keys_of(keys: Iterable[str]) -> Keys:
    return Keys(sorted(set(keys), key=lambda key: key.encode("utf-16-be", "surrogatepass")))


class Plan(msgspec.Struct, gc=False):
    """One that holds no values serves every span of a shape."""

    # `Keys`, a value, or None for no slot.
    input: Any
    output: Any
    # The attributes that stay in the span entry.
    rest: Keys
    # Events and log records, which follow the span entry.
    entries: Sequence[Entry] = ()
    error: dict[str, str] | None = None
    error_class: str | None = None
