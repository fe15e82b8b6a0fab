"""Reads token counts by the words of their keys, and reconciles them with their total."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

_WORDS = re.compile(r"[A-Z]?[a-z]+")
_NO_COUNT = re.compile(
    r"\b(?:max\w*|min|limits?|ratelimit|budget|remaining|per|rate|ms|seconds|time|latency|duration|miss|id|estimated)\b"
)
# The first whose words a key has says what it counts.
_MEANINGS = {
    "": re.compile(r"(?=.*\bcost\b).*\b(?:input|prompt|output|completion|cache|reasoning|tool)"),
    "cost": re.compile(r"\bcost(?: (?:total|usd|cost|details))*$"),
    "write": re.compile(r"\bcache\w* (?:creation|write)"),
    "read": re.compile(r"\bcached?\b"),
    "reasoning": re.compile(r"\b(?:reasoning|thoughts|thinking)\b"),
    "input": re.compile(r"\b(?:input|prompt)\b"),
    "output": re.compile(r"\b(?:output|completion|candidates)\b"),
    "total": re.compile(r"\btotal(?: tokens?)?(?: count)?$|\busage tokens$"),
}
_PART = re.compile(r"\b(?:modality|audio|text|image|video|tool use|prediction)\b")
_NUMBER = re.compile(r"[0-9]{1,15}(?:\.[0-9]+)?(?:e-[0-9]+)?")
_LONGEST_KEY = 100


class Usage(NamedTuple):
    """Cached tokens are part of the input, and reasoning tokens of the output."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    # As the span gave it.
    cost_usd: float = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@lru_cache(maxsize=4096)
def _meaning(key: str) -> str:
    words = " ".join(_WORDS.findall(key)).lower()
    if _NO_COUNT.search(words) or not re.search(r"\b(?:tokens?|usage|cost)\b", words):
        return ""
    meaning = next((name for name, pattern in _MEANINGS.items() if pattern.search(words)), "")
    return f"{meaning} part" if meaning in ("input", "output") and _PART.search(words) else meaning


def is_count(key: str) -> bool:
    return len(key) <= _LONGEST_KEY and bool(_meaning(key))


def flattened(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if type(value) is not dict:
        yield key, value
    for name, member in value.items() if type(value) is dict else ():
        yield from flattened(member, f"{key}.{name}")


def usage_of(written: Mapping[str, Any]) -> Usage | None:
    found: dict[str, dict[str, float]] = defaultdict(dict)
    # Of keys that say the same, the conventions' own wins, and then the plainest.
    for key in sorted(written, key=lambda key: (not key.startswith("gen_ai.usage."), len(key), key)):
        if is_count(key) and _NUMBER.fullmatch(text := str(written[key])) and float(text):
            found[_meaning(key)][key] = float(text)
    asked, answered, read, write, reasoning, total = (
        int(next(iter(found[name].values()), 0))
        for name in ("input", "output", "read", "write", "reasoning", "total")
    )
    asked_parts, answered_parts = (int(sum(found[f"{side} part"].values())) for side in ("input", "output"))
    asked, answered, cached = asked or asked_parts, answered or answered_parts, read + write

    # Libraries differ in whether the parts are included. The total shows that they are not, as does a part
    # that is larger than its whole, or Anthropic's own names with no total.
    names = {key.rpartition(".")[2] for key in written if not key.startswith("gen_ai.")}
    is_anthropic = (
        not total and "input_tokens" in names and any(re.match("cache_(read|creation)_", n) for n in names)
    )
    unexplained, more_output = (
        total - asked - answered,
        (0, reasoning, answered_parts, reasoning + answered_parts),
    )
    explaining = (n for n in (cached + asked_parts, cached, asked_parts) if unexplained - n in more_output)
    asked += max(next(explaining, 0), cached if is_anthropic or cached > asked else 0)
    # What is left of the total is thinking, unless nothing was answered.
    rest = max(total - asked - answered, reasoning if reasoning > answered else 0)
    asked, answered = (asked, answered + rest) if answered or reasoning else (asked + rest, answered)
    cost = next(filter(math.isfinite, found["cost"].values()), 0)
    return Usage(asked, answered, read, write, cost) if asked or answered else None
