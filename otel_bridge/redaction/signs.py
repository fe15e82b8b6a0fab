"""Finds the words that come with secrets, in any case, so that only the text around them need be read.

A sign that ends in `$` counts only if no small letter follows: `token$` is not in `max_tokens`.
One that ends in `^` counts only if no `/` comes after it.
"""

import re
from collections.abc import Iterable
from typing import Any

from otel_bridge.native import IS_BUILT, speedups

_CONDITIONS = {b"$": b"(?![a-z])", b"^": b"(?![^/]*+/)"}


class SignSearch:
    """`speedups.WordSearch` does the same, faster."""

    def __init__(self, signs: Iterable[bytes]) -> None:
        endings: dict[bytes, list[bytes]] = {}
        for sign in signs:
            ending = b"(?i:%b)%b" % (re.escape(sign[1:].rstrip(b"$^")), _CONDITIONS.get(sign[-1:], b""))
            for first in {sign[:1], sign[:1].upper()}:
                endings.setdefault(first, []).append(ending)
        by_first = (b"%b(?=%b)" % (re.escape(first), b"|".join(own)) for first, own in endings.items())
        self._pattern = re.compile(b"|".join(by_first) or b"(?!)")

    def positions(self, text: str) -> list[int]:
        return [found.start() for found in self._pattern.finditer(text.encode("ascii", "replace"))]

    def finds(self, text: str) -> bool:
        return self._pattern.search(text.encode("ascii", "replace")) is not None

    def flagged(self, members: dict[str, Any]) -> list[str]:
        """The keys whose value is text with a sign, or is bytes, a list or an object."""
        return [
            k
            for k, v in members.items()
            if (self.finds(v) if type(v) is str else type(v) in (bytes, list, dict))
        ]


def search_for(signs: Iterable[str]) -> "SignSearch | speedups.WordSearch":
    words = sorted({sign.encode("ascii", "replace") for sign in signs})
    is_supported = IS_BUILT and len(words) <= 256 and all(len(word.rstrip(b"$^")) != 2 for word in words)
    return speedups.WordSearch(words) if is_supported else SignSearch(words)
