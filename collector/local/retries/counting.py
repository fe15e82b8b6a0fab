"""Runs the report's fold over the graphs that changed since they were last counted.

A step's figures depend on the steps above it, so a graph is counted whole, and apart from writing it.
"""

import sqlite3
from collections.abc import Collection, Mapping, Sequence
from hashlib import sha256
from importlib.metadata import version
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec

from collector.local.retries import sums
from collector.local.schema import IN_FLIGHT, AttemptRow
from collector.local.statements import AMONG, as_json, over_rows
from collector.report import works
from collector.report.graphs import CountedGraph, slots_needed
from collector.report.prices import PriceSettings
from collector.storage.database import Database
from otel_bridge.log import ThrottledLog
from otel_bridge.records.canonical import parse
from otel_bridge.statistics.sums import Sums

# Requests wait for a transaction, so it is short.
_GRAPHS_A_TRANSACTION = 256
_ATTEMPTS_A_TRANSACTION = 2000
# Bounds the values that are in memory at once.
_ATTEMPTS_A_READ = 128
_GRAPHS = "SELECT json_group_array(json_array(id, trace_id, sort_ms, attempt_count, json(tags))) FROM"
_PIECES = f"SELECT * FROM works WHERE work_id = chosen.value LIMIT {works.MOST_PIECES + 1}"


class _Graph(NamedTuple):
    id: int
    trace_id: str
    sort_ms: int
    attempt_count: int
    tags: dict[str, str]


def use_prices(database: Database, prices: PriceSettings) -> None:
    """Has all graphs counted again, unless they were counted with these."""
    own = [(each.model.pattern, each.rates) for each in prices.prices]
    digest = sha256(msgspec.json.encode([version("genai-prices"), own])).hexdigest()
    with database.transaction() as sql:
        if sql.execute(
            "UPDATE last_revision SET prices = ? WHERE prices IS NOT ?", (digest, digest)
        ).rowcount:
            sums.start_over(sql)


def count_some(database: Database, quiet_since: float, prices: PriceSettings, log: ThrottledLog) -> bool:
    """Counts a few graphs, and says whether there were any.

    A graph waits until it is quiet, or each record of a large one would have it read whole again.
    Only its first count, if it is closed, does not wait.
    """
    (rows,) = database.connection.execute(
        f"""{_GRAPHS} (SELECT * FROM uncounted CROSS JOIN graphs ON id = graph
            WHERE received_at <= ? OR closed AND NOT EXISTS (SELECT 1 FROM retry_shares WHERE graph = id)
            LIMIT {_GRAPHS_A_TRANSACTION})""",
        (quiet_since,),
    ).fetchone()
    if not (graphs := _read_graphs(database.connection, rows, prices)):
        return False
    ids, shares = as_json(list(graphs)), {number: graph.sums() for number, graph in graphs.items()}
    with database.transaction() as sql:
        for number, pieces in _store_works(sql, graphs):
            for change in works.corrections(pieces, only=graphs[number].id):
                shares[number].add(change)
        sums.remove(sql, ids)
        if not sums.add(sql, ids, [(n, graphs[n].zero_ms, own) for n, own in shares.items() if own]):
            log.warn("retry subjects", "too many operations: the Retries page does not tell all apart")
        sql.execute(f"DELETE FROM uncounted WHERE graph {AMONG}", (ids,))
    return True


def count_one(sql: sqlite3.Connection, graph: int, prices: PriceSettings) -> Sums:
    (rows,) = sql.execute(f"{_GRAPHS} graphs WHERE id = ?", (graph,)).fetchone()
    return _read_graphs(sql, rows, prices)[graph]._replace(tags={}).sums()


def _store_works(
    sql: sqlite3.Connection, graphs: Mapping[int, CountedGraph]
) -> list[tuple[int, list[works.Piece]]]:
    """Returns, for each of a graph's work ids, the pieces of all graphs that have it."""
    ids = as_json(list(graphs))
    rows = {(n, work_id, as_json(piece)) for n in graphs for work_id, piece in works.pieces_of(graphs[n])}
    changed = rows ^ set(sql.execute(f"SELECT * FROM works WHERE graph {AMONG}", (ids,)))
    recount_works(sql, {work_id for _, work_id, _ in changed})
    sql.execute(f"DELETE FROM works WHERE graph {AMONG}", (ids,))
    over_rows(sql, "INSERT INTO works {}", list(rows))
    joinable = {(number, work_id) for number, work_id, _ in rows}
    (found,) = sql.execute(
        f"""SELECT json_group_object(value, json((SELECT json_group_array(json(piece)) FROM ({_PIECES}))))
        FROM json_each(?) AS chosen""",
        (as_json({work_id for _, work_id in joinable}),),
    ).fetchone()
    by_work = msgspec.json.decode(found, type=dict[str, list[works.Piece]])
    return [(number, by_work[work_id]) for number, work_id in sorted(joinable)]


def recount_works(sql: sqlite3.Connection, work_ids: Collection[str]) -> None:
    """What a graph counts for depends on the other graphs of its work."""
    sql.execute(
        f"""INSERT OR IGNORE INTO uncounted SELECT own.value FROM json_each(?) AS chosen,
        json_each((SELECT json_group_array(graph) FROM ({_PIECES}))) AS own""",
        (as_json(work_ids),),
    )


def _read_graphs(sql: sqlite3.Connection, rows: str, prices: PriceSettings) -> dict[int, CountedGraph]:
    """As many of `rows` as make a short transaction."""
    listed = msgspec.json.decode(rows, type=list[_Graph])
    before = accumulate((graph.attempt_count for graph in listed), initial=0)
    chosen = (graph for graph, n in zip(listed, before, strict=False) if n < _ATTEMPTS_A_TRANSACTION)
    graphs = {graph.id: CountedGraph(graph.trace_id, graph.tags, graph.sort_ms, []) for graph in chosen}
    # Each query gives one row: each fetched row releases the GIL, which is slow to get back.
    (rows,) = sql.execute(
        f"SELECT group_concat('[' || graph || ',' || document || ']') FROM attempts WHERE graph {AMONG}",
        (as_json(list(graphs)),),
    ).fetchone()
    stored = msgspec.json.decode(f"[{rows or ''}]", type=list[tuple[int, AttemptRow]])
    completed = [(graph, attempt) for graph, attempt in stored if attempt.status != IN_FLIGHT]
    for start in range(0, len(completed), _ATTEMPTS_A_READ):
        some = completed[start : start + _ATTEMPTS_A_READ]
        for (graph, attempt), slots in zip(some, _read_slots(sql, some), strict=True):
            graphs[graph].add(attempt, slots, prices)
    return graphs


def _read_slots(sql: sqlite3.Connection, attempts: Sequence[tuple[int, AttemptRow]]) -> list[dict[str, Any]]:
    """For each attempt, the JSON values that the fold reads, of those that have arrived."""
    wanted = [
        (graph, handle.content_id, position, slot)
        for position, (graph, attempt) in enumerate(attempts)
        for slot, handle in attempt.slots.items()
        if handle.encoding == "json" and slot in slots_needed(attempt)
    ]
    (texts,) = sql.execute(
        """SELECT CAST(json_group_array(json_array(key, CAST(bytes AS TEXT))) AS BLOB)
        FROM json_each(?) CROSS JOIN contents
        ON graph = json_extract(value, '$[0]') AND content_id = json_extract(value, '$[1]')""",
        (as_json(wanted),),
    ).fetchone()
    slots: list[dict[str, Any]] = [{} for _ in attempts]
    for index, text in msgspec.json.decode(texts.decode(errors="replace")):
        _, _, position, slot = wanted[index]
        slots[position][slot] = parse(text)
    return slots
