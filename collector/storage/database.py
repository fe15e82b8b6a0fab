"""Opens a private, locked, versioned SQLite file in a data directory."""

import errno
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import filelock

from collector.storage.damage import (
    Damaged,
    damage_before_opening,
    first_fault,
    is_corruption,
    is_truncated,
    marker_of,
)
from collector.storage.privacy import make_private
from otel_bridge.errors import BridgeError
from otel_bridge.log import logger

_PAGE_BYTES = 16384
# The write-ahead log is folded into the file when it has this much.
_LOG_BYTES = 32 << 20
_GIVE_BACK_BYTES = 64 << 20
_FULL_BELOW_BYTES = 1 << 20
_CHECK_EVERY_SECONDS = 600


@contextmanager
def locked(file: Path) -> Iterator[None]:
    lock = filelock.FileLock(file.with_suffix(".lock"), mode=0o600, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise BridgeError(f"another otel-bridge is using the data directory {file.parent}") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def creating(file: Path) -> Iterator[sqlite3.Connection]:
    """A new database, which gets the file's name only once it is complete and on disk."""
    draft = file.with_suffix(".new")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
            _configure(connection, "MEMORY", "FULL")
            yield connection
        rename(draft, file)
    finally:
        draft.unlink(missing_ok=True)


def rename(old: Path, new: Path) -> None:
    """Returns once the new name is on disk."""
    old.replace(new)
    if os.name == "posix":
        directory = os.open(new.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


def format_version(connection: sqlite3.Connection, file: Path, migrations: Sequence[str]) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > len(migrations):
        raise BridgeError(
            f"{file} has format version {version}, and this otel-bridge reads up to "
            f"{len(migrations)}: upgrade otel-bridge"
        )
    return version


def migrate(connection: sqlite3.Connection, migrations: Sequence[str]) -> None:
    """`migrations[n]` is the SQL that takes format version n to n + 1, so a new file runs them all."""
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    for reached, script in enumerate(migrations[version:], version + 1):
        connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {reached}; COMMIT")


def describe_error(error: Exception, directory: Path) -> str:
    """SQLite reports some writes to a full disk as I/O errors, or as a file that cannot be opened."""
    is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or _is_full(directory)
    return f"the disk is full: free some space in {directory} ({error})" if is_full else str(error)


def _is_full(directory: Path) -> bool:
    with suppress(OSError):
        return shutil.disk_usage(directory).free < _FULL_BELOW_BYTES
    return False


def _configure(connection: sqlite3.Connection, journal_mode: str, synchronous: str) -> None:
    # On macOS, a plain fsync leaves the data in the drive's cache. Other systems ignore `fullfsync`.
    connection.executescript(f"""
        PRAGMA fullfsync = ON;
        PRAGMA page_size = {_PAGE_BYTES};
        PRAGMA auto_vacuum = INCREMENTAL;
        PRAGMA locking_mode = EXCLUSIVE;
        PRAGMA journal_mode = {journal_mode};
        PRAGMA synchronous = {synchronous};
        PRAGMA secure_delete = OFF;
        PRAGMA cache_size = -16384;
    """)


class Database:
    """One connection, for one thread at a time.

    With no file it is a scratch database. SQLite unlinks that as it opens it, so nothing is left
    behind however the process ends.
    """

    def __init__(
        self,
        file: Path | None,
        migrations: Sequence[str],
        *,
        durable: bool = True,
        log_bytes: int = _LOG_BYTES,
    ) -> None:
        self.file = file
        # Once set, it stays. Any thread may read it.
        self.damage: Damaged | None = None
        self._log_pages = max(1, log_bytes // _PAGE_BYTES)
        self._next_check = time.monotonic()
        self._held = ExitStack()
        with self.opening():
            if file:
                self._open(file, migrations)
            else:
                self._connect("")
            _configure(self.connection, *(("WAL", "FULL") if durable else ("MEMORY", "OFF")))
            self.connection.executescript(f"""
                PRAGMA temp_store = {"MEMORY" if file else "FILE"};
                PRAGMA wal_autocheckpoint = {self._log_pages};
                PRAGMA journal_size_limit = {2 * self._log_pages * _PAGE_BYTES};
            """)
            migrate(self.connection, migrations)

    def _open(self, file: Path, migrations: Sequence[str]) -> None:
        make_private(file.parent)
        was_used = file.with_suffix(".lock").exists()
        self._held.enter_context(locked(file))
        if cause := damage_before_opening(file):
            raise Damaged(file, cause, "open")
        if not file.exists():
            # So a first start that is killed leaves no file, and an empty file always means loss.
            with creating(file) as connection:
                migrate(connection, migrations)
            if was_used:
                logger.warning("%s is missing from a directory that was used before: starting empty", file)
        may_be_truncated = is_truncated(file)
        self._connect(file)
        format_version(self.connection, file, migrations)
        if may_be_truncated and first_fault(self.connection, "quick_check(1)"):
            raise Damaged(file, "it is cut short", "open")

    def _connect(self, name: Path | str) -> None:
        self.connection = sqlite3.connect(name, isolation_level=None, check_same_thread=False)
        self._held.callback(self.connection.close)

    @contextmanager
    def opening(self) -> Iterator[None]:
        """Around the first reads. If they fail, closes the database and names the cause."""
        try:
            yield
        except Exception as error:
            self.close()
            if not self.file or isinstance(error, BridgeError):
                raise
            if is_corruption(error) or not isinstance(error, OSError | sqlite3.OperationalError):
                raise Damaged(self.file, str(error), "open") from None
            raise BridgeError(f"cannot open {self.file}: {describe_error(error, self.file.parent)}") from None

    def diagnose(self, error: Exception) -> None:
        """Raises `Damaged` if damage is what caused the error."""
        if is_corruption(error):
            self.mark_damaged(str(error))
        elif getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            # A garbled row can claim to be larger than any file.
            if self.file and not _is_full(self.file.parent):
                self.check()
        elif not isinstance(error, BridgeError | OSError | MemoryError | sqlite3.OperationalError):
            # SQLite reads a zeroed row as one of NULLs, which can fail anywhere.
            self.check()
        self.raise_if_damaged()

    def check(self) -> None:
        """Reads the whole file, so it does nothing if it ran lately."""
        if not self.damage and time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + _CHECK_EVERY_SECONDS
            if fault := first_fault(self.connection, "quick_check(1)"):
                self.mark_damaged(fault)

    def mark_damaged(self, cause: str) -> None:
        """Takes the file out of use, for this process and later ones."""
        if self.damage or not self.file:
            return
        self.damage = Damaged(self.file, cause)
        logger.error("%s", self.damage)
        try:
            marker_of(self.file).touch(mode=0o600)
            marker_of(self.file).write_text(cause + "\n")
        except OSError as error:
            logger.warning("cannot record the damage for the next start: %s", error)

    def raise_if_damaged(self) -> None:
        if self.damage:
            raise Damaged(self.damage.file, self.damage.cause)

    def pragma(self, name: str) -> int:
        return int(self.connection.execute(f"PRAGMA {name}").fetchone()[0])

    def used_bytes(self) -> int:
        return (self.pragma("page_count") - self.pragma("freelist_count")) * self.pragma("page_size")

    def give_space_back(self, keep_bytes: int, at_most: int = _GIVE_BACK_BYTES) -> bool:
        """Shrinks the file until `keep_bytes` of it are unused. Says whether `at_most` cut that short."""
        wanted = self.pragma("freelist_count") - keep_bytes // _PAGE_BYTES
        spare = min(wanted, max(1, at_most // _PAGE_BYTES))
        # Pages move through the log, so shrinking by much at once would first take more space.
        for left in range(spare, 0, -self._log_pages):
            self.connection.executescript(
                f"PRAGMA incremental_vacuum({min(left, self._log_pages)}); PRAGMA wal_checkpoint(RESTART)"
            )
        return spare < wanted

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        self.connection.execute("BEGIN IMMEDIATE")
        with self.connection:
            yield self.connection

    def close(self) -> None:
        self._held.close()
