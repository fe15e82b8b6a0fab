"""Opens a private, locked, versioned SQLite file in a data directory."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock

from collector.storage.privacy import make_private
from otel_bridge.errors import BridgeError

_PAGE_BYTES = 16384
# The write-ahead log is folded into the file when it has this much.
_LOG_BYTES = 32 << 20
_GIVE_BACK_BYTES = 64 << 20


class Database:
    """One connection, for one thread at a time.

    `migrations[n]` is the SQL that takes format version n to n + 1, so a new file runs them all.
    """

    def __init__(
        self,
        file: Path | None,
        migrations: Sequence[str],
        *,
        durable: bool = True,
        log_bytes: int = _LOG_BYTES,
    ) -> None:
        """With no file it is a scratch database, which SQLite unlinks as it opens it."""
        self.file = file
        self._log_pages = max(1, log_bytes // _PAGE_BYTES)
        self._lock = (
            filelock.FileLock(file.with_suffix(".lock"), mode=0o600, thread_local=False) if file else None
        )
        try:
            if file and self._lock:
                make_private(file.parent)
                self._lock.acquire(blocking=False)
                file.touch(mode=0o600)
            self.connection = sqlite3.connect(file or "", isolation_level=None, check_same_thread=False)
            self._prepare(migrations, durable)
        except filelock.Timeout:
            raise BridgeError(
                f"another otel-bridge is using the data directory {file and file.parent}"
            ) from None
        except (OSError, sqlite3.Error) as error:
            if self._lock:
                self._lock.release()
            raise BridgeError(f"cannot open {file}: {error}") from None

    def _prepare(self, migrations: Sequence[str], durable: bool) -> None:
        version = self.pragma("user_version")
        if version > len(migrations):
            self.close()
            raise BridgeError(
                f"{self.file} has format version {version}, and this otel-bridge reads up to "
                f"{len(migrations)}: upgrade otel-bridge"
            )
        self.connection.executescript(f"""
            PRAGMA page_size = {_PAGE_BYTES};
            PRAGMA auto_vacuum = INCREMENTAL;
            PRAGMA locking_mode = EXCLUSIVE;
            PRAGMA journal_mode = {"WAL" if durable else "MEMORY"};
            PRAGMA synchronous = {"FULL" if durable else "OFF"};
            PRAGMA secure_delete = OFF;
            PRAGMA temp_store = {"MEMORY" if self.file else "FILE"};
            PRAGMA cache_size = -16384;
            PRAGMA wal_autocheckpoint = {self._log_pages};
            PRAGMA journal_size_limit = {2 * self._log_pages * _PAGE_BYTES};
        """)
        for reached, script in enumerate(migrations[version:], version + 1):
            self.connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {reached}; COMMIT")

    def pragma(self, name: str) -> int:
        return int(self.connection.execute(f"PRAGMA {name}").fetchone()[0])

    def used_bytes(self) -> int:
        return (self.pragma("page_count") - self.pragma("freelist_count")) * self.pragma("page_size")

    def give_space_back(self, keep_bytes: int) -> None:
        """Shrinks the file, a bounded amount a call, until at most `keep_bytes` of it are unused."""
        spare = min(
            self.pragma("freelist_count") - keep_bytes // _PAGE_BYTES, _GIVE_BACK_BYTES // _PAGE_BYTES
        )
        # Pages move through the log, so shrinking by much at once would first take more space.
        for left in range(spare, 0, -self._log_pages):
            self.connection.executescript(
                f"PRAGMA incremental_vacuum({min(left, self._log_pages)}); PRAGMA wal_checkpoint(RESTART)"
            )

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        self.connection.execute("BEGIN IMMEDIATE")
        with self.connection:
            yield self.connection

    def close(self) -> None:
        self.connection.close()
        if self._lock:
            self._lock.release()
