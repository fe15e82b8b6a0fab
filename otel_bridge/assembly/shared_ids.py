"""Parts a client's span from the server's that has the same id, as Zipkin's instrumentation writes them."""

from hashlib import sha256

from msgspec.structs import replace

from otel_bridge.spans import CLIENT, CONSUMER, PRODUCER, SERVER, Span

SHARED_ID = "otel_bridge.shared_span_id"
CALLING, CALLED = (CLIENT, PRODUCER), (SERVER, CONSUMER)


def own_id(shared_id: str, rank: int = 1) -> str:
    """For the second of the spans that have one id, or a later one."""
    return sha256(bytes.fromhex(shared_id) + rank.to_bytes(4)).hexdigest()[:16] if rank else shared_id


def are_halves(kind: int, other: int) -> bool:
    return (kind in CALLING and other in CALLED) or (kind in CALLED and other in CALLING)


def parted(span: Span) -> Span:
    """The called half goes under the calling half. That one gets a new id only if it comes late."""
    parent_id = span.span_id if span.kind in CALLED else span.parent_id
    attributes = span.attributes | {SHARED_ID: span.span_id}
    return replace(span, span_id=own_id(span.span_id), parent_id=parent_id, attributes=attributes)
