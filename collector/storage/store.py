"""The connection to collector.db, and the counters and clock that are committed with the data."""

import json
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec import field

from collector.storage.budget import DiskBudget
from collector.storage.database import Database
from collector.storage.locks import FairLock
from collector.storage.schema import MIGRATIONS
from otel_bridge.counters import CounterGroup, Counters
from otel_bridge.errors import BridgeError

FILE_NAME = "collector.db"
# What a full or failing disk raises.
STORAGE_ERRORS = (sqlite3.Error, OSError)
_PARAMETERS_AT_ONCE = 900


class KafkaCounters(CounterGroup):
    messages: int = 0
    unkeyed: int = 0
    doubted: int = 0
    set_aside: Counter[str] = field(default_factory=Counter)


class StoreCounters(Counters):
    ledger_bytes: int = 0
    request_commits: int = 0
    kafka: KafkaCounters = field(default_factory=KafkaCounters)


class Store:
    """Any thread may use it. Only this package runs statements."""

    def __init__(self, directory: Path | None, budget: DiskBudget, *, durable: bool = True) -> None:
        self.directory = directory or Path(tempfile.gettempdir())
        self.budget = budget
        self._lock = FairLock()
        self._database = Database(
            directory and directory / FILE_NAME, MIGRATIONS, durable=durable, log_bytes=budget.write_ahead_log
        )
        try:
            [(counters, clock)] = self.run("SELECT counters, clock FROM state")
        except sqlite3.Error as error:
            self.close()
            raise BridgeError(f"cannot open {self._database.file}: {error}") from None
        # Replaced whole at each commit, so a reader always sees counts that balance.
        self.counters = StoreCounters.from_names(json.loads(counters))
        # The wait clock's reading, which the next commit stores.
        self.clock: float = clock

    @contextmanager
    def transaction(self) -> Iterator[StoreCounters]:
        """Commits the block's statements together with what it adds to the counters that it is given."""
        changes, totals = StoreCounters(), StoreCounters()
        with self._lock:
            with self._database.transaction():
                yield changes
                totals.update(self.counters)
                totals.update(changes)
                self.run("UPDATE state SET counters = ?, clock = ?", json.dumps(totals.by_name()), self.clock)
            self.counters = totals

    def save_clock(self) -> None:
        with self.transaction():
            pass

    def run(self, statement: str, *parameters: object) -> list[Any]:
        with self._lock:
            return self._database.connection.execute(statement, parameters).fetchall()

    def run_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self._lock:
            self._database.connection.executemany(statement, rows)

    def run_for(self, statement: str, keys: Sequence[object]) -> list[Any]:
        """Runs a statement whose `IN (*)` stands for all of `keys`."""
        rows = []
        for start in range(0, len(keys), _PARAMETERS_AT_ONCE):
            some = keys[start : start + _PARAMETERS_AT_ONCE]
            # Padding to a power of two lets prepared statements be used again.
            padding = [None] * (min(_PARAMETERS_AT_ONCE, 1 << (len(some) - 1).bit_length()) - len(some))
            marks = ",".join("?" * (len(some) + len(padding)))
            rows += self.run(statement.replace("(*)", f"({marks})"), *some, *padding)
        return rows

    def used_bytes(self) -> int:
        with self._lock:
            return self._database.used_bytes()

    def shrink(self, keep_bytes: int) -> None:
        with self._lock:
            self._database.give_space_back(keep_bytes)

    def close(self) -> None:
        with self._lock:
            self._database.close()
