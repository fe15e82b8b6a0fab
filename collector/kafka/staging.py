"""Keeps batches on disk, out of reach of placing, until Kafka says that they are ours."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from collector.engine import STOPPING, Busy, Engine
from collector.kafka.batch import Batch, Partition
from collector.kafka.claims import Claim, Position, Verdict
from collector.kafka.set_aside import FILE_NAME, set_aside
from collector.storage.store import for_each_of
from otel_bridge.assembly.ledger import HOME_ELSEWHERE, Ledger
from otel_bridge.books import Books
from otel_bridge.notices import logger

# By signal, the Kafka exporter's setting that keys messages by trace id.
_KEYING = ("partition_traces_by_id", "partition_logs_by_trace_id")

_pack = msgspec.msgpack.Encoder().encode


class Staged(NamedTuple):
    """Stored field by field, like its parts."""

    batch: Batch
    claim: Claim


class Staging:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._store = engine.store
        self._is_closed = False
        with self._store.locked() as connection:
            self.owner: str = connection.execute("SELECT name FROM identity").fetchone()[0]
            bodies = connection.execute("SELECT body FROM staged").fetchall()
        found = (msgspec.msgpack.decode(body, type=Staged) for (body,) in bodies)
        # At most one batch of each partition.
        self.staged = {staged.batch.partition: staged for staged in found}

    @property
    def messages(self) -> int:
        return sum(staged.batch.messages for staged in list(self.staged.values()))

    def stage(self, entries: Sequence[Staged]) -> None:
        """Raises `Busy` if there is no room."""
        rows = [(*entry.batch.partition, _pack(entry)) for entry in entries]
        with self._turn(sum(len(row[-1]) for row in rows)):
            with self._store.transaction(Books()) as connection:
                connection.executemany("INSERT INTO staged VALUES (?, ?, ?)", rows)
            self.staged.update({entry.batch.partition: entry for entry in entries})

    def settle(self, positions: Mapping[Partition, Position], *, is_final: bool) -> None:
        """Admits what is ours and drops what is not, in one transaction.

        `is_final` says that no earlier commit of ours can still take effect. Until then an uncommitted
        batch stays, since the next owner might yet start after it.
        """
        verdicts = {p: positions[p].verdict(claim, batch.end) for p, (batch, claim) in self.staged.items()}
        settled = [p for p, verdict in verdicts.items() if is_final or verdict is not Verdict.UNCOMMITTED]
        if not settled:
            return
        doubted = [self.staged[p].batch for p in settled if verdicts[p] is Verdict.UNKNOWN]
        kept = doubted + [self.staged[p].batch for p in settled if verdicts[p] is Verdict.OURS]
        books = _counted(kept)
        books["kafka.doubted"] += sum(batch.messages for batch in doubted)

        def unstage(connection: sqlite3.Connection) -> None:
            connection.executemany("DELETE FROM staged WHERE topic = ? AND number = ?", settled)
            _keep_off_trace_ids(connection, list({t for batch in doubted for t in batch.by_trace}), books)

        with self._turn():
            # Before the transaction, so that a crash repeats a line rather than loses it.
            set_aside(self._engine, kept)
            self._engine.admit([batch.intake() for batch in kept], books, unstage)
            for partition in settled:
                del self.staged[partition]
            self._engine.note_admitted(books)
        self._report(kept, doubted)

    def close(self) -> None:
        """Returns once any write is over, and refuses later ones."""
        with self._engine.between_rounds():
            self._is_closed = True

    @contextmanager
    def _turn(self, incoming: int = 0) -> Iterator[None]:
        with self._engine.between_rounds(incoming):
            if self._is_closed:
                raise Busy(STOPPING)
            yield

    def _report(self, kept: list[Batch], doubted: list[Batch]) -> None:
        notices = self._engine.notices
        for batch in kept:
            if batch.faults:
                notices.tally(
                    f"%d messages of {batch.topic} cannot be decoded or are too large: see {FILE_NAME}",
                    len(batch.faults),
                )
            if batch.unkeyed:
                notices.tally(
                    f"%d messages of {batch.topic} are not keyed by trace id, so replicas will split their "
                    f"traces: set `{_KEYING[batch.signal]}: true` in the Collector's Kafka exporter",
                    batch.unkeyed,
                )
        for batch in doubted:
            logger.warning(
                "Kafka no longer says who took offsets %d to %d of %s/%d: they are kept, under derived "
                "graph ids, and may appear twice",
                *(batch.first, batch.end - 1, *batch.partition),
            )


def _counted(batches: list[Batch]) -> Books:
    books = Books()
    for batch in batches:
        books.update({"kafka.messages": batch.messages, "kafka.unkeyed": batch.unkeyed})
        books.update(f"kafka.set_aside.{fault.kind}" for fault in batch.faults)
    return books


def _keep_off_trace_ids(connection: sqlite3.Connection, trace_ids: list[bytes], books: Books) -> None:
    """Another replica may hold these traces' roots too, and two graphs with one id would overwrite."""
    query = "SELECT id, body FROM traces LEFT JOIN ledgers ON trace = id WHERE trace_id IN (*)"
    for trace, stored in for_each_of(connection, query, trace_ids):
        ledger = msgspec.msgpack.decode(stored, type=Ledger) if stored else Ledger()
        ledger.home_id = ledger.home_id or HOME_ELSEWHERE
        body = _pack(ledger)
        books["bytes.ledger"] += len(body) - len(stored or b"")
        connection.execute("REPLACE INTO ledgers VALUES (?, ?)", (trace, body))
