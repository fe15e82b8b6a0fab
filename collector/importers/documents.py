"""Finds the JSON documents in a text, however they are laid out, and goes on after a damaged one."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from collector.importers.files import MAX_DOCUMENT

_CHUNK = 1 << 16
# Enough to hold an opening that the end of a chunk divides.
_OVERLAP = 2048
# Joined files leave their byte-order marks between documents.
_BETWEEN = re.compile(r"[\s,\ufeff]*")
_CONSOLE_OPENING = r'"name": ".{0,1000}?",\s*"context":'
# Where to try again: the margin, or an opening that no nested object has.
_OPENING = re.compile(rf'(?<=[\n\ufeff])[{{\[]|\{{\s*(?:"(?:resourceSpans|batches)"|{_CONSOLE_OPENING})')
_TRACE_DATA = re.compile(
    r'"(?:resource_?[sS]pans|batches|operationName|localEndpoint|startTimeUnixNano|content_id)"\s*:'
    r'|[{\[]\s*"traceI[dD]"\s*:|"(?:trace|span|parent)_id": "0x|"status_code": "(?:UNSET|OK|ERROR)"'
    r'|\A\{\n +"name": '
)
# No decoder yields a lone surrogate, so one tells a bad byte from a U+FFFD that the file really has.
_BAD_BYTES, _MARK_BAD_BYTES = "\udcff", "otel-bridge-mark"
codecs.register_error(_MARK_BAD_BYTES, lambda error: (_BAD_BYTES, error.end))

_decode = json.JSONDecoder(strict=False).raw_decode


class Document(NamedTuple):
    line: int
    value: Any


class Unreadable(NamedTuple):
    line: int
    reason: str
    # Whether it has keys that only traces have, and so cannot be some other program's output.
    has_trace_data: bool


class Documents:
    """Holds a window on the text, which ends with a whole line and grows to hold one document."""

    def __init__(self, stream: BinaryIO, encoding: str) -> None:
        self._stream = io.TextIOWrapper(stream, encoding, errors=_MARK_BAD_BYTES)
        self._text = ""
        self._at = 0
        self._line = 1
        self.first_misencoded_line: int | None = None

    def __iter__(self) -> Iterator[Document | Unreadable]:
        while self._find_content():
            line = self._line
            try:
                value = self._parse()
            except ValueError as error:
                has_trace_data = self._skip_to_opening()
                extent = f"; nothing is read up to line {self._line}" if self._line > line + 1 else ""
                yield Unreadable(line, f"{error}{extent}", has_trace_data)
            else:
                yield Document(line, value)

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
                if len(self._text) - self._at > MAX_DOCUMENT:
                    raise ValueError(
                        f"one JSON document is over {MAX_DOCUMENT >> 20} MiB: split it, "
                        "as jq -c '.data[]' does for Jaeger"
                    ) from None
                if error.pos < len(self._text) and not error.msg.startswith("Unterminated"):
                    line = self._line + self._text.count("\n", self._at, error.pos)
                    cause = error.msg.removesuffix(" at")
                    raise ValueError(f"damaged JSON: {cause} at line {line}, column {error.colno}") from None
                if not self._extend():
                    raise ValueError("damaged JSON: the file ends inside this document") from None
            else:
                self._move_to(end)
                return value

    def _skip_to_opening(self) -> bool:
        has_trace_data = False
        while True:
            opening = _OPENING.search(self._text, self._at + 1)
            end = opening.start() if opening else len(self._text)
            has_trace_data = has_trace_data or bool(_TRACE_DATA.search(self._text[self._at : end]))
            if not opening:
                self._move_to(max(self._at, end - _OVERLAP))
                if self._extend():
                    continue
            self._move_to(end)
            return has_trace_data

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _extend(self) -> bool:
        # Growing by a factor keeps the repeated tries at one long document linear.
        held = len(self._text) - self._at
        room = max(_CHUNK, MAX_DOCUMENT - held)
        more = self._stream.read(min(max(_CHUNK, 3 * held), room))
        more += self._stream.readline(room - len(more) + 1)
        if not more:
            return False
        self._text, self._at = self._text[self._at :] + more, 0
        if (bad := self._text.find(_BAD_BYTES)) >= 0:
            line = self._line + self._text.count("\n", 0, bad)
            self.first_misencoded_line = self.first_misencoded_line or line
            self._text = self._text.replace(_BAD_BYTES, "\ufffd")
        return True
