"""Pairs the names in a text with their values, in any layout, and yields the values that are secrets.

The text may be cut anywhere, so nothing is parsed: each pair is read from its name on.
"""

import re
import string
from collections.abc import Callable, Iterable, Iterator

from otel_bridge.redaction.secrets import ALWAYS, IF_LONG, IF_MIXED, NEVER, Secrecy
from otel_bridge.redaction.values import Found, Pair, ValueReader

_NAME_CHARACTERS = string.ascii_letters + string.digits + "_.-"
_LONGEST_NAME = 100
_HEADERS = ("authorization", "cookie", "-key", "-token")
# From a sign within a name to its value. The last group that matches names the layout.
_JOINT = re.compile(
    r"""[\w.-]{0,60}+(?:[\w .-]{1,60}+(?=["']\s?:))?(?P<name_end>)(?:
        (?P<closer>["'])\]?\s{0,40}+(?P<member>:|=>|=(?!=))\s{0,80}+                 # "name": value
      | (?P<tight>\]?=)(?![=>~])                                               # name=value
      | [\]`*]{0,2}[ \t]{0,80}+(?P<spaced>:=|=>|=(?![=~])|:(?![:/]))(?:\*\*)?[ \t]{0,80}+
      | ["']?[\s,;]{1,80}+["']?\w{0,20}?[Vv]alue["']?[ ]?(?P<valued>[:=])[ ]?  # name: NAME, value: value
      | (?P<listed>["'])(?:,\s{0,80}+(?=\[?b?["'])|(?=\s?[,}]))                # ("name", "value")
      | (?P<path>/)(?=[\w-]{16})
      | (?:[ ][^<>\n]{0,100}+)?(?P<element>>)\s{0,80}+(?:<!\[CDATA\[)?
      | [ ](?P<said>(?:is|was|provided):?[ ])
      | (?P<apart>\((?=')|[ ](?i:for)[ ]\S{1,80}+[ ]?=[ ]?|[ \t]{1,80}+(?![a-z]{1,15}+[ ,.][ a-z]))
    )""",
    re.VERBOSE,
)
_NAMED_BY = re.compile(r"""["'](?:[Nn]ame|[Kk]ey)["']:\s?["'][\w/:]*+\Z""")
_VALUE_AFTER = re.compile(r"""[^{}]{0,200}?["'][Vv]alue["']:\s?""")
_VALUE_BEFORE = re.compile(r"""["'][Vv]alue["']:\s?(?=[^{}]*+\Z)""")
_IN_QUERY = re.compile(r"(?:[?&](?:amp;)*+[\w.\[\]-]*+|/[^\s;]*+;)\Z")
_LINE_START = re.compile(r"""(?:\A|[\n"'{])[ \t<>-]*+(?:export )?\Z""")
# A word alone on the next line, as in YAML; or a type between a name and its value.
_TO_THE_VALUE = re.compile(
    r"""\r?\n[ ]++(?:- )?(?=\S++(?<!:)$)|[A-Za-z][\w.\[\]| ]{0,60}? = (?=b?["'])""", re.MULTILINE
)
_INSERT = re.compile(r"(?i:insert)\s[^()]{1,200}+\((?P<columns>[^()]{1,5000}+)\)\s*+(?i:values)\s*+(?=\()")
_SQL_TOKEN = re.compile(r"'(?P<inside>(?:''|[^'])*+)'?|[(),;\\]")


class PairReader:
    """`spend` is told of the work done, in characters read, and may raise to end it."""

    def __init__(
        self, text: str, secrecy_of: Callable[[str, bool], Secrecy], spend: Callable[[int], None]
    ) -> None:
        self._text, self._secrecy_of, self._spend = text, secrecy_of, spend
        self._values = ValueReader(text, spend)

    def secrets(self, signs: list[int]) -> Iterator[Found]:
        """`signs` are positions, in order, among which is one within each name that matters."""
        read_to = 0
        for sign in signs:
            if sign >= read_to and (joint := _JOINT.match(self._text, sign)):
                read_to = joint.end("name_end")
                for found in self._pair(sign, joint):
                    read_to = max(read_to, found.end)
                    yield found

    def inserted(self, start: int) -> Iterator[Found]:
        """In an SQL statement that begins here, whose names are its columns."""
        self._spend(200)
        if not (insert := _INSERT.match(self._text, start)):
            return
        self._spend(50 * len(insert["columns"]))
        columns = [Pair(name, self._secrecy_of(name.strip(), False)) for name in insert["columns"].split(",")]
        depth = column = 0
        for token in _SQL_TOKEN.finditer(self._text, insert.end()) if any(c.secrecy for c in columns) else ():
            self._spend(100 + len(token[0]))
            depth += (token[0] == "(") - (token[0] == ")")
            column = column + (token[0] == "," and depth == 1) if depth else 0
            if token[0] in ";\\" or (token["inside"] and not depth):
                return
            if token["inside"] and column < len(columns):
                yield from self._values.judged(*token.span("inside"), columns[column])

    def _pair(self, sign: int, joint: re.Match[str]) -> Iterable[Found]:
        text, values, layout, at = self._text, self._values, joint.lastgroup, joint.end()
        self._spend(400)
        head = text[max(sign - _LONGEST_NAME, 0) : sign]
        before = head.rstrip(_NAME_CHARACTERS)
        start, end = sign - len(head) + len(before), joint.end("name_end")
        name, mark = text[start:end], before[-1:]
        secrecy = self._secrecy_of(name, layout == "tight" and mark in "?&;")
        if mark == " " and secrecy < ALWAYS and name[0] != "-" and before[-2:-1].isalpha():
            # A name of several words: within quotes all of them, and otherwise two, as in `API key`.
            opening = before.rfind(joint["closer"] or " ", 0, -1)
            secrecy = max(secrecy, self._secrecy_of(before[opening + 1 :] + name, False))
        if secrecy is NEVER or (mark == joint["spaced"] == text[at - 1] == ":"):
            return ()  # The last is part of a longer name, such as an ARN or a cache's key.

        self._spend(600)
        pair, is_flag = Pair(name, secrecy), name.startswith("-")
        match layout:
            case "member" | "valued":
                return values.at(at, pair._replace(quote_at=end if joint[0].rstrip()[-2:] == '":' else None))
            case "tight" if _IN_QUERY.search(before) or (not before and secrecy is IF_LONG):
                return values.in_url(at, pair)
            case "tight":
                return values.assigned(at, pair, in_connection_string=mark == ";")
            case "spaced":
                at = skipped.end() if (skipped := _TO_THE_VALUE.match(text, at)) else at
                is_setting = joint["spaced"] != ":=" and _LINE_START.search(before)
                return values.after_label(at, pair, begins_line=bool(is_setting))
            case "listed" if _NAMED_BY.search(before):
                # `{"name": …, "value": …}`, with other members between the two or in the other order.
                near = _VALUE_AFTER.match(text, end) or _VALUE_BEFORE.search(text, max(start - 400, 0), start)
                return values.at(near.end(), pair) if near else ()
            case "listed" if at > end + 1:
                is_header = name.lower().endswith(_HEADERS) and before.rstrip("b'\"").endswith(
                    ("(", "[", "{")
                )
                return values.at(at, pair if is_flag or is_header else pair.at_most(IF_MIXED))
            case "element" if mark in ("<", ":") and name[-1] != "-":
                return values.in_element(at, pair)
            case "path" if mark == "/" and not name.endswith("s"):
                return values.in_url(at, pair.at_most(IF_LONG))
            case "apart" if is_flag or _is_setting(name, before, text[at : at + 2]):
                return () if text.startswith(("-", "|", "<", ">", "&"), at) else values.assigned(at, pair)
            case "apart" | "said":
                return values.after_label(at, pair.at_most(IF_MIXED), begins_line=False)
        return ()


def _is_setting(name: str, before: str, after: str) -> bool:
    """Whether the space after a name parts it from its value, and not from the next word of a sentence."""
    if before.endswith(("set ", "SET ", "setx ", "setenv ", "ENV ")) and not name.isalpha():
        return True
    is_sql = name.lower() == "password" and after.lstrip("NE").startswith("'")
    return is_sql or name.lower() in ("requirepass", "masterauth")
