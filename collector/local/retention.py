"""Removes whole graphs, starting with the one that has gone longest without a record."""

from typing import NamedTuple, Self

import msgspec

from collector.local.retries import counting, sums
from collector.local.statements import AMONG
from collector.storage.database import Database

_GRAPHS_A_STEP = 512
_MOST_BYTES_A_STEP = 4 << 20
_MOST_SPARE_BYTES = 16 << 20
_MOST_LOG_BYTES = 32 << 20
GRAPH_TABLES = ("contents", "attempts", "services", "labels", "failures", "works", "uncounted")

# Each query gives its ids in one row: each fetched row releases the GIL, which is slow to get back.
# The graph written last is kept until it expires, or one that outgrew the limit could not be read at all.
_OLDEST = """SELECT json_group_array(id) FROM (
        SELECT id, received_at, sum(stored_bytes) OVER by_age - stored_bytes AS older_bytes,
            lead(id) OVER by_age AS newer
        FROM (SELECT * FROM graphs WHERE :excess > 0 OR received_at < :expired_before
              ORDER BY received_at, revision, id LIMIT :most)
        WINDOW by_age AS (ORDER BY received_at, revision, id)
    ) WHERE older_bytes < :step
        AND (received_at < :expired_before OR older_bytes < :excess AND newer IS NOT NULL)"""
_EARLY = f"SELECT count(*), max(received_at) FROM graphs WHERE id {AMONG} AND received_at >= ?"
_ANY_EXPIRED = "SELECT 1 FROM graphs WHERE received_at < ? LIMIT 1"


class RetentionBudget(NamedTuple):
    """How `retention_size` is divided, in bytes."""

    graphs: int
    # Unused pages that stay in the file.
    spare: int
    # The write-ahead log is folded into the file at this size, and has room for twice as much.
    log: int
    # About the most that one step removes or moves, and so what it adds to the log.
    step: int

    @classmethod
    def of(cls, total: int) -> Self:
        part = max(1, total // 32)
        spare, log = min(part, _MOST_SPARE_BYTES), min(part, _MOST_LOG_BYTES)
        return cls(total - spare - 2 * log, spare, log, min(part, _MOST_BYTES_A_STEP))


class Evictions(msgspec.Struct):
    """The graphs that `retention_size` has pushed out before their time, since the server started."""

    graphs: int = 0
    # When the newest of them last had a record.
    up_to: float = 0.0


def remove_some(
    database: Database, expired_before: float, budget: RetentionBudget, evicted: Evictions
) -> bool:
    """Removes a few graphs that are expired or over the size, and says whether there were any."""
    excess = database.used_bytes() - budget.graphs
    if excess <= 0 and not database.connection.execute(_ANY_EXPIRED, (expired_before,)).fetchall():
        return False
    bounds = {"excess": excess, "expired_before": expired_before, "step": budget.step}
    (chosen,) = database.connection.execute(_OLDEST, bounds | {"most": _GRAPHS_A_STEP}).fetchone()
    if chosen == "[]":
        return False
    with database.transaction() as sql:
        number, up_to = sql.execute(_EARLY, (chosen, expired_before)).fetchone()
        sums.remove(sql, chosen)
        works = sql.execute(f"SELECT work_id FROM works WHERE graph {AMONG}", (chosen,))
        counting.recount_works(sql, {work_id for (work_id,) in works})
        for table in GRAPH_TABLES:
            sql.execute(f"DELETE FROM {table} WHERE graph {AMONG}", (chosen,))
        sql.execute(f"DELETE FROM graphs WHERE id {AMONG}", (chosen,))
    evicted.graphs, evicted.up_to = evicted.graphs + number, up_to or evicted.up_to
    return True
