"""Reads the traces that are due, has them placed, and stores each result in one transaction.

A trace is with one worker at a time. What arrives for it meanwhile waits for its next placing.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import nullcontext
from functools import partial
from typing import Any, Protocol

from collector.otlp.requests import SIGNALS, unpack_groups
from collector.pipeline.admission import schedule
from collector.pipeline.jobs import TIME_LIMIT, TURN, Job, JobResult, PlacingSettings, Runner
from collector.pipeline.operation_counts import OperationCounts
from collector.pipeline.place import Placed
from collector.pipeline.workers import WorkerLost
from collector.storage.large_traces import LargeTraceChanges, LargeTraces
from collector.storage.store import Store, StoreCounters
from collector.storage.traces import StoredTrace, TraceChanges, TraceRow, Traces
from collector.storage.undelivered import Undelivered
from collector.storage.unplaced import keep_unplaced
from otel_bridge.assembly.assembler import END_OF_TIME
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.counters import Reason, RecordCounters
from otel_bridge.errors import BridgeError
from otel_bridge.log import ThrottledLog, logger

# A trace gets a strike when its worker ends, and two when that falls silent. With any, it is placed alone.
# From the first number on it goes to the spare worker, as a slow one does. At the second it is set aside.
_STRIKES_FOR_SPARE, _MAX_STRIKES = 3, 7
_LEAST_SECONDS = 1.0


class Sink(Protocol):
    def packer(self) -> Callable[[OutboxEntry], Any] | None:
        """What the worker is to make of each entry."""

    def add(self, entries: Sequence[Any], counters: RecordCounters, /) -> None:
        """In the transaction that placed them."""


class Placer:
    """One thread at a time. `on_result` is called, from any thread, when there is something to store."""

    def __init__(
        self,
        store: Store,
        runner: Runner,
        settings: PlacingSettings,
        sink: Sink,
        log: ThrottledLog,
        statistics: OperationCounts | None = None,
        undelivered: Undelivered | None = None,
        on_result: Callable[[], None] = lambda: None,
        on_loss: Callable[[bytes, int], None] = lambda trace_id, spans: None,
    ) -> None:
        self._store, self._runner, self._sink, self._log = store, runner, sink, log
        self._settings = settings._replace(with_statistics=statistics is not None)
        self._statistics, self._undelivered, self._on_result = statistics, undelivered, on_result
        self._on_loss = on_loss
        self._traces = Traces(store)
        self.lookup = LargeTraces(store)
        self._running: dict[Future[JobResult], Job] = {}
        # By row id.
        self._strikes: dict[int, int] = {}

    def next_due(self) -> float | None:
        """Any thread may ask. A trace that gives trouble does not count: the others are not behind it."""
        return self._traces.next_due(list(self._strikes))

    def place_due(self, now: float, *, early: bool = False) -> bool:
        """Whether anything was stored. `early` takes the next traces as if they were due, to free space."""
        due_by = END_OF_TIME if early else now
        self._start(now, due_by, partial(self._traces.due_at, due_by))
        return self._store_next()

    def place_all(self, choose: Callable[[list[TraceRow]], list[TraceRow]] = list) -> Iterator[None]:
        """Places all that `choose` returns of each slice, in order of trace id, and yields after each."""
        after = b""

        def next_slice(busy: set[int]) -> list[TraceRow]:
            nonlocal after
            while rows := self._traces.unfinished_after(after):
                after = rows[-1].trace_id
                if chosen := choose([row for row in rows if row.id not in busy]):
                    return chosen
            return []

        self._running.clear()  # These would leave their traces waiting.
        self._start(END_OF_TIME, END_OF_TIME, next_slice)
        while self._running:
            wait(self._running, 1, FIRST_COMPLETED)
            if trouble := self._runner.trouble:
                raise BridgeError(trouble)
            self._store_next()
            yield
            self._start(END_OF_TIME, END_OF_TIME, next_slice)

    def _start(self, now: float, due_by: float, next_slice: Callable[[set[int]], list[TraceRow]]) -> None:
        """Gives the workers as many jobs as they can use: first the traces that have to be tried again."""
        busy = {trace.row.id for job in self._running.values() for trace in job.traces}
        slow = sum(self._runner.has_spare and job.allowance != TURN for job in self._running.values())
        free = self._runner.capacity - len(self._running) + slow
        for number, strikes in self._strikes.items():
            is_slow = strikes >= _STRIKES_FOR_SPARE
            if number not in busy and (not slow if is_slow else free > 0):
                [row] = self._traces.rows([number]).values()
                if (row.due or now) <= due_by:
                    self._submit([row], now, is_slow=is_slow)
                    slow, free = slow + is_slow, free - (not is_slow)
        busy |= self._strikes.keys()
        for _ in range(free):
            if not (rows := next_slice(busy)):
                break
            self._submit(rows, now, is_slow=False)
            busy |= {row.id for row in rows}

    def _submit(self, rows: list[TraceRow], now: float, *, is_slow: bool) -> None:
        # Slow traces share the time, or a pattern that runs away in many would fill the disk with them.
        queued = sum(strikes >= _STRIKES_FOR_SPARE for strikes in self._strikes.values()) if is_slow else 1
        limit = max(TIME_LIMIT[0] / queued, _LEAST_SECONDS), TIME_LIMIT[1]
        allowance = TURN if self._runner.has_spare and not is_slow else limit
        traces, largest = self._traces.load(rows), self._store.budget.largest_trace
        self._run(Job(self._settings, traces, now, largest, allowance, self._sink.packer()))

    def _run(self, job: Job) -> None:
        future = self._runner.submit(job, self.lookup)
        self._running[future] = job
        future.add_done_callback(lambda _: self._on_result())

    def _store_next(self) -> bool:
        """If this raises, the job is forgotten, and its traces are still due."""
        if not (future := next(filter(Future.done, self._running), None)):
            return False
        job = self._running.pop(future)
        result, causes = self._outcome(job, future)
        before = {trace.row.id: trace for trace in job.traces}
        with self._store.transaction() if causes else nullcontext():  # It tells damage from other faults.
            lost = [self._set_aside(before[n], cause, result.counters) for n, cause in causes.items()]
        if placed := result.placed + lost:
            self._commit(placed, before, result.counters)
        for each in placed if self._strikes else ():
            self._strikes.pop(each.changes.row.id, None)
        # Their graphs have yet to be told.
        self._strikes |= {each.changes.row.id: 1 for each in lost if each.changes.row.due is not None}
        if self._statistics:
            self._statistics.add(result.statistics)
        if result.put_off:
            self._run(job._replace(traces=[before[number] for number in result.put_off]))
        return True

    def _outcome(self, job: Job, future: Future[JobResult]) -> tuple[JobResult, dict[int, str]]:
        """The result, and by row id, why a trace is to be set aside."""
        try:
            result = future.result()
        except WorkerLost as loss:
            ids = [trace.row.id for trace in job.traces]
            self._strikes |= {number: self._strikes.get(number, 0) + 1 + loss.was_silent for number in ids}
            return JobResult(), {n: f"{loss} each time" for n in ids if self._strikes[n] >= _MAX_STRIKES}
        for fault in result.failed.values():
            self._log.warn("placing", "could not place a trace\n%s", fault)
        causes = dict.fromkeys(result.failed, "placing it failed")
        if job.allowance == TURN:
            self._strikes |= dict.fromkeys(result.out_of_time, _STRIKES_FOR_SPARE)
            return result, causes
        return result, causes | dict.fromkeys(
            result.out_of_time, "it took too long; check any redact-patterns"
        )

    def _set_aside(self, stored: StoredTrace, cause: str, counters: StoreCounters) -> Placed:
        """Counts all that waits as lost, and keeps the ledger. The trace stays due, for its graph's sake."""
        store, row = self._store, stored.row
        chunks, fate = [*self.lookup.indexed_chunks(row.id), *stored.chunks], ""
        if chunks and not store.is_scratch:
            try:
                folder = keep_unplaced(store.directory, store.budget, row.trace_id, chunks)
                fate = f"; it is kept in {folder}, which import reads"
            except OSError as error:
                fate = f"; it could not be kept: {error}"
        logger.error("trace %s is lost: %s%s", row.trace_id.hex(), cause, fate)
        for chunk in chunks:
            number = sum(len(group.items) for group in unpack_groups(chunk.body))
            items = SIGNALS[chunk.signal].counters(counters)
            items.leave_out(Reason.UNTRANSLATABLE, number)
            items.waiting -= number
            items.waiting_bytes -= len(chunk.body)
        after = TraceRow(row.id, row.trace_id, row.last_arrival, refused=row.refused + row.waiting_spans)
        if chunks:
            after.due = row.due
        else:
            after.forget_at = row.last_arrival + self._settings.waits.remember
        return Placed(
            TraceChanges(after, b"", [chunk.id for chunk in chunks], []), [], LargeTraceChanges(None)
        )

    def _commit(self, placed: list[Placed], before: dict[int, StoredTrace], counted: StoreCounters) -> None:
        with self._store.transaction() as counters:
            latest = self._traces.rows(list(before))
            for row in (each.changes.row for each in placed):
                if latest[row.id] != before[row.id].row:
                    self._add_arrivals(row, before[row.id].row, latest[row.id])
            self._traces.replace([each.changes for each in placed])
            for each in placed:
                if each.large:
                    self.lookup.write(each.changes.row.id, each.large)
            self._sink.add([entry for each in placed for entry in each.entries], counters.records)
            if self._undelivered and self._undelivered.is_tracking:
                self._undelivered.placed([(each.changes.row.id, len(each.entries)) for each in placed])
            counters.update(counted)
        counted.report_losses(self._log)
        for each in placed:
            if each.lost:
                self._on_loss(each.changes.row.trace_id, each.lost)

    def _add_arrivals(self, row: TraceRow, before: TraceRow, latest: TraceRow) -> None:
        """Adds to a placed trace's row what came while the worker had it."""
        row.waiting_spans += latest.waiting_spans - before.waiting_spans
        row.waiting_bytes += latest.waiting_bytes - before.waiting_bytes
        row.refused += latest.refused - before.refused
        schedule(row, latest.last_arrival, self._settings.waits.settle, self._store.budget.largest_trace)
