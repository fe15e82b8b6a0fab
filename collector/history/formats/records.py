"""Our own record lines, as `convert` writes them or as the collector keeps the rejected ones."""

from collections.abc import Iterator
from typing import Any

import msgspec

from collector.otlp.requests import Undecodable
from collector.storage.spool import Spool
from otel_bridge.assembly.outbox_entries import OutboxEntry, entries_of_lines

_KINDS = ("trace-open", "step-open", "step", "value", "trace-close")


def recognises(document: dict[str, Any]) -> bool:
    is_kept_rejection = "rejected_at" in document and "record" in document
    return is_kept_rejection or (document.get("kind") in _KINDS and "trace_id" in document)


def spool_record(document: dict[str, Any], spool: Spool) -> None:
    """A record is passed on as it is: only the backend can say whether it is valid."""
    record = document.get("record") if "rejected_at" in document else document
    if record is None:
        raise Undecodable("this rejected record was too large to be kept")
    if type(record) is not dict or type(record.get("trace_id")) is not str:
        raise Undecodable("a record needs a trace_id")
    try:
        spool.add(record["trace_id"], msgspec.json.encode(record) + b"\n")
    except (UnicodeError, RecursionError) as error:
        raise Undecodable(f"this record cannot be written as JSON: {error}") from None


def entries(spool: Spool) -> Iterator[list[OutboxEntry]]:
    """Yields the outbox entries of one graph at a time."""
    for graph_id, lines in spool.groups():
        yield list(entries_of_lines(graph_id, b"".join(lines), counts_loss=False))
