"""Loads the Kafka client, which is an optional dependency."""

from collector.kafka.group import Group
from collector.kafka.settings import KafkaSettings
from otel_bridge.errors import SettingError
from otel_bridge.log import ThrottledLog


def connect(settings: KafkaSettings, owner: str, log: ThrottledLog) -> Group:
    """The group is joined at the first `fetch`."""
    try:
        from collector.kafka.client import Client
    except ModuleNotFoundError as error:
        if error.name != "confluent_kafka":
            raise
        raise SettingError("kafka needs an extra: pip install '.[kafka]' in a checkout") from None
    return Client(settings, settings.kafka_instance or f"otel-bridge-{owner}", log)
