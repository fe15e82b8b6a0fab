"""Runs the collector's store and assembly in this process, with time as an argument."""

from collector.conversion import Conversion
from collector.otlp.intake import LOG_RECORDS, TRACES, split
from collector.settings import StoreSettings
from collector.storage.admission import Admission
from collector.storage.placer import Placer
from collector.storage.store import Store
from otel_bridge.assembly.assembler import Assembler
from otel_bridge.books import Books
from otel_bridge.configuration import load
from otel_bridge.delivery.outbox import trace_close
from otel_bridge.notices import Notices
from otel_bridge.settings import GraphSettings, WaitSettings
from tests.support.graphs import graphs_of, only_graph
from tests.support.otlp import LogRecord, request


def intakes(items, **options):
    for signal in (TRACES, LOG_RECORDS):
        if own := [item for item in items if isinstance(item, LogRecord) == (signal is LOG_RECORDS)]:
            yield split(signal, request(*own, **options))


def converted(*batches, **settings):
    """The record lines for batches of spans and log records, placed together."""
    with Conversion(load(GraphSettings, settings, {}), Notices()) as conversion:
        for batch in batches:
            for intake in [split(TRACES, batch)] if isinstance(batch, bytes) else intakes(batch):
                conversion.add(intake)
        return b"".join(conversion.record_lines())


def graph_of(*items, **settings):
    return only_graph(converted(items, **settings))


def assert_balanced(books):
    for subject in ("spans", "logs"):
        fates = [n for key, n in books.items() if key.startswith(f"{subject}.") and "received" not in key]
        assert sum(fates) == books[f"{subject}.received"]
    assert min(books.values(), default=0) >= 0


class Timeline:
    def __init__(self, directory, **settings):
        self.lines, self.now = b"", 0.0
        waits, limits = load(WaitSettings, settings, {}), load(StoreSettings, settings, {})
        self.store = Store(directory, limits.max_disk, durable=False)
        self._admission = Admission(self.store, limits, waits.settle)
        assembler = Assembler(load(GraphSettings, settings, {}), waits)
        self._placer = Placer(self.store, assembler, self._keep, Notices())

    def _keep(self, connection, parcels, books):
        for parcel in parcels:
            self.lines += parcel.body + (
                trace_close(parcel.graph_id, parcel.closing, 0) if parcel.closing else b""
            )

    def send(self, *items, **options):
        receipts = self._admission.admit(list(intakes(items, **options)), self.now, Books())
        assert_balanced(self.books)
        return receipts

    def wait(self, seconds):
        until = self.now + seconds
        while (due := self._placer.next_due()) is not None and due <= until:
            self.now = max(self.now, due)
            self._placer.place_due(self.now)
            assert_balanced(self.books)
        self.now = until
        while self._placer.forget(until):
            pass
        return self.graphs

    @property
    def books(self):
        return self.store.books

    @property
    def graphs(self):
        return graphs_of(self.lines)

    @property
    def graph(self):
        return only_graph(self.lines)
