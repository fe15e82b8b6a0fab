"""Resolves, for a drain, the batches that a replica had staged when it ended."""

from collector.kafka.connecting import connect
from collector.kafka.group import ConsumerGroup, KafkaUnanswered
from collector.kafka.settings import KafkaSettings
from collector.kafka.staging import Staging
from collector.pipeline.wiring import Pipeline
from collector.storage.staged import InheritedMarks
from otel_bridge.backoff import Patience
from otel_bridge.errors import BridgeError, SettingError
from otel_bridge.log import logger


def warn_of_staged(pipeline: Pipeline) -> None:
    if messages := Staging(pipeline).messages:
        logger.warning("%d messages from Kafka stay staged until kafka is set again", messages)
    if InheritedMarks(pipeline.store).all():
        logger.warning("what a lost data directory left in Kafka stays unread until kafka is set again")


def recover_staged(pipeline: Pipeline, settings: KafkaSettings, give_up_after: float) -> None:
    """Does not join the group, which would move the other replicas' partitions."""
    staging = Staging(pipeline)
    if not staging.staged:
        return
    if not settings.kafka:
        raise SettingError(
            f"only Kafka knows whether {staging.messages} staged messages are this replica's: "
            "give the kafka settings that it ran with"
        )
    group = connect(settings, staging.owner, pipeline.log)
    try:
        resolve_outside_group(pipeline, staging, group, Patience(give_up_after + 1))
    finally:
        group.close(leave=False)


def resolve_outside_group(
    pipeline: Pipeline, staging: Staging, group: ConsumerGroup, patience: Patience
) -> None:
    """Gives up when Kafka has not answered for as long as `patience` lasts."""
    while True:
        try:
            staging.resolve(group.positions(list(staging.staged)), is_final=False)
            # Our last commit could take effect while we are a member, so check membership first.
            if staging.staged and not group.is_member():
                staging.resolve(group.positions(list(staging.staged)), is_final=True)
            patience.renew()
            reason = "its session has not timed out yet"
        except KafkaUnanswered as error:
            reason = str(error)
        if not staging.staged:
            return
        pipeline.log.warn("staged", "waiting for Kafka's word on this replica's last commit: %s", reason)
        if not patience.pause():
            raise BridgeError(f"{staging.messages} messages from Kafka stay staged: {reason}")
