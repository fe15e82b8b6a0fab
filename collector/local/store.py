"""The records database, and the one thread that may touch it."""

import asyncio
import math
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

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

Query = Callable[[sqlite3.Connection], dict[str, Any]]


class RecordStore:
    """Replies come back as JSON text, so that a large one is not encoded on the event loop."""

    def __init__(self, data_dir: Path, settings: ServerSettings, clock: Callable[[], float]) -> None:
        self._budget = retention.RetentionBudget.of(settings.retention_size)
        self._database = Database(data_dir / FILE_NAME, MIGRATIONS, log_bytes=self._budget.log)
        with self._database.opening():
            counting.use_prices(self._database, settings)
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
        return await asyncio.wrap_future(
            self._worker.submit(self._answer, lambda: self._write(body, gzipped))
        )

    async def read(self, query: Query) -> bytes:
        return await asyncio.wrap_future(self._worker.submit(self._answer, lambda: self._read(query)))

    async def read_retries(self, query: Callable[[sqlite3.Connection, float], dict[str, Any]]) -> bytes:
        """The query is also given the time."""

        def count_and_query(sql: sqlite3.Connection) -> dict[str, Any]:
            deadline = time.monotonic() + _MOST_COUNTING_SECONDS
            while self._count(quiet_since=math.inf) and time.monotonic() < deadline:
                pass
            return query(sql, self._clock())

        return await self.read(count_and_query)

    async def count_retries(self) -> bool:
        """Takes one step, and says whether there may be more to count."""
        return await asyncio.wrap_future(self._worker.submit(self._count, self._clock() - _QUIET_SECONDS))

    async def sweep(self) -> None:
        await asyncio.wrap_future(self._worker.submit(self._sweep))

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)
        self._database.close()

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

    def _read(self, query: Query) -> bytes:
        self._sweep()
        return msgspec.json.encode(query(self._database.connection))

    def _count(self, quiet_since: float) -> bool:
        database = self._database
        if database.damage:
            return False
        try:
            used_before = database.used_bytes()
            counted = counting.count_some(database, quiet_since, self.settings, self._log)
        except Exception as error:
            # What was counted can still be read, and the next step tries again.
            with suppress(Damaged):
                database.diagnose(error)
                is_ours = not isinstance(error, sqlite3.Error)
                self._log.warn(
                    "count", "cannot count retries in %s: %s", database.file, error, exc_info=is_ours
                )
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
            # The request at hand is not at fault, and the next one sweeps again.
            with suppress(Damaged):  # It is logged where it is found.
                database.diagnose(error)
                self._log.warn("sweep", "cannot remove old graphs from %s: %s", database.file, error)
            return
        if evicted := self._evicted.graphs - evicted_before:
            self._log.tally("%d graphs were removed early, to stay within retention-size", evicted)
        self._log.flush()
        if has_more and not self._is_sweep_queued:
            self._is_sweep_queued = True
            with suppress(RuntimeError):  # The store is closing.
                self._worker.submit(self._sweep_on)

    def _sweep_on(self) -> None:
        self._is_sweep_queued = False
        self._sweep()
