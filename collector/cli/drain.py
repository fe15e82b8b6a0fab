import signal
from contextlib import closing

from collector.cli.flags import Given
from collector.kafka.recovery import recover_staged
from collector.kafka.settings import KafkaSettings
from collector.kafka.takeover import require_marks, take_over
from collector.pipeline.drain import DrainSettings, drain
from collector.pipeline.tuning import tune_process
from collector.pipeline.wiring import Options, Pipeline
from collector.pipeline.workers import Workers, WorkerSettings
from collector.storage.settings import DataSettings, StoreSettings
from otel_bridge.delivery.protocol import Backend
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
)


def run(given: Given) -> int:
    options = Options(*map(given.settings, Options.__annotations__.values()))
    directory, give_up_after = (
        given.settings(DataSettings).directory,
        given.settings(DrainSettings).give_up_after,
    )
    # A drain cannot be taken back, so it never guesses where the records go.
    if not options.delivery.endpoint:
        raise SettingError("drain needs --endpoint")
    # A container's first process gets no signal that it has no handler for.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    kafka = given.settings(KafkaSettings)
    # A wrong path, or a volume that is not mounted, must not pass for an empty backlog.
    if not (directory / "collector.db").is_file():
        if not (kafka.kafka and kafka.kafka_instance):
            hint = "; if it was lost, give the replica's kafka-instance" if kafka.kafka else ""
            raise BridgeError(
                f"{directory} is not a collector's data directory: it has no collector.db{hint}"
            )
        require_marks(kafka, directory, give_up_after)
    tune_process()
    with (
        closing(Workers(given.settings(WorkerSettings).number)) as workers,
        closing(Pipeline(directory, options, Backend(options.delivery), workers)) as pipeline,
    ):
        recover_staged(pipeline, kafka, give_up_after)
        take_over(pipeline, kafka, give_up_after)
        drain(pipeline, give_up_after)
    return 0
