"""Undoes what wraps a text, one layer at a time, and finds the way back to the original's offsets."""

import html
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import accumulate

# A start, and the offset after the end.
Stretch = tuple[int, int]

_MAX_LAYERS = 5
_ESCAPE = re.compile(
    r"""(\\(?:u[\dA-Fa-f]{4}|x[\dA-Fa-f]{2}|033|[nrte"'\\/])|%[\dA-Fa-f]{2}"""
    r"|&(?:#\d{1,7}|#[xX][\dA-Fa-f]{1,6}|quot|apos|amp|lt|gt|nbsp);|\x1b\[[\d;]{0,40}[A-Za-z])",
    re.ASCII,
)
_CUT_ESCAPE = re.compile(
    r"(?:\\++(?:u[\dA-Fa-f]{0,3}|x[\dA-Fa-f]?)?|%[\dA-Fa-f]?|&(?:#\w{0,4}|a|amp?|q|qu|quot?|[lg]t?)?"
    r"|\x1b(?:\[[\d;]*+)?)\Z"
)
# In a form, a plus is a space. Elsewhere it may be base64.
_PERCENT_ESCAPE = re.compile(r"%[\dA-Fa-f]{2}")
_FORM = re.compile(r"""(?<![^\s"'\\])(?=[^\s"'\\%]*+%[\dA-Fa-f]{2})(?=[^\s"'\\+]*+\+)[^\s"'\\]++""")
_PLUS_AS_SPACE = re.compile(r"\+[\w-]{1,60}+\+")
_SHORT_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "e": "\x1b", "033": "\x1b"}
# Escapes that may hide part of a word or of a URL. The others stand only between words.
ESCAPE_SIGNS = (
    *("%", "\x1b", ":\\/", ":\\\\"),
    *(f"{escape}{digit}" for escape in ("\\u00", "\\x", "&#x") for digit in "4567"),
    *(f"&#{digit}" for digit in "016789"),
)


@lru_cache(maxsize=1024)
def _meaning(escape: str) -> str:
    """One character, or none for a colour code."""
    if escape[0] == "&":
        return html.unescape(escape)[:1]
    if escape[0] == "%" or escape[1] in "ux":
        return chr(int(escape[1:].lstrip("ux"), 16))
    return "" if escape[0] == "\x1b" else _SHORT_ESCAPES.get(escape[1:], escape[1])


class Layer:
    """A text, or what is left of `outer` with one round of its escapes undone."""

    def __init__(self, text: str, outer: "Layer | None" = None) -> None:
        self.text, self._outer = text, outer
        # An escape that a cut has split is no part of the value before it.
        cut = _CUT_ESCAPE.search(text, max(len(text) - 16, 0))
        self.whole_text = text[: cut.start()] if cut else text
        # Of the outer text, and of this one: plain text and an escape in turn.
        self._written: list[str] = []
        self._meant: list[str] = []

    def inner(self) -> "Layer | None":
        text = self.whole_text
        if "+" in text and _PERCENT_ESCAPE.search(text):
            text = _FORM.sub(lambda form: form[0].replace("+", " "), text)
        written = _ESCAPE.split(text) if any(start in text for start in "\\%&\x1b") else [text]
        if len(written) == 1:
            # A form need have no other escape. With nothing left to undo, this guess spoils nothing.
            if "+" not in text or not _PLUS_AS_SPACE.search(text):
                return None
            written = [text.replace("+", " ")]
        meant = written.copy()
        meant[1::2] = map(_meaning, written[1::2])
        layer = Layer("".join(meant), self)
        layer._written, layer._meant = written, meant
        return layer

    def in_original(self, start: int, end: int) -> Stretch:
        if not self._outer:
            return start, end
        meant, written = self._offsets
        first, last = bisect_right(meant, start) - 1, bisect_right(meant, end - 1) - 1
        end = written[last + 1] if last % 2 else written[last] + end - meant[last]
        return self._outer.in_original(written[first] + start - meant[first], end)

    @cached_property
    def _offsets(self) -> list[list[int]]:
        return [list(accumulate(map(len, pieces), initial=0)) for pieces in (self._meant, self._written)]


def layers_of(text: str) -> Iterator[Layer]:
    """Each is searched, since undoing `\\"` or `%26` turns part of a value into what would end it."""
    layer: Layer | None = Layer(text)
    for _ in range(1 + _MAX_LAYERS):
        if layer:
            yield layer
            layer = layer.inner()
