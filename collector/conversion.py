"""Assembles stored traces: everything is taken in first, through a scratch store, then placed."""

import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from collector.importers import records
from collector.importers.shelf import Shelf
from collector.otlp.intake import Intake
from collector.settings import StoreSettings
from collector.storage.admission import Admission
from collector.storage.placer import Placer
from collector.storage.store import Store
from otel_bridge.assembly.assembler import Assembler
from otel_bridge.assembly.parcels import Parcel
from otel_bridge.books import Books
from otel_bridge.delivery.outbox import trace_close
from otel_bridge.notices import Notices
from otel_bridge.settings import GraphSettings, WaitSettings

_UNBOUNDED = 1 << 60
_ADMIT_BYTES = 4 << 20


class Conversion:
    def __init__(self, settings: GraphSettings, notices: Notices) -> None:
        self._assembler = Assembler(settings, WaitSettings())
        self._notices = notices
        self._scratch = tempfile.TemporaryDirectory(prefix="otel-bridge-")
        self.store = Store(Path(self._scratch.name), _UNBOUNDED, durable=False)
        self._admission = Admission(self.store, StoreSettings(max_disk=_UNBOUNDED), settle=0)
        self._pending: list[Intake] = []
        self._pending_bytes = 0
        # Records that were read as such, and need no assembly.
        self.saved_records = Shelf()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.saved_records.close()
        self.store.close()
        self._scratch.cleanup()

    def add(self, intake: Intake) -> None:
        self._pending.append(intake)
        self._pending_bytes += intake.size + 1000
        if self._pending_bytes >= _ADMIT_BYTES:
            self.flush()

    def parcels(self) -> Iterator[list[Parcel]]:
        """Whole graphs, a few at a time: the assembled ones in order of trace id, then the saved ones."""
        self.flush()
        ready: list[Parcel] = []

        def keep(connection: sqlite3.Connection, parcels: list[Parcel], books: Books) -> None:
            ready.extend(parcels)

        for _ in Placer(self.store, self._assembler, keep, self._notices).place_all():
            yield ready.copy()
            ready.clear()
        yield from records.parcels(self.saved_records)

    def record_lines(self) -> Iterator[bytes]:
        return map(lines_of, self.parcels())

    def flush(self) -> Books:
        """Stores all that was added, and returns the books so far."""
        books = Books()
        self._admission.admit(self._pending, 0.0, books)
        books.report_losses(self._notices)
        self._pending, self._pending_bytes = [], 0
        return self.store.books


def lines_of(parcels: list[Parcel]) -> bytes:
    """The records where no backend answers for them, so that each `trace-close` can be built at once."""
    return b"".join(
        parcel.body + trace_close(parcel.graph_id, parcel.closing, 0) if parcel.closing else parcel.body
        for parcel in parcels
    )
