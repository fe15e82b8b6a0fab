"""Copies the rows that can be read of a damaged database into a new one, and keeps the old file."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from collector.storage.damage import is_truncated, marker_of, size_of, wal_of
from collector.storage.database import creating, describe_error, format_version, locked, migrate, rename
from otel_bridge.errors import BridgeError

_LAST_ROWID = (1 << 63) - 1

# Makes the copied rows agree with each other. It is given the tables that may lack rows, and
# returns a sentence for each kind of loss.
Repair = Callable[[sqlite3.Connection, set[str]], list[str]]


class Salvaged(NamedTuple):
    kept_as: Path
    losses: list[str]


def salvage(file: Path, migrations: Sequence[str], repair: Repair) -> Salvaged | None:
    """None if the file is sound, and was left as it is. If this is interrupted, it can be run again."""
    copy = file.with_suffix(".salvaged")
    with locked(file):
        if copy.exists():
            losses = ["an earlier salvage was interrupted after it had copied and counted everything"]
        else:
            try:
                with creating(copy) as target:
                    is_sound, incomplete = _copy(file, target, migrations)
                    migrate(target, migrations)
                    target.execute("BEGIN")
                    losses = repair(target, incomplete)
                    target.execute("COMMIT")
                    # From here on no collector may add to the old file, or make a new one.
                    marker_of(file).touch(mode=0o600)
            except (OSError, sqlite3.OperationalError) as error:
                raise BridgeError(f"cannot salvage {file}: {describe_error(error, file.parent)}") from None
            if is_sound and not losses:
                copy.unlink()
                marker_of(file).unlink()
                return None
        kept = _unused_name(file)
        for old, new in ((file, kept), (wal_of(file), wal_of(kept))):
            if old.exists():
                rename(old, new)
        rename(copy, file)
        marker_of(file).unlink(missing_ok=True)
    return Salvaged(kept, losses)


def _tables_of(connection: sqlite3.Connection) -> dict[str, list[str]]:
    """The columns of each table."""
    names = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    return {name: [row[1] for row in connection.execute(f"PRAGMA table_info({name})")] for (name,) in names}


def _unused_name(file: Path) -> Path:
    stamp = int(time.time())
    while (kept := file.with_name(f"{file.name}.damaged-{stamp}")).exists():
        stamp += 1
    return kept


def _copy(file: Path, target: sqlite3.Connection, migrations: Sequence[str]) -> tuple[bool, set[str]]:
    """Returns whether SQLite finds the file sound, and the tables that may lack rows."""
    if size_of(file):
        # What it raises for a file that we may not read is not damage.
        file.open("rb").close()
        try:
            with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)) as source:
                # Otherwise SQLite reads nothing of a file that is cut short.
                source.execute("PRAGMA writable_schema = ON")
                if version := _readable_version(source, file, migrations):
                    migrate(target, migrations[:version])
                    incomplete = {
                        table for table in _tables_of(target) if not _copy_table(source, target, table)
                    }
                    is_whole = bool(size_of(wal_of(file))) or not is_truncated(file)
                    return is_whole and not incomplete and _passes(source, "integrity_check(1)"), incomplete
        finally:
            file.with_name(file.name + "-shm").unlink(missing_ok=True)
    migrate(target, migrations)
    return False, set(_tables_of(target))


def _readable_version(source: sqlite3.Connection, file: Path, migrations: Sequence[str]) -> int:
    try:
        return format_version(source, file, migrations)
    except sqlite3.OperationalError:
        raise
    except sqlite3.DatabaseError:
        return 0


def _copy_table(source: sqlite3.Connection, target: sqlite3.Connection, table: str) -> bool:
    """Says whether the table is whole. A row that a migration made stays, unless it can be replaced."""
    columns = _tables_of(target)[table]
    (definition,) = target.execute("SELECT sql FROM sqlite_master WHERE name = ?", (table,)).fetchone()
    read = _rows_until_damage if "WITHOUT ROWID" in definition else _rows_around_damage
    insert = f"INSERT OR IGNORE INTO {table} VALUES ({','.join('?' * len(columns))})"
    (seeded,) = target.execute(f"SELECT count(*) FROM {table}").fetchone()
    target.execute("BEGIN")
    # The NOT NULL constraints leave out zeroed rows.
    copied = target.executemany(insert, read(source, table, ",".join(columns))).rowcount
    if seeded and copied > 0:
        target.execute(f"DELETE FROM {table} WHERE rowid <= ?", (seeded,))
    target.execute("COMMIT")
    return _passes(source, f"integrity_check({table})")


def _passes(source: sqlite3.Connection, check: str) -> bool:
    with suppress(sqlite3.DatabaseError):
        return source.execute(f"PRAGMA {check}").fetchall() == [("ok",)]
    return False


def _rows_until_damage(source: sqlite3.Connection, table: str, columns: str) -> Iterator[Any]:
    """From each end, for a table with no rowids by which to step over damage."""
    keys = []
    with suppress(sqlite3.DatabaseError):
        keys = source.execute(
            "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", (table,)
        ).fetchall()
        yield from source.execute(f"SELECT {columns} FROM {table}")
        return
    backwards = ",".join(f"{key} DESC" for (key,) in keys)
    with suppress(sqlite3.DatabaseError):
        yield from source.execute(f"SELECT {columns} FROM {table} ORDER BY {backwards}")


def _rows_around_damage(source: sqlite3.Connection, table: str, columns: str) -> Iterator[Any]:
    """Steps over damage in growing strides, and then reads backwards to where it ends."""
    # One row at a time: Python reads a row ahead, and would lose the last one before the damage.
    query = f"SELECT rowid, {columns} FROM {table} WHERE rowid {{}} ? ORDER BY rowid {{}} LIMIT 1"
    first_from, last_before = query.format(">=", "ASC"), query.format("<", "DESC")
    last_read, start = 0, 1
    while start <= _LAST_ROWID:
        try:
            row = source.execute(first_from, (start,)).fetchone()
            # A zeroed row has the id 0.
            is_readable = not row or row[0] >= start
        except sqlite3.DatabaseError:
            is_readable = False
        if not is_readable:
            start += 1 + (start - last_read) // 64
            continue
        with suppress(sqlite3.DatabaseError):
            while start > last_read + 1 and (skipped := source.execute(last_before, (start,)).fetchone()):
                if not last_read < skipped[0] < start:
                    break
                start = skipped[0]
                yield skipped[1:]
        if not row:
            return
        yield row[1:]
        last_read, start = row[0], row[0] + 1
