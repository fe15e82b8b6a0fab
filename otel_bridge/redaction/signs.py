"""A quick search for the words that come with secrets, which spares nearly every span the rules.

A sign that ends in `$` counts only if no letter, `_`, `-` or `/` follows: `token$` is not in `max_tokens`.
"""

import re

from otel_bridge.native import IS_BUILT, speedups
from otel_bridge.redaction.secrets import KEY_SIGNS, STATEMENT_RULES, TEXT_RULES

# JSON may spell `=`, or any letter of a sign, as an escape.
_ESCAPES = (r"\u003d", r"\u004", r"\u005", r"\u006", r"\u007")
_RULE_SIGNS = (sign for rule in TEXT_RULES + STATEMENT_RULES for sign in rule.signs)
# Most spans have a URL, so that counts only with an `@`.
SECRET_SIGNS = sorted({sign.encode() for sign in (*KEY_SIGNS, *_RULE_SIGNS, *_ESCAPES)} - {b"", b"://"})


def _patterns_by_rarest_byte() -> list[re.Pattern[bytes]]:
    """`re` skips quickly to a pattern's first byte, so each starts at a rare one and then looks behind."""
    groups: dict[bytes, list[bytes]] = {}
    for sign in SECRET_SIGNS:
        word = sign.removesuffix(b"$")
        rarest = min(word[:-1], key=_COMMON_LAST.find)
        _, first, rest = word.partition(bytes([rarest]))
        ending = b"" if word == sign else b"(?![a-z_/-])"
        groups.setdefault(first, []).append(b"%s(?<=%s)%s" % (re.escape(rest), re.escape(word), ending))
    return [re.compile(b"%s(?:%s)" % (re.escape(first), b"|".join(rests))) for first, rests in groups.items()]


_COMMON_LAST = b'k_-xjzqwypcuvbgfmdlhrsnioate." 0123456789'
_PATTERNS = _patterns_by_rarest_byte()


def has_sign_in_python(text: bytes) -> bool:
    text = text.lower()
    return any(pattern.search(text) for pattern in _PATTERNS)


has_sign = speedups.WordSearch(SECRET_SIGNS).finds if IS_BUILT else has_sign_in_python


def might_hold_default_secret(text: bytes) -> bool:
    """It errs only towards yes."""
    return has_sign(text) or (0x40 in text and (b"://" in text or b":\\" in text))
