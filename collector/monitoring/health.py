"""The routes for probes and for Prometheus."""

import asyncio

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

from collector.monitoring.metrics import Metrics
from collector.pipeline.backpressure import DAMAGED
from collector.pipeline.wiring import Pipeline
from collector.receivers.handling import ExportHandler


class Monitor:
    def __init__(self, pipeline: Pipeline, handler: ExportHandler) -> None:
        self._engine = pipeline.engine
        self._store = pipeline.store
        self._runner = pipeline.runner
        self._backpressure = pipeline.backpressure
        self.registry = CollectorRegistry()
        self.registry.register(Metrics(pipeline, handler))
        ProcessCollector(registry=self.registry)

    def is_ready(self) -> bool:
        return self._engine.is_alive and not self._backpressure.refusal

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/healthz", self._health),
            web.get("/readyz", self._ready),
            web.get("/metrics", self._metrics),
        ]

    async def _health(self, request: web.Request) -> web.Response:
        if self._store.damage:
            return web.Response(text=f"{DAMAGED}\n", status=503)
        trouble = self._runner.trouble if self._engine.is_alive else "stopped"
        return web.Response(text=f"{trouble or 'ok'}\n", status=503 if trouble else 200)

    async def _ready(self, request: web.Request) -> web.Response:
        if self.is_ready():
            return web.Response(text="ready\n")
        return web.Response(text=f"{self._backpressure.refusal or 'stopped'}\n", status=503)

    async def _metrics(self, request: web.Request) -> web.Response:
        body = await asyncio.to_thread(generate_latest, self.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
