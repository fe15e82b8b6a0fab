"""Replaces the secrets in a text, and leaves every other character as it is.

The time is linear in the text: each pattern is tried only at a sign, and all that they read is paid from a
budget. A text so dense with signs that it uses this up is replaced whole.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

from otel_bridge.records.canonical import dump, parse, parse_structure
from otel_bridge.redaction.encodings import ESCAPE_SIGNS, Layer, layers_of
from otel_bridge.redaction.pairs import PairReader
from otel_bridge.redaction.secrets import NAME_SIGNS, NEVER, WHOLLY, Secrecy, is_secret, secrecy_of
from otel_bridge.redaction.shapes import SHAPES, STATEMENT_SHAPES, SecretShape
from otel_bridge.redaction.signs import search_for
from otel_bridge.redaction.values import Found
from otel_bridge.settings import GraphSettings

REDACTED = "[REDACTED]"
# In characters read, or their worth in other work: for each character of the text, and for any text.
_BUDGET_PER_CHARACTER, _LEAST_BUDGET = 35, 35_000_000
_COST_OF_A_SIGN, _COST_OF_A_LAYER = 100, 150
_INSERT_SIGN = "insert"
_JSON_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*+')
_MAX_JSON_NESTING = 4
_LONGEST_CACHED_NAME = 200

# Where a replacement begins and ends, and the quotes to put around it.
_Replacement = tuple[int, int, str]


class _OverBudget(Exception):
    pass


class _Budget:
    def __init__(self, text: str) -> None:
        self._left = max(_LEAST_BUDGET, _BUDGET_PER_CHARACTER * len(text))

    def spend(self, cost: int) -> None:
        self._left -= cost
        if self._left < 0:
            raise _OverBudget


class TextRedactor:
    def __init__(self, settings: GraphSettings) -> None:
        self._uses_defaults, self._own_keys = settings.redact_defaults, settings.redact_keys
        self._patterns = settings.redact_patterns
        self._is_own_short_name = lru_cache(maxsize=4096)(self._is_own_name)
        names = [
            *(NAME_SIGNS if self._uses_defaults else ()),
            *(s for key in self._own_keys for s in _signs_of(key)),
        ]
        shapes = (*SHAPES, *STATEMENT_SHAPES) if self._uses_defaults else ()
        shape_signs = {sign for shape in shapes for sign in shape.signs} | {_INSERT_SIGN}
        self._names, self._shapes = search_for(names), search_for(shape_signs)
        self._shapes_by_start: dict[str, list[SecretShape]] = defaultdict(list)
        for shape in shapes:
            for start in {sign[:3] for sign in shape.signs}:
                self._shapes_by_start[start].append(shape)
        # Most spans have a URL. It holds a password only with an `@`, or if it is cut before its path.
        self.signs = search_for(
            {*names, *shape_signs, *ESCAPE_SIGNS, "@", "://^"} - {"://", _INSERT_SIGN} if names else ()
        )

    def secrecy_of(self, name: str, travels: bool = False) -> Secrecy:
        is_own = self._is_own_short_name if len(name) < _LONGEST_CACHED_NAME else self._is_own_name
        if self._own_keys and is_own(name):
            return WHOLLY
        return secrecy_of(name, travels=travels) if self._uses_defaults else NEVER

    def redact(self, text: str, *, is_statement: bool = False) -> str:
        text = self.without_secrets(text, is_statement=is_statement)
        return self._without_patterns(text, 0) if self._patterns else text

    def without_secrets(self, text: str, *, is_statement: bool = False) -> str:
        """By the defaults and the user's keys. The same object if there are none."""
        try:
            return _replaced(text, self._secrets_in(text, is_statement)) if self.signs.finds(text) else text
        except _OverBudget:
            return REDACTED

    def _secrets_in(self, text: str, is_statement: bool) -> Iterator[_Replacement]:
        spend = _Budget(text).spend
        for depth, layer in enumerate(layers_of(text)):
            inner = layer.whole_text
            pairs, names, shapes = (
                PairReader(inner, self.secrecy_of, spend),
                *(search.positions(inner) for search in (self._names, self._shapes)),
            )
            spend(_COST_OF_A_SIGN * (len(names) + len(shapes)))
            for found in (*pairs.secrets(names), *self._shaped(inner, shapes, pairs, spend, is_statement)):
                spend(_COST_OF_A_LAYER * (1 + depth))
                quote = "" if found.quote_at is None else _spelling(text, layer, found.quote_at)
                yield *layer.in_original(found.start, found.end), quote

    def _shaped(
        self, text: str, signs: list[int], pairs: PairReader, spend: Callable[[int], None], is_statement: bool
    ) -> Iterator[Found]:
        read_to = 0
        for sign in signs:
            start = text[sign : sign + 3].lower()
            if start == _INSERT_SIGN[:3]:
                yield from pairs.inserted(sign)
            for shape in self._shapes_by_start.get(start, ()) if sign >= read_to else ():
                if not is_statement and shape in STATEMENT_SHAPES:
                    continue
                if shape.reach:
                    match = shape.pattern.search(text, max(sign - shape.reach, 0), sign + shape.reach)
                else:
                    match = shape.pattern.match(text, sign)
                spend(_COST_OF_A_SIGN + shape.cost + (500 + len(match[0]) if match else 0))
                if match and is_secret(match["secret"], shape.secrecy):
                    read_to = max(read_to, match.end("secret") if match.start("secret") <= sign + 3 else 0)
                    yield Found(*match.span("secret"))

    def _without_patterns(self, text: str, nesting: int) -> str:
        """In JSON a pattern sees one string or number at a time, so `^` and `\\S+` keep their meaning."""
        if nesting < _MAX_JSON_NESTING and parse_structure(text) is not text:
            return _JSON_SCALAR.sub(
                lambda scalar: self._scalar_without_patterns(scalar[0], nesting + 1), text
            )
        found = (
            (*layer.in_original(*match.span()), "")
            for layer in layers_of(text)
            for pattern in self._patterns
            for match in pattern.finditer(layer.text)
            if match[0]
        )
        return _replaced(text, found)

    def _scalar_without_patterns(self, written: str, nesting: int) -> str:
        meant = parse(written) if written[0] == '"' else written
        redacted = self._without_patterns(meant, nesting)
        return written if redacted == meant else dump(redacted).decode()

    def _is_own_name(self, name: str) -> bool:
        """A pattern may match the whole name or its last word: `password` covers `db.password`."""
        stem, _, last_word = name.lstrip("-").rpartition(".")
        names = (
            (name, last_word, stem, stem.rpartition(".")[2]) if last_word.isdecimal() else (name, last_word)
        )
        return any(pattern.match(each) for pattern in self._own_keys for each in names)


def _signs_of(glob: re.Pattern[str]) -> Sequence[str]:
    """Its longest word. If it has none, any letter or digit may begin a name that it matches."""
    words = re.findall(r"[a-z\d]++", re.sub(r"\[.*?\]|\(\?s:|\\[a-z]", " ", glob.pattern.lower()))
    return [max(words, key=len)] if words else "abcdefghijklmnopqrstuvwxyz0123456789"


def _spelling(original: str, layer: Layer, at: int) -> str:
    return original[slice(*layer.in_original(at, at + 1))]


def _replaced(text: str, replacements: Iterable[_Replacement]) -> str:
    """Those that overlap become one."""
    pieces: list[str] = []
    copied = 0
    for start, end, quote in sorted(replacements, key=lambda each: (each[0], -each[1])):
        if start >= copied:
            pieces += text[copied:start], quote, REDACTED, quote
        copied = max(copied, end)
    return "".join([*pieces, text[copied:]]) if pieces else text
