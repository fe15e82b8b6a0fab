"""A model call's messages as turns, however an instrumentation wraps them."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

USER, ASSISTANT = "user", "assistant"
_ROLES = {
    **dict.fromkeys(("user", "human"), USER),
    **dict.fromkeys(("assistant", "ai", "model"), ASSISTANT),
    **{role: role for role in ("system", "developer", "tool", "function")},
}
_BODIES = ("content", "contents", "parts", "blocks", "text", "data")
# Members that say what a part is, and not what it says.
_LABEL = re.compile(
    r"role|type|(?:.*_)?(?:id|kind|name|reason|metadata|kwargs|control)|timestamp|meta|status"
)


class Turn(NamedTuple):
    role: str
    text: str


def turns_of(value: Any) -> Iterator[Turn]:
    if type(value) is dict and (role := _ROLES.get(str(value.get("role") or value.get("type")).lower())):
        yield Turn(role, "\n".join(_texts([value.get(key) for key in _BODIES])))
    elif type(value) in (dict, list):
        for member in value.values() if type(value) is dict else value:
            yield from turns_of(member)


def _texts(value: Any) -> Iterator[str]:
    if type(value) is dict:
        value = [member for key, member in sorted(value.items()) if not _LABEL.fullmatch(key)]
    if type(value) is list:
        for item in value:
            yield from _texts(item)
    elif value not in (None, ""):
        yield str(value)
