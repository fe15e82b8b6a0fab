"""Opens the ports of `collect`, and notes what to tell the user about them."""

from contextlib import ExitStack
from typing import Any

from aiohttp import web

from collector.monitoring.health import Monitor
from collector.network.address import Address
from collector.network.web_server import WebServer
from collector.receivers.grpc_receiver import GrpcReceiver
from collector.receivers.handling import ExportHandler
from collector.receivers.http_receiver import HttpReceiver
from collector.storage.store import Store
from otel_bridge.counters import Counters
from otel_bridge.log import logger


class Status:
    """What to tell the user once everything has started, so that a failed start is one line."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.addresses: dict[str, str] = {}
        self.security: dict[str, bool] = {}
        self.store: Store | None = None

    def listening(self, name: str, description: str, at: Address) -> None:
        self.addresses[name] = str(at)
        self.lines.append(f"{description} on {at}")

    def describe(self) -> dict[str, Any]:
        """What the viewer says while it has no graph to show."""
        counters = self.store.counters if self.store else Counters()
        return {
            **self.addresses,
            **self.security,
            "spans_received": counters.spans.received,
            "spans_waiting": counters.spans.waiting,
            "records_waiting": counters.records.waiting,
        }


def listen(monitor: Monitor, handler: ExportHandler, running: ExitStack, status: Status) -> None:
    settings, credentials = handler.settings, handler.credentials
    status.security = {"tls": credentials.tls is not None, "token": credentials.tokens.is_needed}
    if settings.admin:
        app = web.Application()
        app.add_routes(monitor.routes())
        admin = WebServer(app, settings.admin)
        running.callback(admin.stop)
        status.listening("admin", "health and metrics", admin.address)
    if settings.grpc:
        grpc = GrpcReceiver(handler, settings.grpc, monitor.is_ready)
        running.callback(grpc.stop)
        status.listening("grpc", "OTLP/gRPC", grpc.address)
    if settings.http:
        app = HttpReceiver(handler).app
        app.add_routes(monitor.routes())
        http = WebServer(app, settings.http, credentials.http_context())
        running.callback(http.stop)
        status.listening("http", "OTLP/HTTP", http.address)
    if not (credentials.tokens.is_needed or settings.tls_client_ca):
        for at in (settings.grpc, settings.http):
            if at and not at.is_loopback:
                logger.warning("anyone who can reach %s can send: set receiver-token or tls-client-ca", at)
