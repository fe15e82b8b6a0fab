"""The settings of the Kafka source."""

import re
from dataclasses import dataclass
from typing import Any

from otel_bridge.configuration import setting, text
from otel_bridge.errors import SettingError

# Long enough for a replica to be started again on another node.
SESSION_TIMEOUT_MS = 120_000
# librdkafka's options that the guarantees rest on, or that have a setting of their own.
_OURS = {
    "bootstrap.servers": "use kafka",
    "metadata.broker.list": "use kafka",
    "group.id": "use kafka-group",
    "group.instance.id": "use kafka-instance",
    "enable.auto.commit": "offsets are committed only for what is on disk",
    "auto.commit.enable": "offsets are committed only for what is on disk",
    "enable.auto.offset.store": "offsets are committed only for what is on disk",
    "offset.store.method": "offsets are kept by the broker",
    "partition.assignment.strategy": "spans and logs of a trace must go to one replica",
    "group.protocol": "spans and logs of a trace must go to one replica",
    "group.remote.assignor": "spans and logs of a trace must go to one replica",
    "enable.partition.eof": "lag must not look like silence",
    "statistics.interval.ms": "lag must not look like silence",
    "auto.offset.reset": "a partition with no usable offset is read from its start",
}


def option(written: Any) -> tuple[str, str]:
    key, *value = written.split("=", 1) if isinstance(written, str) else written
    key = key.strip()
    if not value or not re.fullmatch(r"[a-z0-9_.]+", key):
        raise ValueError("expected KEY=VALUE")
    if reason := _OURS.get(key.removeprefix("topic.")):
        raise ValueError(f"{key} cannot be set: {reason}")
    return key, str(value[0]).lower() if isinstance(value[0], bool) else str(value[0])


def name(written: Any) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", text(written)):
        raise ValueError("expected up to 249 letters, digits, dots, dashes or underscores")
    return str(written)


@dataclass(frozen=True)
class KafkaSettings:
    kafka: str | None = setting(None, text, "Kafka brokers to read from, as HOST:PORT,HOST:PORT")
    kafka_group: str = setting("otel-bridge", text, "the consumer group that replicas share")
    kafka_instance: str | None = setting(
        None, name, "this replica's name in Kafka; by default it follows from the host and data-dir"
    )
    kafka_spans_topic: str = setting("otlp_spans", name, "the topic of spans")
    kafka_logs_topic: str = setting("otlp_logs", name, "the topic of log records")
    kafka_options: tuple[tuple[str, str], ...] = setting(
        (), option, "a librdkafka option, as KEY=VALUE", many=True, secret=True
    )

    def __post_init__(self) -> None:
        if self.kafka_spans_topic == self.kafka_logs_topic:
            raise SettingError("kafka-spans-topic and kafka-logs-topic must differ")

    @property
    def session_timeout(self) -> float:
        given = dict(self.kafka_options).get("session.timeout.ms", "")
        return (int(given) if given.isdecimal() else SESSION_TIMEOUT_MS) / 1000
