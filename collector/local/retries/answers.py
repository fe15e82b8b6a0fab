"""The replies of /v1/retries: the report over a time range, and the graphs of one operation."""

import sqlite3
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from collector.local.listing import DEFAULT_PAGE, MAX_PAGE, SUMMARY_COLUMNS, moment_ms, parse_query, summary
from collector.local.reading import of_graph, opaque_path
from collector.local.retries import sums
from collector.local.retries.counting import count_one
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
# Past any date, and at the end of a longest period, so that an open end needs no shorter ones.
_FOR_EVER_MS = 1 << 50
_SERIES_KEYS = ("retried", "recovered", "gave_up", "wasted_us", "wasted_tokens", "wasted_usd")
_PARSERS: dict[str, Any] = {"since": moment_ms, "until": moment_ms, "sort": one_of(*summing.SORTS)}
_EXAMPLES_IN_RANGE = "example IS NOT NULL AND subject = :subject AND sort_ms >= :since AND sort_ms < :until"


class _Range(NamedTuple):
    """Of graphs' starts, in milliseconds."""

    since: int
    until: int


def report(query: Mapping[str, str], sql: sqlite3.Connection, now: float) -> dict[str, Any]:
    given = parse_query(query, **_PARSERS)
    times = _Range(given.get("since", -_FOR_EVER_MS), given.get("until", _FOR_EVER_MS))
    summed, ids = sums.between(sql, *times)
    examples = _examples(sql, [ids[subject] for subject in concluded(summed)], times)
    reply = summing.as_json(summed, lambda subject: examples[ids[subject]], given.get("sort", "time"))
    for finding, best in zip(reply["findings"], filter(None, examples.values()), strict=True):
        finding["example_steps"] = [opaque_path(example.path) for example in best]
    series = _series(sql, ids.get(WHOLE), _range(sql, given, now))
    (uncounted,) = sql.execute("SELECT count(*) FROM uncounted").fetchone()
    return reply | {"series": series, "uncounted": uncounted}


def operation(query: Mapping[str, str], sql: sqlite3.Connection, now: float) -> dict[str, Any]:
    given = parse_query(query, service=str, name=str, limit=count, **_PARSERS)
    subject = subject_of(Operation(given.get("service"), given.get("name", "")))
    number, times = sums.known_ids(sql, [subject]).get(subject), _range(sql, given, now)
    keys = summing.SORTS.values()
    order = ", ".join(f"{key} DESC" for key in (summing.SORTS[given.get("sort", "time")], *keys, "graph"))
    rows = sql.execute(
        f"""SELECT path, {", ".join(keys)}, {SUMMARY_COLUMNS} FROM (
            SELECT graph, path, {", ".join(keys)} FROM retry_shares
            WHERE {_EXAMPLES_IN_RANGE} AND (retried OR wasted_tokens) ORDER BY {order} LIMIT :limit
        ) CROSS JOIN graphs ON id = graph ORDER BY {order}""",
        times._asdict() | {"subject": number, "limit": min(given.get("limit", DEFAULT_PAGE), MAX_PAGE)},
    )
    traces = [summary(row[4:]) | {"step": opaque_path(row[0])} | _named(keys, row[1:4]) for row in rows]
    return {"series": _series(sql, number, times), "traces": traces}


def cost(sql: sqlite3.Connection, trace_id: str, prices: PriceSettings) -> dict[str, Any]:
    """The report's totals for this graph alone."""
    totals = count_one(sql, of_graph(sql, trace_id, "id")[0], prices)
    return _named(summing.KEYS, (getattr(totals, key) for key in summing.KEYS))


def _named(keys: Iterable[str], values: Iterable[float]) -> dict[str, float]:
    return {key: summing.rounded(key, value) for key, value in zip(keys, values, strict=True)}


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
            SELECT json_group_array(json_array(calls, example_us, example, path, json(layer_attempts))) FROM (
                SELECT calls, example_us, example, path, layer_attempts FROM retry_shares
                WHERE {_EXAMPLES_IN_RANGE.replace(":subject", "chosen.value")}
                ORDER BY calls DESC, example_us DESC, example DESC LIMIT {EXAMPLES}
            ))))) FROM json_each(:subjects) AS chosen""",
        times._asdict() | {"subjects": msgspec.json.encode(subjects).decode()},
    ).fetchone()
    found = msgspec.json.decode(rows, type=list[tuple[int, list[Example]]])
    return {subject: sorted(examples, reverse=True) for subject, examples in found}


def _series(sql: sqlite3.Connection, subject: int | None, times: _Range) -> list[dict[str, float]]:
    """The retries of one subject, in buckets that divide the whole range."""
    if times.since >= times.until:
        return []
    least = (times.until - times.since) / _MOST_BUCKETS
    days = _DAY_MS * -int(-least // _DAY_MS)
    width = next((1000 * seconds for seconds in _BUCKET_SECONDS if 1000 * seconds >= least), days)
    origin = times.since - times.since % width
    sums_of = ", ".join(f"total({key})" for key in _SERIES_KEYS)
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
        | _named(_SERIES_KEYS, by_start.get(start, [0] * len(_SERIES_KEYS)))
        for start in range(origin, times.until, width)
    ]
