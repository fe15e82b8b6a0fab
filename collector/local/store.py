"""The records database, and the one thread that may touch it."""

import asyncio
import math
import sqlite3
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from collector.local import batches, ingest, retention
from collector.local.refusals import Refusal
from collector.local.retries import counting
from collector.local.schema import MIGRATIONS
from collector.local.settings import ServerSettings
from collector.local.validation import validate
from collector.storage.damage import Damaged
from collector.storage.database import Database
from otel_bridge.log import ThrottledLog

FILE_NAME = "records.db"

# A graph is counted once it has had no record for this long, or when a reader asks.
_QUIET_SECONDS = 10.0
# A reader waits this long for graphs to be counted, and is told how many are left.
_MOST_COUNTING_SECONDS = 0.25
_SWEEP_SECONDS, _COUNT_SECONDS = 60.0, 0.5

_T = TypeVar("_T")
Query = Callable[[sqlite3.Connection], dict[str, Any]]


class RecordStore:
    """Replies come back as JSON text, so that a large one is not encoded on the event loop."""

    def __init__(self, data_dir: Path, settings: ServerSettings, clock: Callable[[], float]) -> None:
        self._budget = retention.RetentionBudget.of(settings.retention_size)
        self._database = Database(data_dir / FILE_NAME, MIGRATIONS, log_bytes=self._budget.log)
        with self._database.opening():
            counting.use_prices(self._database, settings)
        self._database.connection.create_function("now_ms", 0, lambda: round(clock() * 1000))
        self.settings = settings
        self._clock = clock
        self._log = ThrottledLog()
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="records-db")
        self._is_sweep_queued = False
        self._evicted = retention.Evictions()

    def status(self) -> dict[str, Any]:
        return {"now": self._clock(), "evicted": self._evicted}

    async def write(self, body: bytes, *, gzipped: bool) -> bytes:
        """Returns once every accepted record is on disk."""
        return await self._run(lambda: self._answer(lambda: self._write(body, gzipped)))

    async def read(self, query: Query, *, counted: bool = False) -> bytes:
        """With `counted`, graphs that changed are first counted for their retries."""
        return await self._run(lambda: self._answer(lambda: self._read(query, counted)))

    async def keep_up(self) -> None:
        """Counts graphs for ever. Requests sweep as they go, and this does for a server that gets none."""
        while True:
            await self._run(self._sweep)
            next_sweep = time.monotonic() + _SWEEP_SECONDS
            while time.monotonic() < next_sweep:
                if not await self._run(lambda: self._count(self._clock() - _QUIET_SECONDS)):
                    await asyncio.sleep(_COUNT_SECONDS)

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)
        self._database.close()

    def _run(self, job: Callable[[], _T]) -> Awaitable[_T]:
        return asyncio.wrap_future(self._worker.submit(job))

    def _answer(self, request: Callable[[], bytes]) -> bytes:
        try:
            self._database.raise_if_damaged()
            try:
                return request()
            except Refusal:
                raise
            except Exception as error:
                self._database.diagnose(error)
                raise
        except Damaged:
            message = f"{FILE_NAME} is damaged: stop the server and run otel-bridge salvage"
            raise Refusal(503, "storage_unavailable", message, {"Retry-After": "5"}) from None

    def _write(self, body: bytes, gzipped: bool) -> bytes:
        items = batches.split(body, gzipped=gzipped)
        records, rejected = validate(items)
        if records:
            used_before = self._database.used_bytes()
            with self._database.transaction() as sql:
                rejected += ingest.write(sql, records, self._clock())
            self._sweep(down_to=used_before)
        rejected.sort(key=lambda rejection: rejection.index)
        return msgspec.json.encode({"accepted": len(items) - len(rejected), "rejected": rejected})

    def _read(self, query: Query, counted: bool) -> bytes:
        self._sweep()
        deadline = time.monotonic() + _MOST_COUNTING_SECONDS
        while counted and self._count(quiet_since=math.inf) and time.monotonic() < deadline:
            pass
        return msgspec.json.encode(query(self._database.connection))

    def _count(self, quiet_since: float) -> bool:
        if self._database.damage:
            return False
        try:
            used_before = self._database.used_bytes()
            counted = counting.count_some(self._database, quiet_since, self.settings, self._log)
        except Exception as error:
            self._note_failure("count retries in", error)
            return False
        if counted:
            self._sweep(down_to=used_before)
        return counted

    def _sweep(self, down_to: int | None = None) -> None:
        """Takes one step, and queues the next behind the requests that wait.

        A write goes on until it has freed what it took, so that writes cannot outrun the sweep.
        """
        database, budget = self._database, self._budget
        expired_before = self._clock() - self.settings.retention
        evicted_before = self._evicted.graphs
        if database.damage:
            return
        try:
            while removed := retention.remove_some(database, expired_before, budget, self._evicted):
                if down_to is None or database.used_bytes() <= down_to:
                    break
            # Shrinking moves pages, so it waits until those that are left will stay.
            has_more = removed or database.give_space_back(budget.spare, budget.step)
        except sqlite3.Error as error:
            self._note_failure("remove old graphs from", error)
            return
        if evicted := self._evicted.graphs - evicted_before:
            self._log.tally("%d graphs were removed early, to stay within retention-size", evicted)
        self._log.flush()
        if has_more and not self._is_sweep_queued:
            self._is_sweep_queued = True
            with suppress(RuntimeError):  # The store is closing.
                self._worker.submit(self._sweep_on)

    def _note_failure(self, work: str, error: Exception) -> None:
        """The request at hand is not at fault, and the next one tries again."""
        with suppress(Damaged):  # It is logged where it is found.
            self._database.diagnose(error)
            is_ours = not isinstance(error, sqlite3.Error)
            self._log.warn(work, "cannot %s %s: %s", work, self._database.file, error, exc_info=is_ours)

    def _sweep_on(self) -> None:
        self._is_sweep_queued = False
        self._sweep()
