"""A slice of traces to place, as it goes to a worker, and what comes back."""

import math
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from collector.pipeline.place import Lookup, Placed, place
from collector.pipeline.time_limit import OutOfTime, TimeLimit
from collector.storage.store import STORAGE_ERRORS, StoreCounters
from collector.storage.traces import StoredTrace, TraceRow
from otel_bridge.assembly.assembler import Assembler
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.settings import GraphSettings, WaitSettings
from otel_bridge.statistics.sums import Sums

# The CPU seconds that a trace gets, and those for each megabyte of it: in its turn, and in all.
TURN, TIME_LIMIT = (0.1, 0.4), (30.0, 2.0)
# After so long, a worker gives back what is left of a job, so that other tenants' jobs get their turn.
_JOB_SECONDS = 0.5


class PlacingSettings(NamedTuple):
    graph: GraphSettings
    waits: WaitSettings
    explains: bool = False
    with_statistics: bool = False
    checks_rules: bool = False


class Job(NamedTuple):
    settings: PlacingSettings
    traces: list[StoredTrace]
    now: float
    largest_trace: int
    # `TURN`, or up to `TIME_LIMIT`.
    allowance: tuple[float, float]
    pack: Callable[[OutboxEntry], Any] | None

    def seconds_for(self, row: TraceRow) -> float:
        return self.allowance[0] + self.allowance[1] * row.waiting_bytes / 1e6


class JobResult(msgspec.Struct):
    """Each of the job's traces is placed, out of time, failed or put off. The last three are by row id."""

    placed: list[Placed] = []
    out_of_time: list[int] = []
    # With the traceback.
    failed: dict[int, str] = {}
    put_off: list[int] = []
    counters: StoreCounters = msgspec.field(default_factory=StoreCounters)
    statistics: Sums = msgspec.field(default_factory=Sums)


def run_job(job: Job, lookup: Lookup, limit: TimeLimit) -> JobResult:
    """A fault in one trace costs only that trace. A fault of the store is raised: it is no trace's."""
    assembler, result, runs = _assembler(job.settings), JobResult(), [job.traces]
    ends = time.process_time() + _JOB_SECONDS if job.allowance == TURN else math.inf
    with limit.ticking():
        while runs and time.process_time() < ends:
            traces, placed, counters, statistics = runs.pop(), [], StoreCounters(), Sums()
            wanted = statistics if job.settings.with_statistics else None
            try:
                for stored in traces:
                    # A trace that is taken early, to free space, is placed as it would be when due.
                    now = max(job.now, stored.row.due or job.now)
                    with limit.of(job.seconds_for(stored.row)):
                        each = place(stored, now, assembler, job.largest_trace, lookup, counters, wanted)
                    placed.append(each)
                    if time.process_time() > ends:
                        runs.append(traces[len(placed) :])
                        break
            except (MemoryError, *STORAGE_ERRORS):
                raise
            except (OutOfTime, Exception) as fault:
                if isinstance(fault, OutOfTime):
                    result.out_of_time.append(stored.row.id)
                else:
                    result.failed[stored.row.id] = traceback.format_exc().rstrip()
                # It has left its counts half made, so those before it are placed again.
                runs += traces[len(placed) + 1 :], traces[: len(placed)]
            else:
                result.placed += placed
                result.counters.update(counters)
                result.statistics.add(statistics)
    result.put_off = [stored.row.id for traces in runs for stored in traces]
    if job.pack:
        for each in result.placed:
            each.entries = list(map(job.pack, each.entries))
    return result


@lru_cache(maxsize=64)
def _assembler(settings: PlacingSettings) -> Assembler:
    return Assembler(
        settings.graph, settings.waits, explains=settings.explains, checks_rules=settings.checks_rules
    )


class Runner:
    """Runs jobs in the caller's thread, as the file commands do. `Workers` runs them in other processes."""

    # The jobs that it is worth having under way.
    capacity = 1
    # Whether a slow trace can be moved out of the others' way.
    has_spare = False
    # Why no job can be run, if that seems to be for good.
    trouble: str | None = None

    def submit(self, job: Job, lookup: Lookup) -> Future[JobResult]:
        future: Future[JobResult] = Future()
        future.set_result(run_job(job, lookup, TimeLimit()))
        return future
