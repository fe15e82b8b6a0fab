import signal
from contextlib import ExitStack, closing
from pathlib import Path

from collector.cli.flags import Given
from collector.cli.tenant_settings import TenantChoice
from collector.kafka.recovery import recover_staged
from collector.kafka.settings import KafkaSettings
from collector.kafka.takeover import require_marks, take_over
from collector.pipeline.drain import DrainSettings, drain
from collector.pipeline.tenants import TOP, backends_of, for_each, holds_data, name_removed, open_pipelines
from collector.pipeline.tuning import tune_process
from collector.pipeline.workers import Workers, WorkerSettings
from collector.storage.settings import DataSettings, StoreSettings
from collector.storage.store import FILE_NAME
from otel_bridge.errors import BridgeError, SettingError
from otel_bridge.settings import DeliverySettings, GraphSettings

SUMMARY = "Place and deliver all that a stopped collector left in its data directory, or in Kafka."
SETTINGS = (
    DeliverySettings,
    DataSettings,
    DrainSettings,
    KafkaSettings,
    StoreSettings,
    WorkerSettings,
    GraphSettings,
    TenantChoice,
)


def run(given: Given) -> int:
    tenants, give_up_after = given.chosen_tenants(), given.settings(DrainSettings).give_up_after
    options = {name: each.options for name, each in tenants.items()}
    kafka = {name: each.settings(KafkaSettings) for name, each in tenants.items()}
    # A drain cannot be taken back, so it never guesses where the records go.
    if not any(each.delivery.endpoint for each in options.values()):
        raise SettingError("drain needs --endpoint")
    # A container's first process gets no signal that it has no handler for.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    first = next(iter(tenants))
    _require_data(tenants[first].directory, kafka[first], give_up_after)
    left = name_removed(given.directory, tenants) if first == TOP else []
    if not options[first].delivery.endpoint:
        del options[TOP]
        left += ["the top level"] * holds_data(given.directory)
    directories = {name: tenants[name].directory for name in options}

    def empty(name: str) -> None:
        if damage := pipelines[name].store.damage:
            raise damage
        recover_staged(pipelines[name], kafka[name], give_up_after)
        take_over(pipelines[name], kafka[name], give_up_after)
        drain(pipelines[name], give_up_after)

    tune_process()
    with ExitStack() as running:
        workers = running.enter_context(closing(Workers(given.settings(WorkerSettings).number)))
        pipelines = open_pipelines(directories, options, backends_of(options), workers, running)
        for_each(pipelines, empty)
    if left:
        raise BridgeError(
            f"not drained: there is data, and no endpoint, for {', '.join(left)}: configure one"
        )
    return 0


def _require_data(directory: Path, kafka: KafkaSettings, give_up_after: float) -> None:
    """A wrong path, or a volume that is not mounted, must not pass for an empty backlog."""
    if (directory / FILE_NAME).is_file():
        return
    if not (kafka.kafka and kafka.kafka_instance):
        hint = "; if it was lost, give the replica's kafka-instance" if kafka.kafka else ""
        raise BridgeError(f"{directory} is not a collector's data directory: it has no collector.db{hint}")
    require_marks(kafka, directory, give_up_after)
