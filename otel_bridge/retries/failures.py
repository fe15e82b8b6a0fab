"""Whether a failure could pass, judged from its status code or else from the words of its error."""

import enum
import re
from collections.abc import Collection, Sequence
from typing import Any

from otel_bridge.conventions.codes import as_text, grpc_name, http_status, rpc_status, whole_number
from otel_bridge.conventions.entries import entries_of
from otel_bridge.conventions.status import error_of
from otel_bridge.spans import CLIENT, Attributes, Span


class Failure(enum.StrEnum):
    """The values are stored in the ledger."""

    TRANSIENT = "transient"
    # Transient too, but the database has undone the whole transaction.
    ABORTED = "aborted"
    CREDENTIALS = "credentials"
    # The request was understood, and the answer is no.
    ANSWER = "answer"
    PERMANENT = "permanent"
    UNKNOWN = "unknown"


COULD_PASS = frozenset({Failure.TRANSIENT, Failure.ABORTED, Failure.CREDENTIALS})

_CODES = {
    Failure.TRANSIENT: "408 423 425 429 UNAVAILABLE DEADLINE_EXCEEDED RESOURCE_EXHAUSTED ABORTED",
    Failure.CREDENTIALS: "401 407 UNAUTHENTICATED",
    Failure.ANSWER: "404 410 NOT_FOUND",
    Failure.PERMANENT: "INVALID_ARGUMENT ALREADY_EXISTS PERMISSION_DENIED FAILED_PRECONDITION OUT_OF_RANGE "
    "UNIMPLEMENTED",
}
_BY_CODE = {code: failure for failure, codes in _CODES.items() for code in codes.split()}


def _words(*alternatives: str) -> re.Pattern[str]:
    """In lower case. A space stands for any one separator, or none, as in `NotFound` and `not_found`."""
    return re.compile("|".join(alternatives).replace(" ", "[ _-]?"))


# These outrank a status code, since some services say them with a 400 or 403.
_DECISIVE_WORDS = (
    (Failure.TRANSIENT, _words("throttl|rate limit|too many requests|slow down|throughput exceeded")),
    (Failure.CREDENTIALS, _words("expired token|token (?:has |is )?expired")),
    (
        Failure.ABORTED,
        _words(
            r"deadlock|serialization failure|could not serialize|write conflict|restart\w* transaction",
            r"transaction (?:rollback|retry|conflict)|transient transaction|\b40(?:001|p01)\b",
            "optimistic (?:lock|concurrency)|stale (?:object|state|data)|concurrent (?:update|modification)",
        ),
    ),
)
# The first that matches decides. Five characters from a digit on are a SQLSTATE.
_WORDS = (
    (
        Failure.PERMANENT,
        _words(
            "duplicate (?:key|entry)|constraint|integrity (?:error|violation)|unique violation",
            "already exists|syntax error|no such (?:table|column)|invalid argument|bad request",
            "unprocessable|permission denied|access denied|forbidden|non retryable|unrecoverable",
            r"(?<![:\w.-])2[23][05p]\d\d\b(?![.-])",
        ),
    ),
    (
        Failure.TRANSIENT,
        _words(
            "timed? out|deadline exceeded|unavailable|unreachable|overload|busy|temporar|transient",
            r"connect(?!or)|refused|\breset|econn|broken pipe|hang up|closed|socket|network|\beof|epipe",
            "enotfound|eai_again|no such host|unknown host|no (?:http )?response|not (?:the )?leader",
            r"\block(?:ed)?\b|lock (?:not|wait|acqui)|\b55p03\b|try again|retry?i?able",
            # The server is not ready for this call, or another one is.
            "read only|cluster down|is loading|no script",
            "internal server|server error|bad gateway|resource exhausted",
        ),
    ),
    (Failure.CREDENTIALS, _words("unauthenticated|unauthorized|authentication|noauth")),
    (Failure.ANSWER, _words("not found|no such|does not exist|no rows|no documents|enoent")),
)
_CONFLICT = _words(
    r"\b4(?:09|12)\b|conflict|precondition|condition(?:al)? (?:check|not)|optimistic|stale|mismatch|watch",
    "transaction failed|concurrent|aborted|serializ",
)
_HTTP_CODE_IN_TEXT = re.compile(r"(?:^|(?:code|status|http|error)\W{1,3})([45]\d\d)\b(?![.:]\d)")
# The words of a host or a path say nothing of the failure.
_URL = re.compile(r"://\S+")
_MESSAGE_CHARACTERS = 300


def failure_by_code(attributes: Attributes) -> Failure | None:
    return _by_http_status(http_status(attributes)) or _BY_CODE.get(rpc_status(attributes))


def lacks_http_response(keys: Collection[str]) -> bool:
    return ("http.request.method" in keys or "http.method" in keys) and not any(
        "status_code" in key for key in keys
    )


def is_conflict(span: Span) -> bool:
    """Whether the failure says that what the caller had read has changed since."""
    said = span.status_message, error_of(span, entries_of(span, ())), http_status(span.attributes)
    return _CONFLICT.search(str(said).lower()) is not None


def failure_of(span: Span, entries: Sequence[dict[str, Any]]) -> Failure:
    error, attributes = error_of(span, entries), span.attributes
    codes = [
        as_text(attributes[key]) for key in ("error.type", "db.response.status_code") if key in attributes
    ]
    said = error.get("message", ""), error["type"], span.status_message, *codes
    text = _URL.sub("", "\n".join(part[:_MESSAGE_CHARACTERS] for part in said).lower())
    by_code = failure_by_code(attributes)
    if by_code is Failure.TRANSIENT:
        return by_code
    return (
        _by_words(_DECISIVE_WORDS, text)
        or by_code
        or _by_http_status(whole_number(error["type"]) or 0)
        or (None if error["type"].isdecimal() else _BY_CODE.get(grpc_name(error["type"])))
        or ((code := _HTTP_CODE_IN_TEXT.search(text)) and _by_http_status(int(code[1])))
        or _by_words(_WORDS, text)
        or (Failure.TRANSIENT if span.kind == CLIENT and lacks_http_response(attributes) else Failure.UNKNOWN)
    )


def _by_http_status(status: int) -> Failure | None:
    if not 400 <= status < 600:
        return None
    return _BY_CODE.get(str(status), Failure.PERMANENT if status < 500 else Failure.TRANSIENT)


def _by_words(table: Sequence[tuple[Failure, re.Pattern[str]]], text: str) -> Failure | None:
    for failure, words in table:
        if words.search(text):
            return failure
    return None
