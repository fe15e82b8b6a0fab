from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import httpx
from aiohttp import web

from collector.cli.flags import Given
from collector.cli.signals import stop_event, wait_for
from collector.draining import drain
from collector.engine import Engine, Options
from collector.kafka.leftovers import settle_leftovers, warn_of_leftovers
from collector.kafka.settings import KafkaSettings
from collector.kafka.source import KafkaSource
from collector.local.server import LocalServer
from collector.local.settings import ServerSettings
from collector.monitoring import Monitor
from collector.network import Address, WebServer
from collector.otlp.gate import Gate
from collector.otlp.grpc_receiver import GrpcReceiver
from collector.otlp.http_receiver import HttpReceiver, tls_context
from collector.settings import DataSettings, ExitSettings, ReceiverSettings, StoreSettings
from collector.tuning import tune_process
from otel_bridge.delivery.protocol import Backend
from otel_bridge.notices import logger
from otel_bridge.settings import DeliverySettings, GraphSettings, WaitSettings

SUMMARY = "Receive OTLP and forward it as execution graphs. With no endpoint, also run the local server."
SETTINGS = (
    DeliverySettings,
    ReceiverSettings,
    KafkaSettings,
    DataSettings,
    StoreSettings,
    ExitSettings,
    WaitSettings,
    GraphSettings,
    ServerSettings,
)


def run(given: Given) -> int:
    options = Options(*map(given.settings, Options.__annotations__.values()))
    receiving, directory = given.settings(ReceiverSettings), given.settings(DataSettings).directory
    leaving, kafka = given.settings(ExitSettings), given.settings(KafkaSettings)
    tune_process()
    stop, status = stop_event(), _Status()
    with ExitStack() as running:
        if options.delivery.endpoint:
            backend = Backend(options.delivery)
            status.lines.append(f"forwarding to {backend.name}")
        else:
            server = LocalServer(given.settings(ServerSettings), directory, status.describe)
            running.callback(server.stop)
            # The backend's key and headers are not for this server.
            local = DeliverySettings(endpoint=httpx.URL(server.url), api_key=server.token)
            backend = Backend(replace(local, timeout=options.delivery.timeout), direct=True)
            status.lines.append(f"graphs are at {server.url}")
        engine = Engine(directory, options, backend)
        running.callback(engine.stop)
        source = KafkaSource(engine, kafka, receiving.max_request) if kafka.kafka else None
        engine.start()
        monitor = _listen(engine, receiving, running, status)
        if source:
            source.start()
            running.callback(source.stop)
            monitor.registry.register(source)
            status.lines.append(f"reading Kafka at {kafka.kafka} in the group {kafka.kafka_group}")
        else:
            warn_of_leftovers(engine)
        for line in (*status.lines, f"state is in {directory}", "ready"):
            logger.info("%s", line)
        wait_for(stop)
        logger.info("stopping")
        if source:
            source.stop(leave=leaving.drain_on_exit)
        # Before the receivers close, so that no wait runs out while senders cannot reach us.
        engine.stop_intake()
        if leaving.drain_on_exit:
            settle_leftovers(engine, kafka, leaving.give_up_after)
            drain(engine, leaving.give_up_after)
    return 0


class _Status:
    """What to tell the user once everything has started, so that a failed start is one line."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.addresses: dict[str, str] = {}
        self.demands: dict[str, bool] = {}
        self.monitor: Monitor | None = None

    def listening(self, name: str, label: str, at: Address) -> None:
        self.addresses[name] = str(at)
        self.lines.append(f"{label} on {at}")

    def describe(self) -> dict[str, Any]:
        return self.addresses | self.demands | (self.monitor.describe_collector() if self.monitor else {})


def _listen(engine: Engine, settings: ReceiverSettings, running: ExitStack, status: _Status) -> Monitor:
    gate, tls = Gate(engine, settings), tls_context(settings)
    monitor = status.monitor = Monitor(engine, gate)
    status.demands = {"tls": tls is not None, "token": gate.wants_token}
    if settings.admin:
        app = web.Application()
        app.add_routes(monitor.routes())
        admin = WebServer(app, settings.admin)
        running.callback(admin.stop)
        status.listening("admin", "health and metrics", admin.address)
    if settings.grpc:
        grpc = GrpcReceiver(gate, settings.grpc, monitor.is_ready)
        running.callback(grpc.stop)
        status.listening("grpc", "OTLP/gRPC", grpc.address)
    if settings.http:
        app = HttpReceiver(gate).app
        app.add_routes(monitor.routes())
        http = WebServer(app, settings.http, tls)
        running.callback(http.stop)
        status.listening("http", "OTLP/HTTP", http.address)
    if not (gate.wants_token or settings.tls_client_ca):
        for at in (settings.grpc, settings.http):
            if at and not at.is_loopback:
                logger.warning("anyone who can reach %s can send: set receiver-token or tls-client-ca", at)
    return monitor
