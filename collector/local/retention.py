"""Removes whole graphs, starting with the one that has gone longest without a record."""

from collector.storage.database import Database

_GRAPHS_A_TRANSACTION = 512
_MOST_SPARE_BYTES = 16 << 20
# Each table, and its column that names the graph.
_TABLES = {"contents": "graph", "attempts": "graph", "services": "graph", "graphs": "id"}

# Each query gives its ids in one row: each fetched row releases the GIL, which is slow to get back.
_EXPIRED = """SELECT json_group_array(id)
    FROM (SELECT id FROM graphs WHERE received_at < :bound ORDER BY received_at LIMIT :most)"""
# The graph written last is kept, or one that outgrew the limit by itself could not be read at all.
_OLDEST_HOLDING = """SELECT json_group_array(id) FROM (
        SELECT id, sum(stored_bytes) OVER by_age - stored_bytes AS older_bytes, lead(id) OVER by_age AS newer
        FROM (SELECT * FROM graphs ORDER BY received_at, revision, id LIMIT :most)
        WINDOW by_age AS (ORDER BY received_at, revision, id)
    ) WHERE older_bytes < :bound AND newer IS NOT NULL"""


def remove_expired(database: Database, received_before: float) -> None:
    while _remove(database, _EXPIRED, received_before):
        pass


def shrink_to(database: Database, most_bytes: int) -> None:
    while (excess := database.used_bytes() - most_bytes) > 0 and _remove(database, _OLDEST_HOLDING, excess):
        pass
    database.give_space_back(min(most_bytes // 8, _MOST_SPARE_BYTES))


def _remove(database: Database, choice: str, bound: float) -> bool:
    """Removes the graphs that the query chooses, and says whether there were any."""
    (chosen,) = database.connection.execute(
        choice, {"bound": bound, "most": _GRAPHS_A_TRANSACTION}
    ).fetchone()
    if chosen == "[]":
        return False
    with database.transaction() as sql:
        for table, column in _TABLES.items():
            sql.execute(f"DELETE FROM {table} WHERE {column} IN (SELECT value FROM json_each(?))", (chosen,))
    return True
