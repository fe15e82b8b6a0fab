from contextlib import ExitStack, closing
from dataclasses import replace

import httpx

from collector.cli.flags import Given
from collector.cli.signals import hangups, stop_event, until_stopped
from collector.kafka.recovery import recover_staged, warn_of_staged
from collector.kafka.settings import KafkaSettings
from collector.kafka.takeover import take_over
from collector.local.settings import ServerSettings
from collector.pipeline.drain import ExitSettings, drain
from collector.pipeline.tuning import tune_process
from collector.pipeline.wiring import Options, Pipeline
from collector.pipeline.workers import Workers, WorkerSettings
from collector.receivers.settings import ReceiverSettings
from collector.storage.settings import DataSettings, StoreSettings
from otel_bridge.delivery.protocol import Backend
from otel_bridge.log import logger
from otel_bridge.settings import DeliverySettings, GraphSettings, WaitSettings

SUMMARY = "Receive OTLP and forward it as execution graphs. With no endpoint, also run the local server."
SETTINGS = (
    DeliverySettings,
    ReceiverSettings,
    KafkaSettings,
    DataSettings,
    StoreSettings,
    WorkerSettings,
    ExitSettings,
    WaitSettings,
    GraphSettings,
    ServerSettings,
)


def run(given: Given) -> int:
    received = hangups()
    # gRPC and aiohttp take longer to load than a file command takes to run.
    from collector.cli.listeners import Status, listen
    from collector.kafka.source import KafkaSource
    from collector.local.server import LocalServer
    from collector.receivers.handling import ExportHandler

    options = Options(*map(given.settings, Options.__annotations__.values()))
    receiving, directory = given.settings(ReceiverSettings), given.settings(DataSettings).directory
    on_exit, kafka = given.settings(ExitSettings), given.settings(KafkaSettings)
    tune_process()
    stop, status = stop_event(), Status()
    with ExitStack() as running:
        workers = running.enter_context(closing(Workers(given.settings(WorkerSettings).number)))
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
        pipeline = Pipeline(directory, options, backend, workers)
        running.callback(pipeline.close)
        source = KafkaSource(pipeline, kafka, receiving.max_request) if kafka.kafka else None
        pipeline.start()
        handler = ExportHandler(pipeline, receiving)
        monitor = listen(pipeline, handler, running, status)
        if source:
            source.start()
            running.callback(source.stop)
            monitor.registry.register(source)
            status.lines.append(f"reading Kafka at {kafka.kafka} in the group {kafka.kafka_group}")
            status.lines.append(f"marking what is undelivered in the group {source.marks_group}")
        else:
            warn_of_staged(pipeline)
        for line in (*status.lines, f"state is in {directory}", "ready"):
            logger.info("%s", line)
        for is_hangup in until_stopped(stop, received):
            if is_hangup:
                logger.info("SIGHUP: reading the receivers' token and certificate files, if any")
            handler.credentials.refresh(at_once=is_hangup)
        logger.info("stopping")
        if source:
            source.stop(leave=on_exit.drain_on_exit)
            if on_exit.drain_on_exit:
                take_over(pipeline, kafka, on_exit.give_up_after)
        # Before the receivers close, so that no wait runs out while senders cannot reach us.
        pipeline.engine.stop()
        if on_exit.drain_on_exit:
            recover_staged(pipeline, kafka, on_exit.give_up_after)
            drain(pipeline, on_exit.give_up_after)
    return 0
