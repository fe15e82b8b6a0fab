"""Assembles stored traces: everything is taken in first, through a scratch store, then placed."""

from collections.abc import Iterator, Sequence
from typing import Self

from collector.history.formats import records
from collector.history.formats.zipkin import FragmentCounters
from collector.history.selection import EVERYTHING, Selection
from collector.otlp.requests import TRACES, ParsedRequest, unpack_groups
from collector.pipeline.admission import Admission
from collector.pipeline.jobs import PlacingSettings, Runner
from collector.pipeline.placer import Placer
from collector.storage.budget import DiskBudget
from collector.storage.settings import StoreSettings
from collector.storage.spool import Spool
from collector.storage.store import Store
from collector.storage.traces import StoredTrace, TraceRow, Traces
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.counters import CounterGroup, Counters, RecordCounters
from otel_bridge.log import ThrottledLog, logger
from otel_bridge.settings import GraphSettings, WaitSettings

_UNBOUNDED = 1 << 60
_ADMIT_BYTES = 4 << 20


class TraceCounters(CounterGroup):
    read: int = 0
    not_selected: int = 0


class Collected(list[OutboxEntry]):
    """A sink for `Placer` that keeps entries as they are."""

    def packer(self) -> None:
        return None

    def add(self, entries: Sequence[OutboxEntry], _: RecordCounters) -> None:
        self.extend(entries)


class Conversion:
    def __init__(
        self,
        settings: GraphSettings,
        log: ThrottledLog,
        selection: Selection = EVERYTHING,
        *,
        explains: bool = False,
    ) -> None:
        self._selection = selection
        self.traces = TraceCounters()
        self._settings = PlacingSettings(settings, WaitSettings(), explains, checks_rules=True)
        self._log = log
        self.store = Store(None, DiskBudget(_UNBOUNDED), durable=False)
        self._admission = Admission(self.store, StoreSettings().max_trace_spans, settle=0)
        self._pending: list[ParsedRequest] = []
        self._pending_bytes = 0
        # Records that were read as such, and need no assembly.
        self.saved_records = Spool()
        # The names of the files that each trace was in.
        self.files = Spool()
        self.fragments = FragmentCounters()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.saved_records.close()
        self.files.close()
        self.store.close()

    def add(self, request: ParsedRequest) -> None:
        self._pending.append(request)
        self._pending_bytes += request.size + 1000
        if self._pending_bytes >= _ADMIT_BYTES:
            self.flush()

    def has_any(self, trace_ids: Sequence[bytes]) -> bool:
        """Among the traces that were flushed."""
        return bool(Traces(self.store).find(trace_ids))

    def entries(self) -> Iterator[list[OutboxEntry]]:
        """Whole graphs, a few at a time: the assembled ones in order of trace id, then the saved ones."""
        self.flush()
        ready = Collected()
        placer = Placer(self.store, Runner(), self._settings, ready, self._log, on_loss=self._name_loss)
        for _ in placer.place_all(self._select):
            yield ready.copy()
            ready.clear()
        yield from records.entries(self.saved_records)

    def flush(self) -> Counters:
        """Stores all that was added, and returns the counters so far."""
        with self.store.transaction() as counters:
            self._admission.admit(self._pending, 0.0, counters)
        counters.report_losses(self._log)
        self._pending, self._pending_bytes = [], 0
        return self.store.counters

    def _name_loss(self, trace_id: bytes, lost: int) -> None:
        files = b", ".join(self.files.group(trace_id.hex())).decode()
        logger.error("%strace %s has lost %d of its spans", files and f"{files}: ", trace_id.hex(), lost)

    def _select(self, rows: list[TraceRow]) -> list[TraceRow]:
        """The others stay in the store, where their spans count as waiting."""
        selected = rows
        if self._selection != EVERYTHING:
            selected = [trace.row for trace in Traces(self.store).load(rows) if self._is_selected(trace)]
        read, kept = (sum(row.waiting_spans > 0 for row in each) for each in (rows, selected))
        self.traces.update(TraceCounters(read, read - kept))
        return selected

    def _is_selected(self, trace: StoredTrace) -> bool:
        bodies = (chunk.body for chunk in trace.chunks if chunk.signal == TRACES.number)
        return self._selection.keeps([group for body in bodies for group in unpack_groups(body)])
