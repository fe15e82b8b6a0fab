"""The list of graphs: its filters, its pages and each graph's summary."""

import re
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from collector.local.refusals import Refusal
from collector.local.schema import GRAPH_COLUMNS, IN_FLIGHT, GraphRow
from otel_bridge.configuration import count, one_of, switch
from otel_bridge.log import printable

DEFAULT_PAGE = 50
MAX_PAGE = 1000
# What `summary` takes.
SUMMARY_COLUMNS = f"(SELECT count(*) FROM failures WHERE graph = id), {GRAPH_COLUMNS}"
_HAS_FAILED_STEPS = "(error_count > 0 AND EXISTS (SELECT 1 FROM failures WHERE graph = id))"


def moment_ms(text: str) -> int:
    """A moment in ISO 8601. With no offset it is in UTC."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("expected a time such as 2026-03-01T09:30:00Z") from None
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)


# A query parameter's condition, and the parser of its one argument.
_FILTERS: dict[str, tuple[str, Callable[[str], object]]] = {
    "name": ("instr(folded_name, ?) > 0", str.casefold),
    "service": ("EXISTS (SELECT 1 FROM services WHERE graph = id AND services.service = ?)", str),
    "status": ("status = ?", one_of("ok", "error", IN_FLIGHT)),
    "has_retries": ("(retry_count > 0) = ?", switch),
    "has_errors": ("(error_count > 0) = ?", switch),
    "has_failed_steps": (f"{_HAS_FAILED_STEPS} = ?", switch),
    "has_loss": ("(records_lost > 0 OR truncated) = ?", switch),
    "otel_trace_id": ("otel_trace_id = ?", str.lower),
    "session_id": ("session_id = ?", str),
    "work_id": ("id IN (SELECT graph FROM works WHERE work_id = ?)", str.lower),
    "since": ("sort_ms >= ?", moment_ms),
    "until": ("sort_ms < ?", moment_ms),
}
_PARSERS = {name: parse for name, (_, parse) in _FILTERS.items()}
_SORT_COLUMNS = {"started": "sort_ms", "duration": "sort_us"}
_TOTALS = {
    "graphs": "1",
    "with_errors": "error_count > 0",
    "with_failed_steps": _HAS_FAILED_STEPS,
    "with_retries": "retry_count > 0",
    "with_loss": "records_lost > 0 OR truncated",
    # In JSON text, only a key is followed by a bare quote and a colon.
    "sampled": """instr(tags, '"sampling.reason":')""",
}


def list_graphs(sql: sqlite3.Connection, query: Mapping[str, str]) -> dict[str, Any]:
    given = parse_query(query, limit=count, cursor=_position, sort=one_of(*_SORT_COLUMNS), **_PARSERS)
    limit, column = (
        min(given.get("limit", DEFAULT_PAGE), MAX_PAGE),
        _SORT_COLUMNS[given.get("sort", "started")],
    )
    condition, arguments = _matching(given)
    if "cursor" in given:
        condition += f" AND ({column}, id) < (?, ?)"
        arguments += given["cursor"]
    rows = sql.execute(
        f"""SELECT {column} || '_' || id, {SUMMARY_COLUMNS} FROM graphs WHERE {condition}
        ORDER BY {column} DESC, id DESC LIMIT ?""",
        [*arguments, limit + 1],
    ).fetchall()
    return {
        "traces": [summary(row[1:]) for row in rows[:limit]],
        "next": rows[limit - 1][0] if len(rows) > limit else None,
    }


def count_graphs(sql: sqlite3.Connection, query: Mapping[str, str]) -> dict[str, Any]:
    """Apart from the list, since it reads the row of every graph that matches."""
    condition, arguments = _matching(parse_query(query, **_PARSERS))
    counts = ", ".join(f"count(*) FILTER (WHERE {counted})" for counted in _TOTALS.values())
    row = sql.execute(f"SELECT {counts} FROM graphs WHERE {condition}", arguments).fetchone()
    return dict(zip(_TOTALS, row, strict=True))


def parse_query(query: Mapping[str, str], **parsers: Callable[[str], object]) -> dict[str, Any]:
    given = {}
    for parameter, written in query.items():
        try:
            if parameter not in parsers:
                raise ValueError("the parameters are " + ", ".join(parsers))
            if written:  # A search form sends its blank fields too.
                given[parameter] = parsers[parameter](written)
        except ValueError as error:
            raise Refusal(400, "invalid_query", f"bad `{printable(parameter)}`: {error}") from None
    return given


def _matching(given: Mapping[str, Any]) -> tuple[str, list[object]]:
    names = [name for name in _FILTERS if name in given]
    return " AND ".join(_FILTERS[name][0] for name in names) or "1", [given[name] for name in names]


def _position(cursor: str) -> list[int]:
    match = re.fullmatch(r"(-?\d{1,19})_(\d{1,18})", cursor)
    if not match or abs(int(match[1])) >= 1 << 63:
        raise ValueError("expected the `next` of an earlier page")
    return [int(match[1]), int(match[2])]


def list_services(sql: sqlite3.Connection) -> dict[str, Any]:
    # One seek for each name, where DISTINCT would read a row for each graph.
    rows = sql.execute(
        """WITH RECURSIVE names (name) AS (
            SELECT min(service) FROM services
            UNION ALL
            SELECT (SELECT min(service) FROM services WHERE service > name) FROM names WHERE name NOT NULL
        ) SELECT name FROM names WHERE name NOT NULL"""
    )
    return {"services": [service for (service,) in rows]}


def summary(row: Sequence[Any]) -> dict[str, Any]:
    failed_steps, graph = row[0], GraphRow(*row[1:])
    last_record = datetime.fromtimestamp(graph.received_at, UTC).isoformat(timespec="milliseconds")
    return {
        "trace_id": graph.trace_id,
        "name": graph.name,
        "started_at": graph.started_at,
        "duration_us": None if graph.last_us is None else graph.last_us - (graph.first_us or 0),
        "format_version": graph.format_version,
        "tags": msgspec.Raw(graph.tags),
        "service": graph.service,
        "status": graph.status,
        "step_count": graph.step_count,
        "attempt_count": graph.attempt_count,
        "retry_count": graph.retry_count,
        "error_count": graph.error_count,
        "failed_step_count": failed_steps,
        "in_flight": graph.in_flight_count > 0,
        "closed": bool(graph.closed),
        "records_lost": graph.records_lost,
        "truncated": bool(graph.truncated),
        "last_record_at": last_record.replace("+00:00", "Z"),
        "revision": graph.revision,
    }
