"""A collector in the test's own process, whose clock the test moves."""

import contextlib
from functools import partial

from collector.monitoring.health import Monitor
from collector.network.address import Address
from collector.network.web_server import WebServer
from collector.otlp.requests import TRACES, split
from collector.pipeline.jobs import Runner
from collector.pipeline.tenants import TOP
from collector.pipeline.wiring import Options, Pipeline
from collector.receivers.credentials import Credentials
from collector.receivers.grpc_receiver import GrpcReceiver
from collector.receivers.handling import BODY_SECONDS, ExportHandler
from collector.receivers.http_receiver import HttpReceiver
from collector.receivers.settings import ReceiverSettings
from otel_bridge import configuration
from otel_bridge.delivery.protocol import Backend
from support import otlp
from support.program import Client

_ANY_PORT = Address("127.0.0.1", 0)


class Bench(Client):
    """Driven by `offer` and `advance`, or after `serve` by its own thread and real sockets."""

    def __init__(self, directory, endpoint, runner=None, **settings):
        self.directory, self.now, self.runner = directory, 0.0, runner or Runner()
        given = {"endpoint": endpoint, "max_backoff": "20ms", "shutdown_timeout": 0} | settings
        self._load = partial(configuration.load, given=given, config={})
        self._start()

    def _start(self):
        options = Options(*map(self._load, Options.__annotations__.values()))
        self.pipeline = Pipeline(
            self.directory, options, Backend(options.delivery), self.runner, lambda: self.now
        )
        self._running = contextlib.ExitStack()
        self._running.callback(self.pipeline.close)

    def stop(self):
        self._running.close()

    def restart(self, downtime=0):
        self.stop()
        self.now += downtime
        self._start()

    def serve(self, body_seconds=BODY_SECONDS, *, running=True):
        pipelines, settings = {TOP: self.pipeline}, self._load(ReceiverSettings)
        handler = self.handler = ExportHandler(
            pipelines, settings, Credentials({TOP: settings}), body_seconds
        )
        monitor, app = Monitor(pipelines, handler), HttpReceiver(handler).app
        app.add_routes(monitor.routes())
        if running:
            self.pipeline.start()
        grpc, http = GrpcReceiver(handler, _ANY_PORT, monitor.is_ready), WebServer(app, _ANY_PORT)
        self._running.callback(grpc.stop)
        self._running.callback(http.stop)
        self.grpc_address, self.http_url = str(grpc.address), f"http://{http.address}"
        return self

    @property
    def counters(self):
        return self.pipeline.store.counters

    def offer(self, *items, signal=TRACES, **origin):
        """The partial success. Raises `Busy` or `TooLarge` for a refusal."""
        future = self.pipeline.requests.submit(split(signal, otlp.request(*items, **origin)))
        self.pipeline.engine.step()
        return future.result(0)

    def advance(self, seconds):
        self.now += seconds
        while self.pipeline.engine.step():
            pass

    def deliver(self):
        assert self.pipeline.dispatcher.drain(60), self.pipeline.dispatcher.trouble

    def disk_bytes(self):
        total = 0
        for file in self.directory.iterdir():
            with contextlib.suppress(FileNotFoundError):
                total += file.stat().st_size
        return total
