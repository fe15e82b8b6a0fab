"""The attempts that a later span may continue. The ledger keeps them, in lists by key."""

from collections.abc import Callable, Iterable, MutableMapping

import msgspec

from otel_bridge.retries.digests import Digests, digest
from otel_bridge.retries.evidence import Evidence
from otel_bridge.spans import Attempt, Span

# Each span is compared with this many. Older failures overflow, and are found again by their request.
_MAX_RECENT = 32
_MAX_OVERFLOW_ALIKE = 1000


class Candidate(msgspec.Struct, array_like=True):
    """The latest attempt of a step. It is stored."""

    attempt: Attempt
    start_ns: int
    end_ns: int
    failed: bool
    evidence: Evidence
    # The same call ran beside it, as in a pool of workers.
    crowded: bool = False
    span_id: str = ""
    # Since the attempt before it.
    pause_ns: int = 0
    # It consumed the one message that its parent sent.
    is_sole_message: bool = False
    # A digest of the id with which that message was sent.
    message_id: bytes = b""


Candidates = MutableMapping[str, list[Candidate]]


def key_of(span: Span, call_name: str, evidence: Evidence) -> str:
    """Only spans with one key can be attempts of one step. All keys in this file are stored."""
    if evidence.user_key:
        return f"{span.parent_id} key {evidence.user_key}"
    if evidence.identity:
        return f"{'' if evidence.nests else span.parent_id} id {evidence.identity.hex()} {span.name}"
    return name_key(span, call_name)


def name_key(span: Span, call_name: str) -> str:
    return f"{span.parent_id} name {call_name}"


def latest_overflow_key(key: str) -> str:
    return f"sample {key}"


def _overflow_key(key: str, parts: Iterable[str], asked: Digests) -> str:
    return f"shelf {digest({part: asked.get(part) for part in parts}).hex()} {key}"


def has_any(candidates: Candidates, key: str) -> bool:
    return bool(candidates.get(key)) or latest_overflow_key(key) in candidates


def recent(candidates: Candidates, key: str, asked_like: Callable[[Candidate], Digests]) -> list[Candidate]:
    """The ledger's own list, oldest first, with one that had overflowed if it asked the same."""
    if latest := candidates.get(latest_overflow_key(key)):
        overflow = _overflow_key(key, latest[0].evidence.asked, asked_like(latest[0]))
        if alike := candidates.get(overflow):
            candidates.setdefault(key, []).insert(0, alike.pop())
            if not alike:
                del candidates[overflow]
    return candidates.get(key, [])


def add(candidates: Candidates, key: str, candidate: Candidate) -> None:
    listed = candidates.setdefault(key, [])
    listed.append(candidate)
    while len(listed) > _MAX_RECENT:
        if (oldest := listed.pop(0)).failed:
            asked = oldest.evidence.asked
            alike = candidates.setdefault(_overflow_key(key, asked, asked), [])
            alike.append(oldest)
            del alike[:-_MAX_OVERFLOW_ALIKE]
            # A success may record more than a failure, so the latest failure says which parts to look up.
            candidates[latest_overflow_key(key)] = [oldest]
