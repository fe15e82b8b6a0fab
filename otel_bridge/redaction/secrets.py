"""The table of what `redact_defaults` takes for a secret: by its key, by its place in text, or by its shape.

Every rule has signs: lower-case words, one of which is in any text that it matches. See `signs.py`.
"""

import re
from enum import Enum
from typing import NamedTuple


class Secrecy(Enum):
    NEVER = "never"
    # Only a value that `looks_random`.
    IF_RANDOM = "if random"
    # Any value but a `PLACEHOLDER`.
    ALWAYS = "always"


class KeyRule(NamedTuple):
    secrecy: Secrecy
    # Matches the end of a key's words, written as `_x_api_key`.
    ending: re.Pattern[str]


class TextRule(NamedTuple):
    signs: tuple[str, ...]
    # The group `secret` is redacted. With a group `key`, only if that is a secret's key.
    pattern: re.Pattern[str]
    secrecy: Secrecy


def _key(secrecy: Secrecy, ending: str) -> KeyRule:
    return KeyRule(secrecy, re.compile(rf"(?:{ending})\Z"))


def _text(signs: str, pattern: str, secrecy: Secrecy = Secrecy.ALWAYS) -> TextRule:
    return TextRule(tuple(signs.split("|")), re.compile(pattern, re.ASCII | re.MULTILINE), secrecy)


_KEY_KINDS = (
    "api|access|private|secret|auth|signing|encryption|master|account|subscription|license|app|application"
    "|admin|client|service|functions|ssh"
)
_TOKEN_KINDS = (
    "access|refresh|auth|authorization|authentication|api|_id|session|security|bearer|private|[cx]srf"
)
_OTHER_TOKENS = (
    "page|paging|pagination|next|prev|previous|continuation|continue|cursor|scroll|skip|sync|delta|resume|start"
    "|starting|forward|backward|sequence|change|idempotency|idempotence|client|request|dedup|deduplication"
    "|correlation|cancel|cancellation|progress|lock|lease|fencing|task|routing|partition"
    "|eos|bos|pad|unk|sep|cls|mask|stop|special|first|last|per|max|input|output"
)

# The first rule that matches decides.
KEY_RULES = (
    _key(Secrecy.NEVER, r"_(?:has|is|no|use|ask|needs?|requires?|allow)_(?:api_)?[a-z]+"),
    _key(Secrecy.ALWAYS, r"pass_?(?:word|phrase)s?|passwd|_pwd|_requirepass|_masterauth|secret|credentials?"),
    _key(Secrecy.ALWAYS, rf"(?:_(?:{_KEY_KINDS})|api|access|secret)_?key|_api_?keys"),
    _key(Secrecy.ALWAYS, rf"(?:{_TOKEN_KINDS})_?token"),
    _key(Secrecy.ALWAYS, r"_authorization|(?:\A|_set|_headers?|_http|_request|_response|_metadata)_cookies?"),
    _key(Secrecy.ALWAYS, r"_(?:db|user|admin|root|smtp|mail|redis|mysql|default|auth)_pass"),
    _key(Secrecy.NEVER, rf"_(?:{_OTHER_TOKENS})_?token"),
    _key(Secrecy.IF_RANDOM, r"token|_(?:auth|authentication|pass|jwt|bearer|cookies?|secrets)"),
    _key(Secrecy.IF_RANDOM, r"_(?:openai|anthropic|gemini|stripe)_key"),
)
KEY_SIGNS = (
    *[
        "passw",
        "pass_w",
        "pass-w",
        "passphrase",
        "pass_p",
        "pass-p",
        "pass$",
        "pwd$",
        "secret",
        "credential",
        "cookie",
        "jwt$",
        "bearer$",
    ],
    *["token$", "token_v", "tokenv", "auth$", "authorization", "authentication$"],
    *(
        f"{kind}{joint}key"
        for kind in f"{_KEY_KINDS}|openai|anthropic|gemini|stripe".split("|")
        for joint in ("", "_", "-", ".")
    ),
)
# Last words that leave a key's meaning as it is: `password_confirmation`, `api_key.0`.
KEY_SUFFIX = re.compile(
    r"(?:_(?:\d+|values?|bin|b|base|pem|json|data|string|raw|plain|text|hash|header|old|new|confirm(?:ation)?))+\Z"
)
# Members that describe a secret, as in a JSON schema or beside a password.
DESCRIBING_KEY = re.compile(
    r"(?i)\$ref|(?:any|one|all)of|(?:min|max)\w*|enum|items|properties|required|pattern|format|title|description"
    r"|lc|host|port|region|provider|method|scheme|scopes?|email|user|expir\w*|\w*(?:type|name|id|ur[il]|ref|arn|path)"
)
PLACEHOLDER = re.compile(
    r"(?i:|true|false|none|null|nil|undefined|yes|no|str|string|include|omit|same-origin|\[?redacted\]?|\[filtered\])"
    r"|[*?.]+|[$:@]p?\d{1,3}|[:@][a-z_]+|%s|%\(\w+\)s|\$[A-Z_]+|\$\(.*|\$?\{\{?[\w. ]*\}?\}|<[\w -]+>"
)
_NOT_RANDOM = re.compile(r"[\d.:TZ+-]+|0x[0-9a-fA-F]{40}|(?:https?://|[.~]?/[a-z]+/).*|.*\s.*", re.DOTALL)
_RANDOM = re.compile(r"\d|[a-z][A-Z]{2}|[A-Z]{2}[-_][a-z]|\w:\w|.{20}")


def looks_random(value: str) -> bool:
    """Tells a credential from a word, a number or a path."""
    return len(value) >= 7 and bool(_RANDOM.search(value)) and not _NOT_RANDOM.fullmatch(value[:200])


# One argument of a command: what is inside its quotes, or a word that is not the next flag.
_ARGUMENT = r"""(?P<quote>\\?["'])?(?P<secret>(?(quote)(?:(?!(?P=quote)).)+|(?![-|&<>])[^\s"'\\]+))"""
_SQL_STRING = r"""[NE]?(?P<quote>\\?["'])(?P<secret>(?:''|(?!(?P=quote)).)+)"""
# Other flags must not match, since their quoted argument may hold a command of its own.
_MAYBE_SECRET_KEY = r"[\w.-]{0,100}?(?i:pass|pwd|secret|key|token|cred|auth|cookie|jwt|bearer)"
_LATER_IN_COMMAND = r"\b[^\n|;&]{0,300}? "
_WORD = r"""[^\s"'\\,;<>()]*[^\s"'\\,;<>().]"""
_HEADER = r"(?:proxy[-_])?authorization|(?:set[-_])?cookies?"
# A shape begins a word, or follows an escaped line break.
_START = r"(?:(?<![\w-])|(?<=\\[nrt]))"

TEXT_RULES = (
    # PEM blocks, also when cut
    _text(
        "private key",
        r"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\+[nr])*+(?P<secret>(?:[\w\s+/=\\:,]|-(?!-))++)",
    ),
    # URLs: a password, a token in the user's place, and parameters that are secret only there
    _text("://", r"""://[^\s/?#"'<>:]*+:(?P<secret>[^\s/?#"'<>]+)(?=@)"""),
    _text("://", r"""://(?P<secret>[^\s/?#"'<>:@]{16,}+)(?=(?::[^\s/@]*+)?@)""", Secrecy.IF_RANDOM),
    _text("@tcp(|@unix(", r"""(?<![^\s"'=])[\w.-]++:(?P<secret>[^\s"']{1,200})@(?:tcp|unix)\("""),
    _text("jdbc:oracle", r"jdbc:oracle:\w++:\w++/(?P<secret>[^\s@]{1,200})@"),
    _text(
        "sig=|signature=|accesskeyid=|token=",
        r"""(?i)(?:^|[?&;])(?:sig|(?:x-amz-|x-goog-|oauth_)?signature|awsaccesskeyid|token)="""
        r"""(?P<secret>[^\s&#;"'<>\\]+)""",
    ),
    _text("key=", r"""(?:\A|[?&])key=(?P<secret>[\w-]{16,}+)(?![^\s&#"'\\),:])""", Secrecy.IF_RANDOM),
    _text("hooks.slack.", r"hooks\.slack\.com/services/\w++/\w++/(?P<secret>\w+)"),
    _text("telegram.org", r"telegram\.org/bot(?P<secret>\d++:[\w-]+)"),
    # Connection strings, whose values may hold spaces
    _text("password=|pwd=", r"""(?i);(?:password|pwd)=(?P<secret>[^;{"'\n\\]{1,100})(?=;)"""),
    # Headers
    _text(
        "authorization",
        r"(?i)\bauthorization[:=] *+\[?(?:bearer|basic|token|negotiate|ntlm|bot|api-?key) ++"
        r"""(?P<secret>[^\s"'\\,;\]]+)""",
    ),
    _text(
        "authorization",
        r"(?i)\bauthorization[:=] *+(?:digest|oauth|aws4\S{0,20}) (?P<secret>\w++=[^\r\n']+)",
    ),
    _text("cookie", r"""(?i)\bcookie: *+(?P<secret>[\w.-]++=(?:="[^\s"]*+"|"(?<==")|[^\r\n"'\\])*)"""),
    _text(
        "authorization|cookie",
        rf"""(?i)["'](?:{_HEADER})["'], ?\[?b?(?P<quote>["'])(?P<secret>(?:(?!(?P=quote)).)+)""",
    ),
    _text("bearer ", r"(?i)\bbearer (?P<secret>[\w.~+/=-]*[\w=])", Secrecy.IF_RANDOM),
    _text("basic ", r"\bBasic (?P<secret>(?=[A-Za-z]*+[\d=])(?:[A-Za-z\d+/=]{4}){3,}+)(?![\w-])"),
    # Commands. `printed.py` finds `NAME=value` and `"name": "value"`.
    _text("", rf"(?<![\w-])--?(?={_MAYBE_SECRET_KEY})(?P<key>[A-Za-z][\w.-]{{0,100}}+) ++{_ARGUMENT}"),
    _text("", rf"\b(?:set|setx|setenv|ENV) (?P<key>(?=\S{{0,100}}[_.])[\w./:-]{{1,100}}+) ++{_ARGUMENT}"),
    _text(
        ' -u |"-u|--user|--proxy-user',
        rf"""\bcurl{_LATER_IN_COMMAND}(?:-u|--user|--proxy-user)[ =]\\?["']?[^\s:]{{0,100}}+:"""
        r"""(?P<secret>[^\s"'\\]+)""",
    ),
    _text(' -p|"-p', rf"\b(?:mysql|mariadb)\w{{0,9}}(?= ){_LATER_IN_COMMAND}-p(?!\d+:\d){_ARGUMENT}"),
    _text(
        ' -p|"-p',
        rf"\b(?:sshpass(?= -p)|(?:docker|podman|az) login|mongosh){_LATER_IN_COMMAND}-p ?{_ARGUMENT}",
    ),
    _text("redis-cli", rf"\bredis-cli{_LATER_IN_COMMAND}-a {_ARGUMENT}"),
    # Redis. `STATEMENT_RULES` has more.
    _text("auth$", rf"\bAUTH (?:\S{{1,100}}+ (?=\S++$))?{_ARGUMENT}", Secrecy.IF_RANDOM),
    _text("auth$", rf"(?i)\bhello \d auth \S++ {_ARGUMENT}"),
    _text("requirepass|masterauth", rf"(?i)(?:^|set )(?:requirepass|masterauth) {_ARGUMENT}"),
    # SQL. `secret_search.py` pairs the columns of an INSERT with its values.
    _text(
        "identified by|identified with",
        rf"(?i)\bidentified (?:with \w++ (?:by|as)|by) (?:password )?{_SQL_STRING}",
    ),
    _text(
        "identified by",
        r"""(?i)\buser \S{1,100}+ identified by (?!password |random )(?P<secret>[\w$#-]+)""",
    ),
    _text("password", rf"(?i)\bpassword(?: ++|\(| for \S{{1,100}}+ ?= ?)(?!['\"][\s,:)]){_SQL_STRING}"),
    # Printed pairs, XML, and a sentence that gives a secret away
    _text("", r"""\(b?["'](?P<key>[\w.-]{1,100}+)["'], b?["'](?P<secret>[^"']+)["']\)""", Secrecy.IF_RANDOM),
    _text("", r"<(?:\w{1,20}:)?(?P<key>[\w.-]{1,100}+)(?: [^<>]{0,200}+)?>(?P<secret>[^<\n]++)</"),
    _text(
        "password|passphrase|secret|api key|access key|token$",
        r"(?i)\b(?:pass(?:word|phrase)|secret(?: key)?|(?:api|access) key|(?:access|refresh|auth|api) token)"
        rf"""(?: is:?| provided:|:) ["']?(?P<secret>{_WORD})""",
        Secrecy.IF_RANDOM,
    ),
    # Shapes: JWT; OpenAI, Anthropic and the like; Stripe; AWS; GitHub; GitLab; Google; Slack; others
    _text("eyj", rf"{_START}(?P<secret>eyJ[\w-]{{8,}}+\.[\w-]{{2,}}+\.[\w-]*+)"),
    _text("sk-", rf"{_START}(?P<secret>sk-(?=[\w-]{{0,80}}[A-Z\d])[\w-]{{20,}})"),
    _text("k_live_|k_test_|whsec_", rf"{_START}(?P<secret>(?:[sr]k_(?:live|test)|whsec)_\w{{16,}})"),
    _text("akia|asia", rf"{_START}(?P<secret>A[KS]IA[A-Z\d]{{16}})\b"),
    _text("ghp_|gho_|ghu_|ghs_|ghr_|github_pat_", rf"{_START}(?P<secret>(?:gh[pousr]|github_pat)_\w{{20,}})"),
    _text("glpat-", rf"{_START}(?P<secret>glpat-[\w-]{{20,}})"),
    _text("aiza|ya29.|gocspx-", rf"{_START}(?P<secret>(?:AIza|ya29\.|GOCSPX-)[\w-]{{20,}})"),
    _text("xox|xapp-", rf"{_START}(?P<secret>(?:xox[abeprs]|xapp)-[\w-]{{10,}})"),
    _text("hf_|gsk_|npm_|xai-|pplx-", rf"{_START}(?P<secret>(?:hf_|gsk_|npm_|xai-|pplx-)[A-Za-z\d]{{30,}})"),
    _text("pypi-ag|lsv2_|tvly-|hvs.", rf"{_START}(?P<secret>(?:pypi-Ag|lsv2_|tvly-|hvs\.)[\w-]{{24,}})"),
)  # fmt: skip

# Elsewhere these would match prose such as "auth failed".
STATEMENT_KEYS = frozenset({"db.statement", "db.query.text"})
STATEMENT_RULES = (
    _text("auth$", r"(?i)(?:^|; ?)auth (?:[^\s;]++ (?=[^\s\[]))?(?P<secret>[^\s\[]\S*)"),
    _text("auth$", r"(?i)^migrate .{0,300}? auth(?:2 \S++)? (?P<secret>\S+)"),
    _text("setuser", r"(?<= >)(?P<secret>\S+)"),
)
