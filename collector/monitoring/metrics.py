"""The collector's metrics. Their names are public."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from collector.pipeline.operation_counts import MEANINGS
from collector.pipeline.wiring import Pipeline
from collector.receivers.handling import OUTCOMES, ExportHandler
from collector.storage.store import StoreCounters
from otel_bridge.counters import FILTER_REASONS, LOSS_REASONS, ItemCounters

_PREFIX = "otel_bridge_"


class ByTenant(Collector):
    """Joins the tenants' metrics. The top level's label is empty, which Prometheus takes for none."""

    def __init__(self, collectors: Mapping[str, Collector], *, has_label: bool) -> None:
        self._collectors, self._has_label = collectors, has_label

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for name, collector in self._collectors.items():
            label = {"tenant": name} if self._has_label else {}
            for family in collector.collect():
                samples, family.samples = family.samples, []
                joined = families.setdefault(family.name, family)
                joined.samples += [sample._replace(labels=sample.labels | label) for sample in samples]
        return families.values()


class Metrics(Collector):
    def __init__(self, tenant: str, pipeline: Pipeline, handler: ExportHandler) -> None:
        self._tenant, self._pipeline, self._handler = tenant, pipeline, handler

    def collect(self) -> Iterator[Metric]:
        pipeline = self._pipeline
        # One snapshot, from one commit, so that the counters balance in every scrape.
        counters = pipeline.store.counters
        if pipeline.store.damage:
            stored, counters = counters, StoreCounters()
            for part in (stored, pipeline.admission.dropped.counters):
                counters.update(part)
        records, graphs = counters.records, counters.graphs
        yield from _items("spans", "Spans", counters.spans)
        yield from _items("logs", "Log records", counters.logs)
        yield _counter("records_queued", "Records put in the outbox", records.queued)
        yield _counter("records_delivered", "Records that the backend accepted", records.delivered)
        yield _counter("records_rejected", "Records that the backend rejected", records.rejected)
        yield _counter("records_rejected_dropped", "Rejected records not kept", records.rejected_dropped)
        yield _counter("records_lost", "Records in a damaged part of the store", records.lost)
        yield _gauge("records_waiting", "Records in the outbox", records.waiting)
        yield _counter("intake_commits", "Commits that took requests in", counters.request_commits)
        yield _counter("graphs_closed", "Graphs whose trace-close is built or queued", graphs.closed)
        yield _counter("graphs_retries", "Attempts above 0", graphs.retries)
        yield _counter("graphs_missing_spans", "Parents that never arrived", graphs.missing_spans)
        yield _counter("graphs_late_loss", "Loss found after its graph was closed", graphs.late_loss)

        backlog = GaugeMetricFamily(_PREFIX + "backlog_bytes", "Stored bytes, by part", labels=["part"])
        backlog.add_metric(["spans"], counters.spans.waiting_bytes)
        backlog.add_metric(["logs"], counters.logs.waiting_bytes)
        backlog.add_metric(["outbox"], records.waiting_bytes)
        backlog.add_metric(["ledger"], counters.ledger_bytes)
        yield backlog
        oldest = pipeline.outbox.oldest_queued_at()
        age = 0 if oldest is None else max(0, time.time() - oldest)
        yield _gauge("backlog_age_seconds", "How long the oldest record in the outbox has waited", age)
        yield _gauge("disk_used_bytes", "Bytes of the database in use", pipeline.backpressure.used)
        yield _gauge("disk_limit_bytes", "max-disk", pipeline.store.budget.total)
        yield _gauge("refusing", "1 while senders are asked to retry", bool(pipeline.backpressure.refusal))

        requests = CounterMetricFamily(_PREFIX + "requests", "OTLP requests", labels=["transport", "outcome"])
        for transport in ("grpc", "http"):
            for outcome in ("accepted", *OUTCOMES.values(), "failed"):
                requests.add_metric(
                    [transport, outcome], self._handler.outcomes[self._tenant, transport, outcome]
                )
        yield requests
        sent = {"answered": pipeline.dispatcher.successes, "failed": pipeline.dispatcher.failures}
        yield _labelled("deliveries", "Batches sent to the backend", "outcome", sent, sent)
        shown = pipeline.statistics.shown()
        for key, meaning in MEANINGS.items():
            name, divisor = ("wasted_seconds", 1e6) if key == "wasted_us" else (key, 1)
            family = CounterMetricFamily(
                f"{_PREFIX}operation_{name}", meaning, labels=["service", "operation"]
            )
            for (own, operation), value in shown.items():
                if own == key:
                    family.add_metric([operation.service or "", operation.name], value / divisor)
            yield family


def _items(name: str, noun: str, items: ItemCounters) -> Iterator[Metric]:
    yield _counter(f"{name}_received", f"{noun} taken in", items.received)
    yield _counter(f"{name}_placed", f"{noun} written to a graph", items.placed)
    yield _counter(f"{name}_duplicate", f"{noun} that had come before", items.duplicate)
    yield _gauge(f"{name}_waiting", f"{noun} stored and not yet placed", items.waiting)
    yield _labelled(f"{name}_filtered", f"{noun} filtered", "reason", FILTER_REASONS, items.filtered)
    yield _labelled(f"{name}_lost", f"{noun} lost", "reason", LOSS_REASONS, items.lost)


def _counter(name: str, meaning: str, value: float) -> Metric:
    return CounterMetricFamily(_PREFIX + name, meaning, value)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(_PREFIX + name, meaning, value)


def _labelled(
    name: str, meaning: str, label: str, values: Iterable[str], counts: Mapping[Any, int]
) -> Metric:
    # Every value is there from the start, so that an alert on an increase sees the first one.
    family = CounterMetricFamily(_PREFIX + name, meaning, labels=[label])
    for value in values:
        family.add_metric([str(value)], counts[value])
    return family
