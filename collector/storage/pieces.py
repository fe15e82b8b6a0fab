"""The stored pieces of one trace: decoded for a look at it, and cut down to what still waits."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import msgspec

from collector.otlp.decoding import logs_of, spans_of
from collector.otlp.intake import SIGNALS, TRACES, Group
from otel_bridge.assembly.assembler import Trace
from otel_bridge.assembly.waiting import Waiting
from otel_bridge.books import Books
from otel_bridge.spans import ENDED

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(list[Group]).decode


class Piece(NamedTuple):
    id: int
    signal: int
    arrived: float
    body: bytes


class Remains(NamedTuple):
    """What is left of a piece. An empty body means nothing."""

    id: int
    body: bytes
    spans: int


def load(pieces: Sequence[Piece], trace_id: str, trace: Trace, books: Books) -> None:
    """Moves the pieces' items into `trace.waiting`, and takes them off the books as stored."""
    ticket = 0
    for _, signal, arrived, body in pieces:
        if signal == TRACES.number:
            spans = spans_of(_unpack(body), trace_id, arrived, ticket)
            trace.waiting.add_spans(spans, trace.ledger, books)
            number = len(spans)
        else:
            logs = logs_of(_unpack(body), trace_id, arrived, ticket)
            trace.waiting.add_logs(logs, trace.ledger, books)
            number = len(logs)
        ticket += number
        _book(books, signal, -number, -len(body))


def remains(pieces: Sequence[Piece], waiting: Waiting, books: Books) -> Iterator[Remains]:
    """Puts what still waits back on the books. The next look meets it as if it were new."""
    started = {span.ticket for span in waiting.spans.values() if span.state != ENDED}
    logs = {log.ticket for records in waiting.logs.values() for log in records.values()}
    held = logs | {span.ticket for span in waiting.spans.values()}
    books["spans.filtered.start_notice"] -= len(started)
    tickets = count()
    for piece in pieces:
        kept_groups = []
        kept_tickets: list[int] = []
        for group in _unpack(piece.body):
            kept = {ticket: raw for raw, ticket in zip(group.items, tickets, strict=False) if ticket in held}
            kept_tickets += kept
            if kept:
                kept_groups.append(Group(group.origin, list(kept.values())))
        body = _pack(kept_groups) if kept_groups else b""
        _book(books, piece.signal, len(kept_tickets), len(body))
        is_spans = piece.signal == TRACES.number
        if is_spans and (log_spans := len(logs.intersection(kept_tickets))):
            books.subtract({"spans.filtered.log": log_spans, "logs.received": log_spans})
        yield Remains(piece.id, body, len(kept_tickets) if is_spans else 0)


def write_off(pieces: Sequence[Piece], books: Books) -> None:
    for piece in pieces:
        number = sum(len(group.items) for group in _unpack(piece.body))
        books.lose(SIGNALS[piece.signal].subject, "untranslatable", number)
        _book(books, piece.signal, -number, -len(piece.body))


def _book(books: Books, signal: int, number: int, size: int) -> None:
    subject = SIGNALS[signal].subject
    books[f"{subject}.waiting"] += number
    books[f"bytes.{subject}"] += size
