"""The table that says, of a name and a value, whether the value is a secret."""

import re
from enum import IntEnum
from functools import lru_cache


class Secrecy(IntEnum):
    """Which values under a name are secrets. Each level takes all that those before it do."""

    NEVER = 0
    # Letters mixed with digits, or with capitals: at least 16 of them, and at least 7.
    IF_LONG = 1
    IF_MIXED = 2
    # Anything but a word, a number or a path.
    IF_RANDOM = 3
    # Anything but a placeholder.
    ALWAYS = 4
    # The user has named it.
    WHOLLY = 5


NEVER, IF_LONG, IF_MIXED, IF_RANDOM, ALWAYS, WHOLLY = Secrecy


# Each row: a name's secrecy in general; where credentials travel, in URLs and headers; and how the name ends
# when it is written as `_x_api_key`. `a,b+c` stands for `a_c`, `ac`, `b_c` and `bc`.
# The first that fits decides.
_TABLE = """
    ALWAYS ALWAYS password passwords pass_word passphrase pass_phrase passcode passwd _pwd _requirepass
    ALWAYS ALWAYS _masterauth secret credential credentials _authorization _api_keys
    ALWAYS ALWAYS _set,_header,_headers,_http,_request,_response,_metadata+cookie
    ALWAYS ALWAYS _db,_user,_admin,_root,_smtp,_mail,_redis,_mysql,_default,_auth+pass
    ALWAYS ALWAYS api,access,secret,private,_auth,_signing,_encryption,_hmac,_master,_account,_license+key
    ALWAYS ALWAYS _subscription,_app,_application,_admin,_client,_service,_functions,_ssh,_consumer+key
    ALWAYS ALWAYS access,refresh,auth,authorization,authentication,api,_id,session,security,bearer+token
    ALWAYS ALWAYS private,csrf,xsrf+token
    NEVER NEVER _page,_paging,_pagination,_next,_prev,_previous,_continuation,_continue,_cursor,_scroll+token
    NEVER NEVER _skip,_sync,_delta,_resume,_start,_starting,_forward,_backward,_sequence,_change,_client+token
    NEVER NEVER _idempotency,_idempotence,_request,_dedup,_deduplication,_correlation,_cancel,_lease+token
    NEVER NEVER _cancellation,_progress,_lock,_fencing,_task,_routing,_partition,_eos,_bos,_pad,_unk+token
    NEVER NEVER _sep,_cls,_mask,_stop,_special,_first,_last,_per,_max,_input,_output+token
    NEVER NEVER _idempotency,_idempotence,_dedup,_deduplication,_cache,_object,_sort,_partition,_routing+key
    NEVER NEVER _row,_shard,_public,_message,_project,_issue,_item,_file,_socket,_websocket,_surrogate+key
    NEVER NEVER _primary,_foreign,_request,_delivery+key _status,_error,_product,_tracking,_promo,_coupon+code
    IF_RANDOM ALWAYS token _cookie _cookies
    IF_RANDOM IF_RANDOM _auth _authentication _pass _jwt _bearer _secrets
    IF_RANDOM IF_RANDOM _openai,_anthropic,_gemini,_stripe+key
    NEVER ALWAYS _sig _signature accesskeyid _access_key_id
    NEVER IF_LONG _key _code _ticket _hmac _sid sessid _session sessionid _session_id _appid _app_id _verifier
"""


def _spellings(ending: str) -> list[str]:
    kinds, _, word = ending.rpartition("+")
    return [f"{kind}{joint}{word}" for kind in kinds.split(",") for joint in ("_", "")] if kinds else [word]


_NAMES = [
    (tuple(each for ending in endings for each in _spellings(ending)), Secrecy[anywhere], Secrecy[travelling])
    for anywhere, travelling, *endings in map(str.split, _TABLE.strip().splitlines())
]
# Each of those endings holds one of these. `signs.py` says what a `$` means.
NAME_SIGNS = (
    *("passw", "passp", "passc", "pass$", "pwd$", "secret", "credential", "auth$", "authoriz", "authentic"),
    *(
        "key$",
        "keys$",
        "keyid",
        "token$",
        "cookie",
        "jwt$",
        "bearer$",
        "sig$",
        "signature",
        "code$",
        "ticket$",
    ),
    *("hmac$", "sid$", "session$", "sessionid", "appid", "app_id", "app-id", "verifier$"),
)
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# Last words that leave a name's meaning as it is, as numbers do: `password_confirmation`, `api_key.0`.
_SUFFIX = re.compile("values?|bin|b|base|pem|json|data|string|raw|plain|text|hash|header|old|new|confirm.*")
_SWITCHES = frozenset({"has", "is", "no", "use", "ask", "need", "needs", "require", "requires", "allow"})
_HEADER = re.compile(r"(?i)\Ax-|\.(?:headers?|metadata|query|params)\.")
_LONGEST_NAME = 100
# Members of a schema or a manifest; and those that stand beside a password.
_DESCRIBING = re.compile(
    r"(?i)\$ref|(?:any|one|all)of|(?:min|max)\w*|enum|items|properties|required|pattern|format|title|description"
    r"|type|version|resolved|integrity|license|dependencies|engines|funding|documentation|label|shape|in"
)
_DESCRIBING_OR_BESIDE = re.compile(
    rf"{_DESCRIBING.pattern}|lc|host|port|region|provider|method|scheme|scopes?|email|user|expir\w*"
    r"|\w*(?:location|type|name|id|ur[il]|ref|arn|path)"
)
_PLACEHOLDER = re.compile(
    r"(?i:|true|false|none|null|nil|undefined|yes|no|str|string|include|omit|same-origin)"
    r"|(?i:\[?redacted\]?|\[filtered\])|[*?.x ]++|<[\w .-]+>"
    r"|[$:@]p?\d{1,3}|[:@][a-z_]+|%[svq]|%\(\w+\)s|\$[A-Z_]+|\$\(.*|\$?\{\{?[^{}\n]*\}?\}"
    r"|(?:Basic|Bearer|Token) ?|(?:[A-Z]++_)++(?:KEY|TOKEN|SECRET|PASSWORD)"
    r"|(?:[~^<>=]{1,2} ?v?\d+|v?\d+\.\d+)\.[\dx*]+(?:[-.][\w.]+)?(?: .*)?|[~^]\d+"
)
_NOT_RANDOM = re.compile(
    r"[\d.:TZ+-]+|0x[0-9a-fA-F]{40}|#\w{6}|(?:https?://|[.~]*/[a-z]+/).*|.*\s.*", re.DOTALL
)
_RANDOM = re.compile(r"\d|[a-z][A-Z]{2}|[A-Z]{2}[-_][a-z]|\w:\w|.{20}")
_MIXED = re.compile(r"(?=[^A-Za-z]*+[A-Za-z])\D*+\d|(?=.{16})(?!.*[a-z]{6})(?>.*?[a-z][A-Z]){3}")
_FILE = re.compile(r".*\.[a-z]{2,4}|.*[()<>{}\[\]].*")
# As in the shell's PWD and GOOGLE_APPLICATION_CREDENTIALS. A key in base64 may begin with a slash too.
_PATH = re.compile(r"[.~]/|/[a-z_.]{2,12}(?:/|\Z)|/Users/|/\Z|[A-Za-z]:\\")
# What comes before the credential in a header.
SCHEME = re.compile(
    r"(?i:bearer|basic|token|negotiate|ntlm|bot|api-?key|digest|oauth|aws4\S{0,20}+) ++(?=\S)"
)
_JUDGED_CHARACTERS = 200


@lru_cache(maxsize=4096)
def _secrecy_of(name: str, travels: bool) -> Secrecy:
    words = " ".join(_WORDS.findall(name)).lower().split()
    while words and _SUFFIX.fullmatch(words[-1]):
        words.pop()
    spelled = "_" + "_".join(words)
    for endings, anywhere, travelling in _NAMES:
        if spelled.endswith(endings):
            if not _SWITCHES.isdisjoint(words[-3 if "api" in words else -2 : -1]):
                return NEVER
            return (
                travelling
                if travels or spelled in ("_cookie", "_cookies") or _HEADER.search(name)
                else anywhere
            )
    return NEVER


def secrecy_of(name: str, *, travels: bool = False) -> Secrecy:
    return _secrecy_of(name[-_LONGEST_NAME:], travels)


def is_secret(value: str, secrecy: Secrecy, name: str = "") -> bool:
    if secrecy is WHOLLY or secrecy is NEVER:
        return secrecy is WHOLLY
    value, name = value[:_JUDGED_CHARACTERS], name.lower()
    if _PLACEHOLDER.fullmatch(value) or (name.endswith(("pwd", "credentials", "key")) and _PATH.match(value)):
        return False
    if secrecy is ALWAYS:
        # A label speaks of the secret: `"password": "Enter your password"`.
        return not (" " in value and name[-5:] in value.lower() and name and not re.search(r"[\d=]", value))
    if len(value) < (16 if secrecy is IF_LONG else 7) or _NOT_RANDOM.fullmatch(value):
        return False
    return bool(
        _RANDOM.search(value) if secrecy is IF_RANDOM else _MIXED.match(value) and not _FILE.fullmatch(value)
    )


def describes(member: str, holder: str) -> bool:
    """Whether a member of a secret object only says something about it. Every cookie is a secret."""
    words = _DESCRIBING if "cookie" in holder.lower() else _DESCRIBING_OR_BESIDE
    return words.fullmatch(member[:_LONGEST_NAME]) is not None
