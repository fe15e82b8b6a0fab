"""Reads a 2xx reply to `POST /v1/records`. Its shape is our assumption, so other common ones are read too."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

EXPECTED_SHAPE = '{"accepted": n, "rejected": [{"index", "code", "message"}]}'

# Keys are matched in lower case, without separators.
_COUNT_OF = (
    "(?:num|number|n|total|records?|items?)?(?:{})(?:count|total|records|items|spans|indexes|indices)?"
)
_REJECTED = re.compile(_COUNT_OF.format("rejected|rejections?|refused|failed|failures?|invalid|dropped"))
_ERRORS = re.compile(_COUNT_OF.format("errors?"))
_ACCEPTED = re.compile(_COUNT_OF.format("accepted"))
_DUPLICATES = re.compile(_COUNT_OF.format("duplicates?|duplicated"))
_ERROR_KEYS = ("error", "err", "errormessage", "errorcode", "exception")
_OUTCOME_KEYS = ("ok", "success", "successful", "valid", "status", "statuscode", "code", "result", "outcome")
_WRAPPER_KEYS = ("data", "result", "results", "records", "items", "statuses", "summary", "partialsuccess")
_FAILURE_WORD = re.compile(
    r"(?<![a-z])(?<!no )(err(or)?(?![a-z])|fail|reject|refus|invalid|denied|unauthori|forbidden|unavailable"
    r"|partial|false|not.?ok)|^[45]\d\d(?!\w)",
    re.IGNORECASE,
)
# What web frameworks send as plain text for a bare status.
_STATUS_PHRASES = (b"ok", b"created", b"accepted")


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


class _Indexed(msgspec.Struct):
    index: int


class _Familiar(msgspec.Struct, forbid_unknown_fields=True):
    accepted: int = 0
    rejected: list[_Indexed] | None = None


def read_receipt(body: bytes, count: int) -> Receipt:
    """What the reply says of the `count` records that were sent."""
    if not (body := body.strip()):
        return Receipt()
    if body.lower() in _STATUS_PHRASES:
        return Receipt(is_familiar=False)
    report = _Report(count)
    try:
        document = msgspec.json.decode(body)
        report.read(document)
    except (ValueError, RecursionError, msgspec.DecodeError):
        raise NotAReceipt(reports_error=False) from None

    missing = 0 if report.accepted is None else count - report.accepted - report.duplicates
    # An error flag beside rejections is about those records. Alone, it is about the request.
    if report.has_error and not (report.named or report.rejected or (report.accepted and missing > 0)):
        raise NotAReceipt(reports_error=True)
    named = report.named
    total = min(count, max(len(named), report.rejected, missing))
    if total == count:
        named = {position: named.get(position, Rejection(position)) for position in range(count)}
    elif not all(0 <= position < count for position in named):
        named = {}  # It numbers records in some other way.
    return Receipt(list(named.values()), total - len(named), _is_familiar(document))


@dataclass
class _Report:
    """All that a reply says. It may say one thing twice, as a count and as a list."""

    sent: int
    named: dict[int, Rejection] = field(default_factory=dict)
    rejected: int = 0
    accepted: int | None = None
    duplicates: int = 0
    has_error: bool = False

    def read(self, document: Any) -> None:
        if type(document) is list:
            self._read_results(document)
        elif type(document) is dict:
            for key, value in _members(document).items():
                self._read_member(key, value)
        elif type(document) is not int:  # A bare number may be a count or an id.
            self.has_error |= _is_failure(document)

    def _read_member(self, key: str, value: Any) -> None:
        number = len(value) if type(value) is list else _number(value)
        if _is_error(key, value):
            self.has_error = True
        elif _REJECTED.fullmatch(key) or _ERRORS.fullmatch(key):
            self._read_rejections(value, are_errors=bool(_ERRORS.fullmatch(key)))
        elif _ACCEPTED.fullmatch(key):
            self.accepted = number
        elif _DUPLICATES.fullmatch(key):
            self.duplicates = number or 0
        elif key in _WRAPPER_KEYS and type(value) in (dict, list):
            self.read(value)

    def _read_rejections(self, value: Any, *, are_errors: bool) -> None:
        if (number := _number(value.get("count") if type(value) is dict else value)) is not None:
            self.rejected = max(self.rejected, number)
        elif type(value) is not list:
            self.has_error |= bool(value)
        else:
            without_position = 0
            for item in value:
                position = item if type(item) is int and not are_errors else _position(item)
                if position is None:
                    without_position += 1
                else:
                    self.named[position] = _rejection(position, item)
            if are_errors:
                self.has_error |= bool(without_position)
            else:
                self.rejected = max(self.rejected, len(self.named) + without_position)

    def _read_results(self, results: list[Any]) -> None:
        """A result for each record in order, or for some records with their positions."""
        for place, result in enumerate(results):
            if not _has_failed(result):
                continue
            position = place if len(results) == self.sent else _position(result)
            if position is None:
                self.has_error = True
                self.rejected += len(results) > 1
            else:
                self.named[position] = _rejection(position, result)


def _is_familiar(document: Any) -> bool:
    if type(document) is not dict:
        return False
    # Further keys beside ours are no surprise.
    ours = {key: document[key] for key in _Familiar.__struct_fields__ if key in document}
    try:
        msgspec.convert(ours or document, _Familiar)
    except msgspec.ValidationError:
        return False
    return True


def _members(document: Any) -> dict[str, Any]:
    if type(document) is not dict:
        return {}
    return {key.lower().replace("_", "").replace("-", ""): value for key, value in document.items()}


def _number(value: Any) -> int | None:
    if type(value) is str and value.isdecimal() and len(value) < 20:
        return int(value)
    return int(value) if type(value) in (int, float) and value >= 0 else None


def _position(item: Any) -> int | None:
    members = _members(item)
    return _number(members.get("index", members.get("recordindex")))


def _is_failure(outcome: Any) -> bool:
    if type(outcome) is str:
        return bool(_FAILURE_WORD.search(outcome[:200]))
    return outcome is False or (type(outcome) is int and 400 <= outcome < 600)


def _is_error(key: str, value: Any) -> bool:
    if key in _ERROR_KEYS:
        return bool(value) and value != "0"
    if key in _OUTCOME_KEYS:
        return _is_failure(value) or (key in ("ok", "success") and value == 0)
    return key == "accepted" and value is False


def _has_failed(result: Any) -> bool:
    if type(result) is not dict:
        return type(result) is not int and _is_failure(result)
    return any(
        _is_error(key, value) or (value and (_REJECTED.fullmatch(key) or _ERRORS.fullmatch(key)))
        for key, value in _members(result).items()
    )


def _rejection(position: int, item: Any) -> Rejection:
    members = _members(item)
    members |= _members(members.get("error"))
    reasons = (members.get(key) for key in ("message", "reason", "error", "errors", "status"))
    message = item if type(item) is str else next(filter(None, reasons), "")
    return Rejection(position, str(members.get("code", "rejected")), str(message))
