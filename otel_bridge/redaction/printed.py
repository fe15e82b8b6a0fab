"""Finds named values in text that is not JSON: cut or quoted JSON, printed objects, settings and commands."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

_KEY = re.compile(
    r"""(\\{0,7}["'])(?P<quoted>[\w.-]{1,100}+)\1\]?\s{0,8}(?::|=>?)\s{0,8}"""
    r"""|(?<![\w.-])(?P<bare>[\w.-]{1,100}+)[\]`]?(?P<joint>[ \t]{0,8}(?::=|=>|=(?!=)|:(?![:/]))[ \t]{0,8})"""
)
# Every key that `_KEY` can find, in the reversed text. `re` skips quickly to `:` and `=`, but not to a word.
_REVERSED_KEY = re.compile(r"""[:=][\s\]`"'\\]*+([\w.-]{1,100})""")
# A string that was cut runs to the end of the text. Python prints some as `SecretStr('…')`.
_STRING = r"""[buN]?(?P<quote>\\{0,7}["'])(?P<inside>(?:[^\\"']+|(?!(?P=quote))\\?.)*+)(?P=quote)?"""
# `&`, `;` and `,` end a value only before the next name or a space, since passwords hold them too.
_BARE = r"""(?![\[{(])(?:\$\{\w+\}|[^\s"'\\&;,)\]}]|[&;,)\]}](?![\w .\[\]%-]{1,40}=|[\s"'\\&;,)\]}]|\Z))++"""
_SCALAR = re.compile(rf"(?:SecretStr\()?{_STRING}|{_BARE}", re.DOTALL)
_TOKEN = re.compile(rf"{_STRING}|[\[\]{{}}()]", re.DOTALL)
_DEPTHS = dict.fromkeys("[{(", 1) | dict.fromkeys("]})", -1)
_LINE_START = re.compile(r"(?:^|\\n)[ \t<>-]*\Z", re.MULTILINE)
_LINE_END = re.compile(r"[ \t]*(?:[\r\n]|\\[rn]|\Z)")
_AFTER_STRING = re.compile(r"""[,)\]}]+(?:[\s"'\\]|\Z)| \+ """)
_LONGEST_INDENT = 40
# How often a stretch of text may be read as part of a value that is then kept.
_MAX_NESTING = 4


class Named(NamedTuple):
    key: str
    # For a string, without its quotes.
    value: str
    start: int
    is_quoted: bool
    # A bare `name: word` or `name = word` that shares its line with other text.
    may_be_prose: bool


def named_values(
    text: str, is_chosen_key: Callable[[str], bool], is_chosen: Callable[[Named], bool] = lambda _: True
) -> Iterator[Named]:
    if not any(is_chosen_key(key[::-1]) for key in _REVERSED_KEY.findall(text[::-1])):
        return
    position = 0
    enclosing_ends: list[int] = []
    while found := _KEY.search(text, position):
        key, position = found["quoted"] or found["bare"], found.end()
        if not is_chosen_key(key):
            continue
        start, end, is_quoted = _value_at(text, position)
        may_be_prose = found["joint"] not in (None, "=") and not _fills_line(text, found.start(), end)
        if found["joint"] == ":" and not is_quoted and text.endswith(":", 0, found.start()):
            continue  # Part of a name, such as an ARN.
        if found["bare"] and (
            text.startswith((f"{key},", f"{key})"), position)
            or (is_quoted and _AFTER_STRING.match(text, start))
        ):
            continue  # Source code: `f(password=password)` or `input("Password: ")`.
        named = Named(key, text[start:end], start, is_quoted, may_be_prose)
        enclosing_ends = [*(other for other in enclosing_ends if other > start), end]
        # Past that depth a value is taken unread, which keeps the cost linear.
        if start < end and (len(enclosing_ends) > _MAX_NESTING or is_chosen(named)):
            yield named
            position = end


def with_replaced(text: str, values: Iterable[Named], replacement: str) -> str:
    pieces: list[str] = []
    copied = 0
    for named in values:
        pieces += text[copied : named.start], replacement
        copied = named.start + len(named.value)
    return "".join([*pieces, text[copied:]])


def _fills_line(text: str, start: int, end: int) -> bool:
    return bool(
        _LINE_END.match(text, end) and _LINE_START.search(text, max(0, start - _LONGEST_INDENT), start)
    )


def _value_at(text: str, start: int) -> tuple[int, int, bool]:
    """Where the value begins and ends, and whether it is a string."""
    if scalar := _SCALAR.match(text, start):
        return *scalar.span("inside" if scalar["quote"] else 0), bool(scalar["quote"])
    if not text.startswith(("[", "{", "("), start):
        return start, start, False
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += _DEPTHS.get(token[0], 0)
        if not depth:
            return start, token.end(), False
    return start, len(text), False
