"""Ways to give one SQL statement many rows."""

import sqlite3
from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec

# Takes a list, `as_json`.
AMONG = "IN (SELECT value FROM json_each(?))"
_MOST_ROWS_A_STATEMENT = 512


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def over_rows(sql: sqlite3.Connection, statement: str, rows: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Runs a statement with the rows as a VALUES clause in place of `{}`.

    `executemany` gives up the interpreter lock for every row, and beside a busy collector thread it
    takes milliseconds to get it back. Sizes are powers of two, so that few statements are cached.
    """
    results: list[Any] = []
    done = 0
    while done < len(rows):
        width = len(rows[0])
        most = sql.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // width
        taken = 1 << (min(len(rows) - done, most, _MOST_ROWS_A_STATEMENT).bit_length() - 1)
        clause = "VALUES " + ",".join([f"({','.join('?' * width)})"] * taken)
        results += sql.execute(statement.format(clause), list(chain.from_iterable(rows[done : done + taken])))
        done += taken
    return results
