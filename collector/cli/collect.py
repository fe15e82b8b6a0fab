from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING

import httpx

from collector.cli.flags import Given
from collector.cli.signals import hangups, stop_event, until_stopped
from collector.cli.tenant_settings import require_own_topics
from collector.kafka.recovery import recover_staged, warn_of_staged
from collector.kafka.settings import KafkaSettings
from collector.kafka.takeover import take_over
from collector.local.settings import ServerSettings
from collector.pipeline.drain import ExitSettings, drain
from collector.pipeline.tenants import (
    TOP,
    about,
    backends_of,
    for_each,
    name_removed,
    open_pipelines,
    within_volume,
)
from collector.pipeline.tuning import tune_process
from collector.pipeline.wiring import Pipeline
from collector.pipeline.workers import Workers, WorkerSettings
from collector.receivers.credentials import Credentials
from collector.receivers.settings import ReceiverSettings
from collector.storage.settings import DataSettings, StoreSettings
from otel_bridge.delivery.protocol import Backend
from otel_bridge.log import logger
from otel_bridge.settings import DeliverySettings, GraphSettings, WaitSettings

if TYPE_CHECKING:
    from collector.kafka.source import KafkaSource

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
    from collector.monitoring.health import Monitor
    from collector.receivers.handling import ExportHandler

    tenants, directory = given.tenants(), given.directory
    options = within_volume(directory, {name: each.options for name, each in tenants.items()})
    credentials = Credentials({name: each.settings(ReceiverSettings) for name, each in tenants.items()})
    kafka = {name: each.settings(KafkaSettings) for name, each in tenants.items()}
    require_own_topics(kafka)
    backends = backends_of({name: each for name, each in options.items() if each.delivery.endpoint})
    receiving, on_exit = given.settings(ReceiverSettings), given.settings(ExitSettings)
    tune_process()
    stop, status = stop_event(), Status()
    for name, backend in backends.items():
        status.lines.append(f"{f'tenant {name}: ' if name else ''}forwarding to {backend.name}")
    with ExitStack() as running:
        workers = running.enter_context(closing(Workers(given.settings(WorkerSettings).number)))
        if TOP not in backends:
            server = LocalServer(given.settings(ServerSettings), directory, status.describe)
            running.callback(server.stop)
            # The backend's key and headers are not for this server.
            local = DeliverySettings(endpoint=httpx.URL(server.url), api_key=server.token)
            backends[TOP] = Backend(replace(local, timeout=options[TOP].delivery.timeout), direct=True)
            status.lines.append(f"graphs are at {server.url}")
        directories = {name: each.directory for name, each in tenants.items()}
        pipelines = open_pipelines(directories, options, backends, workers, running)
        name_removed(directory, tenants)
        sources: dict[str, KafkaSource] = {}
        for name, pipeline in pipelines.items():
            with about(name):
                if not kafka[name].kafka:
                    warn_of_staged(pipeline)
                elif not pipeline.store.damage:
                    sources[name] = KafkaSource(pipeline, kafka[name], receiving.max_request)
            pipeline.start()
        handler = ExportHandler(pipelines, receiving, credentials)
        status.store = pipelines[TOP].store
        listen(Monitor(pipelines, handler, sources), handler, running, status)
        running.callback(for_each, sources, lambda name: sources[name].stop())
        for name, source in sources.items():
            source.start()
            status.lines.append(
                f"reading Kafka at {kafka[name].kafka} in the group {kafka[name].kafka_group}"
            )
            status.lines.append(f"marking what is undelivered in the group {source.marks_group}")
        for line in (*status.lines, f"state is in {directory}", "ready"):
            logger.info("%s", line)
        for is_hangup in until_stopped(stop, received):
            if is_hangup:
                logger.info("SIGHUP: reading the receivers' token and certificate files, if any")
            credentials.refresh(at_once=is_hangup)
        logger.info("stopping")
        for_each(pipelines, lambda name: _stop(pipelines[name], sources.get(name), kafka[name], on_exit))
    return 0


def _stop(
    pipeline: Pipeline, source: "KafkaSource | None", kafka: KafkaSettings, on_exit: ExitSettings
) -> None:
    if source:
        source.stop(leave=on_exit.drain_on_exit)
        if on_exit.drain_on_exit:
            take_over(pipeline, kafka, on_exit.give_up_after)
    # Before the receivers close, so that no wait runs out while senders cannot reach us.
    pipeline.engine.stop()
    if on_exit.drain_on_exit:
        recover_staged(pipeline, kafka, on_exit.give_up_after)
        drain(pipeline, on_exit.give_up_after)
