"""A few words that tell one step's input from another's."""

from typing import Any

import msgspec

_METHOD_KEYS = ("http.request.method", "http.method")
_TARGET_KEYS = ("url.path", "http.target", "http.path", "url.full", "http.url", "http.route")
_DESCRIPTIVE_KEYS = (
    "db.query.text",
    "db.statement",
    "db.operation.name",
    "db.operation",
    "rpc.method",
    "messaging.destination.name",
    "messaging.destination",
    "gen_ai.request.model",
    # A chat, a message and a part of one.
    "messages",
    "message",
    "parts",
    "content",
    "text",
)


def hint_of(value: Any) -> str:
    while type(value) in (list, dict):
        if type(value) is list:
            if not (value and type(value[-1]) is dict):
                return _brief(value)
            value = value[-1]  # A conversation's last message is the one that it answers.
        elif method := _first(value, _METHOD_KEYS):
            return f"{method} {_first(value, _TARGET_KEYS) or ''}".strip()
        elif descriptive := _first(value, _DESCRIPTIVE_KEYS):
            value = descriptive
        else:
            return " ".join(f"{key}={_brief(member)}" for key, member in value.items())
    return "" if value is None else _brief(value)


def _first(members: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next(filter(None, map(members.get, keys)), None)


def _brief(value: Any) -> str:
    return value if type(value) is str else msgspec.json.encode(value).decode()
