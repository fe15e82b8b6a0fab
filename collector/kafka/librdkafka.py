"""What the two clients share: librdkafka's options, log and errors."""

import contextlib
import logging
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

import confluent_kafka
from confluent_kafka import admin as _admin

from collector.kafka.batch import Message, Partition
from collector.kafka.group import KafkaUnanswered
from collector.kafka.settings import SESSION_TIMEOUT_MS, KafkaSettings
from otel_bridge.errors import SettingError
from otel_bridge.log import ThrottledLog, logger, printable

# Type checks must give one result with and without the extra installed.
library: Any = confluent_kafka
admin: Any = _admin
Code = library.KafkaError

FETCH_MESSAGES = 5000
FETCH_SECONDS = 0.1
ANSWER_SECONDS = 3.0
_SECRET_KEY = re.compile(r"password|passphrase|secret|jaas|key\.pem|oauthbearer\.config")

_DEFAULTS = {
    "client.id": "otel-bridge",
    "enable.metrics.push": "false",
    "session.timeout.ms": str(SESSION_TIMEOUT_MS),
    # A topic that is made after we start is found this soon.
    "topic.metadata.refresh.interval.ms": "10000",
    "queued.max.messages.kbytes": "16384",
    "fetch.queue.backoff.ms": "20",
    "fetch.wait.max.ms": "100",
}
_FIXED = {
    "enable.auto.commit": "false",
    "enable.auto.offset.store": "false",
    "enable.partition.eof": "true",
    "group.protocol": "classic",
}


class BaseClient:
    def __init__(self, settings: KafkaSettings, log: ThrottledLog) -> None:
        self._settings = settings
        self._log = log
        self._secrets = [value for key, value in settings.kafka_options if value and _SECRET_KEY.search(key)]
        self._options = _DEFAULTS | dict(settings.kafka_options) | {"bootstrap.servers": settings.kafka}
        self._has_failed = False

    def members(self) -> set[str]:
        """The names of the shared group's members."""
        group = self._settings.kafka_group
        with self._translating_errors("describe the group"):
            client = self._new_admin()
            answer = client.describe_consumer_groups([group], request_timeout=ANSWER_SECONDS)[group].result()
        return {member.group_instance_id for member in answer.members}

    def log(self, level: int, template: str, *parts: object) -> None:
        """Takes librdkafka's log, whose first part names the kind of line."""
        line = self._redacted(template % parts)
        if level >= logging.WARNING:
            self._log.warn(f"kafka {parts[0]}", "Kafka: %s", line)
        else:
            logger.debug("Kafka: %s", line)

    def _new_consumer(self, own: Mapping[str, str]) -> Any:
        return library.Consumer({**self._options, **_FIXED, **own, "logger": self, "error_cb": self._warn})

    def _new_admin(self) -> Any:
        # It warns of each option that is for consumers.
        return admin.AdminClient(self._options | {"log_level": 0})

    def _warn(self, error: Any) -> None:
        self._has_failed |= error.fatal() or error.code() == Code._FATAL
        self._log.warn(f"kafka {error.code()}", "Kafka: %s", self._redacted(error.str()))

    @contextlib.contextmanager
    def _checking_options(self) -> Iterator[None]:
        try:
            yield
        except (library.KafkaException, TypeError, ValueError) as error:
            raise SettingError(f"bad value for kafka-options: {self._redacted(error)}") from None

    @contextlib.contextmanager
    def _translating_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except library.KafkaException as error:
            self._has_failed |= error.args[0].fatal() or error.args[0].code() == Code._FATAL
            raise self._kind_of(error.args[0])(f"cannot {action}: {self._redacted(error)}") from None

    def _kind_of(self, error: Any) -> type[KafkaUnanswered]:
        return KafkaUnanswered

    def _redacted(self, error: object) -> str:
        text = error.args[0].str() if isinstance(error, library.KafkaException) else str(error)
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        return printable(text, 600)


def message_of(fetched: Any) -> Message:
    written, now = fetched.timestamp()[1] / 1000, time.time()
    written = written if 0 < written < now else now
    return Message(fetched.offset(), written, fetched.key() or b"", fetched.value() or b"")


def checked(answers: list[Any]) -> dict[Partition, Any]:
    for answer in answers:
        if answer.error:
            raise library.KafkaException(answer.error)
    return {Partition(answer.topic, answer.partition): answer for answer in answers}
