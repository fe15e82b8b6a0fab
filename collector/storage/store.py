"""The collector's database: its format, its lock, and the books and clock kept with the data."""

import json
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from collector.database import LOG_BYTES, Database
from otel_bridge.books import Books
from otel_bridge.errors import BridgeError

# Times are on the wait clock (see `clock.py`), except `outbox.queued_at`.
MIGRATIONS = [
    """
    CREATE TABLE state (books TEXT NOT NULL, clock REAL NOT NULL);
    INSERT INTO state VALUES ('{}', 0);

    -- Exactly one of `due` and `forget_at` is set. `due_by` bounds the wait of a trace that never
    -- falls silent.
    CREATE TABLE traces (
        id INTEGER PRIMARY KEY,
        trace_id BLOB NOT NULL UNIQUE,
        last_arrival REAL NOT NULL,
        due REAL,
        due_by REAL,
        forget_at REAL,
        waiting_spans INTEGER NOT NULL,
        waiting_bytes INTEGER NOT NULL,
        refused INTEGER NOT NULL
    );
    CREATE INDEX traces_by_due ON traces (due) WHERE due IS NOT NULL;
    CREATE INDEX traces_by_forget_at ON traces (forget_at) WHERE forget_at IS NOT NULL;

    -- One request's share of one trace: a MessagePack list of `intake.Group`.
    CREATE TABLE pieces (
        id INTEGER PRIMARY KEY,
        trace INTEGER NOT NULL,
        signal INTEGER NOT NULL,
        arrived REAL NOT NULL,
        body BLOB NOT NULL
    );
    CREATE INDEX pieces_by_trace ON pieces (trace);

    -- A MessagePack `Ledger`.
    CREATE TABLE ledgers (trace INTEGER PRIMARY KEY, body BLOB NOT NULL);

    -- A `Parcel`. Its body is an LZ4 block, and `size` its length before that.
    CREATE TABLE outbox (
        id INTEGER PRIMARY KEY,
        graph_id TEXT NOT NULL,
        records INTEGER NOT NULL,
        size INTEGER NOT NULL,
        queued_at REAL NOT NULL,
        counts_loss INTEGER NOT NULL,
        closing_lost INTEGER,
        closing_truncated INTEGER,
        body BLOB NOT NULL
    );
    -- Records that the backend rejected, by graph, until the graph's trace-close is built.
    CREATE TABLE rejections (graph_id TEXT PRIMARY KEY, records INTEGER NOT NULL) WITHOUT ROWID;

    -- What this store is called in Kafka's commit metadata.
    CREATE TABLE identity (name TEXT NOT NULL);
    INSERT INTO identity VALUES (lower(hex(randomblob(8))));
    -- A MessagePack `kafka.staging.Staged`: messages of one partition whose commit is not confirmed.
    CREATE TABLE staged (topic TEXT, number INTEGER, body BLOB NOT NULL, PRIMARY KEY (topic, number))
    """
]

MAX_TRACE_BYTES = 64 << 20
_PARAMETERS_AT_ONCE = 900


class Store:
    def __init__(self, directory: Path, max_disk: int, *, durable: bool = True) -> None:
        self.max_disk = max_disk
        log_bytes = min(LOG_BYTES, max_disk // 64)
        # Placing decodes all that waits of a trace and writes it in one commit, so a trace with this
        # much is placed as it is.
        self.max_trace_bytes = min(MAX_TRACE_BYTES, max_disk // 32)
        self.database = Database(directory / "collector.db", MIGRATIONS, durable=durable, log_bytes=log_bytes)
        try:
            books, clock = self.database.connection.execute("SELECT books, clock FROM state").fetchone()
        except sqlite3.Error as error:
            self.database.close()
            raise BridgeError(f"cannot open {self.database.file}: {error}") from None
        # Replaced whole at each commit, so any thread may read it.
        self.books = Books(json.loads(books))
        self.clock: float = clock
        self._lock = threading.Lock()
        self._turnstile = threading.Lock()

    @contextmanager
    def locked(self) -> Iterator[sqlite3.Connection]:
        # Whoever waits holds the turnstile, so a busy thread cannot take the lock twice in a row.
        with self._turnstile:
            self._lock.acquire()
        try:
            yield self.database.connection
        finally:
            self._lock.release()

    @contextmanager
    def transaction(self, changes: Books) -> Iterator[sqlite3.Connection]:
        """Commits the writes together with what the block added to `changes`."""
        with self.locked():
            with self.database.transaction() as connection:
                yield connection
                books = Books(self.books)
                books.update(changes)
                connection.execute("UPDATE state SET books = ?, clock = ?", (json.dumps(books), self.clock))
            self.books = books

    def close(self) -> None:
        with self.locked():
            self.database.close()


def for_each_of(connection: sqlite3.Connection, statement: str, keys: Sequence[Any]) -> list[Any]:
    """Runs a statement whose `IN (*)` stands for all of `keys`, and returns its rows."""
    rows = []
    for start in range(0, len(keys), _PARAMETERS_AT_ONCE):
        some = keys[start : start + _PARAMETERS_AT_ONCE]
        # Padding to a power of two lets prepared statements be used again.
        padding = [None] * (min(_PARAMETERS_AT_ONCE, 1 << (len(some) - 1).bit_length()) - len(some))
        marks = ",".join("?" * (len(some) + len(padding)))
        rows += connection.execute(statement.replace("(*)", f"({marks})"), [*some, *padding]).fetchall()
    return rows
