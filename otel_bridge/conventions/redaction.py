"""Takes secrets, or all content, out of a span before anything is hashed or sent."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from otel_bridge.conventions.printed import with_values_replaced
from otel_bridge.conventions.protocols import keys_like
from otel_bridge.conventions.retry_keys import COUNTERS, HIDDEN_RETRIES, RETRYABLE
from otel_bridge.native import IS_BUILT, speedups
from otel_bridge.records.canonical import dump, parse_structure
from otel_bridge.settings import GraphSettings
from otel_bridge.spans import Attributes, LogRecord, Origin, Span

REDACTED = "[REDACTED]"

_SECRET_HEADER = r"(?:proxy[-_])?authorization|(?:set[-_])?cookies?"
_DEFAULT_KEY = re.compile(rf"(?:.*[.\s]|.*headers?[-_]|http_|x-.*-)?(?:{_SECRET_HEADER})(?:\.\d+)?\Z", re.I)
_SECRET_PARAMETERS = (
    "sig|signature|awsaccesskeyid|x-(?:amz|goog)-(?:signature|credential|security-token)"
    "|(?:access_|refresh_|id_)?token|api[-_]?key|client_secret|password"
)
# In each, what follows the first group is the secret.
_DEFAULT_PATTERNS = (
    re.compile(r"(://)[^\s/?#\"'<>]+(?=@)"),
    re.compile(rf"((?:^|[?&])(?:{_SECRET_PARAMETERS})=)[^\s&#\"'<>]+", re.I),
    re.compile(r"(; ?password=)[^\s;\"']+", re.I),
    # A header in a printed dictionary, on a line of its own, or in the middle of a message.
    re.compile(rf"""((["'])(?:{_SECRET_HEADER})\2\s*[:,]\s*\[?b?(["']))(?:(?!\3).)+""", re.I),
    re.compile(r"(^[ \t<>]*(?:set-)?cookie: *)[^\s=]+=[^\r\n]*", re.I | re.M),
    re.compile(r"(\bauthorization[:=] *)(?:bearer|basic|digest|token|negotiate|aws4\S*) [^\r\n\"']+", re.I),
)
# Every default secret but a URL's credentials comes with one of these.
SECRET_SIGNS = b"authorization cookie sig= ture= yid= eid= tial= oken= key= cret= word=".split()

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
_MAX_TEXT_NESTING = 4
_LONGEST_CACHED_KEY = 200


def has_sign_in_python(text: bytes) -> bool:
    text = text.lower()
    return any(sign in text for sign in SECRET_SIGNS[: None if b"=" in text else 2])


has_sign = speedups.Search(SECRET_SIGNS).finds if IS_BUILT else has_sign_in_python


def might_hold_default_secret(text: bytes) -> bool:
    """A quick look that spares nearly all spans the walk. It errs only towards yes."""
    return has_sign(text) or (0x40 in text and (b"://" in text or b":\\" in text))


class Redactor:
    def __init__(self, settings: GraphSettings) -> None:
        self._keeps_content = settings.capture_content
        self._uses_defaults = settings.redact_defaults
        self._keys = settings.redact_keys + ((_DEFAULT_KEY,) if settings.redact_defaults else ())
        self._has_own_keys = bool(settings.redact_keys)
        self._patterns = settings.redact_patterns
        # A slot shows the value of one of the user's keys without that key.
        hides_signs = any(map(self._is_secret, settings.input_keys + settings.output_keys))
        # Otherwise a span needs redacting only if its slots, made without it, might hold a default secret.
        self.reads_every_span = bool(
            settings.redact_keys or self._patterns or not self._keeps_content or hides_signs
        )
        self._is_secret_key = lru_cache(maxsize=1024)(self._is_secret)
        self.origin = lru_cache(maxsize=256)(self._origin)

    def span(self, span: Span) -> Span:
        return replace(
            span,
            name=self.text(span.name),
            attributes=self._attributes(span.attributes),
            origin=self.origin(span.origin),
            status_message=self._content(span.status_message) or "",
            trace_state=self._content(span.trace_state) or "",
            events=[
                replace(
                    event,
                    # Logging bridges put the whole message in an event's name.
                    name=self._content(event.name) or (event.name if event.name == "exception" else "event"),
                    attributes=self._attributes(event.attributes),
                )
                for event in span.events
            ],
            links=[
                replace(
                    link,
                    attributes=self._attributes(link.attributes),
                    trace_state=self._content(link.trace_state) or "",
                )
                for link in span.links
            ],
        )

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
        is_suspect = self._uses_defaults and might_hold_default_secret(text.encode(errors="replace"))
        if (is_suspect or self._has_own_keys) and ('"' in text or "'" in text):
            text = with_values_replaced(text, self._is_secret_key, REDACTED)
        if is_suspect:
            for pattern in _DEFAULT_PATTERNS:
                text = pattern.sub(rf"\g<1>{REDACTED}", text)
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
        if not self._keeps_content:
            attributes = {key: value for key, value in attributes.items() if _STRUCTURAL.fullmatch(key)}
        return self._members(attributes, 0)

    def _is_secret(self, key: str) -> bool:
        """A pattern may match the whole key or its last word: `password` covers `db.password`."""
        stem, _, last_word = key.rpartition(".")
        names = (key, last_word, stem, stem.rpartition(".")[2]) if last_word.isdecimal() else (key, last_word)
        return any(pattern.match(name) for pattern in self._keys for name in names)

    def _members(self, members: Attributes, nesting: int) -> Attributes:
        redacted: Attributes = {}
        for key, value in members.items():
            is_secret = self._is_secret_key if len(key) < _LONGEST_CACHED_KEY else self._is_secret
            shown = self.text(key) if self._patterns else key
            if shown in redacted:
                shown = f"{shown} {len(redacted)}"
            redacted[shown] = REDACTED if is_secret(key) else self._value(value, nesting)
        return redacted

    def _value(self, value: Any, nesting: int) -> Any:
        if type(value) is dict:
            name = value.get("name", value.get("key")) if "value" in value else None
            if type(name) is str and self._is_secret(name):
                value = value | {"value": REDACTED}
            return self._members(value, nesting)
        if type(value) is list:
            if len(value) == 2 and type(value[0]) is str and re.fullmatch(_SECRET_HEADER, value[0], re.I):
                return [value[0], REDACTED if self._uses_defaults else self._value(value[1], nesting)]
            return [self._value(item, nesting) for item in value]
        if type(value) is int and self._patterns:
            return value if (shown := self.text(str(value))) == str(value) else shown
        if type(value) is bytes:
            return self.text(value.decode("latin-1")).encode("latin-1")
        if type(value) is not str:
            return value
        parsed = parse_structure(value) if nesting < _MAX_TEXT_NESTING else value
        if parsed is value:
            return self.text(value)
        redacted = self._value(parsed, nesting + 1)
        return value if redacted == parsed else dump(redacted).decode()
