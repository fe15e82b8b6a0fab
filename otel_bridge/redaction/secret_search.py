"""Applies the table in `secrets.py` to a key, a text or a command's arguments."""

import re
from functools import lru_cache, partial

from otel_bridge.redaction.printed import Named, named_values, with_replaced
from otel_bridge.redaction.secrets import (
    KEY_RULES,
    KEY_SUFFIX,
    PLACEHOLDER,
    TEXT_RULES,
    Secrecy,
    TextRule,
    looks_random,
)
from otel_bridge.redaction.signs import has_sign, might_hold_default_secret

REDACTED = "[REDACTED]"

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_LONGEST_KEY_ENDING = 100
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token) ")
# As in the shell's PWD and GOOGLE_APPLICATION_CREDENTIALS.
_PATH = re.compile(r"[.~]?/|[A-Za-z]:\\")
_CODE = re.compile(r"[A-Za-z_.]+[(\[]|(?:self|this|os|process|settings|config|excluded)\.", re.IGNORECASE)
_PRINTED_STRING = re.compile(r"""["']([^"'\\]*)\\*["'](\s*:)?""")
_SCHEMA_KEYS = frozenset({"type", "description", "title", "anyOf", "$ref"})
_INSERT = re.compile(r"(?i)\((?P<columns>[^()]++)\)\s*+values\s*+(?P<rows>\((?:'[^']*+'|[^';])*+)")
_SQL_TOKEN = re.compile(r"'(?P<string>(?:''|[^'])*+)'|[(),]")
_SPACE_OR_QUOTE = re.compile(r"""[\s"']""")


def secrecy_of(key: str) -> Secrecy:
    return _secrecy_of_ending(key[-_LONGEST_KEY_ENDING:])


@lru_cache(maxsize=4096)
def _secrecy_of_ending(key: str) -> Secrecy:
    if not has_sign(key.encode(errors="replace")):
        return Secrecy.NEVER
    words = KEY_SUFFIX.sub("", "_" + "_".join(_WORDS.findall(key)).lower())
    return next((rule.secrecy for rule in KEY_RULES if rule.ending.search(words)), Secrecy.NEVER)


def is_secret(value: str, secrecy: Secrecy, key: str = "") -> bool:
    if secrecy is Secrecy.NEVER or PLACEHOLDER.fullmatch(value):
        return False
    if key.lower().endswith(("pwd", "credentials")) and _PATH.match(value):
        return False
    return secrecy is Secrecy.ALWAYS or looks_random(
        value[found.end() :] if (found := _SCHEME.match(value)) else value
    )


def without_secrets(text: str, rules: tuple[TextRule, ...] = TEXT_RULES) -> str:
    if not might_hold_default_secret(text.encode(errors="replace")):
        return text
    lowered = text.lower()
    for rule in rules:
        if any(sign.removesuffix("$") in lowered for sign in rule.signs):
            text = rule.pattern.sub(partial(_replacement, rule), text)
    if "values" in lowered:
        text = _INSERT.sub(_insert_replacement, text)
    return with_replaced(text, named_values(text, _is_secret_key, _is_named_secret), REDACTED)


def secret_arguments(arguments: list[str]) -> set[int]:
    """The positions of the items that hold a secret when the list is read as a command."""
    if not has_sign('"{}"'.format('","'.join(arguments)).encode(errors="replace")):
        return set()
    words = [_SPACE_OR_QUOTE.sub("\0", argument) for argument in arguments]
    redacted = without_secrets(" ".join(words)).split(" ")
    if len(redacted) != len(words):  # A match ran over several items, so they are not a command.
        return set()
    return {position for position, word in enumerate(words) if word != redacted[position]}


def _replacement(rule: TextRule, match: re.Match[str]) -> str:
    key = match.groupdict().get("key") or ""
    is_found = is_secret(match["secret"], rule.secrecy)
    if not is_found or (key and not is_secret(match["secret"], secrecy_of(key), key)):
        return match[0]
    start, end = match.span("secret")
    return match.string[match.start() : start] + REDACTED + match.string[end : match.end()]


def _insert_replacement(insert: re.Match[str]) -> str:
    secrecies = dict(enumerate(secrecy_of(name.strip()) for name in insert["columns"].split(",")))
    rows, secrets = insert["rows"], []
    depth = column = 0
    for token in _SQL_TOKEN.finditer(rows):
        depth += (token[0] == "(") - (token[0] == ")")
        column = column + (token[0] == "," and depth == 1) if depth else 0
        if depth and token["string"] and is_secret(token["string"], secrecies.get(column, Secrecy.NEVER)):
            secrets.append(
                Named("", token["string"], token.start("string"), is_quoted=True, may_be_prose=False)
            )
    return insert[0].removesuffix(rows) + with_replaced(rows, secrets, REDACTED)


def _is_secret_key(key: str) -> bool:
    return secrecy_of(key) is not Secrecy.NEVER


def _is_named_secret(named: Named) -> bool:
    secrecy, value = secrecy_of(named.key), named.value
    if named.is_quoted:
        return is_secret(value, secrecy, named.key)
    if value.startswith("{") and (strings := _PRINTED_STRING.findall(value)):
        # A schema is kept, and members that have a secret's key are found by it.
        keys = [string for string, is_key in strings if is_key]
        is_read_inside = any(key in _SCHEMA_KEYS or _is_secret_key(key) for key in keys)
        return secrecy is Secrecy.ALWAYS and not is_read_inside
    if value.startswith(("[", "(")) and (strings := _PRINTED_STRING.findall(value)):
        return any(is_secret(string, secrecy) for string, is_key in strings if not is_key)
    if _CODE.match(value) or value in ("[]", "()"):
        return False
    return is_secret(value, Secrecy.IF_RANDOM if named.may_be_prose else secrecy, named.key)
