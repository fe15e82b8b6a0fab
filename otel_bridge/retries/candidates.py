"""The attempts in a ledger that a later span may continue."""

from collections.abc import Callable, Iterable, Sequence

from otel_bridge.assembly.ledger import Candidate, Ledger
from otel_bridge.retries.digests import Digests, digest
from otel_bridge.retries.evidence import Evidence
from otel_bridge.spans import Span

# Each span is compared with this many. Older failures overflow, and are found again by their request.
_MAX_RECENT = 32
_MAX_OVERFLOW_ALIKE = 1000
# Prefixes of stored keys.
_OVERFLOW, _LATEST_OVERFLOW = "shelf", "sample"


def key_of(span: Span, call_name: str, evidence: Evidence) -> str:
    """Only spans with one key can be attempts of one step. It is stored."""
    if evidence.user_key:
        return f"{span.parent_id} key {evidence.user_key}"
    if evidence.identity:
        return f"{'' if evidence.nests else span.parent_id} id {evidence.identity.hex()} {span.name}"
    return _name_key(span, call_name)


def _name_key(span: Span, call_name: str) -> str:
    return f"{span.parent_id} name {call_name}"


def all_by_name(ledger: Ledger, span: Span) -> Sequence[Candidate] | None:
    """Those with the span's parent and name. None if some have overflowed."""
    key = _name_key(span, span.name)
    return None if has_overflowed(ledger, key) else ledger.candidates.get(key, ())


def has_overflowed(ledger: Ledger, key: str) -> bool:
    return f"{_LATEST_OVERFLOW} {key}" in ledger.candidates


def recent(ledger: Ledger, key: str, asked_like: Callable[[Candidate], Digests]) -> list[Candidate]:
    """The ledger's own list, oldest first, with one that had overflowed if it asked the same."""
    candidates = ledger.candidates
    if latest := candidates.get(f"{_LATEST_OVERFLOW} {key}"):
        overflow = _overflow_key(key, latest[0].evidence.asked, asked_like(latest[0]))
        if alike := candidates.get(overflow):
            candidates[key].insert(0, alike.pop())
            if not alike:
                del candidates[overflow]
    return candidates.get(key, [])


def add(ledger: Ledger, key: str, candidate: Candidate) -> None:
    candidates = ledger.candidates.setdefault(key, [])
    candidates.append(candidate)
    while len(candidates) > _MAX_RECENT:
        if (oldest := candidates.pop(0)).failed:
            asked = oldest.evidence.asked
            alike = ledger.candidates.setdefault(_overflow_key(key, asked, asked), [])
            alike.append(oldest)
            del alike[:-_MAX_OVERFLOW_ALIKE]
            # A success may record more than a failure, so the latest failure says which parts to look up.
            ledger.candidates[f"{_LATEST_OVERFLOW} {key}"] = [oldest]


def _overflow_key(key: str, parts: Iterable[str], asked: Digests) -> str:
    return f"{_OVERFLOW} {digest({part: asked.get(part) for part in parts}).hex()} {key}"
