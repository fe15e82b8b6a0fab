"""A run of one graph's records: the unit that the outbox keeps and delivery answers for."""

from collections.abc import Iterator

import msgspec

_ENTRY_BYTES = 512 << 10


class Closing(msgspec.Struct, array_like=True, gc=False):
    """A `trace-close` to be built once the server has answered for the graph's earlier records."""

    lost: int
    truncated: bool


class OutboxEntry(msgspec.Struct, gc=False):
    graph_id: str
    # One JSON record a line.
    body: bytes
    count: int
    # False once the graph is closed: its rejections can no longer reach `records_lost`.
    counts_loss: bool
    closing: Closing | None = None


def outbox_entries(graph_id: str, records: list[bytes], counts_loss: bool) -> Iterator[OutboxEntry]:
    lines = b"".join(records)
    if len(lines) <= _ENTRY_BYTES:
        yield OutboxEntry(graph_id, lines, len(records), counts_loss)
        return
    start = 0
    while start < len(lines):
        end = lines.find(b"\n", start + _ENTRY_BYTES) + 1 or len(lines)
        body = lines[start:end]
        yield OutboxEntry(graph_id, body, body.count(b"\n"), counts_loss)
        start = end
