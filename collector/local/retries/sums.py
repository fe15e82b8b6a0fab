"""Keeps the report's figures summed by period, so that a time range is read from few rows.

- A subject is what figures are about: a graph's totals, an operation, or a possible finding.
- A share is one graph's figures for one subject, not yet weighed.
- `retry_sums` has the weighed sum of the shares in each period, for periods of three lengths. A share is
  added when its graph is counted, and subtracted when the graph is counted again or removed.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from collector.local.statements import over_rows
from otel_bridge.statistics import report
from otel_bridge.statistics.findings import Subject
from otel_bridge.statistics.fold import Counts
from otel_bridge.statistics.operations import OTHER

# The kinds of subject, beside those of findings.
TOTALS, OPERATION = "totals", "operation"
ALL_OPERATIONS = Subject(TOTALS, ())
OTHER_OPERATIONS = Subject(OPERATION, (OTHER,))

# A period is a graph's start in milliseconds, shifted right: about 19 hours, 17 minutes and 16 seconds.
_SHIFTS = (26, 20, 14)
# A finding uses `steps`, `wasted_us` and the last two.
_FIGURES = (*Counts.__struct_fields__, "retries", "steps_against")
# Each column of `retry_sums`, and what one share adds to it.
_SUMMED = {figure: f"weight * {figure}" for figure in _FIGURES} | {
    "graphs": "weight",
    "weighed_shares": "weight > 1",
    "shares": "1",
}


class Summed(msgspec.Struct, array_like=True, gc=False):
    """One subject's sums over a time range."""

    id: int
    key: str
    counts: list[float]
    retries: float
    steps_against: float
    graphs: float
    weighed_shares: float

    @property
    def subject(self) -> Subject:
        return _decode_subject(self.key)


class Share(NamedTuple):
    graph: int
    sort_ms: int
    weight: float
    counts: Counts
    retries: float = 0
    steps_against: float = 0
    # The graph's trace id, if it shows the subject's retries or wasted tokens.
    example: str | None = None
    # Of an operation's costliest step.
    path: str | None = None
    # Of a storm's worst case. The attempts are a JSON array.
    calls: int = 0
    layer_attempts: str | None = None


_SHARE_COLUMNS = ", ".join(("subject", *Share._fields[:3], *Counts.__struct_fields__, *Share._fields[4:]))
_OF_GRAPHS = "graph IN (SELECT value FROM json_each(:graphs))"
_ADD_TO_SUMS = f"""INSERT INTO retry_sums (shift, period, subject, {", ".join(_SUMMED)})
    SELECT column1, sort_ms >> column1, subject, {", ".join(f":sign * total({s})" for s in _SUMMED.values())}
    FROM retry_shares CROSS JOIN (VALUES {", ".join(f"({shift})" for shift in _SHIFTS)})
    WHERE {_OF_GRAPHS} GROUP BY 1, 2, 3
    ON CONFLICT (shift, period, subject)
    DO UPDATE SET {", ".join(f"{column} = {column} + excluded.{column}" for column in _SUMMED)}"""
_ADD_TO_SUBJECTS = f"""UPDATE retry_subjects SET shares = shares + :sign * number
    FROM (SELECT subject, count(*) AS number FROM retry_shares WHERE {_OF_GRAPHS} GROUP BY subject)
    WHERE id = subject"""

_decode_subject = msgspec.json.Decoder(Subject).decode


def add(sql: sqlite3.Connection, graphs: str, shares: Iterable[tuple[int, Share]]) -> None:
    """`graphs` is a JSON array of ids, and each of their shares comes with its subject's id."""
    rows = [(subject, *s[:3], *msgspec.structs.astuple(s.counts), *s[4:]) for subject, s in shares]
    over_rows(sql, f"INSERT INTO retry_shares ({_SHARE_COLUMNS}) {{}}", rows)
    _apply(sql, graphs, 1)


def remove(sql: sqlite3.Connection, graphs: str) -> None:
    _apply(sql, graphs, -1)
    sql.execute(f"DELETE FROM retry_shares WHERE {_OF_GRAPHS}", {"graphs": graphs})
    for table in ("retry_sums", "retry_subjects"):
        sql.execute(f"DELETE FROM {table} WHERE shares = 0")


def start_over(sql: sqlite3.Connection) -> None:
    for table in ("retry_shares", "retry_sums", "retry_subjects"):
        sql.execute(f"DELETE FROM {table}")
    sql.execute("INSERT OR IGNORE INTO uncounted SELECT id FROM graphs")


def _apply(sql: sqlite3.Connection, graphs: str, sign: int) -> None:
    for statement in (_ADD_TO_SUMS, _ADD_TO_SUBJECTS):
        sql.execute(statement, {"graphs": graphs, "sign": sign})


def known_ids(sql: sqlite3.Connection, subjects: Iterable[Subject]) -> dict[Subject, int]:
    keys = [(_key(subject),) for subject in subjects]
    statement = "SELECT json_group_object(key, id) FROM retry_subjects WHERE key IN ({})"
    found = (msgspec.json.decode(row).items() for (row,) in over_rows(sql, statement, keys))
    return {_decode_subject(key): number for items in found for key, number in items}


def admit(sql: sqlite3.Connection, subjects: Sequence[Subject]) -> dict[Subject, int]:
    """The ids of the subjects, less those that are new and past the report's bounds."""
    subjects = list(dict.fromkeys((ALL_OPERATIONS, OTHER_OPERATIONS, *subjects)))
    ids = known_ids(sql, subjects)
    last_id, operations, findings = sql.execute(
        """SELECT coalesce(max(id), 0), count(*) FILTER (WHERE kind = :operation AND key != :other),
            count(*) FILTER (WHERE kind NOT IN (:operation, :totals)) FROM retry_subjects""",
        {"operation": OPERATION, "totals": TOTALS, "other": _key(OTHER_OPERATIONS)},
    ).fetchone()
    # By whether the subject is an operation.
    free = {True: report.MAX_OPERATIONS - operations, False: report.MAX_SUBJECTS - findings}
    rows: list[tuple[int, str, str]] = []
    for subject in subjects:
        if subject in ids:
            continue
        if subject not in (ALL_OPERATIONS, OTHER_OPERATIONS):
            if free[subject.kind == OPERATION] <= 0:
                continue
            free[subject.kind == OPERATION] -= 1
        ids[subject] = last_id + len(rows) + 1
        rows.append((ids[subject], subject.kind, _key(subject)))
    over_rows(sql, "INSERT INTO retry_subjects (id, kind, key) {}", rows)
    return ids


def between(sql: sqlite3.Connection, since_ms: int, until_ms: int) -> list[Summed]:
    """Over the graphs that start in the range."""
    parts: list[str] = []
    arguments: list[int] = []
    for shift, first, end in _covering(since_ms, until_ms, _SHIFTS):
        if shift:
            parts.append(f"""SELECT subject, {", ".join(_SUMMED)} FROM retry_sums
                WHERE shift = {shift} AND period >= ? AND period < ?""")
        else:
            parts.append(f"""SELECT subject, {", ".join(f"{s} AS {c}" for c, s in _SUMMED.items())}
                FROM (SELECT id AS graph, sort_ms FROM graphs WHERE sort_ms >= ? AND sort_ms < ?)
                CROSS JOIN retry_shares USING (graph, sort_ms)""")
        arguments += first, end
    if not parts:
        return []
    counts, others = (
        ", ".join(f"total({column})" for column in columns)
        for columns in (Counts.__struct_fields__, Summed.__struct_fields__[3:])
    )
    (rows,) = sql.execute(
        f"""SELECT group_concat(summed) FROM (
            SELECT json_array(
                subject, (SELECT key FROM retry_subjects WHERE id = subject), json_array({counts}), {others}
            ) AS summed FROM ({" UNION ALL ".join(parts)}) GROUP BY subject
        )""",
        arguments,
    ).fetchone()
    return msgspec.json.decode(f"[{rows or ''}]", type=list[Summed])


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


def _key(subject: Subject) -> str:
    return msgspec.json.encode(subject).decode()
