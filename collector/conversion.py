"""Assembles stored traces: everything is taken in first, through a scratch store, then placed."""

import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from collector.otlp.intake import Intake
from collector.settings import StoreSettings
from collector.storage.admission import Admission
from collector.storage.placer import Placer, Sink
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.store.close()
        self._scratch.cleanup()

    def add(self, intake: Intake) -> None:
        self._pending.append(intake)
        self._pending_bytes += intake.size + 1000
        if self._pending_bytes >= _ADMIT_BYTES:
            self._admit()

    def place(self, sink: Sink) -> Iterator[None]:
        """Gives `sink` the graphs in order of trace id, and yields after each slice of them."""
        self._admit()
        return Placer(self.store, self._assembler, sink, self._notices).place_all()

    def record_lines(self) -> Iterator[bytes]:
        """Runs of whole lines, each graph ending in its `trace-close`."""
        ready: list[Parcel] = []

        def keep(connection: sqlite3.Connection, parcels: list[Parcel], books: Books) -> None:
            ready.extend(parcels)

        for _ in self.place(keep):
            for parcel in ready:
                yield parcel.body
                if parcel.closing:
                    yield trace_close(parcel.graph_id, parcel.closing, 0)
            ready.clear()

    def _admit(self) -> None:
        books = Books()
        self._admission.admit(self._pending, 0.0, books)
        books.report_losses(self._notices)
        self._pending, self._pending_bytes = [], 0
