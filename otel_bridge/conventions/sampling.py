"""OpenTelemetry's consistent probability sampling, and the tags that say why a graph was kept.

A trace has 56 bits of randomness, and is kept if they are not below a threshold. So all samplers that
see it agree, and one with a lower rate keeps a subset of what one with a higher rate keeps.
"""

import enum
import re
from hashlib import sha256

from otel_bridge.spans import Span

REASON, RATE, UPSTREAM_RATE, PARTIAL = (
    f"sampling.{name}" for name in ("reason", "rate", "upstream_rate", "partial")
)
_DIGITS = 14
_RANGE = 16**_DIGITS
_OWN_STATE = re.compile(r"(?:\A|,)[ \t]*ot=([^,\s]*)")
_RANDOMNESS = re.compile(r"(?:\A|;)rv:([0-9a-f]{14})(?:;|\Z)")
_THRESHOLD = re.compile(r"(?:\A|;)th:([0-9a-f]{1,14})(?:;|\Z)")


class KeptFor(enum.StrEnum):
    """The values of the tag `sampling.reason`. The first that holds is given."""

    FAILURE = "failure"
    RETRY = "retry"
    LOSS = "loss"
    SLOW = "slow"
    RULE = "rule"
    INCOMPLETE = "incomplete"
    CHANCE = "chance"


def kept_by_chance(root: Span, rate: float) -> dict[str, str] | None:
    """The graph's tags, or None if it is not in the share."""
    state = own[1] if root.trace_state and (own := _OWN_STATE.search(root.trace_state)) else ""
    written, found = _RANDOMNESS.search(state), _THRESHOLD.search(state)
    # The SDKs' plain ratio samplers write neither, and choose by the id's last bits: those are not random.
    source = written[1] if written else root.trace_id if found else sha256(root.trace_id.encode()).hexdigest()
    randomness = int(source[-_DIGITS:], 16)
    if randomness < _RANGE - round(rate * _RANGE):
        return None
    upstream = int(found[1].ljust(_DIGITS, "0"), 16) if found else 0
    # A threshold that the trace does not pass was not the reason that it came.
    if not 0 < upstream <= randomness:
        return {REASON: KeptFor.CHANCE, RATE: repr(rate)}
    upstream_rate = (_RANGE - upstream) / _RANGE
    return {REASON: KeptFor.CHANCE, RATE: repr(min(rate, upstream_rate)), UPSTREAM_RATE: repr(upstream_rate)}
