"""Takes secrets, or all content, out of a span before anything is hashed or sent."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from otel_bridge.conventions.protocols import keys_like
from otel_bridge.records.canonical import dump, parse_structure
from otel_bridge.redaction.printed import Named, named_values, with_replaced
from otel_bridge.redaction.secret_search import (
    REDACTED,
    is_secret,
    secrecy_of,
    secret_arguments,
    without_secrets,
)
from otel_bridge.redaction.secrets import DESCRIBING_KEY, STATEMENT_KEYS, STATEMENT_RULES, Secrecy
from otel_bridge.redaction.signs import might_hold_default_secret
from otel_bridge.retries.retry_keys import COUNTERS, HIDDEN_RETRIES, RETRYABLE
from otel_bridge.settings import GraphSettings
from otel_bridge.spans import Attributes, ByKeys, Event, Link, LogRecord, Origin, Span

# What is kept when content is not captured: how a call went, and nothing that it carried.
_STRUCTURAL = keys_like(
    "http.request.method http.method http.route http.response.status_code http.status_code error.type",
    "exception.type db.system db.system.name db.operation.name rpc.system rpc.service rpc.method",
    "rpc.*status_code messaging.system messaging.operation* celery.state gen_ai.operation.name gen_ai.system",
    "gen_ai.provider.name gen_ai.request.model gen_ai.response.model gen_ai.usage.* gen_ai.tool.name",
    "llm.model_name llm.token_count.* service.* deployment.environment* telemetry.*",
    *COUNTERS,
    HIDDEN_RETRIES,
    RETRYABLE,
)
_BARE_EVENTS = ("exception", "")
_MAX_TEXT_NESTING = 4
_LONGEST_CACHED_KEY = 200
_PAIR_KEYS = (("name", "value"), ("key", "value"), ("Name", "Value"), ("Key", "Value"))


class Redactor:
    def __init__(self, settings: GraphSettings) -> None:
        self._keeps_content = settings.capture_content
        self._uses_defaults = settings.redact_defaults
        self._keys = settings.redact_keys
        self._patterns = settings.redact_patterns
        # Otherwise only text with a sign of a default secret, or under a secret's key, needs reading.
        self._reads_all = bool(self._keys or self._patterns or not self._keeps_content)
        self._has_secret_key = ByKeys(lambda keys: any(secrecy_of(key) is not Secrecy.NEVER for key in keys))
        self._is_own_short_key = lru_cache(maxsize=1024)(self._is_own_key)
        self._short_text = lru_cache(maxsize=1024)(self.text)
        self.origin = lru_cache(maxsize=1024)(self._origin)

    def span(self, span: Span) -> Span:
        """The span itself if nothing in it has to go."""
        attributes, origin, name = (
            self._attributes(span.attributes),
            self.origin(span.origin),
            self.name(span.name),
        )
        if attributes is not span.attributes or origin is not span.origin or name != span.name:
            span = replace(span, name=name, attributes=attributes, origin=origin)
        if span.status_message or span.trace_state:
            message, state = self._content(span.status_message), self._content(span.trace_state)
            span = replace(span, status_message=message or "", trace_state=state or "")
        if span.events or span.links:
            span = replace(
                span, events=[*map(self._event, span.events)], links=[*map(self._link, span.links)]
            )
        return span

    def _event(self, event: Event) -> Event:
        # Logging bridges put the whole message in an event's name.
        name = self._content(event.name) or (event.name if event.name in _BARE_EVENTS else "event")
        return Event(name, event.time_ns, self._attributes(event.attributes), event.dropped_attributes)

    def _link(self, link: Link) -> Link:
        state = self._content(link.trace_state) or ""
        return replace(link, attributes=self._attributes(link.attributes), trace_state=state)

    def name(self, name: str) -> str:
        return self._short_text(name) if len(name) < _LONGEST_CACHED_KEY else self.text(name)

    def attribute(self, key: str, value: Any) -> Any:
        """None if it is not kept."""
        return next(iter(self._attributes({key: value}).values()), None)

    def logs(self, logs: Sequence[LogRecord]) -> list[LogRecord]:
        return [
            replace(
                log,
                body=self._content(log.body),
                attributes=self._attributes(log.attributes),
                event_name=self.text(log.event_name),
                origin=self.origin(log.origin),
            )
            for log in logs
        ]

    def text(self, text: str) -> str:
        if self._keys:
            text = with_replaced(text, named_values(text, self._is_own_short_key, _is_not_prose), REDACTED)
        if self._uses_defaults:
            text = without_secrets(text)
        for pattern in self._patterns:
            text = pattern.sub(lambda match: REDACTED if match[0] else "", text)
        return text

    def _origin(self, origin: Origin) -> Origin:
        scope = origin.scope | {"attributes": self._attributes(origin.scope.get("attributes", {}))}
        redacted = Origin(self._attributes(origin.resource), scope, origin.resource_details)
        return origin if (redacted.resource, redacted.scope) == (origin.resource, origin.scope) else redacted

    def _content(self, value: Any) -> Any:
        return self._value(value, 0) if self._keeps_content else None

    def _attributes(self, attributes: Attributes) -> Attributes:
        if not (self._reads_all or self._has_secret_key[tuple(attributes)] or _might_hold_secret(attributes)):
            return attributes
        if not self._keeps_content:
            attributes = {key: value for key, value in attributes.items() if _STRUCTURAL.fullmatch(key)}
        return self._members(attributes, 0)

    def _is_own_key(self, key: str) -> bool:
        """A pattern may match the whole key or its last word: `password` covers `db.password`."""
        stem, _, last_word = key.rpartition(".")
        names = (key, last_word, stem, stem.rpartition(".")[2]) if last_word.isdecimal() else (key, last_word)
        return any(pattern.match(name) for pattern in self._keys for name in names)

    def _members(self, members: Attributes, nesting: int, inherited: Secrecy = Secrecy.NEVER) -> Attributes:
        """`inherited` is the secrecy of the key that holds them all."""
        # In {"name": …, "value": …} the name is the value's key.
        names = {value: name for key, value in _PAIR_KEYS if type(name := members.get(key)) is str}
        redacted: Attributes = {}
        for key, value in members.items():
            shown = self.text(key) if self._patterns else key
            if shown in redacted:
                shown = f"{shown} {len(redacted)}"
            redacted[shown] = self._member(names.get(key, key), value, nesting, inherited)
            if self._keys and key in names and self._is_own_key(key):
                redacted[shown] = REDACTED
        return redacted

    def _member(self, key: str, value: Any, nesting: int, inherited: Secrecy) -> Any:
        is_own_key = self._is_own_short_key if len(key) < _LONGEST_CACHED_KEY else self._is_own_key
        if self._keys and is_own_key(key):
            return REDACTED
        if not self._uses_defaults:
            return self._value(value, nesting)
        secrecy = secrecy_of(key)
        if secrecy is Secrecy.NEVER and inherited is not Secrecy.NEVER and not DESCRIBING_KEY.fullmatch(key):
            secrecy = inherited
        if secrecy is not Secrecy.NEVER and _holds_secret(value, secrecy, key):
            return REDACTED
        if key in STATEMENT_KEYS and type(value) is str:
            value = without_secrets(value, STATEMENT_RULES)
        return self._value(value, nesting, secrecy)

    def _items(self, items: list[Any], nesting: int, inherited: Secrecy) -> list[Any]:
        redacted = [self._value(item, nesting, inherited) for item in items]
        if not self._uses_defaults or len(items) < 2 or type(items[0]) is not str:
            return redacted
        # A header and its value, unless it is a list of field names.
        if len(items) == 2 and (secrecy := secrecy_of(items[0])) is not Secrecy.NEVER:
            is_header = items[0].lower().endswith(("authorization", "cookie", "-key", "-token"))
            if " " not in items[0] and _holds_secret(items[1], secrecy if is_header else Secrecy.IF_RANDOM):
                redacted[1] = REDACTED
        if all(type(item) is str for item in items):
            for position in secret_arguments(items):
                if redacted[position] == items[position]:
                    redacted[position] = REDACTED
        return redacted

    def _value(self, value: Any, nesting: int, inherited: Secrecy = Secrecy.NEVER) -> Any:
        if type(value) is dict:
            return self._members(value, nesting, inherited)
        if type(value) is list:
            return self._items(value, nesting, inherited)
        if type(value) is int and self._patterns:
            return value if (shown := self.text(str(value))) == str(value) else shown
        if type(value) is bytes:
            return self.text(value.decode("latin-1")).encode("latin-1")
        if type(value) is not str:
            return value
        is_suspect = self._keys or self._patterns or inherited is not Secrecy.NEVER
        if not (is_suspect or might_hold_default_secret(value.encode(errors="replace"))):
            return value
        parsed = parse_structure(value) if nesting < _MAX_TEXT_NESTING else value
        if parsed is value:
            return self.text(value)
        redacted = self._value(parsed, nesting + 1, inherited)
        return value if redacted == parsed else dump(redacted).decode()


def _might_hold_secret(attributes: Attributes) -> bool:
    """Bytes are written as base64, in which the search sees nothing."""
    values = [*attributes.values()]
    return might_hold_default_secret(dump(values)) or _holds_bytes(values)


def _holds_bytes(value: Any) -> bool:
    items = value.values() if type(value) is dict else value
    kinds = set(map(type, items))
    return bytes in kinds or (
        (dict in kinds or list in kinds) and any(_holds_bytes(i) for i in items if type(i) in (dict, list))
    )


def _is_not_prose(named: Named) -> bool:
    return named.is_quoted or not named.may_be_prose


def _holds_secret(value: Any, secrecy: Secrecy, key: str = "") -> bool:
    """Whether a key's whole value must go. An object's members, but for cookies, are judged one by one."""
    if type(value) is list:
        return any(_holds_secret(item, secrecy, key) for item in value)
    if type(value) is dict:
        return secrecy is Secrecy.ALWAYS and "cookie" in key.lower()
    if type(value) is bytes:
        value = value.decode("latin-1")
    if type(value) is int:
        # Small numbers are counts and switches; a PIN has four digits.
        return secrecy is Secrecy.ALWAYS and value > 999
    return type(value) is str and is_secret(value, secrecy, key)
