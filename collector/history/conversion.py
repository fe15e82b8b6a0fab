"""Assembles stored traces: everything is taken in first, through a scratch store, then placed."""

from collections.abc import Iterator, Sequence
from typing import Self

from collector.history.formats import records
from collector.otlp.requests import ParsedRequest
from collector.pipeline.admission import Admission
from collector.pipeline.placer import Placer
from collector.storage.budget import DiskBudget
from collector.storage.settings import StoreSettings
from collector.storage.spool import Spool
from collector.storage.store import Store
from otel_bridge.assembly.assembler import Assembler
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.counters import Counters, RecordCounters
from otel_bridge.delivery.outbox import trace_close
from otel_bridge.log import ThrottledLog
from otel_bridge.settings import GraphSettings, WaitSettings

_UNBOUNDED = 1 << 60
_ADMIT_BYTES = 4 << 20


class Conversion:
    def __init__(self, settings: GraphSettings, log: ThrottledLog, *, explains: bool = False) -> None:
        self._assembler = Assembler(settings, WaitSettings(), explains=explains)
        self._log = log
        self.store = Store(None, DiskBudget(_UNBOUNDED), durable=False)
        self._admission = Admission(self.store, StoreSettings().max_trace_spans, settle=0)
        self._pending: list[ParsedRequest] = []
        self._pending_bytes = 0
        # Records that were read as such, and need no assembly.
        self.saved_records = Spool()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.saved_records.close()
        self.store.close()

    def add(self, request: ParsedRequest) -> None:
        self._pending.append(request)
        self._pending_bytes += request.size + 1000
        if self._pending_bytes >= _ADMIT_BYTES:
            self.flush()

    def entries(self) -> Iterator[list[OutboxEntry]]:
        """Whole graphs, a few at a time: the assembled ones in order of trace id, then the saved ones."""
        self.flush()
        ready: list[OutboxEntry] = []

        def keep(entries: Sequence[OutboxEntry], _: RecordCounters) -> None:
            ready.extend(entries)

        for _ in Placer(self.store, self._assembler, keep, self._log).place_all():
            yield ready.copy()
            ready.clear()
        yield from records.entries(self.saved_records)

    def record_lines(self) -> Iterator[bytes]:
        return map(lines_of, self.entries())

    def flush(self) -> Counters:
        """Stores all that was added, and returns the counters so far."""
        with self.store.transaction() as counters:
            self._admission.admit(self._pending, 0.0, counters)
        counters.report_losses(self._log)
        self._pending, self._pending_bytes = [], 0
        return self.store.counters


def lines_of(entries: list[OutboxEntry]) -> bytes:
    """Record lines for output. No backend can reject any, so each `trace-close` is built at once."""
    return b"".join(
        entry.body + trace_close(entry.graph_id, entry.closing, 0) if entry.closing else entry.body
        for entry in entries
    )
