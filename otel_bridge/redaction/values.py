"""Finds where the value of a name ends, and whether it is a value at all and not source code."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from otel_bridge.redaction.secrets import (
    IF_MIXED,
    IF_RANDOM,
    SCHEME,
    WHOLLY,
    Secrecy,
    describes,
    is_secret,
    secrecy_of,
)

_STRING = re.compile(
    r"""(?:SecretStr\()?[burfNE]?(?P<quote>"{3}|'{3}|["'`])"""
    r"""(?P<inside>(?:[^\\"'`\n]++|\\.?|(?<=[^'])''|(?!(?P=quote))["'`]|\n(?=[\w+/=]{20}))*+)"""
)
# The quote that seemed to open a value has closed the string that holds its name: `input("Password: ")`.
_AFTER_STRING = re.compile(
    r"""[,)\]}]++(?:[\s"'\\]|\Z)| (?:[+%]|[a-z]++)[\s,.]|\+[a-z]\w*+[,)]|\.format\(|:\s?["'{\[\d]"""
)
# A mark ends a value only before the next name or a space, since passwords hold them too.
_NO_END = r"""(?![\w .\[\]%-]{1,40}[=:]|#|(?:amp|quot|apos|lt|gt);|[\s"'\\&;,)\]}\x1b]|\Z)"""
_BARE = re.compile(rf"""(?:\$\{{\w+\}}|[^\s"'`\\&;,)\]}}\x1b<]|<(?!/|\Z)|[&;,)\]}}]{_NO_END})++""")
_IN_URL = re.compile(rf"""(?:[^\s"'`\\&#<>;,)?\x1b]|[;,)]{_NO_END}|\?(?![\w-]*+(?:=|\Z)))++""")
_IN_CONNECTION_STRING = re.compile(r"""\{(?P<braced>[^{}\n]++)|[^;"'\n\\\x1b&]{1,100}+(?=;|\Z)""")
_IN_ELEMENT = re.compile(r"(?![\"'])(?:[^<\]\s]|\](?!\]|\Z)|\s++(?=[^<\s]))++(?=\s*+(?:<?\Z|</|\]))")
# Cookies, and the parameters of a digest.
_REST_OF_HEADER = re.compile(r"""[\w.-]++=(?:(?<==)"[\w+/][^"\n]*+"|&(?![a-z]{2,4};|#)|[^\r\n"'\\&\x1b])*+""")
_YAML_BLOCK = re.compile(
    r"""[|>][-+]?\r?\n(?P<indent>[ ]++)(?P<lines>[^\n"\\]++(?:\n(?P=indent)[^\n"\\]++)*+)"""
)
_LINE_END = re.compile(r"""[ \t]*+(?:[\r\n"']|\Z| #)""")
_INSIDE = re.compile(
    r"""(?P<quote>["'])(?P<inside>(?:[^\\"']++|\\.|(?!(?P=quote)).)*+)(?P=quote)?(?P<named>\s?:)?|[][{}()\\]"""
)
_DEPTHS = dict.fromkeys("[{(", 1) | dict.fromkeys("]})", -1)
# A call, a count or a type.
_CODE = re.compile(
    r"[!*&$@]*+[A-Za-z_][\w$]*+(?:(?:\??\.|::|->)[\w$]++)*+[(\[<{]|(?:self|this|os|process|excluded)\."
    r"|(?:-?\d{1,3}|-?0x\w{1,8}|-?\d++\.\d++|bytes|int|bool(?:ean)?|number|any|unknown|object|dict|list|text)\Z"
    r"|(?:\w*Str(?:ing)?|Any|Optional|Text)\Z"
)
_IDENTIFIER = re.compile(r"[!*&$]*+(?:[A-Za-z_$][\w$]*+(?:\??\.|::|->))*+[A-Za-z_$]++[?!:]?")
_LONGEST_CODE = 100


class Found(NamedTuple):
    start: int
    end: int
    quote_at: int | None = None


class Pair(NamedTuple):
    name: str
    secrecy: Secrecy
    # In JSON, a number or an object that is replaced needs quotes. This is where the text has one.
    quote_at: int | None = None

    def at_most(self, secrecy: Secrecy) -> "Pair":
        return self._replace(secrecy=min(secrecy, self.secrecy))


class ValueReader:
    """Each method takes the position at which a value begins, and gives its secret parts."""

    def __init__(self, text: str, spend: Callable[[int], None]) -> None:
        self._text, self._spend = text, spend

    def at(self, start: int, pair: Pair) -> Iterable[Found]:
        return self._delimited(start, pair) or self._bare(start, pair, is_spaced=True)

    def assigned(self, start: int, pair: Pair, *, in_connection_string: bool = False) -> Iterable[Found]:
        """As in `name=value` or `--name value`."""
        if in_connection_string and (part := _IN_CONNECTION_STRING.match(self._text, start)):
            return self.judged(*part.span(part.lastgroup or 0), pair)
        return self._delimited(start, pair, may_be_closing=True) or self._bare(start, pair, is_spaced=False)

    def after_label(self, start: int, pair: Pair, *, begins_line: bool) -> Iterable[Found]:
        """`name: word` is a setting if it fills its line, and otherwise may be prose."""
        if block := _YAML_BLOCK.match(self._text, start):
            return self.judged(*block.span("lines"), pair)
        in_prose = pair.at_most(IF_RANDOM if pair.secrecy is WHOLLY else IF_MIXED)
        return self._delimited(start, pair, may_be_closing=True) or self._bare(
            start, pair if begins_line else in_prose, is_spaced=True, unless_last=in_prose, header=pair
        )

    def in_url(self, start: int, pair: Pair) -> Iterable[Found]:
        return self.judged(*found.span(), pair) if (found := _IN_URL.match(self._text, start)) else ()

    def in_element(self, start: int, pair: Pair) -> Iterable[Found]:
        self._spend(self._text.find("<", start) % (len(self._text) + 1) - start)
        return self.judged(*found.span(), pair) if (found := _IN_ELEMENT.match(self._text, start)) else ()

    def judged(self, start: int, end: int, pair: Pair, quote_at: int | None = None) -> list[Found]:
        self._spend(100 + end - start)
        if pair.secrecy is not WHOLLY and (scheme := SCHEME.match(self._text, start, end)):
            start = scheme.end()
        is_found = start < end and is_secret(self._text[start:end], pair.secrecy, pair.name)
        return [Found(start, end, quote_at)] if is_found else []

    def _delimited(self, start: int, pair: Pair, *, may_be_closing: bool = False) -> Iterator[Found] | None:
        """A string, a list or an object. None if the value is none of these."""
        text = self._text
        if quoted := _STRING.match(text, start):
            self._spend(quoted.end() - start)
            is_closing = may_be_closing and _AFTER_STRING.match(text, quoted.start("inside"))
            return iter(() if is_closing else self.judged(*quoted.span("inside"), pair))
        if text.startswith(("[", "{", "("), start) and not SCHEME.match(text, start + 1):
            return self._contents(start, pair)
        return None

    def _bare(
        self,
        start: int,
        pair: Pair,
        *,
        is_spaced: bool,
        unless_last: Pair | None = None,
        header: Pair | None = None,
    ) -> list[Found]:
        """A word counts as `unless_last` if more follows on its line, and a header's value as `header`."""
        text, name = self._text, pair.name.lower()
        scheme = SCHEME.match(text, start + text.startswith("[", start))
        start = scheme.end() if scheme else start
        if (scheme or name.endswith("cookie")) and (rest := _REST_OF_HEADER.match(text, start)):
            return self.judged(*rest.span(), header or pair)
        if not (word := _BARE.match(text, start)):
            return []
        self._spend(word.end() - start)
        if scheme and "auth" in name:
            return self.judged(*word.span(), header or pair)
        if unless_last and not _LINE_END.match(text, word.end()):
            pair = unless_last
        if pair.secrecy is not WHOLLY and self._is_code(word, name, is_spaced):
            return []
        ends_sentence = pair.secrecy <= IF_MIXED and word[0][-1] in ".:"
        return self.judged(start, word.end() - ends_sentence, pair, pair.quote_at)

    def _is_code(self, value: re.Match[str], name: str, is_spaced: bool) -> bool:
        word = value[0][:_LONGEST_CODE]
        if _CODE.match(word):
            return True
        if not _IDENTIFIER.fullmatch(word):
            return False
        # A variable that holds a secret is named like one. A password that says so is one word.
        is_one_word = word.isalpha() and word.islower()
        if word[0] in "*&$" or (name.endswith(word) if is_one_word else secrecy_of(word, travels=True)):
            return True
        is_expression = self._text.endswith("= ", 0, value.start()) and not is_one_word
        return is_spaced and (is_expression or self._text.startswith((",", ")", ";"), value.end()))

    def _contents(self, start: int, pair: Pair) -> Iterator[Found]:
        """The strings in a list or an object, less those that describe a secret. For the user, all of it."""
        depth, read_to, kept_from = 0, start, None
        for token in _INSIDE.finditer(self._text, start):
            self._spend(300 + token.end() - read_to)
            depth, read_to = depth + _DEPTHS.get(token[0], 0), token.end()
            if token[0] == "\\":
                return  # It is read once its escapes are undone.
            if not depth:
                break
            if kept_from and (depth < kept_from or (token["named"] and depth == kept_from)):
                kept_from = None
            if token["named"]:
                kept_from = kept_from or (depth if describes(token["inside"], pair.name) else None)
            elif token["quote"] and not kept_from and pair.secrecy is not WHOLLY:
                yield from self.judged(*token.span("inside"), pair)
        else:
            self._spend(len(self._text) - read_to)
            read_to = len(self._text)
        if pair.secrecy is WHOLLY:
            yield Found(start, read_to, pair.quote_at)
