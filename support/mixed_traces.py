"""Seeded traces of known kinds, for checking what sampling keeps."""

import random
from fractions import Fraction
from hashlib import sha256

from support.otlp import LOCAL_PARENT, span

CLIENT = 3
HEALTHY, FAILURE, RECOVERED, HIDDEN, LOSS = KINDS = "healthy", "failure", "recovered", "hidden", "loss"


def _get(number, trace, start, status, more=None):
    attributes = {"http.request.method": "GET", "url.full": "http://stock/1"} | (more or {})
    attributes["http.response.status_code"] = status
    return span(number, 1, "GET", start, None, attributes, failed=status >= 500, trace=trace, kind=CLIENT)


def trace_of(kind, trace, **root_fields):
    children = {
        HEALTHY: lambda: [_get(2, trace, 20, 200)],
        FAILURE: lambda: [span(2, 1, failed=True, trace=trace)],
        RECOVERED: lambda: [_get(2, trace, 20, 503), _get(3, trace, 200, 200)],
        HIDDEN: lambda: [_get(2, trace, 20, 200, {"http.request.resend_count": 2})],
        LOSS: lambda: [span(3, 2, trace=trace, flags=LOCAL_PARENT)],
    }[kind]()
    return [span(1, name="root", start=0, end=300, trace=trace, **root_fields), *children]


def mixed(count, seed=1):
    """By trace id, each trace's kind. Four in five are healthy."""
    draw = random.Random(seed)
    return {draw.getrandbits(128): draw.choices(KINDS, (16, 1, 1, 1, 1))[0] for _ in range(count)}


def is_in_share(trace, rate):
    """In exact arithmetic: keep when R >= T = (1 - p) * 2**56. With no trace state, R is from a hash."""
    return int.from_bytes(sha256(b"%032x" % trace).digest()) % 2**56 >= (1 - Fraction(str(rate))) * 2**56
