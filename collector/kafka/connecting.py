"""Names a replica to Kafka, and loads the client, which is an optional dependency."""

import hashlib
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from collector.kafka.group import ConsumerGroup, MarksGroup
from collector.kafka.settings import KafkaSettings
from otel_bridge.errors import SettingError
from otel_bridge.log import ThrottledLog


def connect(settings: KafkaSettings, owner: str, log: ThrottledLog) -> ConsumerGroup:
    """The group is joined at the first `fetch`."""
    with _needing_the_extra():
        from collector.kafka.client import GroupClient
    return GroupClient(settings, settings.kafka_instance or default_member_name(owner), log)


def connect_to_marks(settings: KafkaSettings, directory: Path, log: ThrottledLog) -> MarksGroup:
    with _needing_the_extra():
        from collector.kafka.marks_client import MarksClient
    return MarksClient(settings, f"{settings.kafka_group}.marks.{replica_name(settings, directory)}", log)


def default_member_name(owner: str) -> str:
    return f"otel-bridge-{owner}"


def replica_name(settings: KafkaSettings, directory: Path) -> str:
    """Unlike the default member name, it outlasts what is in the directory."""
    host = re.sub(r"[^A-Za-z0-9._-]", "_", socket.gethostname())[:200]
    return settings.kafka_instance or f"{host}-{hashlib.sha256(bytes(directory.resolve())).hexdigest()[:8]}"


@contextmanager
def _needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != "confluent_kafka":
            raise
        raise SettingError("kafka needs an extra: pip install '.[kafka]' in a checkout") from None
