"""The routes for probes and for Prometheus."""

import asyncio
from collections.abc import Mapping

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from collector.monitoring.metrics import ByTenant, Metrics
from collector.pipeline.backpressure import DAMAGED
from collector.pipeline.tenants import TOP, Pipelines
from collector.receivers.handling import ExportHandler
from collector.receivers.mixed import refusal_of_all


class Monitor:
    """Neither probe fails while one tenant can be served."""

    def __init__(
        self, pipelines: Pipelines, handler: ExportHandler, sources: Mapping[str, Collector] | None = None
    ) -> None:
        self._pipelines, self._top = pipelines, pipelines[TOP]
        self.registry = CollectorRegistry()
        metrics = {name: Metrics(name, pipeline, handler) for name, pipeline in pipelines.items()}
        for collectors in (metrics, sources or {}):
            self.registry.register(ByTenant(collectors, has_label=len(pipelines) > 1))
        ProcessCollector(registry=self.registry)

    def is_ready(self) -> bool:
        return self._top.engine.is_alive and not refusal_of_all(self._pipelines)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/healthz", self._health),
            web.get("/readyz", self._ready),
            web.get("/metrics", self._metrics),
        ]

    async def _health(self, request: web.Request) -> web.Response:
        if all(each.store.damage for each in self._pipelines.values()):
            return web.Response(text=f"{DAMAGED}\n", status=503)
        trouble = self._top.runner.trouble if self._top.engine.is_alive else "stopped"
        return web.Response(text=f"{trouble or 'ok'}\n", status=503 if trouble else 200)

    async def _ready(self, request: web.Request) -> web.Response:
        if self.is_ready():
            return web.Response(text="ready\n")
        return web.Response(text=f"{refusal_of_all(self._pipelines) or 'stopped'}\n", status=503)

    async def _metrics(self, request: web.Request) -> web.Response:
        body = await asyncio.to_thread(generate_latest, self.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
