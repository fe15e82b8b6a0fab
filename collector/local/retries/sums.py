"""Keeps the report's figures summed by period, so that a time range is read from few rows.

- A subject is what figures are about: a graph's totals, an operation, or a possible finding.
- A share is one graph's figures for one subject.
- `retry_sums` has the sum of the shares in each period, for periods of three lengths. A share is
  added when its graph is counted, and subtracted when the graph is counted again or removed.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from collector.local.statements import AMONG, as_json, over_rows
from collector.report import summing
from otel_bridge.statistics.sums import OPERATION, TOTALS, WHOLE, Counts, Subject, Sums

# A period is a graph's start in milliseconds, shifted right: about 19 hours, 17 minutes and 16 seconds.
_SHIFTS = (26, 20, 14)
_FIGURES = Counts.__struct_fields__
_NO_EXAMPLE = (None,) * 5
_OF_GRAPHS = "graph IN (SELECT value FROM json_each(:graphs))"
_ADD_TO_SUMS = f"""INSERT INTO retry_sums
    SELECT column1, sort_ms >> column1, subject, {", ".join(f":sign * total({s})" for s in (*_FIGURES, 1))}
    FROM retry_shares CROSS JOIN (VALUES {", ".join(f"({shift})" for shift in _SHIFTS)})
    WHERE {_OF_GRAPHS} GROUP BY 1, 2, 3
    ON CONFLICT (shift, period, subject)
    DO UPDATE SET {", ".join(f"{each} = {each} + excluded.{each}" for each in (*_FIGURES, "shares"))}"""
_ADD_TO_SUBJECTS = f"""UPDATE retry_subjects SET shares = shares + :sign * number
    FROM (SELECT subject, count(*) AS number FROM retry_shares WHERE {_OF_GRAPHS} GROUP BY subject)
    WHERE id = subject"""

_decode_subject = msgspec.json.Decoder(Subject).decode


def add(sql: sqlite3.Connection, graphs: str, shares: Sequence[tuple[int, int, Sums]]) -> bool:
    """`graphs` is a JSON array of ids. Each comes again with its start and sums. Says whether all fitted."""
    subjects = dict.fromkeys(
        (WHOLE, summing.OTHER_OPERATIONS, *(subject for *_, sums in shares for subject in sums))
    )
    ids = _admit(sql, list(subjects))
    rows = []
    for graph, sort_ms, sums in shares:
        # The whole's share has the totals, for the chart.
        sums[WHOLE] = summing.bounded(sums, ids.__contains__).totals()
        if sums.examples:
            sums.examples[WHOLE] = max(sums.examples.values())
        for subject, counts in sums.items():
            example: tuple[Any, ...] = _NO_EXAMPLE
            if best := sums.examples.get(subject):
                example = best.calls, float(best.wasted_us), *best[2:4], as_json(best[4])
            # Whole numbers could outgrow SQLite's.
            rows.append(
                (graph, ids[subject], sort_ms, *map(float, msgspec.structs.astuple(counts)), *example)
            )
    over_rows(sql, "INSERT INTO retry_shares {}", rows)
    _apply(sql, graphs, 1)
    return len(ids) == len(subjects)


def remove(sql: sqlite3.Connection, graphs: str) -> None:
    _apply(sql, graphs, -1)
    sql.execute(f"DELETE FROM retry_shares WHERE {_OF_GRAPHS}", {"graphs": graphs})
    for table in ("retry_sums", "retry_subjects"):
        sql.execute(f"DELETE FROM {table} WHERE shares = 0")


def start_over(sql: sqlite3.Connection) -> None:
    for table in ("retry_shares", "retry_sums", "retry_subjects", "works"):
        sql.execute(f"DELETE FROM {table}")
    sql.execute("INSERT OR IGNORE INTO uncounted SELECT id FROM graphs")


def _apply(sql: sqlite3.Connection, graphs: str, sign: int) -> None:
    for statement in (_ADD_TO_SUMS, _ADD_TO_SUBJECTS):
        sql.execute(statement, {"graphs": graphs, "sign": sign})


def known_ids(sql: sqlite3.Connection, subjects: Iterable[Subject]) -> dict[Subject, int]:
    statement = f"SELECT json_group_object(key, id) FROM retry_subjects WHERE key {AMONG}"
    (found,) = sql.execute(statement, (as_json([as_json(subject) for subject in subjects]),)).fetchone()
    return {_decode_subject(key): number for key, number in msgspec.json.decode(found).items()}


def _admit(sql: sqlite3.Connection, subjects: Sequence[Subject]) -> dict[Subject, int]:
    """The ids of the subjects, less those that are new and past the report's bounds."""
    ids = known_ids(sql, subjects)
    last_id, operations, others = sql.execute(
        """SELECT coalesce(max(id), 0), count(*) FILTER (WHERE kind = :operation AND key != :other),
            count(*) FILTER (WHERE kind NOT IN (:operation, :totals)) FROM retry_subjects""",
        {"operation": OPERATION, "totals": TOTALS, "other": as_json(summing.OTHER_OPERATIONS)},
    ).fetchone()
    new = summing.admitted(
        (each for each in subjects if each not in ids), Counter({True: operations, False: others})
    )
    ids |= {subject: number for number, subject in enumerate(new, last_id + 1)}
    over_rows(
        sql, "INSERT INTO retry_subjects (id, kind, key) {}", [(ids[s], s.kind, as_json(s)) for s in new]
    )
    return ids


def between(sql: sqlite3.Connection, since_ms: int, until_ms: int) -> tuple[Sums, dict[Subject, int]]:
    """Over the graphs that start in the range; and each subject's id."""
    sums, figures = Sums(), ", ".join(_FIGURES)
    if not (runs := list(_covering(since_ms, until_ms, _SHIFTS))):
        return sums, {}
    parts = (
        f"SELECT subject, {figures} FROM retry_sums WHERE shift = {shift} AND period >= ? AND period < ?"
        if shift
        else f"""SELECT subject, {figures}
            FROM (SELECT id AS graph, sort_ms FROM graphs WHERE sort_ms >= ? AND sort_ms < ?)
            CROSS JOIN retry_shares USING (graph, sort_ms)"""
        for shift, _, _ in runs
    )
    (rows,) = sql.execute(
        f"""SELECT group_concat(summed) FROM (
            SELECT json_array(
                subject, json((SELECT key FROM retry_subjects WHERE id = subject)),
                json_array({", ".join(f"total({figure})" for figure in _FIGURES)})
            ) AS summed FROM ({" UNION ALL ".join(parts)}) GROUP BY subject
        )""",
        [bound for _, *bounds in runs for bound in bounds],
    ).fetchone()
    summed = msgspec.json.decode(f"[{rows or ''}]", type=list[tuple[int, Subject, Counts]])
    sums.update({subject: counts for _, subject, counts in summed})
    whole = sums.pop(WHOLE, Counts())
    sums[WHOLE] = Counts(
        wasted_us=whole.wasted_us - sums.totals().wasted_us,
        graphs=whole.graphs,
        sampled_graphs=whole.sampled_graphs,
    )
    return sums, {subject: number for number, subject, _ in summed}


def _covering(since_ms: int, until_ms: int, shifts: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Divides a range into runs of whole periods, the longest that fit. At its edges the shift is 0."""
    if since_ms >= until_ms:
        return
    shift, *finer = shifts or (0,)
    first, end = -(-since_ms >> shift), until_ms >> shift
    if first >= end:
        yield from _covering(since_ms, until_ms, finer)
        return
    yield shift, first, end
    yield from _covering(since_ms, first << shift, finer)
    yield from _covering(end << shift, until_ms, finer)
