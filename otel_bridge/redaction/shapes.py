"""Secrets that have no name: they are known by their own shape, or by their place in a URL or a command."""

import re
from typing import NamedTuple

from otel_bridge.redaction.secrets import ALWAYS, IF_LONG, IF_MIXED, IF_RANDOM, Secrecy


class SecretShape(NamedTuple):
    # The pattern is tried where one of these lower-case words begins, or from `reach` characters before.
    signs: list[str]
    # Its group `secret` is redacted.
    pattern: re.Pattern[str]
    secrecy: Secrecy
    reach: int
    # The most that a try reads in vain, in characters.
    cost: int


def _shape(
    signs: str, pattern: str, secrecy: Secrecy = ALWAYS, *, reach: int = 0, cost: int = 0
) -> SecretShape:
    return SecretShape(signs.split("|"), re.compile(pattern, re.ASCII | re.MULTILINE), secrecy, reach, cost)


def _key(signs: str, pattern: str) -> SecretShape:
    return _shape(signs, rf"(?<![\w-])(?P<secret>{pattern})", cost=80)


def _command(signs: str, pattern: str, secrecy: Secrecy = ALWAYS) -> SecretShape:
    """A space stands for what parts two arguments, in a line or a printed list; `…` for other arguments."""
    pattern = pattern.replace("…", r"\b[^\n|;]{0,300}?").replace(" ", r"""(?:["'],[ ]?["']|[ ]++)""")
    return _shape(signs, rf"(?<!\w){pattern}", secrecy, cost=600)


# What is inside an argument's quotes, or a word that is not the next flag.
_WORD = r"""(?:[^\s"'\\\x1b&]|&(?![a-z]{2,4};|#|&))++"""
_ARGUMENT = rf"""(?P<quote>["'])?(?P<secret>(?(quote)(?:(?!(?P=quote)).)++|(?![-|&<>,\]]){_WORD}))"""
_SQL_STRING = r"""[NE]?(?P<quote>["'])(?P<secret>(?:''|(?!(?P=quote)).)++)"""
_IDENTIFIED = r"(?:IDENTIFIED|(?i:\b(?:user|to|exists) \S{1,80}+ identified))"
_IN_URL = r"""[^\s"'<>\\@:/?#]"""

SHAPES = (
    # The lines of a PEM block, also when it is cut, or joined with spaces
    _shape(
        "-begin",
        r"-BEGIN [A-Z\d ]{0,20}PRIVATE KEY(?: BLOCK)?-----\s*+"
        r"(?:[\w-]{1,20}+: [^\n]{0,80}+\s++){0,4}+(?P<secret>[A-Za-z\d+/=]++"
        r"(?:\s++(?:[A-Za-z\d+/=]{20,}+|"
        r"""[A-Za-z\d+/=]++(?=\s*+(?:-----|["']|\Z)|\r?\n=?[A-Za-z\d+/=]++$)))*+)""",
    ),
    # URLs: a password, which is no port, also where the URL is cut;
    # a token in the user's place; a webhook's path
    _shape(
        "://",
        rf"://(?!\[){_IN_URL}*+(?:@{_IN_URL}++)?:(?!(?:\d{{1,5}}|\$?\{{\w*\}}|%[sd])?[/?#])"
        rf"""(?P<secret>(?:[^\s"'<>\\@:]|:(?!//))++(?:@(?:{_IN_URL}|:)*+(?=@))*+)@(?!sha\d)""",
    ),
    _shape("://", rf"://{_IN_URL}*+(?:@{_IN_URL}++)?:(?P<secret>{_IN_URL}++)\Z", IF_MIXED),
    _shape("://", rf"://(?P<secret>{_IN_URL}{{16,}}+)(?::{_IN_URL}*+)?@", IF_RANDOM),
    _shape(
        "@tcp(|@unix(", r"""(?<![^\s"'=])[\w.-]++:(?P<secret>[^\s"']+)@(?:tcp|unix)\(""", reach=150, cost=4000
    ),
    _shape("jdbc", r"jdbc:oracle:\w{1,9}:\w{1,99}/(?P<secret>[^\s@]{1,200}+)(?:@|\Z)", cost=300),
    _shape(
        "hook",
        r"(?i:hook)[\w.:-]{0,60}+(?:/[\w.@~-]{1,80}+){0,7}/(?P<secret>[\w-]{16,}+)(?!\.\w|/[\w-]{16})",
        IF_LONG,
        cost=700,
    ),
    _shape("|".join(f"bot{digit}" for digit in range(1, 10)), r"(?<=/)bot(?P<secret>\d{1,20}+:[\w-]++)"),
    # Headers' values with no name before them
    _shape("bearer", r"(?<!\w)(?i:bearer) (?P<secret>[\w.~+/=-]*[\w=])", IF_MIXED),
    _shape("basic", r"\bBasic (?P<secret>(?=[A-Za-z]*+[\d=])(?:[A-Za-z\d+/=]{4}){3,}+)(?![\w-])"),
    # Commands
    _command(
        "curl", rf"""curl… (?:-u|--user|--proxy-user)(?:=| )?["']?[^\s:]{{0,100}}+:(?P<secret>{_WORD})"""
    ),
    _command("mysql|mariadb", rf"(?:mysql|mariadb)\w{{0,9}}(?= )… -p(?!\d+:\d){_ARGUMENT}"),
    _command("sshpass|login|mongosh", rf"(?:sshpass|login|mongosh)(?= -)… -p(?: )?{_ARGUMENT}"),
    _command("redis-cli", rf"redis-cli… -a {_ARGUMENT}"),
    _command(
        "auth$", rf"""AUTH (?:[^\s"']{{1,100}}+ (?=[^\s"']{{1,300}}+(?:$|["'])))?{_ARGUMENT}""", IF_RANDOM
    ),
    _command("hello", rf"(?i:hello \d auth) \S{{1,100}}+ {_ARGUMENT}"),
    # SQL. `pairs.py` gives the values of an INSERT their columns.
    _shape(
        "identified",
        rf"{_IDENTIFIED} (?i:with \w{{1,40}} (?:by|as)|by|by password) {_SQL_STRING}",
        reach=300,
        cost=900,
    ),
    _shape(
        "identified",
        rf"{_IDENTIFIED} (?i:by (?!password |random ))(?P<secret>[\w$#-]++)",
        reach=300,
        cost=900,
    ),
    # JWTs, and well-known providers' keys
    _key("eyj", r"eyJ[\w-]{8,}+\.[\w-]{2,}+\.[\w-]*+"),
    _key("sk-", r"sk-(?!ssh|ecdsa)(?=[\w-]{0,80}[A-Z\d])[\w-]{20,}+"),
    _key("sk_|rk_|whsec_", r"(?:[sr]k_(?:live|test)|whsec)_\w{16,}+"),
    _key("akia|asia", r"A[KS]IA[A-Z\d]{16}\b"),
    _key("ghp_|gho_|ghu_|ghs_|ghr_|github_pat_", r"(?:gh[pousr]|github_pat)_\w{20,}+"),
    _key("glpat-|aiza|ya29.|gocspx-", r"(?:glpat-|AIza|ya29\.|GOCSPX-)[\w-]{20,}+"),
    _key("xox|xapp-", r"(?:xox[abeprs]|xapp)-[\w-]{10,}+"),
    _key("hf_|gsk_|npm_|xai-|pplx-", r"(?:hf_|gsk_|npm_|xai-|pplx-)[A-Za-z\d]{30,}+"),
    _key("pypi-ag|lsv2_|tvly-|hvs.", r"(?:pypi-Ag|lsv2_|tvly-|hvs\.)[\w-]{24,}+"),
)

# Only in a database statement. Elsewhere these would match prose such as "auth failed".
STATEMENT_KEYS = frozenset({"db.statement", "db.query.text"})
STATEMENT_SHAPES = (
    _shape("auth$", r"(?i)(?:^|(?<=;)|(?<=; ))auth (?:[^\s;]++ (?=[^\s\[]))?(?P<secret>[^\s\[]\S*+)"),
    _shape("migrate", r"(?i)^migrate .{0,300}? auth(?:2 \S++)? (?P<secret>\S++)", cost=600),
    _shape("setuser", r"(?i)setuser [^\n>]{0,300}+(?<= )>(?P<secret>\S++(?: >\S++)*+)", cost=300),
)
