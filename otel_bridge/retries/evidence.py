"""Reads what one span says about retries. `matching.py` weighs it against its siblings."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, lru_cache, partial

import msgspec

from otel_bridge.conventions.codes import HTTP_STATUS_KEYS, as_text, http_status, whole_number
from otel_bridge.conventions.conversations import turns_of
from otel_bridge.conventions.dialects import genai
from otel_bridge.conventions.entries import entries_of
from otel_bridge.conventions.shapes import Shapes
from otel_bridge.records.canonical import dump, parse
from otel_bridge.retries import reasks, retry_keys, work
from otel_bridge.retries.digests import AttributeDigests, Digests, digest, first_difference
from otel_bridge.retries.failures import COULD_PASS, Failure, failure_by_code, failure_of, lacks_http_response
from otel_bridge.retries.identities import LIBRARIES
from otel_bridge.retries.requests import OPERATION, CallKind, RequestReader, model_call_test, model_key
from otel_bridge.retries.retry_keys import COUNTERS, TRY_NUMBER, AttemptCounter
from otel_bridge.settings import GraphSettings
from otel_bridge.span_rules import RetryRule
from otel_bridge.spans import CONSUMER, ENDED, UNSET, Attributes, ByKeys, LogRecord, Span

MODEL_CALL = "(model call)"
_ABANDONED = re.compile(r"(?:^|[._])(?:interrupted|cancell?ed|abandoned|timed_?out)$")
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
    # Of a model call: its name without the model's, its prompt, and the prompt that it asks again.
    call_name: str = ""
    prompt: bytes = b""
    asks_again: bytes = b""

    def difference(self, later: "Evidence") -> str | None:
        """The part of the request that is another."""
        if self.prompt and later.prompt:
            return None if self.prompt == later.prompt else "the prompt"
        if self.call_name and later.call_name and self.call_name != later.call_name:
            return "the name"
        return first_difference(self.asked, later.asked)


class Clues:
    """What the spans with one set of attribute keys can say about retries."""

    def __init__(
        self, keys: Collection[str], own_keys: frozenset[str], requests: Callable[[], RequestReader]
    ) -> None:
        self.model_key = model_key(keys)
        self.try_number_key = next(filter(TRY_NUMBER.fullmatch, keys), None)
        self.libraries = tuple(library for library in LIBRARIES if any(map(library.marks.fullmatch, keys)))
        self.has_retry_keys = not own_keys.isdisjoint(keys) or any(each.redelivers for each in self.libraries)
        self.has_counter = not COUNTERS.keys().isdisjoint(keys)
        self.has_http_status = any(key in keys for key in HTTP_STATUS_KEYS)
        self.is_model_call = model_call_test(keys)
        self.lacks_response = not self.has_http_status and lacks_http_response(keys)
        self.abandon_keys = tuple(filter(_ABANDONED.search, keys))
        self.may_name_work = self.has_retry_keys or any(map(work.REQUEST_KEY.fullmatch, keys))
        self._requests = requests

    @cached_property
    def requests(self) -> RequestReader:
        """Costly to make, and most spans take no part in a retry."""
        return self._requests()


class EvidenceReader:
    def __init__(
        self, settings: GraphSettings, shapes: Shapes, without_secrets: Callable[[Span], Span]
    ) -> None:
        self.without_secrets = without_secrets
        self._rules = settings.retry_rules
        self._counters = dict.fromkeys(settings.retry_counters, AttemptCounter()) | COUNTERS
        self._ignored = settings.retry_ignore_keys
        self._shapes = shapes
        self._is_ignored = lru_cache(maxsize=1024)(self._is_ignored_key)
        rule_keys = (key for rule in self._rules for key in (rule.attribute, rule.key) if key)
        own_keys = retry_keys.RETRY_KEYS.union(settings.retry_counters, rule_keys)
        self.clues = ByKeys(
            lambda keys: Clues(
                keys, own_keys, partial(RequestReader, keys, shapes.dialects, self._is_ignored)
            )
        )

    def speaks_of_retries(self, span: Span, clues: Clues) -> bool:
        """Whether something other than a failure could make it an attempt."""
        return (
            clues.has_retry_keys
            or span.kind == CONSUMER
            or (clues.has_http_status and span.parent_id != "" and _is_redirect(span.attributes))
            or bool(self._rules and self.rule_for(span))
        )

    def rule_for(self, span: Span) -> RetryRule | None:
        return next((rule for rule in self._rules if rule.matches(span)), None)

    def is_refusal(self, span: Span) -> bool:
        """A server's 401 or 408 is no error of the server's, but it is no success either."""
        if span.status != UNSET or failure_by_code(span.attributes) not in COULD_PASS:
            return False
        return not self._shapes[tuple(span.attributes)].status.rule_for(span)

    def is_silent(self, span: Span) -> bool:
        """Whether the span says nothing of its own outcome."""
        status = self._shapes[tuple(span.attributes)].status
        return (
            span.status == UNSET and span.state == ENDED and not (status.has_signs or status.rule_for(span))
        )

    def call_name(self, span: Span) -> str:
        """The span's name without its model's, so that `chat large` can fail over to `chat small`."""
        if key := self.clues[tuple(span.attributes)].model_key:
            return span.name.replace(as_text(span.attributes[key]), "")
        operation = f"{span.attributes.get(OPERATION)} "
        return operation if span.name.startswith(operation) and self.is_model_call(span) else span.name

    def is_model_call(self, span: Span) -> bool:
        return self.clues[tuple(span.attributes)].is_model_call(span.attributes)

    def shared_name(self, span: Span) -> str:
        """What the attempts of one step have in common. Each provider's calls are named in another way."""
        return MODEL_CALL if self.is_model_call(span) else self.call_name(span)

    def names_in_ledgers(self, span: Span) -> tuple[str, ...]:
        """Under which its earlier attempts are kept: in formats 1 and 2, and today."""
        clues = self.clues[tuple(span.attributes)]
        is_plain = not (clues.model_key or clues.is_model_call(span.attributes))
        return (span.name,) if is_plain else (span.name, self.call_name(span), self.shared_name(span))

    def may_ask_again(self, span: Span, logs: Sequence[LogRecord]) -> bool:
        """Far cheaper than reading its messages."""
        source = self._shapes[tuple(span.attributes)].input
        latest = [span.attributes[key] for key in source.keys[-8:]] if source else []
        said = (*latest, *(event.attributes for event in span.events[-3:]), *(log.body for log in logs[-3:]))
        return any(reasks.may_complain(str(each)) for each in said)

    def work_id(self, span: Span, clues: Clues) -> str:
        if not (clues.may_name_work or span.kind == CONSUMER or self._rules):
            return ""
        said = Evidence({}, False)
        self._read_users_word(span, said)
        return "" if said.retryable is False else work.work_id(span, said.user_key)

    def read(self, span: Span, logs: Sequence[LogRecord], failed: bool) -> Evidence:
        entries = entries_of(span, logs) if span.events or logs else ()
        attributes = genai.content_of(entries) | span.attributes if entries else span.attributes
        clues = self.clues[tuple(attributes)]
        request = clues.requests.read(span, attributes)
        evidence = Evidence(
            request.asked,
            not request.is_whole,
            is_redirect=_is_redirect(attributes),
            never_observed=span.name.endswith((" http send", " http receive")),
            kind=request.kind,
            target=request.target,
            failure=failure_of(span, entries) if failed else Failure.UNKNOWN,
        )
        if request.kind is CallKind.MODEL:
            source = self._shapes[tuple(attributes)].input
            turns = list(turns_of(parse(dump(source.read(attributes)).decode()))) if source else []
            evidence.call_name = digest(self.call_name(span)).hex()
            evidence.prompt, evidence.asks_again = reasks.prompt_of(turns), reasks.prompt_asked_again(turns)
            evidence.target.setdefault("model", digest(span.name))
        if clues.has_retry_keys or self._rules:
            self._read_users_word(span, evidence)
            self._read_counters(attributes, evidence)
        if clues.try_number_key and request.kind is CallKind.CUSTOM:
            evidence.try_number = whole_number(attributes[clues.try_number_key])
        for library in clues.libraries:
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
        return self.clues[tuple(span.attributes)].requests.source_of(part)

    def _is_ignored_key(self, key: str) -> bool:
        is_counter = key in self._counters or key == retry_keys.TRANSPARENT_RETRY
        return is_counter or any(pattern.match(key) for pattern in self._ignored)

    def _read_users_word(self, span: Span, evidence: Evidence) -> None:
        attributes, rule = span.attributes, self.rule_for(span)
        said = _WORDS.get(as_text(attributes.get(retry_keys.RETRYABLE)).lower())
        key = attributes.get(retry_keys.RETRY_KEY)
        if key in (None, "") and rule:
            said = rule.retryable if said is None else said
            key = span.attribute(rule.key) if rule.key else None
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
