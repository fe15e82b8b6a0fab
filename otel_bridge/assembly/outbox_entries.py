"""A run of one graph's records: the unit that the outbox keeps and delivery answers for."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from otel_bridge.records.kinds import Record, TraceClose, as_lines

_ENTRY_BYTES = 512 << 10


class Closing(msgspec.Struct, array_like=True, gc=False):
    """A `trace-close` to be built once the server has answered for the graph's earlier records."""

    lost: int
    truncated: bool

    def record(self, graph_id: str, rejected: int = 0) -> bytes:
        return as_lines([TraceClose(graph_id, self.lost + rejected, self.truncated)])


class OutboxEntry(msgspec.Struct, gc=False):
    graph_id: str
    # One JSON record a line.
    body: bytes
    count: int
    # False once the graph is closed: its rejections can no longer reach `records_lost`.
    counts_loss: bool
    closing: Closing | None = None


def outbox_entries(graph_id: str, records: Sequence[Record], counts_loss: bool) -> Iterable[OutboxEntry]:
    lines = as_lines(records)
    if len(lines) > _ENTRY_BYTES:
        return entries_of_lines(graph_id, lines, counts_loss)
    return [OutboxEntry(graph_id, lines, len(records), counts_loss)]


def lines_of(entries: Iterable[OutboxEntry]) -> bytes:
    """For output. No backend can reject any record, so each `trace-close` is built at once."""
    return b"".join([e.body + e.closing.record(e.graph_id) if e.closing else e.body for e in entries])


def entries_of_lines(graph_id: str, lines: bytes, counts_loss: bool) -> Iterator[OutboxEntry]:
    start = 0
    while start < len(lines):
        end = lines.find(b"\n", start + _ENTRY_BYTES) + 1 or len(lines)
        body = lines[start:end]
        yield OutboxEntry(graph_id, body, body.count(b"\n"), counts_loss)
        start = end
