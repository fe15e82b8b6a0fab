"""Health, readiness and Prometheus metrics."""

import asyncio
import time
from collections.abc import Iterator
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from collector.engine import Engine
from collector.otlp.gate import OUTCOMES, Gate
from otel_bridge.books import FILTER_REASONS, LOGS, LOSS_REASONS, SPANS, Books

_PREFIX = "otel_bridge_"
_NOUNS = {SPANS: "Spans", LOGS: "Log records"}
_FATES = {"received": "taken in", "placed": "written to a graph", "duplicate": "that had come before"}
_COUNTERS = {
    "records.queued": "Records put in the outbox",
    "records.delivered": "Records that the backend accepted",
    "records.rejected": "Records that the backend rejected",
    "intake.commits": "Commits that took requests in",
    "graphs.closed": "Graphs whose trace-close is built or queued",
    "graphs.retries": "Attempts above 0",
    "graphs.missing_spans": "Parents that never arrived",
    "graphs.late_loss": "Loss found after its graph was closed",
}


class Monitor(Collector):
    def __init__(self, engine: Engine, gate: Gate) -> None:
        self._engine = engine
        self._gate = gate
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def is_ready(self) -> bool:
        return self._engine.is_alive and not self._engine.refusal

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/healthz", self._health),
            web.get("/readyz", self._ready),
            web.get("/metrics", self._metrics),
        ]

    def describe_collector(self) -> dict[str, Any]:
        """What the viewer says while it has no graph to show."""
        books = self._engine.store.books
        return {
            "spans_received": books["spans.received"],
            "spans_waiting": books["spans.waiting"],
            "records_waiting": books["records.waiting"],
        }

    def collect(self) -> Iterator[Metric]:
        engine = self._engine
        # One snapshot, from one commit, so that the books balance in every scrape.
        books = engine.store.books
        for subject in _NOUNS:
            yield from _fates(books, subject)
        for key, meaning in _COUNTERS.items():
            yield CounterMetricFamily(_PREFIX + key.replace(".", "_"), meaning, books[key])
        yield _gauge("records_waiting", "Records in the outbox", books["records.waiting"])

        backlog = GaugeMetricFamily(_PREFIX + "backlog_bytes", "Stored bytes, by part", labels=["part"])
        for part in ("spans", "logs", "outbox", "ledger"):
            backlog.add_metric([part], books[f"bytes.{part}"])
        yield backlog
        oldest = engine.outbox.oldest_queued_at()
        age = 0 if oldest is None else max(0, time.time() - oldest)
        yield _gauge("backlog_age_seconds", "How long the oldest record in the outbox has waited", age)
        yield _gauge("disk_used_bytes", "Bytes of the database in use", engine.room.used)
        yield _gauge("disk_limit_bytes", "max-disk", engine.store.max_disk)
        yield _gauge("refusing", "1 while senders are asked to retry for lack of room", bool(engine.refusal))

        requests = CounterMetricFamily(_PREFIX + "requests", "OTLP requests", labels=["transport", "outcome"])
        for transport in ("grpc", "http"):
            for outcome in ("accepted", *OUTCOMES.values(), "failed"):
                requests.add_metric([transport, outcome], self._gate.outcomes[transport, outcome])
        yield requests
        sent = CounterMetricFamily(_PREFIX + "deliveries", "Batches sent to the backend", labels=["outcome"])
        sent.add_metric(["answered"], engine.dispatcher.successes)
        sent.add_metric(["failed"], engine.dispatcher.failures)
        yield sent

    async def _health(self, request: web.Request) -> web.Response:
        is_alive = self._engine.is_alive
        return web.Response(text="ok\n" if is_alive else "stopped\n", status=200 if is_alive else 503)

    async def _ready(self, request: web.Request) -> web.Response:
        if self.is_ready():
            return web.Response(text="ready\n")
        return web.Response(text=f"{self._engine.refusal or 'stopped'}\n", status=503)

    async def _metrics(self, request: web.Request) -> web.Response:
        body = await asyncio.to_thread(generate_latest, self.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(_PREFIX + name, meaning, value)


def _fates(books: Books, subject: str) -> Iterator[Metric]:
    noun = _NOUNS[subject]
    for fate, meaning in _FATES.items():
        yield CounterMetricFamily(
            f"{_PREFIX}{subject}_{fate}", f"{noun} {meaning}", books[f"{subject}.{fate}"]
        )
    yield _gauge(f"{subject}_waiting", f"{noun} stored and not yet placed", books[f"{subject}.waiting"])
    # Every reason is there from the start, so that an alert on its increase sees the first loss.
    for fate, reasons in (("filtered", FILTER_REASONS), ("lost", LOSS_REASONS)):
        family = CounterMetricFamily(f"{_PREFIX}{subject}_{fate}", f"{noun} {fate}", labels=["reason"])
        for reason in reasons:
            family.add_metric([reason], books[f"{subject}.{fate}.{reason}"])
        yield family
