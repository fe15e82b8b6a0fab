"""The connection to collector.db, and the counters and clock that are committed with the data."""

import json
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from msgspec import DecodeError, field

from collector.storage.budget import DiskBudget
from collector.storage.checksums import is_intact
from collector.storage.damage import Damaged
from collector.storage.database import Database
from collector.storage.locks import FairLock
from collector.storage.schema import MIGRATIONS
from otel_bridge.counters import CounterGroup, Counters

FILE_NAME = "collector.db"
# What a full or failing disk, or a damaged file, raises.
STORAGE_ERRORS = (sqlite3.Error, OSError, Damaged)
_PARAMETERS_AT_ONCE = 900

_T = TypeVar("_T")


class KafkaCounters(CounterGroup):
    messages: int = 0
    unkeyed: int = 0
    doubted: int = 0
    recovered_traces: int = 0
    expired: int = 0
    set_aside: Counter[str] = field(default_factory=Counter)


class StoreCounters(Counters):
    ledger_bytes: int = 0
    request_commits: int = 0
    kafka: KafkaCounters = field(default_factory=KafkaCounters)


class Store:
    """Any thread may use it. Only this package runs statements. With no directory, it is a scratch store."""

    def __init__(
        self,
        directory: Path | None,
        budget: DiskBudget,
        *,
        durable: bool = True,
        damage: Damaged | None = None,
    ) -> None:
        """With `damage`, it stands in for a store that cannot be opened: it is empty, and takes nothing."""
        self.directory = directory or Path(tempfile.gettempdir())
        self.is_scratch = directory is None
        self.budget = budget
        self._lock = FairLock()
        file = directory / FILE_NAME if directory and not damage else None
        self._database = Database(file, MIGRATIONS, durable=durable, log_bytes=budget.write_ahead_log)
        self._database.damage = damage
        with self._database.opening():
            [(counters, clock)] = self._database.connection.execute("SELECT counters, clock FROM state")
            # Replaced whole at each commit, so a reader always sees counts that balance.
            self.counters = StoreCounters.from_names(json.loads(counters))
            # The wait clock's reading, which the next commit stores.
            self.clock = float(clock)

    @property
    def damage(self) -> Damaged | None:
        """Once there is any, nothing more is committed."""
        return self._database.damage

    def mark_damaged(self, cause: str) -> NoReturn:
        """Raises `Damaged`, for damage that SQLite cannot see."""
        with self._lock:
            self._database.mark_damaged(cause)
        raise Damaged(self.directory / FILE_NAME, cause)

    def verified(self, what: str, owner: bytes, body: bytes, checksum: int | None) -> bytes:
        if not is_intact(owner, body, checksum):
            self.mark_damaged(f"{what} is not what was stored")
        return body

    def check(self) -> None:
        """For when what was read makes no sense. Sets `damage` if SQLite finds any."""
        with self._lock:
            self._database.check()

    @contextmanager
    def transaction(self) -> Iterator[StoreCounters]:
        """Commits the block's statements together with what it adds to the counters that it is given."""
        changes, totals = StoreCounters(), StoreCounters()
        with self._lock:
            self._database.raise_if_damaged()
            try:
                with self._database.transaction():
                    yield changes
                    # The block may have met damage, and carried on.
                    self._database.raise_if_damaged()
                    totals.update(self.counters)
                    totals.update(changes)
                    stored = json.dumps(totals.by_name())
                    self.run("UPDATE state SET counters = ?, clock = ?", stored, self.clock)
            except DecodeError as error:
                self.mark_damaged(f"a stored value does not decode ({error})")
            except Exception as error:
                self._database.diagnose(error)
                raise
            self.counters = totals

    def locked(self) -> FairLock:
        """While this is held, the tables and the counters agree."""
        return self._lock

    def save_clock(self) -> None:
        with self.transaction():
            pass

    def run(self, statement: str, *parameters: object) -> list[Any]:
        return self._use(lambda: self._database.connection.execute(statement, parameters).fetchall())

    def run_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        self._use(lambda: self._database.connection.executemany(statement, rows))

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
        return self._use(self._database.used_bytes)

    def shrink(self, keep_bytes: int) -> None:
        self._use(lambda: self._database.give_space_back(keep_bytes))

    def _use(self, action: Callable[[], _T]) -> _T:
        with self._lock:
            try:
                return action()
            except sqlite3.Error as error:
                if str(error).startswith("Could not decode to UTF-8"):  # Python gives it no code.
                    self.mark_damaged("stored text is not UTF-8")
                self._database.diagnose(error)
                raise

    def close(self) -> None:
        with self._lock:
            self._database.close()
