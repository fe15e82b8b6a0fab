"""Removes whole graphs, starting with the one that has gone longest without a record."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from itertools import pairwise

from collector.database import Database

_GRAPHS_A_TRANSACTION = 512
_MOST_SPARE_BYTES = 16 << 20


def remove_expired(database: Database, received_before: float) -> None:
    expired = "SELECT id FROM graphs WHERE received_at < ? ORDER BY received_at LIMIT ?"
    while rows := database.connection.execute(expired, (received_before, _GRAPHS_A_TRANSACTION)).fetchall():
        with database.transaction() as sql:
            _remove(sql, [graph_id for (graph_id,) in rows])


def shrink_to(database: Database, most_bytes: int) -> None:
    while (excess := database.used_bytes() - most_bytes) > 0:
        graph_ids = _oldest_holding(database.connection, excess)
        if not graph_ids:
            break
        with database.transaction() as sql:
            _remove(sql, graph_ids)
    database.give_space_back(min(most_bytes // 8, _MOST_SPARE_BYTES))


def _oldest_holding(sql: sqlite3.Connection, wanted_bytes: int) -> list[int]:
    """Never the graph written last, or one that outgrew the limit by itself could not be read at all."""
    oldest = "SELECT id, stored_bytes FROM graphs ORDER BY received_at, revision, id LIMIT ?"
    graph_ids = []
    with closing(sql.execute(oldest, (_GRAPHS_A_TRANSACTION + 1,))) as rows:
        for (graph_id, stored_bytes), _newer in pairwise(rows):
            graph_ids.append(graph_id)
            wanted_bytes -= stored_bytes
            if wanted_bytes <= 0:
                break
    return graph_ids


def _remove(sql: sqlite3.Connection, graph_ids: Sequence[int]) -> None:
    marks = ",".join("?" * len(graph_ids))
    for table, column in (("contents", "graph"), ("attempts", "graph"), ("graphs", "id")):
        sql.execute(f"DELETE FROM {table} WHERE {column} IN ({marks})", graph_ids)
