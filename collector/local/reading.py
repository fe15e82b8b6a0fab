"""One graph as readers see it: derived fields added, paths made opaque, content ids left out."""

import base64
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, groupby, pairwise
from operator import attrgetter
from typing import Any

import msgspec

from collector.local.excerpts import Excerpts
from collector.local.listing import SUMMARY_COLUMNS, summary
from collector.local.refusals import Refusal
from collector.local.schema import AttemptRow
from otel_bridge.records.kinds import Handle
from otel_bridge.records.paths import ORDINAL_DIGITS


def read_graph(sql: sqlite3.Connection, trace_id: str, since: int) -> dict[str, Any]:
    """The summary, and the steps that changed after the revision `since`."""
    graph_id, *row = of_graph(sql, trace_id, f"id, {SUMMARY_COLUMNS}")
    graph = summary(row)
    return graph | {"steps": list(_steps(sql, graph_id, since)) if graph["revision"] > since else []}


def read_slot(sql: sqlite3.Connection, trace_id: str, path: str, attempt: int, slot: str) -> dict[str, Any]:
    (graph_id,) = of_graph(sql, trace_id, "id")
    row = sql.execute(
        "SELECT document FROM attempts WHERE graph = ? AND path = ? AND attempt = ?",
        (graph_id, _hex_path(path), attempt),
    ).fetchone()
    if row is None:
        raise Refusal(404, "not_found", "this trace has no such attempt")
    slots = msgspec.json.decode(row[0], type=AttemptRow).slots
    handle = next((handle for name, handle in slots.items() if name == slot), None)
    if handle is None:
        raise Refusal(404, "not_found", "this attempt has no such slot")
    row = sql.execute(
        "SELECT bytes FROM contents WHERE graph = ? AND content_id = ?", (graph_id, handle.content_id)
    ).fetchone()
    if row is None:
        return _handle(handle, arrived=False) | {"value": None}
    shown = base64.b64encode(row[0]) if handle.encoding == "base64" else row[0]
    return _handle(handle, arrived=True) | {"value": shown.decode(errors="replace")}


def of_graph(sql: sqlite3.Connection, trace_id: str, columns: str) -> list[Any]:
    row = sql.execute(f"SELECT {columns} FROM graphs WHERE trace_id = ?", (trace_id,)).fetchone()
    if row is None:
        raise Refusal(404, "not_found", "no trace has this id")
    return list(row)


def _steps(sql: sqlite3.Connection, graph_id: int, since: int) -> Iterator[dict[str, Any]]:
    # One row for all: fetching each row gives up the interpreter lock, which is slow to win back.
    documents, arrivals = sql.execute(
        """SELECT (SELECT group_concat(document) FROM attempts WHERE graph = :id),
            (SELECT group_concat('"' || content_id || '":' || revision) FROM contents WHERE graph = :id)""",
        {"id": graph_id},
    ).fetchone()
    attempts = msgspec.json.decode(f"[{documents or ''}]", type=list[AttemptRow])
    content_revisions = msgspec.json.decode(f"{{{arrivals or ''}}}", type=dict[str, int])
    attempts.sort(key=attrgetter("path", "attempt"))
    steps = (list(group) for _, group in groupby(attempts, attrgetter("path")))
    changed = [tries for tries in steps if any(_changed(each, content_revisions, since) for each in tries)]
    excerpts = Excerpts(sql, graph_id, list(chain.from_iterable(changed)))
    opaque = cache(opaque_path)
    for tries in changed:
        path = tries[0].path
        shown = [_attempt(attempt, content_revisions) | excerpts.of(attempt) for attempt in tries]
        for later, (before, after) in zip(shown[1:], pairwise(map(_input_id, tries)), strict=True):
            if before and after:
                later["input_changed"] = before != after
        yield {
            "path": opaque(path),
            "parent_path": opaque(path[:-ORDINAL_DIGITS]) or None,
            "depth": len(path) // ORDINAL_DIGITS - 1,
            "name": tries[0].name,
            "attempt_grouping": _grouping(tries),
            "attempts": shown,
        }


def _input_id(attempt: AttemptRow) -> str | None:
    return attempt.slots["input"].content_id if "input" in attempt.slots else None


def _changed(attempt: AttemptRow, content_revisions: Mapping[str, int], since: int) -> bool:
    return attempt.revision > since or any(
        content_revisions.get(handle.content_id, 0) > since for handle in attempt.slots.values()
    )


def _grouping(attempts: Sequence[AttemptRow]) -> str:
    if any(attempt.declared_retryable for attempt in attempts):
        return "declared"
    return "observed_retry" if any(attempt.continues_retry for attempt in attempts) else "single"


def _attempt(attempt: AttemptRow, content_revisions: Mapping[str, int]) -> dict[str, Any]:
    return {
        "attempt": attempt.attempt,
        "name": attempt.name,
        "parent_name": attempt.parent_name,
        "started_us": attempt.started_us,
        "duration_us": attempt.duration_us,
        "status": attempt.status,
        "error_class": attempt.error_class,
        "declared_retryable": attempt.declared_retryable,
        "continues_retry": attempt.continues_retry,
        "slots": {
            slot: _handle(handle, arrived=handle.content_id in content_revisions)
            for slot, handle in attempt.slots.items()
        },
    }


def _handle(handle: Handle, *, arrived: bool) -> dict[str, Any]:
    state = handle.state if arrived else "missing"
    return {"state": state, "encoding": handle.encoding, "size_bytes": handle.size_bytes}


def opaque_path(hex_path: str) -> str:
    return base64.b32encode(bytes.fromhex(hex_path)).decode().rstrip("=")


def _hex_path(opaque: str) -> str:
    try:
        return base64.b32decode(opaque + "=" * (-len(opaque) % 8)).hex()
    except ValueError:
        raise Refusal(404, "not_found", "this trace has no such step") from None
