"""Writes what arrived to the waiting tables."""

import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from collector.otlp.decoding import is_root
from collector.otlp.intake import TRACES, Group, Intake
from collector.settings import StoreSettings
from collector.storage.store import Store, for_each_of
from otel_bridge.assembly.assembler import PATIENCE
from otel_bridge.books import LOGS, LOSS_REASONS, SPANS, Books

# About what a trace's row and index entries take, beside its ledger.
TRACE_ROW_BYTES = 120
AT_ONCE = -1.0

# Further writes, which are committed with what is admitted or not at all.
Rider = Callable[[sqlite3.Connection], None]

_pack = msgspec.msgpack.Encoder().encode


class Receipt(NamedTuple):
    """What OTLP reports as a partial success."""

    rejected: int = 0
    reason: str = ""


@dataclass(slots=True)
class _Row:
    id: int
    due_by: float | None = None
    waiting_spans: int = 0
    waiting_bytes: int = 0
    refused: int = 0


def stored_size(intake: Intake) -> int:
    """About what a request will take in the store."""
    return intake.size + TRACE_ROW_BYTES * len(intake.by_trace)


class Admission:
    def __init__(self, store: Store, settings: StoreSettings, settle: float) -> None:
        self._store = store
        self._settings = settings
        self._settle = settle

    def admit(
        self, intakes: Sequence[Intake], now: float, books: Books, rider: Rider | None = None
    ) -> list[Receipt]:
        """One transaction for all of them, so that small requests share a commit."""
        trace_ids = list(dict.fromkeys(trace_id for intake in intakes for trace_id in intake.by_trace))
        with self._store.transaction(books) as connection:
            known = self._known_rows(connection, trace_ids)
            last_id = connection.execute("SELECT max(id) FROM traces").fetchone()[0] or 0
            rows, pieces, receipts = {}, [], []
            for intake in intakes:
                rejected = Books()
                for trace_id, groups in self._kept_shares(intake, books, rejected):
                    if trace_id not in rows:
                        last_id += trace_id not in known
                        rows[trace_id] = known.get(trace_id) or _Row(last_id)
                    if body := self._piece(intake, groups, rows[trace_id], books, rejected):
                        pieces.append((rows[trace_id].id, intake.signal.number, now, body))
                receipts.append(_receipt(rejected, intake.signal.subject))
                books.update(rejected)
            connection.executemany("INSERT INTO pieces VALUES (NULL, ?, ?, ?, ?)", pieces)
            connection.executemany(
                "REPLACE INTO traces VALUES (?, ?, ?, ?, ?, NULL, ?, ?, ?)",
                [self._values(trace_id, row, now) for trace_id, row in rows.items()],
            )
            books["intake.commits"] += 1
            books["bytes.ledger"] += TRACE_ROW_BYTES * len(rows.keys() - known.keys())
            if rider:
                rider(connection)
        return receipts

    def _known_rows(self, connection: sqlite3.Connection, trace_ids: list[bytes]) -> dict[bytes, _Row]:
        query = """SELECT trace_id, id, due_by, waiting_spans, waiting_bytes, refused
                   FROM traces WHERE trace_id IN (*)"""
        return {trace_id: _Row(*rest) for trace_id, *rest in for_each_of(connection, query, trace_ids)}

    def _kept_shares(self, intake: Intake, books: Books, rejected: Books) -> list[tuple[bytes, list[Group]]]:
        books[f"{intake.signal.subject}.received"] += intake.received
        if intake.signal is TRACES:
            rejected.lose(SPANS, "invalid", intake.unaddressed)
            return list(intake.by_trace.items())
        # Records outside any span are ordinary, so the sender is not told of them as of a fault.
        books.lose(LOGS, "no_span", intake.unaddressed)
        if self._store.books["bytes.logs"] + books["bytes.logs"] > self._settings.max_disk // 4:
            rejected.lose(LOGS, "quota", intake.received - intake.unaddressed)
            return []
        return list(intake.by_trace.items())

    def _piece(self, intake: Intake, groups: list[Group], row: _Row, books: Books, rejected: Books) -> bytes:
        number = sum([len(group.items) for group in groups])
        if intake.signal is TRACES:
            room = self._settings.max_trace_spans - row.waiting_spans
            if number > room:
                groups, offered = _leading_and_roots(groups, room), number
                number = sum(len(group.items) for group in groups)
                row.refused += offered - number
                rejected.lose(SPANS, "trace_too_large", offered - number)
            row.waiting_spans += number
        body = _pack(groups) if number else b""
        row.waiting_bytes += len(body)
        books[f"{intake.signal.subject}.waiting"] += number
        books[f"bytes.{intake.signal.subject}"] += len(body)
        return body

    def _values(self, trace_id: bytes, row: _Row, now: float) -> tuple[object, ...]:
        due_by = now + PATIENCE * self._settle if row.due_by is None else row.due_by
        due = AT_ONCE if row.waiting_bytes > self._store.max_trace_bytes else min(now + self._settle, due_by)
        return row.id, trace_id, now, due, due_by, row.waiting_spans, row.waiting_bytes, row.refused


def _leading_and_roots(groups: list[Group], room: int) -> list[Group]:
    """The root arrives last, and without it the rest would have no graph to be counted in."""
    kept = []
    for group in groups:
        fitting = max(room, 0)
        items = group.items[:fitting] + [raw for raw in group.items[fitting:] if is_root(raw)][:1]
        room -= len(items)
        if items:
            kept.append(Group(group.origin, items))
    return kept


def _receipt(rejected: Books, subject: str) -> Receipt:
    reasons = rejected.by_reason(subject, "lost")
    return Receipt(
        sum(reasons.values()), "; ".join(f"{n} refused: {LOSS_REASONS[r]}" for r, n in reasons.items())
    )
