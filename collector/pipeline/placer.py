"""Reads the traces that are due, has them placed, and stores the result. Each slice is one transaction."""

from collections.abc import Callable, Iterator, Sequence

from collector.pipeline.place import Placed, discard, place
from collector.storage.large_traces import LargeTraces
from collector.storage.store import Store, StoreCounters
from collector.storage.traces import StoredTrace, TraceRow, Traces
from collector.storage.undelivered import Undelivered
from otel_bridge.assembly.assembler import END_OF_TIME, Assembler
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.counters import RecordCounters
from otel_bridge.log import ThrottledLog
from otel_bridge.statistics.attempts import PlacedAttempts
from otel_bridge.statistics.fold import Statistics

# Takes the records of a slice, inside the slice's transaction.
Sink = Callable[[Sequence[OutboxEntry], RecordCounters], None]


class Placer:
    def __init__(
        self,
        store: Store,
        assembler: Assembler,
        sink: Sink,
        log: ThrottledLog,
        statistics: Statistics | None = None,
        undelivered: Undelivered | None = None,
    ) -> None:
        self._undelivered = undelivered
        self._statistics = statistics
        self._store = store
        self._traces = Traces(store)
        self._large = LargeTraces(store)
        self._assembler = assembler
        self._sink = sink
        self._log = log

    def place_due(self, now: float, *, early: bool = False) -> bool:
        """Whether any trace was due. `early` takes the next ones as if they were, to free space."""
        if rows := self._traces.due_at(END_OF_TIME if early else now):
            self._place_slice(rows, now)
        return bool(rows)

    def place_all(self, choose: Callable[[list[TraceRow]], list[TraceRow]] = list) -> Iterator[None]:
        """Places all that `choose` returns of each slice, in order of trace id, and yields after each."""
        after = b""
        while rows := self._traces.unfinished_after(after):
            self._place_slice(choose(rows), END_OF_TIME)
            after = rows[-1].trace_id
            yield

    def _place_slice(self, rows: list[TraceRow], now: float) -> None:
        attempts: list[PlacedAttempts] = []
        with self._store.transaction() as counters:
            stored = self._traces.load(rows)
            placed = self._place(stored, now, counters, attempts)
            large = {each.trace.row.id: each.large for each in placed if each.large}
            for trace in stored if large else ():
                trace.chunks += large[trace.row.id].read_chunks if trace.row.id in large else ()
            self._traces.replace(stored, [each.trace for each in placed], counters)
            for trace_id, changes in large.items():
                self._large.write(trace_id, changes, counters)
            self._sink([entry for each in placed for entry in each.entries], counters.records)
            if self._undelivered and self._undelivered.is_tracking:
                self._undelivered.placed([(each.trace.row.id, len(each.entries)) for each in placed])
        counters.report_losses(self._log)
        if self._statistics:
            for placed_attempts in attempts:
                self._statistics.add_placed(placed_attempts)

    def _place(
        self, stored: list[StoredTrace], now: float, counters: StoreCounters, attempts: list[PlacedAttempts]
    ) -> list[Placed]:
        """A fault in one trace costs that trace, counted, and never blocks the rest."""
        own, largest = StoreCounters(), self._store.budget.largest_trace
        own.attempts = PlacedAttempts() if self._statistics else None
        try:
            placed = [
                place(each, max(now, each.row.due or now), self._assembler, own, largest, self._large)
                for each in stored
            ]
        except MemoryError:
            raise
        except Exception:
            if len(stored) > 1:
                return [placed for each in stored for placed in self._place([each], now, counters, attempts)]
            self._log.warn("placing", "could not place trace %s", stored[0].row.trace_id.hex(), exc_info=True)
            return [discard(stored[0], self._assembler, counters, self._large)]
        counters.update(own)
        counters.error = counters.error or own.error
        attempts.append(own.attempts)
        return placed
