"""What a set of attribute keys implies, worked out once for all the spans that share it."""

import re
from collections.abc import Collection, Sequence
from functools import partial

from otel_bridge.conventions.dialects import DIALECTS
from otel_bridge.conventions.dialects.dialect import Dialect, Source
from otel_bridge.conventions.plans import Keys, Plan, keys_of
from otel_bridge.conventions.protocols import CIRCUMSTANCES, PROTOCOLS
from otel_bridge.conventions.status import StatusReader
from otel_bridge.conventions.usage import may_report
from otel_bridge.records.canonical import pick
from otel_bridge.redaction.secret_search import secrecy_of
from otel_bridge.redaction.secrets import Secrecy
from otel_bridge.retries.identities import LIBRARIES
from otel_bridge.retries.requests import RequestReader, model_key
from otel_bridge.retries.retry_keys import RETRY_KEYS, TRY_NUMBER
from otel_bridge.settings import GraphSettings
from otel_bridge.span_rules import StatusRule

# Of two keys for one tag, the first wins.
TAGS_BY_KEY = {
    **dict.fromkeys(("session.id", "langfuse.session.id", "gen_ai.conversation.id"), "session.id"),
    **dict.fromkeys(("user.id", "enduser.id", "langfuse.user.id"), "user.id"),
}
_MAX_REMEMBERED_CHARACTERS = 2_000_000


class Shape:
    """Which attributes go to `input` and `output`, and which stay in the span entry."""

    __slots__ = (
        "has_retry_keys",
        "has_secret_keys",
        "has_tags",
        "input",
        "libraries",
        "may_report_call",
        "model_key",
        "output",
        "plan",
        "requests",
        "rest",
        "status",
        "try_number_key",
    )

    def __init__(
        self,
        keys: Collection[str],
        dialects: Sequence[Dialect],
        retry_keys: frozenset[str],
        status_rules: Sequence[StatusRule],
    ) -> None:
        self.input = _first_source(dialects, "input", keys)
        self.output = _first_source(dialects, "output", keys)
        protocols = [protocol for protocol in PROTOCOLS if any(map(protocol.marks.fullmatch, keys))]
        free = [key for key in self._unmoved(keys) if key not in retry_keys]
        if protocols:
            self.input = self.input or _matching(free, [protocol.request for protocol in protocols])
            self.output = self.output or _matching(free, [protocol.response for protocol in protocols])
        else:
            self.input = self.input or _object_of([key for key in free if not CIRCUMSTANCES.fullmatch(key)])
        self.rest = self._unmoved(keys)
        self.has_secret_keys = any(secrecy_of(key) is not Secrecy.NEVER for key in keys)
        # None if a dialect or the redactor must look at the values.
        self.plan: Plan | None = None
        if not (self.has_secret_keys or any(each and each.is_content for each in (self.input, self.output))):
            self.plan = Plan(self.input and self.input.keys, self.output and self.output.keys, self.rest)
        self.status = StatusReader(keys, status_rules)
        self.model_key = model_key(keys)
        self.may_report_call = may_report(keys)
        self.try_number_key = next(filter(TRY_NUMBER.fullmatch, keys), None)
        self.libraries = tuple(library for library in LIBRARIES if any(map(library.marks.fullmatch, keys)))
        self.has_retry_keys = not retry_keys.isdisjoint(keys) or any(
            library.redelivers for library in self.libraries
        )
        self.has_tags = not TAGS_BY_KEY.keys().isdisjoint(keys)
        # Worked out when a span of this shape first takes part in a retry.
        self.requests: RequestReader | None = None

    def _unmoved(self, keys: Collection[str]) -> Keys:
        sources = [source for source in (self.input, self.output) if source]
        is_split = sum(source.is_half for source in sources) == 2
        moved = {key for source in sources if is_split or not source.is_half for key in source.keys}
        return keys_of(key for key in keys if key not in moved)


class Shapes(dict[tuple[str, ...], Shape]):
    """Looks a shape up by its keys: `shapes[tuple(attributes)]`."""

    def __init__(self, settings: GraphSettings) -> None:
        self.dialects = (Dialect(settings.input_keys, settings.output_keys), *DIALECTS)
        self._stems = tuple({stem for dialect in self.dialects for stem in dialect.stems()})
        rule_keys = {key for rule in settings.retry_rules for key in (rule.attribute, rule.key) if key}
        self._retry_keys = RETRY_KEYS | frozenset(settings.retry_counters)
        self._rule_keys = frozenset(rule_keys)
        self._status_rules = settings.status_rules
        self._characters = 0

    def __missing__(self, keys: tuple[str, ...]) -> Shape:
        # Keys with ids in them make every span a new shape, so the memory of them is bounded.
        self._characters += sum(map(len, keys)) + 100 * len(keys) + 500
        if self._characters > _MAX_REMEMBERED_CHARACTERS:
            self.clear()
            self._characters = 0
        # Asking each dialect is most of a shape's cost, and most shapes have a key of none.
        dialects = self.dialects if any(key.startswith(self._stems) for key in keys) else ()
        shape = self[keys] = Shape(dict.fromkeys(keys), dialects, self._retry_keys, self._status_rules)
        shape.has_retry_keys |= not self._rule_keys.isdisjoint(keys)
        return shape


def _first_source(dialects: Sequence[Dialect], slot: str, keys: Collection[str]) -> Source | None:
    return next(filter(None, (dialect.source(slot, keys) for dialect in dialects)), None)


def _matching(keys: Sequence[str], patterns: Sequence[re.Pattern[str]]) -> Source | None:
    return _object_of([key for key in keys if any(pattern.fullmatch(key) for pattern in patterns)])


def _object_of(keys: Sequence[str]) -> Source | None:
    return Source(keys_of(keys), partial(pick, tuple(keys))) if keys else None
