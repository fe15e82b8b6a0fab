"""The few things inside values that are wanted without the whole. Another producer's may hold anything."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from collector.local.schema import AttemptRow
from otel_bridge.records.kinds import Slot

_MESSAGE_CHARACTERS = 1000
_UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)


class _Usage(msgspec.Struct, omit_defaults=True, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None


class _Notes(msgspec.Struct, array_like=True, gc=False):
    """Keys of the span entry, which starts the `logs` slot."""

    service: str | None
    model: str | None
    usage: _Usage | None
    hidden_retries: int | None
    retry_evidence: str | None
    work_id: str | None
    will_retry: bool | None


class _Entry(msgspec.Struct, gc=False):
    type: str
    service: str


class _Logs(msgspec.Struct, array_like=True, gc=False):
    first: _Entry


_decode_notes = msgspec.json.Decoder(_Notes).decode
_decode_logs = msgspec.json.Decoder(_Logs).decode

# SQLite cuts each value down, so that large ones are never all in memory.
_NOTES = f"""CASE WHEN json_valid(text) THEN CASE json_extract(text, '$[0].type') WHEN 'span' THEN
    json_extract(text, {", ".join(f"'$[0].{key}'" for key in _Notes.__struct_fields__)}) END END"""
_MESSAGE = f"""substr(CASE WHEN json_valid(text) THEN json_extract(text, '$.message') ELSE text END,
    1, {_MESSAGE_CHARACTERS})"""


def service_in(value: bytes) -> str | None:
    """The service that the value's span entry names, if it has one."""
    if not value.startswith(b"["):
        return None
    try:
        entry = _decode_logs(value).first
    except _UNREADABLE:
        return None
    return entry.service if entry.type == "span" else None


class Excerpts:
    """What the `logs` and `error` slots say of some attempts of one graph."""

    def __init__(self, sql: sqlite3.Connection, graph_id: int, attempts: Sequence[AttemptRow]) -> None:
        self._logs: dict[str, dict[str, Any]] = {}
        for content_id, excerpt in _select(sql, graph_id, _NOTES, [_id(each, "logs") for each in attempts]):
            with suppress(*_UNREADABLE):  # The slot still shows it.
                notes = msgspec.structs.asdict(_decode_notes(excerpt))
                self._logs[content_id] = {key: value for key, value in notes.items() if value is not None}
        messages = _select(sql, graph_id, _MESSAGE, [_id(each, "error") for each in attempts])
        self._errors = {key: {"error_message": text.decode(errors="replace")} for key, text in messages}

    def of(self, attempt: AttemptRow) -> dict[str, Any]:
        return self._logs.get(_id(attempt, "logs"), {}) | self._errors.get(_id(attempt, "error"), {})


def _id(attempt: AttemptRow, slot: Slot) -> str:
    handle = attempt.slots.get(slot)
    return handle.content_id if handle and handle.encoding != "base64" else ""


def _select(
    sql: sqlite3.Connection, graph_id: int, expression: str, content_ids: Sequence[str]
) -> Iterator[tuple[str, bytes]]:
    # One row for all: fetching each row gives up the interpreter lock, which is slow to win back.
    (joined,) = sql.execute(
        f"""SELECT group_concat(content_id || ' ' || hex({expression})) FROM (
            SELECT content_id, CAST(bytes AS TEXT) AS text FROM contents
            WHERE graph = ? AND content_id IN (SELECT value FROM json_each(?))
        )""",
        (graph_id, json.dumps(content_ids)),
    ).fetchone()
    for pair in (joined or "").split(","):
        content_id, _, excerpt = pair.partition(" ")
        if excerpt:
            yield content_id, bytes.fromhex(excerpt)
