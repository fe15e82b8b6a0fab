"""Runs the report's fold over the graphs that changed since they were last counted.

A step's figures depend on the steps above it, so a graph is counted whole, and apart from writing it.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec

from collector.local.retries import sums
from collector.local.retries.sums import ALL_OPERATIONS, OPERATION, Share
from collector.local.schema import IN_FLIGHT, AttemptRow
from collector.storage.database import Database
from otel_bridge.log import ThrottledLog
from otel_bridge.records.canonical import parse
from otel_bridge.statistics.attempts import PlacedAttempt, steps_of
from otel_bridge.statistics.findings import GraphTally, Subject, evidence_of
from otel_bridge.statistics.fold import Counts, Statistics
from otel_bridge.statistics.operations import OTHER, Operation
from otel_bridge.statistics.records import attempt_of, slots_needed, weight_of

# Requests wait for a transaction, so it is short.
_GRAPHS_A_TRANSACTION = 256
_ATTEMPTS_A_TRANSACTION = 2000
# Bounds the values that are in memory at once.
_ATTEMPTS_A_READ = 128


class _Graph(NamedTuple):
    id: int
    trace_id: str
    sort_ms: int
    attempt_count: int
    tags: dict[str, str]

    def share(self, weight: float, counts: Counts, *, is_example: bool, **more: Any) -> Share:
        example = self.trace_id if is_example else None
        return Share(self.id, self.sort_ms, weight, counts, example=example, **more)


def count_some(database: Database, quiet_since: float, log: ThrottledLog) -> bool:
    """Counts a few graphs, and says whether there were any.

    A graph waits until it is quiet, or each record of a large one would have it read whole again.
    Only its first count, if it is closed, does not wait.
    """
    graphs = _choose(database.connection, quiet_since)
    if not graphs:
        return False
    ids = msgspec.json.encode(list(graphs)).decode()
    attempts = _read_attempts(database.connection, graphs, ids)
    shares = [(graph, _shares_of(graphs[graph], attempts[graph])) for graph in graphs if graph in attempts]
    with database.transaction() as sql:
        sums.remove(sql, ids)
        known = sums.admit(sql, [subject for _, of_graph in shares for subject in of_graph])
        rows = []
        for graph, of_graph in shares:
            if not of_graph.keys() <= known.keys():
                log.warn("retry subjects", "too many operations: the Retries page does not tell all apart")
                of_graph = _shares_of(graphs[graph], attempts[graph], known)
            rows += [(known[subject], share) for subject, share in of_graph.items() if subject in known]
        sums.add(sql, ids, rows)
        sql.execute("DELETE FROM uncounted WHERE graph IN (SELECT value FROM json_each(?))", (ids,))
    return True


def _choose(sql: sqlite3.Connection, quiet_since: float) -> dict[int, _Graph]:
    (rows,) = sql.execute(
        """SELECT json_group_array(json_array(id, trace_id, sort_ms, attempt_count, json(tags))) FROM (
            SELECT * FROM uncounted CROSS JOIN graphs ON id = graph
            WHERE received_at <= ? OR closed AND NOT EXISTS (SELECT 1 FROM retry_shares WHERE graph = id)
            LIMIT ?
        )""",
        (quiet_since, _GRAPHS_A_TRANSACTION),
    ).fetchone()
    graphs = msgspec.json.decode(rows, type=list[_Graph])
    before = accumulate((graph.attempt_count for graph in graphs), initial=0)
    return {graph.id: graph for graph, n in zip(graphs, before, strict=False) if n < _ATTEMPTS_A_TRANSACTION}


def _read_attempts(
    sql: sqlite3.Connection, graphs: Mapping[int, _Graph], ids: str
) -> dict[int, list[PlacedAttempt]]:
    # Each query gives one row: each fetched row releases the GIL, which is slow to get back.
    (rows,) = sql.execute(
        """SELECT group_concat('[' || graph || ',' || document || ']') FROM attempts
        WHERE graph IN (SELECT value FROM json_each(?))""",
        (ids,),
    ).fetchone()
    stored = msgspec.json.decode(f"[{rows or ''}]", type=list[tuple[int, AttemptRow]])
    completed = [(graph, attempt) for graph, attempt in stored if attempt.status != IN_FLIGHT]
    by_graph = defaultdict(list)
    for start in range(0, len(completed), _ATTEMPTS_A_READ):
        some = completed[start : start + _ATTEMPTS_A_READ]
        for (graph, attempt), slots in zip(some, _read_slots(sql, some), strict=True):
            by_graph[graph].append(attempt_of(attempt, slots, graphs[graph].tags))
    return by_graph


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
        (msgspec.json.encode(wanted).decode(),),
    ).fetchone()
    slots: list[dict[str, Any]] = [{} for _ in attempts]
    for index, text in msgspec.json.decode(texts.decode(errors="replace")):
        _, _, position, slot = wanted[index]
        slots[position][slot] = parse(text)
    return slots


def _shares_of(
    graph: _Graph, attempts: Sequence[PlacedAttempt], known: Mapping[Subject, int] | None = None
) -> dict[Subject, Share]:
    """Given the `known` subjects, it counts all other operations as one."""
    weight = weight_of(graph.tags, attempts)
    findings = {subject: _finding_share(graph, seen) for subject, seen in evidence_of(attempts).items()}
    if known is not None:
        attempts = [
            each if _subject(each.operation) in known else msgspec.structs.replace(each, operation=OTHER)
            for each in attempts
        ]
    statistics = Statistics(max_operations=len(attempts))
    statistics.add(attempts, weight=1.0)  # Whole numbers could outgrow SQLite's.
    totals = statistics.totals()
    paths = _costliest_paths(attempts) if totals.retried else {}
    shares = {ALL_OPERATIONS: graph.share(weight, totals, is_example=totals.retried > 0)}
    for operation, counts in statistics.operations.items():
        path = paths.get(operation)
        shares[_subject(operation)] = graph.share(weight, counts, is_example=path is not None, path=path)
    return shares | findings


def _finding_share(graph: _Graph, seen: GraphTally) -> Share:
    return graph.share(
        1,  # Sampling keeps every retry.
        Counts(steps=seen.steps, wasted_us=float(seen.wasted_us)),
        is_example=seen.steps > 0,
        retries=seen.retries,
        steps_against=seen.steps_against,
        calls=seen.calls,
        layer_attempts=msgspec.json.encode(seen.layer_attempts).decode(),
    )


def _costliest_paths(attempts: Sequence[PlacedAttempt]) -> dict[Operation, str]:
    costly = [
        step
        for step in steps_of(attempts)
        if step.is_retried or (step.is_wasted and any(step.attempts[0].usage or ()))
    ]
    costly.sort(key=lambda step: (step.is_retried, step.wasted_us), reverse=True)
    return {step.operation: step.path for step in reversed(costly)}


def _subject(operation: Operation) -> Subject:
    return Subject(OPERATION, (operation,))
