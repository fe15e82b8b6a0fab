"""The records database, and the one thread that may touch it."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec

from collector.local import batches, ingest, retention
from collector.local.schema import MIGRATIONS
from collector.local.settings import ServerSettings
from collector.local.validation import validate
from collector.storage.database import Database
from otel_bridge.log import ThrottledLog

FILE_NAME = "records.db"

Query = Callable[[sqlite3.Connection], dict[str, Any]]


class Store:
    """Replies come back as JSON text, so that a large one is not encoded on the event loop."""

    def __init__(self, data_dir: Path, settings: ServerSettings, clock: Callable[[], float]) -> None:
        self._database = Database(data_dir / FILE_NAME, MIGRATIONS)
        self._settings = settings
        self._clock = clock
        self._log = ThrottledLog()
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="records-db")

    async def write(self, body: bytes, *, gzipped: bool) -> bytes:
        """Returns once every accepted record is on disk."""
        return await asyncio.wrap_future(self._worker.submit(self._write, body, gzipped))

    async def read(self, query: Query) -> bytes:
        return await asyncio.wrap_future(self._worker.submit(self._read, query))

    async def sweep(self) -> None:
        await asyncio.wrap_future(self._worker.submit(self._sweep))

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)
        self._database.close()

    def _write(self, body: bytes, gzipped: bool) -> bytes:
        items = batches.split(body, gzipped=gzipped)
        records, rejected = validate(items)
        if records:
            with self._database.transaction() as sql:
                rejected += ingest.write(sql, records, self._clock())
            self._sweep()
        rejected.sort(key=lambda rejection: rejection.index)
        return msgspec.json.encode({"accepted": len(items) - len(rejected), "rejected": rejected})

    def _read(self, query: Query) -> bytes:
        self._sweep()
        return msgspec.json.encode(query(self._database.connection))

    def _sweep(self) -> None:
        try:
            retention.remove_expired(self._database, self._clock() - self._settings.retention)
            retention.shrink_to(self._database, self._settings.retention_size)
        except sqlite3.Error as error:
            # The request at hand is not at fault, and the next one sweeps again.
            self._log.warn("sweep", "cannot remove old graphs from %s: %s", self._database.file, error)
