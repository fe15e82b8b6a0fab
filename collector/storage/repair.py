"""Makes the salvaged rows of collector.db agree with each other, and counts what is missing as lost."""

import json
import sqlite3
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import lz4.block
import msgspec
from google.protobuf.message import DecodeError
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from collector.otlp.requests import SIGNALS, TRACES, unpack_groups
from collector.storage.checksums import is_intact
from collector.storage.ledgers import unpack_ledger
from collector.storage.outbox import EMPTY_BODY, UNPACKING_ERRORS, owner_of_entry
from collector.storage.store import StoreCounters
from collector.storage.traces import TRACE_ROW_BYTES, owner_of_chunk
from otel_bridge.counters import Reason

_UNDECODABLE = (msgspec.DecodeError, DecodeError, LookupError, AttributeError, *UNPACKING_ERRORS)
_decode_lines = msgspec.json.Decoder().decode_lines


def repair(sql: sqlite3.Connection, incomplete: set[str]) -> list[str]:
    losses = []
    before, clock = _state(sql)
    if before is None or ("state" in incomplete and not before.by_name()):
        before = None
        losses.append("the counters could not be read, so how much was lost is not known")
    counters, found = before or StoreCounters(), StoreCounters()
    _repair_outbox(sql, found)
    if rebuilt := _repair_chunks(sql, found, clock):
        losses.append(f"{rebuilt} traces had to be recognised by their spans")
    if _repair_ledgers(sql, found, incomplete):
        losses.append("some traces are forgotten: their further spans will form new graphs")
    if _drop_undecodable(sql, "staged", "x''", "checksum") or (
        "staged" in incomplete and counters.kafka.messages
    ):
        losses.append("up to one batch of each Kafka partition was lost before it was counted")
    if _drop_undecodable(sql, "inherited", "x''", "NULL"):
        losses.append("some Kafka messages that were to be read again will not be")
    _repair_undelivered(sql)

    for signal, noun in zip(SIGNALS, ("spans", "log records"), strict=True):
        items, left = signal.counters(counters), signal.counters(found)
        if (lost := items.waiting - left.waiting) > 0:
            items.leave_out(Reason.DAMAGED, lost)
            losses.append(f"{lost} waiting {noun} were lost")
        items.received += max(-lost, 0)
        items.waiting, items.waiting_bytes = left.waiting, left.waiting_bytes
    records = counters.records
    if (lost := records.waiting - found.records.waiting) > 0:
        records.lost += lost
        losses.append(f"{lost} undelivered records were lost")
    records.queued += max(-lost, 0)
    records.waiting, records.waiting_bytes = found.records.waiting, found.records.waiting_bytes
    counters.ledger_bytes = found.ledger_bytes
    sql.execute("DELETE FROM state")
    sql.execute("INSERT INTO state (counters, clock) VALUES (?, ?)", (json.dumps(counters.by_name()), clock))
    return losses


def _state(sql: sqlite3.Connection) -> tuple[StoreCounters | None, float]:
    stored, clock = sql.execute("SELECT counters, clock FROM state").fetchone()
    (latest,) = sql.execute("SELECT coalesce(max(last_arrival), 0) FROM traces").fetchone()
    with suppress(ValueError, TypeError, AttributeError):
        return StoreCounters.from_names(json.loads(stored)), max(clock, latest)
    return None, latest


def _repair_outbox(sql: sqlite3.Connection, found: StoreCounters) -> None:
    """A damaged entry is emptied. Its records count in its graph's `records_lost`, like rejected ones."""
    sql.execute("DELETE FROM outbox WHERE typeof(graph_id) != 'text' OR typeof(records) != 'integer'")
    damaged = []
    for entry, graph_id, records, size, _, *others, body, checksum in sql.execute("SELECT * FROM outbox"):
        with suppress(*_UNDECODABLE):
            lines = lz4.block.decompress(body)
            is_as_stored = is_intact(owner_of_entry(graph_id, records, size, *others), body, checksum)
            if is_as_stored and len(lines) == size and len(_decode_lines(lines)) == records:
                continue
        damaged.append((entry,))
    sql.executemany(
        """INSERT INTO rejections SELECT graph_id, records FROM outbox WHERE id = ? AND counts_loss
           ON CONFLICT (graph_id) DO UPDATE SET records = records + excluded.records""",
        damaged,
    )
    empty = [(EMPTY_BODY, entry) for (entry,) in damaged]
    sql.executemany("UPDATE outbox SET records = 0, size = 0, body = ?, checksum = NULL WHERE id = ?", empty)
    totals = "SELECT coalesce(sum(records), 0), coalesce(sum(length(body)), 0) FROM outbox"
    found.records.waiting, found.records.waiting_bytes = sql.execute(totals).fetchone()


def _repair_chunks(sql: sqlite3.Connection, found: StoreCounters, clock: float) -> int:
    """Drops those that have changed. Gives a trace that lost its row a new one, and returns how many did."""
    spans, sizes, trace_ids, damaged = Counter[int](), Counter[int](), {}, []
    for chunk, trace, number, body, checksum in sql.execute(
        "SELECT id, trace, signal, body, checksum FROM chunks"
    ):
        try:
            signal = SIGNALS[number]
            parse = (Span if signal is TRACES else LogRecord).FromString
            ids = [parse(raw).trace_id for group in unpack_groups(body) for raw in group.items]
            (trace_id,) = set(ids)
            if not is_intact(owner_of_chunk(trace_id, number), body, checksum):
                raise ValueError("it has changed")
        except _UNDECODABLE:
            damaged.append((chunk,))
            continue
        trace_ids[trace] = trace_id
        spans[trace] += len(ids) if signal is TRACES else 0
        sizes[trace] += len(body)
        signal.counters(found).waiting += len(ids)
        signal.counters(found).waiting_bytes += len(body)
    sql.executemany("DELETE FROM chunks WHERE id = ?", damaged)
    # Placing indexes a large trace's chunks again.
    sql.execute("UPDATE chunks SET is_indexed = 0 WHERE is_indexed")
    sql.execute("DELETE FROM awaited")
    # A row that is zeroed from some point on may have lost its id, or its times.
    sql.executemany("DELETE FROM traces WHERE id = ? AND trace_id != ?", trace_ids.items())
    rebuilt = sql.executemany(
        "INSERT OR IGNORE INTO traces VALUES (?1, ?2, ?3, ?3, NULL, NULL, 0, 0, 0, '')",
        [(trace, trace_id, clock) for trace, trace_id in trace_ids.items()],
    ).rowcount
    waiting = {trace for (trace,) in sql.execute("SELECT id FROM traces WHERE waiting_bytes")} | set(sizes)
    # `refused` carries the loss to the graph's trace-close.
    sql.executemany(
        """UPDATE traces SET refused = refused + max(waiting_spans - ?1, 0), waiting_spans = ?1,
           waiting_bytes = ?2, due = coalesce(due, ?3), forget_at = NULL WHERE id = ?4""",
        [(spans[trace], sizes[trace], clock, trace) for trace in waiting],
    )
    return max(rebuilt, 0)


def _repair_ledgers(sql: sqlite3.Connection, found: StoreCounters, incomplete: set[str]) -> bool:
    """Says whether any was lost. Part of a ledger could give a path out twice, so each is whole or gone."""
    has_lost_rows = _drop_undecodable(sql, "ledger_rows", "key", "checksum") or "ledger_rows" in incomplete
    dropped = _drop_undecodable(
        sql, "ledgers", "(SELECT trace_id FROM traces WHERE id = trace)", "checksum", unpack_ledger
    )
    if has_lost_rows:
        # Whose rows are missing is not known.
        sql.create_function("is_split", 1, lambda body: unpack_ledger(body).is_split)
        dropped += sql.execute("DELETE FROM ledgers WHERE is_split(body)").rowcount
    sql.execute("DELETE FROM ledgers WHERE trace NOT IN (SELECT id FROM traces)")
    sql.execute("DELETE FROM ledger_rows WHERE trace NOT IN (SELECT trace FROM ledgers)")
    (found.ledger_bytes,) = sql.execute(
        """SELECT ? * (SELECT count(*) FROM traces) + (SELECT coalesce(sum(length(body)), 0) FROM ledgers)
           + (SELECT coalesce(sum(length(key) + length(body)), 0) FROM ledger_rows)""",
        (TRACE_ROW_BYTES,),
    ).fetchone()
    return bool(dropped or incomplete & {"traces", "ledgers"})


def _repair_undelivered(sql: sqlite3.Connection) -> None:
    """A message whose trace has nothing left to deliver would hold its partition's mark back for ever."""
    sql.execute("DELETE FROM trace_entries WHERE entry NOT IN (SELECT id FROM outbox)")
    sql.execute(
        """DELETE FROM undelivered WHERE trace NOT IN (SELECT trace FROM trace_entries)
           AND trace NOT IN (SELECT id FROM traces WHERE due IS NOT NULL)"""
    )


def _drop_undecodable(
    sql: sqlite3.Connection,
    table: str,
    owner: str,
    checksum: str,
    decode: Callable[[bytes], object] = msgspec.msgpack.decode,
) -> int:
    """`owner` and `checksum` are SQL."""

    def is_sound(owner: bytes, body: bytes, checksum: int | None) -> bool:
        try:
            decode(body)
        except _UNDECODABLE:
            return False
        return is_intact(owner, body, checksum)

    sql.create_function(f"is_sound_in_{table}", 3, is_sound)
    row = f"CAST({owner} AS BLOB), CAST(body AS BLOB), {checksum}"
    return sql.execute(f"DELETE FROM {table} WHERE NOT is_sound_in_{table}({row})").rowcount
