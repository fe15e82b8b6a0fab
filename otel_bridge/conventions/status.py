"""Whether a span failed, and what its error was."""

import re
from collections.abc import Callable, Collection, Sequence
from itertools import chain
from typing import Any

from otel_bridge.conventions.codes import (
    HTTP_STATUS_KEYS,
    RPC_STATUS_KEYS,
    as_text,
    grpc_name,
    http_status,
    rpc_status,
    whole_number,
)
from otel_bridge.span_rules import StatusRule
from otel_bridge.spans import CLIENT, CONSUMER, ERROR, OK, SERVER, Attributes, Span

# With any other gRPC code, a server has done its job: the fault is the caller's. The conventions say that
# of throttling too, but a throttled call was not served, so here it fails on both sides, as does HTTP 429.
_SERVER_FAULTS = {
    *("UNKNOWN", "DEADLINE_EXCEEDED", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS"),
    "RESOURCE_EXHAUSTED",
}
# Exceptions with which frameworks pause, hand over, redirect or end an iteration.
_CONTROL_FLOW = re.compile(
    r"(?:[\w.]*\.)?(?:(?:Graph|Node)Interrupt|ParentCommand|GraphBubbleUp|_?ContinueAsNew\w*"
    r"|CallDeferred|ApprovalRequired|WorkflowDone|WaitingForEvent|DelayedError|WaitingChildrenError"
    r"|NEXT_REDIRECT|GeneratorExit|Stop(?:Async)?Iteration)\b"
)
_FAILURE_EVENT = re.compile(r"(?:job|task|message)[ ._]failed", re.IGNORECASE)
_TYPE_KEYS = ("error.type", "error.kind", "error.class", "error.name")
_CODE_KEYS = ("db.response.status_code", "error.code", "rpc.jsonrpc.error_code", "response_flags")
_MESSAGE_KEYS = ("error.message", "langfuse.observation.status_message")
_RETRY_REASON = re.compile(r"\bretry[._]reason\Z")
# With which a job asks to be run again.
_RETRY_SIGNAL = re.compile(r"(?:[\w.]*\.)?Retry(?:Task|Job)?")
_RETRY_STATE = re.compile(r"retry(?:ing)?", re.IGNORECASE)
_MORE_TRIES = re.compile(r"(?:will_?retry|(?:retries|attempts)[._]?(?:left|remaining))\Z", re.IGNORECASE)
_CLASS_IN_MESSAGE = re.compile(r"([\w.$]{0,200}(?:Error|Exception))[:(]")
_CAUSE = re.compile(r"(?<![\w.])([\w.]*[A-Z]\w*)\(")
_VAGUE_CLASS = re.compile(
    r"(?:builtins\.|java\.lang\.|System\.)?(?:Error|Exception)|_OTHER|\*(?:errors|fmt)\..*|-"
)


def _http_failed(code: Any, kind: int) -> bool:
    status = code if type(code) is int else whole_number(code) or 0
    return status == 429 or (400 if kind == CLIENT else 500) <= status < 600


def _rpc_failed(code: Any, kind: int) -> bool:
    return grpc_name(code) in _SERVER_FAULTS if kind == SERVER else grpc_name(code) not in ("", "OK")


def _error_type_failed(value: Any, kind: int) -> bool:
    """A server's may only repeat a code that blames the caller."""
    if kind == SERVER and 400 <= (whole_number(value) or 0) < 500:
        return _http_failed(value, kind)
    return (
        _rpc_failed(value, kind)
        if type(value) is str and value.isupper() and grpc_name(value)
        else bool(value)
    )


def _asks_for_retry(reason: Any, kind: int) -> bool:
    """A job says why it must run again. On a client, the same key may say why it is a retry."""
    return kind == CONSUMER and bool(reason)


def _one_of(*words: str) -> Callable[[Any, int], bool]:
    return lambda value, _: as_text(value).lower() in words


# For a span whose status is unset: attributes, and whether a value means failure on a span of a kind.
_FAILURE_SIGNS: dict[str, Callable[[Any, int], bool]] = {
    **dict.fromkeys(HTTP_STATUS_KEYS, _http_failed),
    **dict.fromkeys(RPC_STATUS_KEYS, _rpc_failed),
    "error.type": _error_type_failed,
    "rpc.jsonrpc.error_code": lambda code, kind: bool(code) and kind != SERVER,
    "error": _one_of("true", "1"),
    "otel.status_code": _one_of("error"),
    "gen_ai.tool.status": _one_of("error"),
    "celery.state": _one_of("retry", "failure"),
    "langfuse.observation.level": _one_of("error"),
}


def _sign_by_ending(key: str) -> Callable[[Any, int], bool] | None:
    if _RETRY_REASON.search(key):
        return _asks_for_retry
    return _one_of("true") if key.endswith((".error", ".is_error", ".isError", ".failed")) else None


class StatusReader:
    """For the spans that have one set of attribute keys."""

    __slots__ = ("_rules", "_signs", "has_signs")

    def __init__(self, keys: Collection[str], rules: Sequence[StatusRule]) -> None:
        signs = ((key, _FAILURE_SIGNS.get(key) or _sign_by_ending(key)) for key in keys)
        self._signs = tuple((key, sign) for key, sign in signs if sign)
        self._rules = rules
        self.has_signs = bool(self._signs)

    def failed(self, span: Span) -> bool:
        if self._rules and (rule := self.rule_for(span)):
            return rule.failed
        if span.status == OK:
            # Some instrumentations set it on everything.
            return self.has_signs and _http_failed(http_status(span.attributes), SERVER)
        if span.status == ERROR or (span.events and _events_show_failure(span)):
            return not _is_control_flow(span)
        for key, means_failure in self._signs:
            if means_failure(span.attributes[key], span.kind):
                return not _is_control_flow(span)
        return False

    def rule_for(self, span: Span) -> StatusRule | None:
        return next((rule for rule in self._rules if rule.matches(span)), None)


def _events_show_failure(span: Span) -> bool:
    """An exception event alone does not: it may have been handled."""
    for event in span.events:
        if event.name != "exception":
            if _FAILURE_EVENT.fullmatch(event.name):
                return True
        elif (
            as_text(event.attributes.get("exception.escaped")).lower() == "true"
            or rpc_status(span.attributes) not in ("", "OK")
            or (span.kind == CLIENT and not (http_status(span.attributes) or rpc_status(span.attributes)))
            # Temporal records a workflow's failure only on the span that marks its end.
            or span.name.startswith("CompleteWorkflow:")
        ):
            return True
    return False


def _is_control_flow(span: Span) -> bool:
    raised = next((e.attributes for e in reversed(span.events) if e.name == "exception"), span.attributes)
    said = raised.get("exception.type"), span.attributes.get("error.type"), span.status_message
    return any(type(text) is str and _CONTROL_FLOW.match(text) for text in said)


def will_retry(span: Span) -> bool:
    """Whether a failed attempt says that another will follow."""
    raised = [event.attributes.get("exception.type") for event in span.events]
    return any(_RETRY_SIGNAL.fullmatch(str(name)) for name in raised) or any(
        (_RETRY_REASON.search(key) and _asks_for_retry(value, span.kind))
        or (key.endswith((".state", ".status", ".outcome")) and _RETRY_STATE.fullmatch(str(value)))
        or (_MORE_TRIES.search(key) and (whole_number(value) or as_text(value).lower() == "true") > 0)
        for key, value in span.attributes.items()
    )


def exception_of(span: Span, entries: Sequence[dict[str, Any]]) -> Attributes:
    """The last exception event; else the last exception log record; else the span's own attributes."""
    best, best_strength = span.attributes, (False, False)
    for entry in entries:
        attributes, name = entry.get("attributes", ()), entry.get("name", "")
        if "exception.type" in attributes or any(key.startswith("exception.") for key in attributes):
            strength = name == "exception" or name.endswith(".exception"), entry["type"] == "event"
            if strength >= best_strength:
                best, best_strength = attributes, strength
    return best


def error_of(span: Span, entries: Sequence[dict[str, Any]]) -> dict[str, str]:
    """The error slot of a failed span. Its `type` is also the step's `error_class`."""
    attributes, exception = span.attributes, exception_of(span, entries)
    said = map(attributes.get, chain(_MESSAGE_KEYS, filter(_RETRY_REASON.search, attributes)))
    messages = chain((exception.get("exception.message"), span.status_message), said)
    error = {
        "type": _error_class(span, exception),
        "message": next(filter(None, messages), None),
        "stacktrace": exception.get("exception.stacktrace") or attributes.get("error.stack_trace"),
    }
    return {key: as_text(value) for key, value in error.items() if value}


def _error_class(span: Span, exception: Attributes) -> str:
    attributes = span.attributes
    raised = exception.get("exception.type")
    if not raised or _RETRY_SIGNAL.fullmatch(str(raised)):
        reasons = (
            *map(attributes.get, filter(_RETRY_REASON.search, attributes)),
            raised and exception.get("exception.message"),
        )
        if cause := next(
            filter(None, (_CAUSE.search(str(reason)[:1000]) for reason in reasons if reason)), None
        ):
            return cause[1]
    if type(raised) is str and raised and not _VAGUE_CLASS.fullmatch(raised):
        return raised
    status, rpc = http_status(attributes), rpc_status(attributes)
    in_message = _CLASS_IN_MESSAGE.match(span.status_message)
    sources = (
        raised,
        *map(attributes.get, _TYPE_KEYS),
        status >= 400 and status,
        rpc != "OK" and rpc,
        *map(attributes.get, _CODE_KEYS),
        in_message and in_message[1],
    )
    names = [as_text(source) for source in sources if source]
    return next((name for name in names if not _VAGUE_CLASS.fullmatch(name)), None) or next(
        (name for name in names if name != "-"), "Error"
    )
