"""The list of graphs: its filters, its pages and each graph's summary."""

import math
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
# The least time that a graph has taken, if some attempt has not ended. One that is open is still taking
# time, unless its records came a day late, as from an import or a wrong clock.
_KNOWN_US = "max(coalesce(last_us, 0), last_open_us)"
_ELAPSED_US = f"""iif(closed OR received_at - sort_ms / 1e3 - {_KNOWN_US} / 1e6 > 86400,
    {_KNOWN_US}, max({_KNOWN_US}, 1000 * ({{now}} - sort_ms)))"""
# What `summary` takes.
SUMMARY_COLUMNS = f"""(SELECT count(*) FROM failures WHERE graph = id),
    iif(in_flight_count > 0, {_ELAPSED_US.format(now="now_ms()")}, last_us - first_us), {GRAPH_COLUMNS}"""
_AS_STORED = (
    *("trace_id", "name", "started_at", "format_version", "service", "status", "revision"),
    *("step_count", "attempt_count", "retry_count", "error_count", "records_lost"),
)
_IN_SESSION = """id IN (SELECT graph FROM labels WHERE kind = 'session_id' AND label = {0}
    UNION ALL SELECT id FROM graphs WHERE session_id = {0})"""
_HAS_FAILED_STEPS = "(error_count > 0 AND EXISTS (SELECT 1 FROM failures WHERE graph = id))"


def moment_ms(text: str) -> int:
    """A moment in ISO 8601. With no offset it is in UTC."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("expected a time such as 2026-03-01T09:30:00Z") from None
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)


def now_ms(sql: sqlite3.Connection) -> int:
    """The server's clock, which the store lends to SQL."""
    return int(sql.execute("SELECT now_ms()").fetchone()[0])


# A query parameter's condition, and the parser of its argument.
_FILTERS: dict[str, tuple[str, Callable[[str], object]]] = {
    "q": (f"(instr(folded_name, :folded_q) > 0 OR {_IN_SESSION.format(':q')})", str),
    "name": ("instr(folded_name, :name) > 0", str.casefold),
    "service": ("EXISTS (SELECT 1 FROM services WHERE graph = id AND services.service = :service)", str),
    "status": ("status = :status", one_of("ok", "error", IN_FLIGHT)),
    "has_retries": ("(retry_count > 0) = :has_retries", switch),
    "has_errors": ("(error_count > 0) = :has_errors", switch),
    "has_failed_steps": (f"{_HAS_FAILED_STEPS} = :has_failed_steps", switch),
    "has_loss": ("(records_lost > 0 OR truncated) = :has_loss", switch),
    "otel_trace_id": ("otel_trace_id = :otel_trace_id", str.lower),
    "session_id": (_IN_SESSION.format(":session_id"), str),
    "work_id": ("id IN (SELECT graph FROM labels WHERE kind = 'work_id' AND label = :work_id)", str.lower),
    "since": ("sort_ms >= :since", moment_ms),
    "until": ("sort_ms < :until", moment_ms),
}
_PARSERS = {name: parse for name, (_, parse) in _FILTERS.items()}
# An order's key, for each part of the graphs. The parts are read apart, so that most can use an index.
_ORDERS = {
    "started": {"1": "sort_ms"},
    "duration": {"in_flight_count = 0": "sort_us", "in_flight_count > 0": _ELAPSED_US.format(now=":now")},
}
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
    given = parse_query(query, limit=count, cursor=_position, sort=one_of(*_ORDERS), **_PARSERS)
    limit, sort = min(given.get("limit", DEFAULT_PAGE), MAX_PAGE), given.get("sort", "started")
    condition, arguments = _matching(given)
    # Every page is ordered as of the first one's time, or a running graph could slip between two.
    key, last_id, now = (*given.get("cursor", (math.inf, 0)), now_ms(sql))[:3]
    rows: list[Any] = []
    for part, order in _ORDERS[sort].items():
        rows += sql.execute(
            f"""SELECT {order}, id, {SUMMARY_COLUMNS} FROM graphs WHERE {part} AND {condition}
            AND ({order}, id) < (:key, :id) ORDER BY 1 DESC, 2 DESC LIMIT :most""",
            arguments | {"key": key, "id": last_id, "now": now, "most": limit + 1},
        )
    rows.sort(reverse=True)
    as_of = f"_{now}" if sort == "duration" else ""
    return {
        "traces": [summary(row[2:]) for row in rows[:limit]],
        "next": "{}_{}".format(*rows[limit - 1]) + as_of if len(rows) > limit else None,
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


def _matching(given: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    condition = " AND ".join(_FILTERS[name][0] for name in _FILTERS if name in given)
    return condition or "1", given | {"folded_q": given.get("q", "").casefold()}


def _position(cursor: str) -> list[int]:
    if not re.fullmatch(r"-?\d{1,19}_\d{1,18}(_\d{1,15})?", cursor) or abs(int(cursor.split("_")[0])) >> 63:
        raise ValueError("expected the `next` of an earlier page")
    return [int(number) for number in cursor.split("_")]


def list_services(sql: sqlite3.Connection, query: Mapping[str, str]) -> dict[str, Any]:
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
    failed_steps, elapsed_us, graph = row[0], row[1], GraphRow(*row[2:])
    last_record = datetime.fromtimestamp(graph.received_at, UTC).isoformat(timespec="milliseconds")
    return {key: getattr(graph, key) for key in _AS_STORED} | {
        "duration_us": None if graph.last_us is None else graph.last_us - (graph.first_us or 0),
        "elapsed_us": elapsed_us,
        "tags": msgspec.Raw(graph.tags),
        "failed_step_count": failed_steps,
        "in_flight": graph.in_flight_count > 0,
        "closed": bool(graph.closed),
        "truncated": bool(graph.truncated),
        "last_record_at": last_record.replace("+00:00", "Z"),
    }
