"""Reads what one span says about retries. `assembly.retries` weighs it against its siblings."""

from collections.abc import Sequence
from functools import lru_cache

import msgspec

from otel_bridge.conventions.codes import as_text, http_status, whole_number
from otel_bridge.conventions.dialects import genai
from otel_bridge.conventions.entries import entries_of
from otel_bridge.conventions.shapes import Shape, Shapes
from otel_bridge.retries import retry_keys
from otel_bridge.retries.digests import AttributeDigests, Digests, digest
from otel_bridge.retries.failures import COULD_PASS, Failure, failure_by_code, failure_of
from otel_bridge.retries.requests import CallKind, RequestReader
from otel_bridge.retries.retry_keys import AttemptCounter
from otel_bridge.settings import GraphSettings
from otel_bridge.span_rules import RetryRule
from otel_bridge.spans import CONSUMER, ENDED, SERVER, UNSET, Attributes, LogRecord, Span

_WORDS = {"true": True, "1": True, "false": False, "0": False}


class Evidence(msgspec.Struct, array_like=True, gc=False):
    """Stored in the ledger, so it holds digests and no content."""

    asked: Digests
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
    # Format 1 ends here. Its evidence has no kind, and `asked` has a digest for each attribute.
    kind: CallKind | None = None
    target: Digests = {}
    failure: Failure = Failure.UNKNOWN
    try_number: int | None = None
    redelivers: bool = False


class EvidenceReader:
    def __init__(self, settings: GraphSettings, shapes: Shapes) -> None:
        self._rules = settings.retry_rules
        self._counters = dict.fromkeys(settings.retry_counters, AttemptCounter()) | retry_keys.COUNTERS
        self._ignored = settings.retry_ignore_keys
        self._shapes = shapes
        self._is_ignored = lru_cache(maxsize=1024)(self._is_ignored_key)

    def rule_for(self, span: Span) -> RetryRule | None:
        return next((rule for rule in self._rules if rule.matches(span.name, span.attributes)), None)

    def is_refusal(self, span: Span) -> bool:
        """A server's 401 or 408 is no error of the server's, but it is no success either."""
        if span.kind != SERVER or span.status != UNSET or failure_by_code(span.attributes) not in COULD_PASS:
            return False
        return not self._shapes[tuple(span.attributes)].status.rule_for(span)

    def is_silent(self, span: Span) -> bool:
        """Whether the span says nothing of its own outcome."""
        status = self._shapes[tuple(span.attributes)].status
        return (
            span.status == UNSET and span.state == ENDED and not (status.has_signs or status.rule_for(span))
        )

    def says_nothing(self, span: Span) -> bool:
        """Whether only its name and its request could make the span an attempt."""
        shape = self._shapes[tuple(span.attributes)]
        if self._rules or shape.has_retry_keys or shape.libraries or shape.model_key or span.kind == CONSUMER:
            return False
        return not _is_redirect(span.attributes)

    def call_name(self, span: Span) -> str:
        """The span's name without its model's, so that `chat large` can fail over to `chat small`."""
        key = self._shapes[tuple(span.attributes)].model_key
        return span.name.replace(as_text(span.attributes[key]), "") if key else span.name

    def read(self, span: Span, logs: Sequence[LogRecord], failed: bool) -> Evidence:
        entries = entries_of(span, logs) if span.events or logs else ()
        attributes = genai.content_of(entries) | span.attributes if entries else span.attributes
        shape = self._shapes[tuple(attributes)]
        request = self._requests(shape, attributes).read(span, attributes)
        evidence = Evidence(
            request.asked,
            not request.is_whole,
            is_redirect=_is_redirect(attributes),
            never_observed=span.name.endswith((" http send", " http receive")),
            kind=request.kind,
            target=request.target,
            failure=failure_of(span, entries) if failed else Failure.UNKNOWN,
        )
        if shape.has_retry_keys or self._rules:
            self._read_users_word(span, evidence)
            self._read_counters(attributes, evidence)
        if shape.try_number_key and request.kind is CallKind.CUSTOM:
            evidence.try_number = whole_number(attributes[shape.try_number_key])
        for library in shape.libraries:
            if identity := library.identify(span):
                evidence.library, evidence.identity = library.name, digest(identity)
                evidence.nests, evidence.redelivers = library.nests, library.redelivers
                break
        return evidence

    def read_as_format_1(self, span: Span, logs: Sequence[LogRecord]) -> Digests:
        """What to compare with the evidence in a ledger of format 1."""
        attributes = genai.content_of(entries_of(span, logs)) | span.attributes
        keys = [key for key in attributes if not self._is_ignored(key)]
        return AttributeDigests(keys).read(attributes, span.start_ns) | {"": digest(span.kind)}

    def hidden_retries(self, span: Span, evidence: Evidence, counter_is_explained: bool) -> int:
        """How many retries the span says it holds. An earlier attempt or a redirect explains a counter."""
        may_be_total = evidence.counter_key and self._counters[evidence.counter_key].may_be_total
        if may_be_total and evidence.count and not counter_is_explained:
            return evidence.count
        return max(0, whole_number(span.attributes.get(retry_keys.HIDDEN_RETRIES)) or 0)

    def source_of(self, part: str, span: Span) -> str:
        return self._requests(self._shapes[tuple(span.attributes)], span.attributes).source_of(part)

    def _requests(self, shape: Shape, attributes: Attributes) -> RequestReader:
        shape.requests = shape.requests or RequestReader(attributes, self._shapes.dialects, self._is_ignored)
        return shape.requests

    def _is_ignored_key(self, key: str) -> bool:
        is_counter = key in self._counters or key == retry_keys.TRANSPARENT_RETRY
        return is_counter or any(pattern.match(key) for pattern in self._ignored)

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

    def _read_counters(self, attributes: Attributes, evidence: Evidence) -> None:
        for key, counter in self._counters.items():
            if (number := whole_number(attributes.get(key))) is not None:
                evidence.counter_key, evidence.count = key, max(0, number - counter.first)
                break
        evidence.is_repeat = as_text(attributes.get(retry_keys.TRANSPARENT_RETRY)).lower() == "true"
        evidence.requests_retry = retry_keys.RETRY_REQUESTED in attributes
        evidence.declares_retry = (
            evidence.requests_retry
            or retry_keys.CELERY_RETRY_REASON in attributes
            or bool(whole_number(attributes.get(retry_keys.HIDDEN_RETRIES)))
        )


def _is_redirect(attributes: Attributes) -> bool:
    return 300 <= http_status(attributes) < 400
