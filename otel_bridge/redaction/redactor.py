"""Takes secrets, or all content, out of a span before anything is hashed or sent."""

from collections.abc import Container, Sequence
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from otel_bridge.conventions.protocols import keys_like
from otel_bridge.records.canonical import dump, parse
from otel_bridge.redaction.secrets import ALWAYS, NEVER, SCHEME, WHOLLY, Secrecy, describes, is_secret
from otel_bridge.redaction.shapes import STATEMENT_KEYS
from otel_bridge.redaction.text import REDACTED, TextRedactor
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
_LONGEST_CACHED_NAME = 200
_PAIR_KEYS = (("name", "value"), ("key", "value"), ("Name", "Value"), ("Key", "Value"))


class Redactor:
    def __init__(self, settings: GraphSettings) -> None:
        self._keeps_content = settings.capture_content
        # No sign tells where a user's pattern might match.
        self._reads_all = bool(settings.redact_patterns)
        self._texts = TextRedactor(settings)
        self.text = self._texts.redact
        self._keys_to_read = ByKeys(lambda keys: [key for key in keys if self._is_to_be_read(key)])
        self._short_text = lru_cache(maxsize=4096)(self.text)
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
        return self._short_text(name) if len(name) < _LONGEST_CACHED_NAME else self.text(name)

    def attribute(self, key: str, value: Any) -> Any:
        """None if it is not kept."""
        return next(iter(self._attributes({key: value}).values()), None)

    def logs(self, logs: Sequence[LogRecord]) -> list[LogRecord]:
        return [
            replace(
                log,
                body=self._content(log.body),
                attributes=self._attributes(log.attributes),
                event_name=self.name(log.event_name),
                severity_text=self.name(log.severity_text),
                origin=self.origin(log.origin),
            )
            for log in logs
        ]

    def _origin(self, origin: Origin) -> Origin:
        scope = self._members(origin.scope | {"attributes": self._kept(origin.scope.get("attributes", {}))})
        redacted = Origin(self._attributes(origin.resource), scope, self._members(origin.resource_details))
        return origin if vars(redacted).items() <= vars(origin).items() else redacted

    def _content(self, value: Any) -> Any:
        return self._value("", value, NEVER) if self._keeps_content else None

    def _kept(self, attributes: Attributes) -> Attributes:
        return {k: v for k, v in attributes.items() if self._keeps_content or _STRUCTURAL.fullmatch(k)}

    def _attributes(self, attributes: Attributes) -> Attributes:
        """The same object if nothing in it has to go."""
        if not self._keeps_content:
            attributes = self._kept(attributes)
        keys = self._keys_to_read[tuple(attributes)] + self._texts.signs.flagged(attributes)
        if not keys:
            return attributes
        redacted = self._members(attributes, only=set(keys))
        return attributes if redacted == attributes else redacted

    def _is_to_be_read(self, key: str) -> bool:
        return (
            self._reads_all
            or key in ("value", "Value")
            or self._texts.secrecy_of(key) > NEVER
            or self.text(key) != key
        )

    def _members(
        self,
        members: Attributes,
        holder: str = "",
        inherited: Secrecy = NEVER,
        only: Container[str] | None = None,
    ) -> Attributes:
        """`holder` is the key that holds them all, and `inherited` its secrecy."""
        # In {"name": …, "value": …} the name is the value's key.
        names = {
            value: name
            for key, value in _PAIR_KEYS
            if value in members and type(name := members.get(key)) is str
        }
        redacted: Attributes = {}
        for key, value in members.items():
            if only is None or key in only:
                name = names.get(key, key)
                secrecy = max(self._texts.secrecy_of(key), self._texts.secrecy_of(name))
                if inherited > secrecy and not describes(key, holder):
                    name, secrecy = holder, inherited
                key, value = self.name(key), self._value(name, value, secrecy)
            redacted[f"{key} {len(redacted)}" if key in redacted else key] = value
        return redacted

    def _value(self, name: str, value: Any, secrecy: Secrecy) -> Any:
        if secrecy is WHOLLY:
            return REDACTED
        if type(value) is str:
            return self._string(name, value, secrecy)
        if type(value) is bytes:
            return self._string(name, value.decode("latin-1"), secrecy).encode("latin-1", "replace")
        if type(value) is dict:
            return self._members(value, name, secrecy)
        if type(value) is list:
            return self._items([self._value(name, item, secrecy) for item in value])
        if type(value) is int and secrecy is ALWAYS and value > 999:
            return REDACTED  # Small numbers are counts and switches; a PIN has four digits.
        if type(value) is int and self._reads_all and (shown := self.text(str(value))) != str(value):
            return shown
        return value

    def _string(self, name: str, value: str, secrecy: Secrecy) -> str:
        scheme = found[0] if secrecy and (found := SCHEME.match(value)) else ""
        if secrecy and is_secret(value.removeprefix(scheme), secrecy, name):
            return self.text(scheme) + REDACTED
        return self.text(value, is_statement=name in STATEMENT_KEYS)

    def _items(self, items: list[Any]) -> list[Any]:
        """Strings may make sense only together: as a command's arguments, or as a header and its value."""
        if len(items) < 2 or any(type(item) is not str for item in items):
            return items
        written = dump(items).decode()
        if (redacted := self._texts.without_secrets(written)) is written:
            return items
        return again if type(again := parse(redacted)) is list else [redacted]
