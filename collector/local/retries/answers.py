"""The replies of /v1/retries: the report over a time range, and the graphs of one operation."""

import sqlite3
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import msgspec

from collector.local.listing import (
    DEFAULT_PAGE,
    MAX_PAGE,
    SUMMARY_COLUMNS,
    moment_ms,
    now_ms,
    parse_query,
    summary,
)
from collector.local.reading import of_graph, opaque_path
from collector.local.retries import sums
from collector.local.retries.counting import count_one
from collector.local.statements import as_json
from collector.report import summing
from collector.report.findings import EXAMPLES, concluded
from collector.report.prices import PriceSettings
from otel_bridge.configuration import count, one_of
from otel_bridge.statistics.fold import subject_of
from otel_bridge.statistics.operations import Operation
from otel_bridge.statistics.sums import WHOLE, Example

_MOST_BUCKETS = 90
_LEAST_SERIES_MS = 60_000
_SECONDS = (1, 5, 15, 30)
_BUCKET_SECONDS = (*_SECONDS, *(60 * n for n in _SECONDS), *(3600 * n for n in (1, 3, 6, 12)))
_DAY_MS = 86_400_000
_OUTLYING_MS = 365 * _DAY_MS
# Past any date, and at the end of a longest period, so that an open end needs no shorter ones.
_ALL_TIME = {"since": -1 << 50, "until": 1 << 50}
_SERIES_KEYS = ("retried", "recovered", "gave_up", "wasted_us", "wasted_tokens", "wasted_usd")
_PARSERS: dict[str, Any] = {"since": moment_ms, "until": moment_ms, "sort": one_of(*summing.SORTS)}
_IN_RANGE = "sort_ms >= :since AND sort_ms < :until"
_EXAMPLES_IN_RANGE = f"example IS NOT NULL AND subject = :subject AND {_IN_RANGE}"


def report(sql: sqlite3.Connection, query: Mapping[str, str]) -> dict[str, Any]:
    given = parse_query(query, **_PARSERS)
    times = _ALL_TIME | given
    summed, ids = sums.between(sql, times["since"], times["until"])
    examples = _examples(sql, [ids[subject] for subject in concluded(summed)], times)
    reply = summing.as_json(summed, lambda subject: examples[ids[subject]], given.get("sort", "time"))
    for finding, best in zip(reply["findings"], filter(None, examples.values()), strict=True):
        finding["example_steps"] = [opaque_path(example.path) for example in best]
    series = _series(sql, ids.get(WHOLE), given)
    (uncounted,) = sql.execute("SELECT count(*) FROM uncounted").fetchone()
    return reply | {"series": series, "uncounted": uncounted}


def operation(sql: sqlite3.Connection, query: Mapping[str, str]) -> dict[str, Any]:
    given = parse_query(query, service=str, name=str, limit=count, **_PARSERS)
    subject = subject_of(Operation(given.get("service"), given.get("name", "")))
    number = sums.known_ids(sql, [subject]).get(subject)
    keys = summing.SORTS.values()
    order = ", ".join(f"{key} DESC" for key in (summing.SORTS[given.get("sort", "time")], *keys, "graph"))
    rows = sql.execute(
        f"""SELECT path, {", ".join(keys)}, {SUMMARY_COLUMNS} FROM (
            SELECT graph, path, {", ".join(keys)} FROM retry_shares
            WHERE {_EXAMPLES_IN_RANGE} AND (retried OR wasted_tokens) ORDER BY {order} LIMIT :limit
        ) CROSS JOIN graphs ON id = graph ORDER BY {order}""",
        _ALL_TIME | given | {"subject": number, "limit": min(given.get("limit", DEFAULT_PAGE), MAX_PAGE)},
    )
    traces = [summary(row[4:]) | {"step": opaque_path(row[0])} | _named(keys, row[1:4]) for row in rows]
    return {"series": _series(sql, number, given), "traces": traces}


def cost(sql: sqlite3.Connection, trace_id: str, prices: PriceSettings) -> dict[str, Any]:
    """The report's totals for this graph alone."""
    reply = summing.as_json(count_one(sql, of_graph(sql, trace_id, "id")[0], prices), lambda _: (), "time")
    return {**reply["totals"], "unpriced_models": reply["unpriced_models"]}


def _named(keys: Iterable[str], values: Iterable[float]) -> dict[str, float]:
    return {key: summing.rounded(key, value) for key, value in zip(keys, values, strict=True)}


def _extent(sql: sqlite3.Connection, given: dict[str, Any], reach_ms: int) -> tuple[int, int]:
    """The range, with an open end at the furthest graph within reach of the middle one.

    After a given start, it also takes in the present.
    """
    first, last = (
        sql.execute(
            f"""WITH middle (ms) AS (
            SELECT sort_ms FROM graphs WHERE {_IN_RANGE} ORDER BY sort_ms DESC
            LIMIT 1 OFFSET (SELECT (count(*) - 1) / 2 FROM graphs WHERE {_IN_RANGE})
        ) SELECT (SELECT min(sort_ms) FROM graphs WHERE sort_ms >= ms - :reach),
            (SELECT max(sort_ms) FROM graphs WHERE sort_ms <= ms + :reach) FROM middle""",
            _ALL_TIME | given | {"reach": reach_ms},
        ).fetchone()
        or [now_ms(sql)] * 2
    )
    latest = max(last, now_ms(sql)) if "since" in given else last
    return given.get("since", min(first, last - _LEAST_SERIES_MS)), given.get("until", latest + 1)


def _examples(
    sql: sqlite3.Connection, subjects: list[int], times: dict[str, Any]
) -> dict[int, list[Example]]:
    (rows,) = sql.execute(
        f"""SELECT json_group_array(json_array(value, json((
            SELECT json_group_array(json_array(calls, example_us, example, path, json(layer_attempts))) FROM (
                SELECT calls, example_us, example, path, layer_attempts FROM retry_shares
                WHERE {_EXAMPLES_IN_RANGE.replace(":subject", "chosen.value")}
                ORDER BY calls DESC, example_us DESC, example DESC LIMIT {EXAMPLES}
            ))))) FROM json_each(:subjects) AS chosen""",
        times | {"subjects": as_json(subjects)},
    ).fetchone()
    found = msgspec.json.decode(rows, type=list[tuple[int, list[Example]]])
    return {subject: sorted(examples, reverse=True) for subject, examples in found}


def _series(sql: sqlite3.Connection, subject: int | None, given: dict[str, Any]) -> list[dict[str, float]]:
    """One subject's retries, in buckets that divide the range. Outlying graphs get one at either end."""
    (since, until), (first, end) = (_extent(sql, given, ms) for ms in (_ALL_TIME["until"], _OUTLYING_MS))
    if first >= end:
        return []
    least = (end - first) / _MOST_BUCKETS
    days = _DAY_MS * -int(-least // _DAY_MS)
    width = next((1000 * seconds for seconds in _BUCKET_SECONDS if 1000 * seconds >= least), days)
    origin = first - first % width
    (rows,) = sql.execute(
        f"""SELECT json_group_object(start, json(figures)) FROM (
            SELECT CASE WHEN sort_ms < {first} THEN {since} WHEN sort_ms >= {end} THEN {end}
                ELSE max({first}, sort_ms - (sort_ms - {origin}) % {width}) END AS start,
                json_array({", ".join(f"total({key})" for key in _SERIES_KEYS)}) AS figures
            FROM retry_shares WHERE {_EXAMPLES_IN_RANGE} GROUP BY start
        )""",
        _ALL_TIME | given | {"subject": subject},
    ).fetchone()
    by_start = msgspec.json.decode(rows, type=dict[int, list[float]])
    edges = sorted({min(since, first), first, *range(origin + width, end, width), end, until})
    return [
        {"since_ms": start, "until_ms": stop}
        | ({} if first <= start < end else {"outlying": True})
        | _named(_SERIES_KEYS, by_start.get(start, [0] * len(_SERIES_KEYS)))
        for start, stop in pairwise(edges)
    ]
