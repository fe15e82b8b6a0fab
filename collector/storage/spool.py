"""Buffers items in a temporary file until all input is read, and returns them grouped by key."""

import sqlite3
from collections.abc import Iterator
from functools import cached_property


class Spool:
    def __init__(self) -> None:
        self.count = 0

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        """Made at the first item: each reply of a store has a spool, and most stay empty."""
        # With no name, SQLite makes a temporary file that goes with the connection.
        connection = sqlite3.connect("")
        connection.executescript("PRAGMA journal_mode = OFF; CREATE TABLE items (key TEXT, body BLOB)")
        return connection

    def add(self, key: str, body: bytes) -> None:
        self._connection.execute("INSERT INTO items VALUES (?, ?)", (key, body))
        self.count += 1

    def groups(self, least: int = 1, most: float = float("inf")) -> Iterator[tuple[str, list[bytes]]]:
        """Keys with so many items, and each key's distinct items, in the order in which they first came."""
        keys = "SELECT key FROM items GROUP BY key HAVING count(*) BETWEEN ? AND ? ORDER BY min(rowid)"
        self.group("")  # An index cannot be made in the middle of a query.
        for (key,) in self._connection.execute(keys, (least, most)) if self.count else ():
            yield key, self.group(key)

    def group(self, key: str) -> list[bytes]:
        if not self.count:
            return []
        self._connection.execute("CREATE INDEX IF NOT EXISTS items_by_key ON items (key)")
        rows = self._connection.execute("SELECT body FROM items WHERE key = ? ORDER BY rowid", (key,))
        return list(dict.fromkeys(body for (body,) in rows))

    def close(self) -> None:
        if self.count:
            self._connection.close()
