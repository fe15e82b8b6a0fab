"""The user's settings, made ready to apply to spans."""

from functools import cache

from otel_bridge.conventions.shapes import Shapes
from otel_bridge.redaction.redactor import Redactor
from otel_bridge.retries.evidence import EvidenceReader
from otel_bridge.retries.retry_keys import RETRY_KEYS
from otel_bridge.settings import GraphSettings, Patterns
from otel_bridge.spans import MISSING, Span

_ROUTE_KEYS = ("http.route", "url.path", "http.target")


class Rules:
    def __init__(self, settings: GraphSettings, explains: bool) -> None:
        # Whether span entries say in words why a span is a retry, or why not.
        self.explains = explains
        self.settings = settings
        self.shapes = Shapes(settings, RETRY_KEYS.union(settings.retry_counters))
        by_default = cache(lambda: Redactor(GraphSettings()))
        self.evidence = EvidenceReader(settings, self.shapes, lambda span: by_default().span(span))
        self.redactor = Redactor(settings)
        self.named = settings.named_rules()
        self.has_filters = bool(settings.filter_names or settings.filter_scopes)

    def filters(self, span: Span) -> bool:
        return span.state != MISSING and (
            _matches(self.settings.filter_names, span.name)
            or _matches(self.settings.filter_scopes, span.origin.scope.get("name"))
        )

    def drops_trace(self, root: Span) -> bool:
        if not self.settings.drop_traces or root.state == MISSING:
            return False
        names = root.name, *map(root.attributes.get, _ROUTE_KEYS)
        return any(_matches(self.settings.drop_traces, name) for name in names)


def _matches(patterns: Patterns, text: object) -> bool:
    return isinstance(text, str) and any(pattern.match(text) for pattern in patterns)
