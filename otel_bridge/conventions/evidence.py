"""Reads what one span says about retries. `assembly.retries` weighs it against its siblings."""

from collections.abc import Sequence

import msgspec

from otel_bridge.conventions import retry_keys
from otel_bridge.conventions.dialects import genai
from otel_bridge.conventions.entries import entries_of
from otel_bridge.conventions.inputs import Inputs, digest
from otel_bridge.conventions.shapes import Shapes
from otel_bridge.conventions.status import as_text, exception_of, http_status, whole_number
from otel_bridge.settings import GraphSettings, RetryRule
from otel_bridge.spans import Attributes, LogRecord, Span

_WORDS = {"true": True, "1": True, "false": False, "0": False}
# LangGraph raises these to hand over or to pause; what follows is not another try.
_CONTROL_FLOW = ("ParentCommand", "GraphInterrupt")


class Evidence(msgspec.Struct, array_like=True, gc=False):
    """Stored in the ledger, so it holds digests and no content."""

    inputs: dict[str, bytes]
    hides_input: bool
    # The user's word: True, False, or None where nothing was said.
    retryable: bool | None = None
    user_key: str = ""
    library: str = ""
    identity: bytes = b""
    nests: bool = False
    counter_key: str = ""
    count: int = 0
    is_repeat: bool = False
    is_redirect: bool = False
    requests_retry: bool = False
    declares_retry: bool = False
    never_observed: bool = False


class EvidenceReader:
    def __init__(self, settings: GraphSettings, shapes: Shapes) -> None:
        self._rules = settings.retry_rules
        self._counters = dict.fromkeys(settings.retry_counters, 0) | retry_keys.COUNTERS
        self._shapes = shapes

    def rule_for(self, span: Span) -> RetryRule | None:
        for rule in self._rules:
            carried = rule.attribute is None or rule.attribute in span.attributes
            if not (carried and rule.name.match(span.name)):
                continue
            if rule.value is None or rule.value.match(as_text(span.attributes[str(rule.attribute)])):
                return rule
        return None

    def read(self, span: Span, logs: Sequence[LogRecord]) -> Evidence:
        attributes = exception = span.attributes
        if span.events or logs:
            entries = entries_of(span, logs)
            attributes, exception = genai.content_of(entries) | attributes, exception_of(span, entries)
        raised = as_text(exception.get("exception.type", ""))
        shape = self._shapes[tuple(attributes)]
        inputs = shape.inputs = shape.inputs or Inputs(attributes, self._shapes.dialects)
        evidence = Evidence(
            inputs.digests(attributes, span.kind, span.start_ns),
            inputs.are_hidden(attributes),
            is_redirect=300 <= http_status(attributes) < 400,
            requests_retry=retry_keys.RETRY_REQUESTED in attributes,
            never_observed=span.name.endswith((" http send", " http receive"))
            or raised.endswith(_CONTROL_FLOW),
        )
        evidence.declares_retry = (
            evidence.requests_retry
            or retry_keys.CELERY_RETRY_REASON in attributes
            or bool(whole_number(attributes.get(retry_keys.HIDDEN_RETRIES)))
        )
        if shape.has_retry_keys or self._rules:
            self._read_users_word(span, evidence)
            self._read_counter(attributes, evidence)
        for library in shape.libraries:
            if identity := library.identify(span):
                evidence.library, evidence.nests = library.name, library.nests
                evidence.identity = digest(identity)
                break
        return evidence

    def _read_users_word(self, span: Span, evidence: Evidence) -> None:
        attributes, rule = span.attributes, self.rule_for(span)
        said = _WORDS.get(as_text(attributes.get(retry_keys.RETRYABLE)).lower())
        key = attributes.get(retry_keys.RETRY_KEY)
        if key in (None, "") and rule:
            said = rule.retryable if said is None else said
            key = attributes.get(rule.key) if rule.key else None
            key = None if key is None else [rule.name.pattern, key]
        evidence.retryable = said
        if key not in (None, "") and said is not False:
            evidence.retryable, evidence.user_key = True, digest(key).hex()

    def _read_counter(self, attributes: Attributes, evidence: Evidence) -> None:
        for key, first in self._counters.items():
            if (number := whole_number(attributes.get(key))) is not None:
                evidence.inputs.pop(key, None)
                if not evidence.counter_key:
                    evidence.counter_key, evidence.count = key, max(0, number - first)
        evidence.inputs.pop(retry_keys.TRANSPARENT_RETRY, None)
        evidence.is_repeat = as_text(attributes.get(retry_keys.TRANSPARENT_RETRY)).lower() == "true"
