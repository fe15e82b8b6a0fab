"""The replies of /v1/retries: the report over a time range, and the graphs of one operation."""

import sqlite3
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from collector.local.listing import DEFAULT_PAGE, MAX_PAGE, SUMMARY_COLUMNS, moment_ms, parse_query, summary
from collector.local.reading import opaque_path
from collector.local.retries import sums
from collector.local.retries.sums import ALL_OPERATIONS, OPERATION, TOTALS
from otel_bridge.configuration import count
from otel_bridge.statistics.findings import EXAMPLES, Example, Subject, Tally, holds
from otel_bridge.statistics.fold import Counts
from otel_bridge.statistics.operations import Operation
from otel_bridge.statistics.report import Report

_MOST_BUCKETS = 90
_LEAST_SERIES_MS = 60_000
_SECONDS = (1, 5, 15, 30)
_BUCKET_SECONDS = (*_SECONDS, *(60 * n for n in _SECONDS), *(3600 * n for n in (1, 3, 6, 12)))
_DAY_MS = 86_400_000
# Past any date, and at the end of a longest period, so that an open end needs no shorter ones.
_FOR_EVER_MS = 1 << 50
_SERIES_KEYS = ("retried", "recovered", "gave_up", "wasted_us", "wasted_tokens")
_COSTLIEST_FIRST = "wasted_us DESC, wasted_tokens DESC, graph DESC"
_EXAMPLES_IN_RANGE = "example IS NOT NULL AND subject = :subject AND sort_ms >= :since AND sort_ms < :until"


class _Range(NamedTuple):
    """Of graphs' starts, in milliseconds."""

    since: int
    until: int


def report(query: Mapping[str, str], sql: sqlite3.Connection, now: float) -> dict[str, Any]:
    given = parse_query(query, since=moment_ms, until=moment_ms)
    times = _Range(given.get("since", -_FOR_EVER_MS), given.get("until", _FOR_EVER_MS))
    summed, ids, wasted_us = Report(), {}, 0.0
    for row in sums.between(sql, *times):
        subject, counts = row.subject, Counts(*row.counts)
        ids[subject] = row.id
        if subject.kind == TOTALS:
            summed.graphs, summed.is_estimated = row.graphs, row.weighed_shares > 0
            wasted_us = counts.wasted_us
        elif subject.kind == OPERATION:
            summed.statistics.operations[subject.operations[0]] = counts
        else:
            tally = Tally(counts.steps, row.retries, counts.wasted_us, row.steps_against)
            summed.findings.tallies[subject] = tally
    summed.statistics.nested_wasted_us = summed.statistics.totals().wasted_us - wasted_us
    found = {
        ids[subject]: subject for subject, tally in summed.findings.tallies.items() if holds(subject, tally)
    }
    for number, examples in _examples(sql, list(found), times).items():
        summed.findings.examples[found[number]] = examples
    series = _series(sql, ids.get(ALL_OPERATIONS), _range(sql, given, now))
    (uncounted,) = sql.execute("SELECT count(*) FROM uncounted").fetchone()
    return summed.as_json() | {"series": series, "uncounted": uncounted}


def operation(query: Mapping[str, str], sql: sqlite3.Connection, now: float) -> dict[str, Any]:
    given = parse_query(query, service=str, name=str, limit=count, since=moment_ms, until=moment_ms)
    subject = Subject(OPERATION, (Operation(given.get("service"), given.get("name", "")),))
    number, times = sums.known_ids(sql, [subject]).get(subject), _range(sql, given, now)
    rows = sql.execute(
        f"""SELECT path, wasted_us, wasted_tokens, {SUMMARY_COLUMNS} FROM (
            SELECT graph, path, wasted_us, wasted_tokens FROM retry_shares WHERE {_EXAMPLES_IN_RANGE}
            ORDER BY {_COSTLIEST_FIRST} LIMIT :limit
        ) CROSS JOIN graphs ON id = graph ORDER BY {_COSTLIEST_FIRST}""",
        times._asdict() | {"subject": number, "limit": min(given.get("limit", DEFAULT_PAGE), MAX_PAGE)},
    )
    traces = [
        summary(graph)
        | {"step": opaque_path(path), "wasted_us": round(wasted_us), "wasted_tokens": round(tokens)}
        for path, wasted_us, tokens, *graph in rows
    ]
    return {"series": _series(sql, number, times), "traces": traces}


def _range(sql: sqlite3.Connection, given: Mapping[str, Any], now: float) -> _Range:
    """Of the series. An open end takes in every graph. After a given start, it also reaches the present."""
    first, last = sql.execute(
        "SELECT (SELECT min(sort_ms) FROM graphs), (SELECT max(sort_ms) FROM graphs)"
    ).fetchone()
    now_ms = round(now * 1000)
    if last is None:
        first = last = now_ms
    latest = max(last, now_ms) if "since" in given else last
    return _Range(given.get("since", min(first, last - _LEAST_SERIES_MS)), given.get("until", latest + 1))


def _examples(sql: sqlite3.Connection, subjects: list[int], times: _Range) -> dict[int, list[Example]]:
    (rows,) = sql.execute(
        f"""SELECT json_group_array(json_array(value, json((
            SELECT json_group_array(json_array(calls, wasted_us, example, json(layer_attempts))) FROM (
                SELECT calls, wasted_us, example, layer_attempts FROM retry_shares
                WHERE {_EXAMPLES_IN_RANGE.replace(":subject", "chosen.value")}
                ORDER BY calls DESC, wasted_us DESC, example DESC LIMIT {EXAMPLES}
            ))))) FROM json_each(:subjects) AS chosen""",
        times._asdict() | {"subjects": msgspec.json.encode(subjects).decode()},
    ).fetchone()
    found = msgspec.json.decode(rows, type=list[tuple[int, list[Example]]])
    return {subject: sorted(examples, reverse=True) for subject, examples in found}


def _series(sql: sqlite3.Connection, subject: int | None, times: _Range) -> list[dict[str, int]]:
    """The retries of one subject, in buckets that divide the whole range."""
    if times.since >= times.until:
        return []
    least = (times.until - times.since) / _MOST_BUCKETS
    days = _DAY_MS * -int(-least // _DAY_MS)
    width = next((1000 * seconds for seconds in _BUCKET_SECONDS if 1000 * seconds >= least), days)
    origin = times.since - times.since % width
    sums_of = ", ".join(f"total(weight * {key})" for key in _SERIES_KEYS)
    (rows,) = sql.execute(
        f"""SELECT json_group_object(start, json(figures)) FROM (
            SELECT sort_ms - (sort_ms - :origin) % :width AS start, json_array({sums_of}) AS figures
            FROM retry_shares WHERE {_EXAMPLES_IN_RANGE} GROUP BY start
        )""",
        times._asdict() | {"subject": subject, "origin": origin, "width": width},
    ).fetchone()
    by_start = msgspec.json.decode(rows, type=dict[int, list[float]])
    return [
        {"since_ms": max(start, times.since), "until_ms": min(start + width, times.until)}
        | dict(zip(_SERIES_KEYS, map(round, by_start.get(start, [0] * len(_SERIES_KEYS))), strict=True))
        for start in range(origin, times.until, width)
    ]
