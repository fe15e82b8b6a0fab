"""Reads a 2xx reply to `POST /v1/records`. Its shape is our assumption, so other common ones are read too.

Only fields count: their names and their whole values, never the words inside a string.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

EXPECTED_SHAPE = '{"accepted": n, "rejected": [{"index", "code", "message"}]}'

# Names are matched in lower case, without separators.
_COUNT = re.compile(
    r"(?:num|total|records|items)?(?:(?P<accepted>accepted)|(?P<duplicates>duplicates?)|(?P<errors>errors?)"
    r"|(?P<rejected>rejected|rejections|refused|failed|failures|invalid|dropped))(?:count|records|items|spans)?"
)
_ERRORS = ("error", "err", "errormessage", "errorcode", "exception")
_OUTCOMES = ("ok", "success", "accepted", "status", "statuscode", "code", "result")
_FAILURES = (
    "error",
    "fail",
    "failed",
    "failure",
    "rejected",
    "invalid",
    "invalid_record",
    "partial",
    "false",
)
_WRAPPERS = ("data", "result", "summary", "partialsuccess")
_LISTS_OF_RESULTS = ("data", "results", "records", "items")


class Rejection(NamedTuple):
    position: int
    code: str = "rejected"
    message: str = ""


class Receipt(NamedTuple):
    named: Sequence[Rejection] = ()
    # Rejections that the server counted without saying which records they were.
    unnamed: int = 0
    is_familiar: bool = True


class NotAReceipt(Exception):
    """The reply says nothing of the records. `reports_error`: it says that the request failed."""

    def __init__(self, *, reports_error: bool) -> None:
        self.reports_error = reports_error


def read_receipt(body: bytes, count: int) -> Receipt:
    """What the reply says of the `count` records that were sent."""
    # What web frameworks send for a bare status.
    if (body := body.strip()).lower() in (b"", b"ok", b"created", b"accepted"):
        return Receipt(is_familiar=not body)
    try:
        document = msgspec.json.decode(body)
        fields = _fields({"results": document} if type(document) is list else document)
    except (ValueError, RecursionError, msgspec.DecodeError):
        raise NotAReceipt(reports_error=False) from None

    # It may say one thing twice, as a count and as a list.
    named: dict[int, Rejection] = {}
    counts: dict[str | None, int] = {}
    has_error = _has_failed(document)
    for name, value in fields.items():
        kind = found.lastgroup if (found := _COUNT.fullmatch(name)) and name not in _ERRORS else None
        failures: list[tuple[int | None, Any]] = []
        if type(value) is list and kind in ("rejected", "errors"):
            failures = [(each if type(each) is int else _index(each), each) for each in value]
        elif type(value) is list and name in _LISTS_OF_RESULTS:
            is_whole = len(value) == count
            failures = [
                (n if is_whole else _index(each), each) for n, each in enumerate(value) if _has_failed(each)
            ]
        elif (number := len(value) if type(value) is list else _number(value)) is not None:
            counts[kind] = number
        elif kind in ("rejected", "errors"):
            has_error |= bool(value)
        named |= {position: _rejection(position, each) for position, each in failures if position is not None}
        if nameless := sum(position is None for position, _ in failures):
            has_error = True
            counts["listed"] = len(named) + nameless if kind == "rejected" else 0

    missing = count - counts.pop("accepted", count) - counts.pop("duplicates", 0)
    rejected = max(len(named), *(counts.get(kind, 0) for kind in ("rejected", "errors", "listed")))
    # An error beside rejections is about those records. Alone, it is about the request.
    if has_error and not (rejected or 0 < missing < count):
        raise NotAReceipt(reports_error=True)
    if (total := min(count, max(rejected, missing))) == count:
        named = {position: named.get(position, Rejection(position)) for position in range(count)}
    elif not all(0 <= position < count for position in named):
        named = {}  # It numbers records in some other way.
    return Receipt(list(named.values()), total - len(named), _is_familiar(document))


def _is_familiar(document: Any) -> bool:
    if type(document) is not dict or (document and not document.keys() & {"accepted", "rejected"}):
        return False
    rejected = [] if document.get("rejected") is None else document["rejected"]
    is_indexed = type(rejected) is list and None not in map(_index, rejected)
    return is_indexed and type(document.get("accepted", 0)) is int


def _fields(document: Any) -> dict[str, Any]:
    members = document.items() if type(document) is dict else ()
    fields = {re.sub("[_-]", "", name.lower()): value for name, value in members}
    for name in fields.keys() & _WRAPPERS:
        fields |= _fields(fields[name])
    return fields


def _number(value: Any) -> int | None:
    written = str(value.get("count") if type(value) is dict else value).removesuffix(".0")
    return int(written) if written.isdecimal() and len(written) < 20 else None


def _index(item: Any) -> int | None:
    return _number(_fields(item).get("index"))


def _has_failed(result: Any) -> bool:
    """Of the request, or of one record."""
    if type(result) is not dict:
        return type(result) in (str, bool) and str(result).lower() in _FAILURES
    return any(
        (name in _ERRORS and value and value != "0")
        or (name in _OUTCOMES and type(value) is not dict and _has_failed(value))
        or (name in ("ok", "success") and value == 0)
        or (name in ("status", "statuscode", "code") and 400 <= (_number(value) or 0) < 600)
        or (name in ("rejected", "errors") and value and _number(value) != 0)
        for name, value in _fields(result).items()
    )


def _rejection(position: int, item: Any) -> Rejection:
    fields = _fields(item) | _fields(_fields(item).get("error"))
    reasons = (fields.get(name) for name in ("message", "reason", "error", "errors", "status"))
    message = item if type(item) is str else next(filter(None, reasons), "")
    return Rejection(position, str(fields.get("code", "rejected")), str(message))
