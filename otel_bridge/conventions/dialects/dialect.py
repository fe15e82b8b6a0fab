"""How a dialect is declared, and how its keys are read."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec

from otel_bridge.records.canonical import parse, parse_structure
from otel_bridge.spans import Attributes

_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")
_MAX_KEY_PARTS = 24
# None would leave the slot absent.
_NULL = msgspec.Raw(b"null")
# What libraries write where there is no content.
_BLANKS: tuple[Any, ...] = ("", None, "null", "None", '""', "{}", "[]", [], {})
_LONGEST_BLANK = max(len(blank or "") for blank in _BLANKS)
# A message as Python prints it is a poor copy of one that the span also has in parts.
_PRINTED = re.compile(r"assistant: |.{0,200}?[A-Z]\w*(?:Message|Response|Completion)\w*\(\w+=")
_LABELS = (".role", ".finish_reason")


def is_blank(value: Any) -> bool:
    is_long = type(value) is str and len(value) > _LONGEST_BLANK
    return not is_long and value in _BLANKS


@cache
def _pattern(key: str) -> re.Pattern[str]:
    return re.compile(re.escape(key).replace(r"\*", "[^.]+"))


def _keys_named(name: str, keys: Collection[str]) -> list[str]:
    if "*" in name:
        return sorted(filter(_pattern(name).fullmatch, keys))
    return [name] if name in keys else []


def _by_last_word(values: Attributes) -> Any:
    if len(values) == 1:
        return next(iter(values.values()))
    filled = {key: value for key, value in values.items() if value not in ("", None)} or values
    if len(filled) == 1:
        return _by_last_word(filled)
    by_word = {key.rpartition(".")[2]: value for key, value in values.items()}
    return by_word if len(by_word) == len(values) else values


class Source(NamedTuple):
    """The attributes that a slot takes from spans of one shape, and how to read them."""

    keys: tuple[str, ...]
    read: Callable[[Attributes], Any]
    # The slot takes only its half of these attributes.
    is_half: bool = False
    # A dialect named these keys; they are not just the attributes of a protocol.
    is_content: bool = False

    def is_blank(self, attributes: Attributes) -> bool:
        for key in self.keys:
            value = attributes[key]
            if not (
                is_blank(value) or key.endswith(_LABELS) or (type(value) is str and _PRINTED.match(value))
            ):
                return False
        return True


@dataclass(frozen=True)
class Dialect:
    """`input` and `output` list alternatives, best first.

    An alternative is a key, keys joined by ` + `, or a prefix ending in `.N`, whose flattened keys
    are rebuilt as a list. A `*` in a key stands for one word. `combine` makes the slot's value from
    those of the keys that a span has.
    """

    input: tuple[str, ...] = ()
    output: tuple[str, ...] = ()
    # For keys that anyone might use: the span must also have a key with one of these prefixes.
    marks: tuple[str, ...] = ()
    always_json: bool = False
    takes_half: bool = False
    mime_types: Mapping[str, str] = field(default_factory=dict)
    combine: Callable[[Attributes], Any] = _by_last_word
    # Keys that need no `combine` when a span has no other of their alternative.
    whole: tuple[str, ...] = ()

    def stems(self) -> list[str]:
        """Every key that it reads as content begins with one of these."""
        names = (name for alternative in self.input + self.output for name in alternative.split(" + "))
        return [name.removesuffix(".N").partition("*")[0] for name in names]

    def source(self, slot: str, keys: Collection[str]) -> Source | None:
        for alternative in getattr(self, slot):
            found = self._source(alternative, keys)
            if found and (not self.marks or any(any(map(_pattern(m).match, keys)) for m in self.marks)):
                return found._replace(is_content=True)
        return None

    def _source(self, alternative: str, keys: Collection[str]) -> Source | None:
        if alternative.endswith(".N"):
            return _indexed(alternative[:-1], keys)
        present = tuple(key for name in alternative.split(" + ") for key in _keys_named(name, keys))
        if not present:
            return None
        if len(present) == 1 and (self.combine is _by_last_word or present[0] in self.whole):
            return Source(present, partial(self._value, present[0]))
        return Source(
            present,
            lambda found: self.combine({key: self._value(key, found) for key in present}),
            self.takes_half,
        )

    def _value(self, key: str, attributes: Attributes) -> Any:
        value = attributes[key]
        mime_type = attributes.get(self.mime_types[key]) if key in self.mime_types else None
        if type(value) is not str or mime_type == "text/plain":
            return value
        if self.always_json or mime_type == "application/json":
            return _NULL if (parsed := parse(value)) is None else parsed
        return parse_structure(value)


def _indexed(prefix: str, keys: Collection[str]) -> Source | None:
    parts = {key: tuple(key[len(prefix) :].split(".")) for key in keys if key.startswith(prefix)}
    parts = {key: at for key, at in parts.items() if _INDEX.fullmatch(at[0]) and len(at) <= _MAX_KEY_PARTS}
    # A key that is also another's prefix cannot be both a value and an object; it stays an attribute.
    branches = {at[:end] for at in parts.values() for end in range(1, len(at))}
    leaves = {key: at for key, at in parts.items() if at not in branches}

    def read(attributes: Attributes) -> Any:
        tree: dict[str, Any] = {}
        for key, at in leaves.items():
            node = tree
            for part in at[:-1]:
                node = node.setdefault(part, {})
            node[at[-1]] = [attributes[key]]
        return _with_lists(tree)

    return Source(tuple(leaves), read) if leaves else None


def _with_lists(node: dict[str, Any] | list[Any]) -> Any:
    """Leaves are wrapped in a list, so that a structured value is not taken for a branch."""
    if isinstance(node, list):
        return node[0]
    if all(map(_INDEX.fullmatch, node)):
        return [_with_lists(node[index]) for index in sorted(node, key=int)]
    return {key: _with_lists(branch) for key, branch in node.items()}
