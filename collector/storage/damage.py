"""What counts as a damaged database file, and the marker that keeps one out of use until it is salvaged."""

import shlex
import sqlite3
from pathlib import Path

from otel_bridge.errors import BridgeError

_HEADER_BYTES = 100


class Damaged(BridgeError):
    def __init__(self, file: Path, cause: str, verb: str = "use") -> None:
        super().__init__(
            f"cannot {verb} {file}: it is damaged: {cause}. To save what can be read and carry on, stop "
            f"otel-bridge and run: otel-bridge salvage --data-dir {shlex.quote(str(file.parent))}"
        )
        self.file, self.cause = file, cause


def marker_of(file: Path) -> Path:
    """Holds the cause. Without it, a restart would acknowledge again until it next met the damage."""
    return file.with_suffix(".damaged")


def wal_of(file: Path) -> Path:
    return file.with_name(file.name + "-wal")


def is_corruption(error: BaseException) -> bool:
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def size_of(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def is_truncated(file: Path) -> bool:
    """Whether the file is shorter than its header says. SQLite reads the missing end of a page as zeros."""
    with file.open("rb") as stream:
        header = stream.read(_HEADER_BYTES)
    page_bytes, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:32])
    return size_of(file) < max(_HEADER_BYTES, page_bytes * pages)


def damage_before_opening(file: Path) -> str | None:
    """Asked before SQLite opens the file: it takes an empty one for a new one, and deletes its log."""
    if marker_of(file).exists():
        return marker_of(file).read_text(errors="replace").strip() or "an earlier run found it so"
    has_log = size_of(wal_of(file)) > 0
    if not file.exists():
        return "it is gone, and its write-ahead log is still there" if has_log else None
    if not size_of(file):
        return "it is empty"
    # After a crash in a checkpoint, the log has the pages that the file lacks.
    return "it is cut short" if is_truncated(file) and not has_log else None


def first_fault(connection: sqlite3.Connection, check: str) -> str | None:
    """Runs one of SQLite's checking pragmas. They read the whole file, or table."""
    try:
        verdict = str(connection.execute(f"PRAGMA {check}").fetchone()[0])
    except sqlite3.DatabaseError as error:
        if not is_corruption(error):
            raise
        return str(error)
    return None if verdict == "ok" else verdict.splitlines()[-1]
