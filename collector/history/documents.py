"""Finds the JSON documents in a text, however they are laid out, and goes on after a damaged one."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from collector.history.files import MAX_DOCUMENT
from collector.history.formats import refused

_CHUNK = 1 << 16
# Parsed JSON takes about 15 times the memory of its text, so a list longer than this is not parsed whole.
_LONG = 2 << 20
# Each list that is entered is parsed once more.
_DEEPEST_LIST = 8
# What a crash or a bad disk leaves in place of data.
HOLE = "\0" * 16
_LIST_KEYS = ("data", "batches", "resourceSpans", "resource_spans", "resourceLogs", "resource_logs")
# Excludes an empty list: `_leave_list` writes one, and entering that would loop for ever.
_LIST_OPENING = re.compile(rf'(?:\{{\s*"({"|".join(_LIST_KEYS)})"\s*:\s*)?\[(?!\])')
# A window that ends inside `-Infinity` or an escape gives an error at the token's start.
_LONGEST_TOKEN = 12
# Enough to hold an opening that the end of a chunk divides.
_OVERLAP = 2048
# Joined files leave their byte-order marks between documents.
_BETWEEN = re.compile(r"[\s,\ufeff]*")
_CONSOLE_OPENINGS = (
    r'"name": ".{0,1000}?",\s*"context":',
    r'"Name": ?".{0,1000}?",\s*"SpanContext":',
    r'"Timestamp": ?"[^"]{0,40}",\s*"ObservedTimestamp":',
)
# These also start objects inside a document, so they count only where no JSON leads up to them.
_LOGGED_OPENINGS = (
    r'"resource": ?\{(?:"attributes"|"dropped|\})',
    r'"scope(?:Spans|Logs)":',
    r'"traceId": ?"[^"]{1,32}", ?"spanId": ?"[^"]{1,16}", ?"operationName":',
)
_NOT_IN_JSON = r'(?<!\[\{)(?<!\},\{)(?<!\}, \{)(?<!":\{)(?<!": \{)'
_TRACE_OPENING = re.compile(
    rf'\{{(?:\s*(?:"(?:resourceSpans|resourceLogs|batches)"|{"|".join(_CONSOLE_OPENINGS)})'
    rf"|{_NOT_IN_JSON}(?:{'|'.join(_LOGGED_OPENINGS)}))"
)
# Where to resume after damage or a log prefix: a bracket that starts a line, or the start of trace data.
_OPENING = re.compile(rf"(?<=[\n\ufeff])[{{\[]|{_TRACE_OPENING.pattern}")
_TRACE_DATA = re.compile(
    r'"(?:resource_?[sS]pans|batches|scopeSpans|localEndpoint|startTimeUnixNano|content_id'
    r'|processID|startTimeMillis|vStr|SpanContext|ChildSpanCount)"\s*:'
    r'|(?:\A|[\[,])\s*\{\s*"traceI[dD]"\s*:'
    r'|"(?:trace|span|parent)_id": "0x|"status_code": "(?:UNSET|OK|ERROR)"'
    r'|\A\{(?:\n +"name": |\s*"Name":|"resource": ?\{"attributes")'
)
# A line that starts with a date or time, or has a level early on.
_LOG_LINE = re.compile(
    r"^(?:[^\w\n]{0,3}\d{2,4}[-/:]\d\d[-/:]\d\d|[^{\n]{0,100}\b(?:DEBUG|INFO|WARN|WARNING|ERROR|level=\w+)\b)",
    re.MULTILINE,
)

_decode = json.JSONDecoder(strict=False).raw_decode


class Document(NamedTuple):
    line: int
    value: Any


class Unreadable(NamedTuple):
    line: int
    reason: str
    # Whether it has keys that only traces have, and so cannot be some other program's output.
    has_trace_data: bool
    # Whether it is a program's log lines, or the prefix that a logger put before the next document.
    is_log: bool = False
    known: refused.ForeignFormat | None = None


class _LongList(Exception):
    """The document is entered, so that its list is read an item at a time."""


class Documents:
    """Holds a window on the text, which grows to hold one document, or one item of a long list."""

    def __init__(self, stream: BinaryIO, encoding: str) -> None:
        self._stream = io.TextIOWrapper(stream, encoding, errors="replace")
        self._text = ""
        self._at = 0
        self._line = 1
        # How much of the window's first line lies before the window.
        self._column_offset = 0
        # The long lists that we are inside: each one's key, or None for a bare array.
        self._lists: list[str | None] = []
        self.first_replacement_line: int | None = None

    def __iter__(self) -> Iterator[Document | Unreadable]:
        while self._find_content():
            line = self._line
            if self._lists and self._text[self._at] == "]":
                self._leave_list()
                continue
            try:
                value = self._parse()
            except _LongList:
                continue
            except ValueError as error:
                has_trace_data, is_log, known = self._skip_to_opening()
                has_trace_data |= bool(self._lists)
                self._lists.clear()
                # A JSON error counts lines from the window's start, which is slow for many in one long line.
                if self._at > max(_CHUNK, len(self._text) >> 6):
                    self._drop_what_was_read()
                extent = f"; nothing is read up to line {self._line}" if self._line > line + 1 else ""
                yield Unreadable(line, f"{error}{extent}", has_trace_data, is_log, known)
            else:
                # A new document may follow a list that was never closed.
                key = self._lists[-1] if self._lists else None
                yield Document(line, {key: [value]} if key and not _has_list(value) else value)
        if self._lists:
            yield Unreadable(self._line, "damaged JSON: the file ends inside a list", True)

    def _find_content(self) -> bool:
        while True:
            between = _BETWEEN.match(self._text, self._at)
            self._move_to(between.end() if between else self._at)
            if self._at < len(self._text):
                return True
            if not self._extend():
                return False

    def _parse(self) -> Any:
        if self._text[self._at] not in "{[":
            raise ValueError("not JSON")
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except RecursionError:
                raise ValueError("the JSON nests too deeply") from None
            except json.JSONDecodeError as error:
                self._recover(error)
            else:
                # A hole that begins and ends inside strings leaves JSON that parses.
                if self._text.find(HOLE, self._at, end) >= 0:
                    raise ValueError("damaged JSON: a part of it is overwritten with zero bytes")
                self._move_to(end)
                return value

    def _recover(self, error: json.JSONDecodeError) -> None:
        """Returns if the document may only be longer than the window, which is then larger."""
        held = len(self._text) - self._at
        line = self._line + self._text.count("\n", self._at, error.pos)
        column = error.colno + (self._column_offset if error.lineno == 1 else 0)
        damage = f"damaged JSON: {error.msg.removesuffix(' at')} at line {line}, column {column}"
        is_at_end = error.pos == len(self._text) or error.msg.startswith("Unterminated")
        if not is_at_end and error.pos < len(self._text) - _LONGEST_TOKEN:
            raise ValueError(damage)
        if held > _LONG:
            self._enter_list()
        if held > MAX_DOCUMENT:
            raise ValueError(f"one JSON value is over {MAX_DOCUMENT >> 20} MiB: split it into lines")
        if not self._extend():
            is_last = is_at_end and not _OPENING.search(self._text, self._at + 1)
            if is_last and _TRACE_DATA.search(self._text, self._at):
                self._enter_list()  # Its whole items can still be read.
            raise ValueError("damaged JSON: the file ends inside this document" if is_at_end else damage)

    def _enter_list(self) -> None:
        if len(self._lists) < _DEEPEST_LIST and (opening := _LIST_OPENING.match(self._text, self._at)):
            self._lists.append(opening[1])
            self._move_to(opening.end())
            raise _LongList

    def _leave_list(self) -> None:
        self._at += 1
        if key := self._lists.pop():
            # The object's other members, such as Jaeger's errors, are read as a document of their own.
            self._drop_what_was_read()
            self._text = f'{{"{key}":[]{self._text}'

    def _skip_to_opening(self) -> tuple[bool, bool, refused.ForeignFormat | None]:
        """Returns what `Unreadable` says of the text that it skipped."""
        has_trace_data, is_log, known = False, False, None
        # Damaged JSON, a web page and a hole left by a crash may all have a log's words in them.
        may_be_log = self._text[self._at] not in "{<\0"
        while True:
            opening = _OPENING.search(self._text, self._at + 1)
            end = opening.start() if opening else len(self._text)
            text = self._text[self._at : end]
            has_trace_data = has_trace_data or bool(_TRACE_DATA.search(text))
            is_prefix = bool(opening) and text.endswith((" ", "\t", ":", "|"))
            is_log = is_log or is_prefix or bool(_LOG_LINE.search(text))
            known = known or refused.of_text(text)
            if not opening:
                self._move_to(max(self._at, end - _OVERLAP))
                if self._extend():
                    continue
            self._move_to(end)
            return has_trace_data, may_be_log and is_log, known

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _extend(self) -> bool:
        # Growing by a factor keeps the repeated tries at one long document linear.
        held = len(self._text) - self._at
        more = self._stream.read(max(_CHUNK, min(3 * held, MAX_DOCUMENT - held)))
        more += self._stream.readline(_LONG)
        if not more:
            return False
        self._drop_what_was_read()
        self._text += more
        if not self.first_replacement_line and (at := self._text.find("\ufffd")) >= 0:
            self.first_replacement_line = self._line + self._text.count("\n", 0, at)
        return True

    def _drop_what_was_read(self) -> None:
        newline = self._text.rfind("\n", 0, self._at)
        self._column_offset = self._at - newline - 1 if newline >= 0 else self._column_offset + self._at
        self._text, self._at = self._text[self._at :], 0


def _has_list(value: Any) -> bool:
    return type(value) is dict and any(key in value for key in _LIST_KEYS)


def in_message(text: str) -> list[Any]:
    """The trace document in a JSON log line's or Kafka message's text. Raises ValueError if it is cut."""
    if opening := _TRACE_OPENING.search(text):
        try:
            return [_decode(text, opening.start())[0]]
        except RecursionError:
            raise ValueError("the JSON nests too deeply") from None
    if _TRACE_DATA.search(text):
        raise ValueError("its start is not there")
    return []
