"""Finds named values in text that is not JSON: JSON that was cut or quoted, and printed objects."""

import re
from collections.abc import Callable

# `"key": `, with either quote and perhaps escaped, or `key=` before a quote.
_KEY = re.compile(
    r"""(\\{0,3}["'])(?P<quoted>[\w.-]{1,100})\1\s{0,8}:\s{0,8}"""
    r"""|(?<![\w.-])(?P<bare>[\w.-]{1,100})=(?=[bu]?["'])"""
)
# A string that was cut runs to the end of the text.
_STRING = r"""[bu]?(?P<quote>\\{0,3}["'])(?P<inside>(?:[^\\"']+|(?!(?P=quote))\\?.)*)(?P=quote)?"""
_SCALAR = re.compile(rf"""{_STRING}|[^\s,\[\]{{}}()"']+""", re.DOTALL)
_TOKEN = re.compile(rf"{_STRING}|[\[\]{{}}()]", re.DOTALL)
_DEPTHS = dict.fromkeys("[{(", 1) | dict.fromkeys("]})", -1)


def with_values_replaced(text: str, is_chosen: Callable[[str], bool], replacement: str) -> str:
    pieces: list[str] = []
    copied = position = 0
    while key := _KEY.search(text, position):
        position = key.end()
        if is_chosen(key["quoted"] or key["bare"]):
            start, position = _value_at(text, position)
            if start < position:
                pieces += text[copied:start], replacement
                copied = position
    return "".join([*pieces, text[copied:]])


def _value_at(text: str, start: int) -> tuple[int, int]:
    """Where the value begins and ends; for a string, without its quotes."""
    if scalar := _SCALAR.match(text, start):
        return scalar.span("inside" if scalar["quote"] else 0)
    if not text.startswith(("[", "{", "("), start):
        return start, start
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += _DEPTHS.get(token[0], 0)
        if not depth:
            return start, token.end()
    return start, len(text)
