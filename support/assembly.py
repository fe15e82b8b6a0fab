"""Runs the collector's store and assembly in this process, with time as an argument."""

from collector.history.conversion import Collected, Conversion
from collector.otlp.requests import LOG_RECORDS, TRACES, split
from collector.pipeline.admission import Admission
from collector.pipeline.jobs import PlacingSettings, Runner
from collector.pipeline.placer import Placer
from collector.storage.budget import DiskBudget
from collector.storage.settings import StoreSettings
from collector.storage.store import Store
from collector.storage.traces import Traces
from otel_bridge.assembly.outbox_entries import lines_of
from otel_bridge.configuration import load
from otel_bridge.log import ThrottledLog
from otel_bridge.settings import GraphSettings, WaitSettings
from support.graphs import graphs_of, only_graph
from support.otlp import LogRecord, request


def requests(items, **options):
    for signal in (TRACES, LOG_RECORDS):
        if own := [item for item in items if isinstance(item, LogRecord) == (signal is LOG_RECORDS)]:
            yield split(signal, request(*own, **options))


def converted(*batches, **settings):
    """The record lines for batches of spans and log records, placed together."""
    with Conversion(load(GraphSettings, settings, {}), ThrottledLog()) as conversion:
        for batch in batches:
            for parsed in [split(TRACES, batch)] if isinstance(batch, bytes) else requests(batch):
                conversion.add(parsed)
        return b"".join(map(lines_of, conversion.entries()))


def graph_of(*items, **settings):
    return only_graph(converted(items, **settings))


def assert_balanced(counters):
    for items in (counters.spans, counters.logs):
        ended = items.placed + items.duplicate + items.filtered.total() + items.lost.total()
        assert ended + items.waiting == items.received
    assert min(counters.by_name().values(), default=0) >= 0


class Timeline:
    def __init__(self, directory, **settings):
        self.now = 0.0
        waits, limits = load(WaitSettings, settings, {}), load(StoreSettings, settings, {})
        self.store = Store(directory, DiskBudget(limits.max_disk), durable=False)
        self._admission = Admission(self.store, limits.max_trace_spans, waits.settle)
        placing, self._entries = PlacingSettings(load(GraphSettings, settings, {}), waits), Collected()
        self._placer = Placer(self.store, Runner(), placing, self._entries, ThrottledLog())

    @property
    def lines(self):
        return lines_of(self._entries)

    def send(self, *items, **options):
        with self.store.transaction() as counters:
            receipts = self._admission.admit(list(requests(items, **options)), self.now, counters)
        assert_balanced(self.counters)
        return receipts

    def wait(self, seconds):
        until = self.now + seconds
        while (due := Traces(self.store).next_due()) is not None and due <= until:
            self.now = max(self.now, due)
            self._placer.place_due(self.now)
            assert_balanced(self.counters)
        self.now = until
        while Traces(self.store).forget(until):
            pass
        return self.graphs

    @property
    def counters(self):
        return self.store.counters

    @property
    def graphs(self):
        return graphs_of(self.lines)

    @property
    def graph(self):
        return only_graph(self.lines)
