"""The list of graphs: its filters, its pages and each graph's summary."""

import re
import sqlite3
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from collector.local.refusals import Refusal
from collector.local.schema import GRAPH_COLUMNS, IN_FLIGHT, Graph
from otel_bridge.configuration import count, one_of, switch
from otel_bridge.log import printable

DEFAULT_PAGE = 50
MAX_PAGE = 1000

# A query parameter's condition, and the parser of its one argument.
_FILTERS: dict[str, tuple[str, Callable[[str], object]]] = {
    "name": ("instr(folded_name, ?) > 0", str.casefold),
    "service": ("service = ?", str),
    "status": ("status = ?", one_of("ok", "error", IN_FLIGHT)),
    "has_retries": ("(retry_count > 0) = ?", switch),
    "has_errors": ("(error_count > 0) = ?", switch),
    "has_loss": ("(records_lost > 0 OR truncated) = ?", switch),
    "otel_trace_id": ("otel_trace_id = ?", str.lower),
}


def list_graphs(sql: sqlite3.Connection, query: Mapping[str, str]) -> dict[str, Any]:
    conditions: list[str] = []
    arguments: list[object] = []
    limit = DEFAULT_PAGE
    for parameter, written in query.items():
        try:
            if parameter not in (known := ("limit", "cursor", *_FILTERS)):
                raise ValueError("the parameters are " + ", ".join(known))
            if not written:  # A search form sends its blank fields too.
                continue
            if parameter == "limit":
                limit = min(count(written), MAX_PAGE)
            elif parameter == "cursor":
                conditions.append("(sort_ms, id) < (?, ?)")
                arguments += _position(written)
            else:
                condition, parse = _FILTERS[parameter]
                conditions.append(condition)
                arguments.append(parse(written))
        except ValueError as error:
            raise Refusal(400, "invalid_query", f"bad `{printable(parameter)}`: {error}") from None
    rows = sql.execute(
        f"""SELECT {GRAPH_COLUMNS} FROM graphs WHERE {" AND ".join(conditions) or "1"}
        ORDER BY sort_ms DESC, id DESC LIMIT ?""",
        [*arguments, limit + 1],
    ).fetchall()
    page = [Graph(*row) for row in rows[:limit]]
    cursor = f"{page[-1].sort_ms}_{page[-1].id}" if len(rows) > limit else None
    return {"traces": [summary(graph) for graph in page], "next": cursor}


def _position(cursor: str) -> list[int]:
    match = re.fullmatch(r"(-?\d{1,18})_(\d{1,18})", cursor)
    if not match:
        raise ValueError("expected the `next` of an earlier page")
    return [int(match[1]), int(match[2])]


def list_services(sql: sqlite3.Connection) -> dict[str, Any]:
    rows = sql.execute("SELECT DISTINCT service FROM graphs WHERE service IS NOT NULL ORDER BY service")
    return {"services": [service for (service,) in rows]}


def summary(graph: Graph) -> dict[str, Any]:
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
        "in_flight": graph.in_flight_count > 0,
        "closed": bool(graph.closed),
        "records_lost": graph.records_lost,
        "truncated": bool(graph.truncated),
        "revision": graph.revision,
    }
