"""The consumer group, through librdkafka."""

import contextlib
import logging
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import confluent_kafka
from confluent_kafka import admin

from collector.kafka.batch import Partition
from collector.kafka.buffers import PartitionBuffers
from collector.kafka.claims import Position
from collector.kafka.compaction import CompactionWatch
from collector.kafka.gaps import Gaps
from collector.kafka.group import Unanswered
from collector.kafka.settings import KafkaSettings
from otel_bridge.errors import SettingError
from otel_bridge.log import ThrottledLog, logger, printable

# Type checks must give one result with and without the extra installed.
_library: Any = confluent_kafka
_admin: Any = admin
_Code = _library.KafkaError

_FETCH_MESSAGES = 5000
_FETCH_SECONDS = 0.1
_ANSWER_SECONDS = 3.0
_REJOIN_SECONDS = 5.0
_SECRET_KEY = re.compile(r"password|passphrase|secret|jaas|key\.pem|oauthbearer\.config")

_DEFAULTS = {
    "client.id": "otel-bridge",
    "enable.metrics.push": "false",
    # Long enough for a replica to be started again on another node.
    "session.timeout.ms": "120000",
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
    "auto.offset.reset": "earliest",
    "group.protocol": "classic",
    # It gives partition n of both topics to one member.
    "partition.assignment.strategy": "range",
}


class Client:
    def __init__(self, settings: KafkaSettings, instance: str, log: ThrottledLog) -> None:
        self.buffers: PartitionBuffers | None = None
        self._settings = settings
        self._instance = instance
        self._log = log
        self._topics = [settings.kafka_spans_topic, settings.kafka_logs_topic]
        self._secrets = [value for key, value in settings.kafka_options if value and _SECRET_KEY.search(key)]
        self._options = _DEFAULTS | dict(settings.kafka_options) | {"bootstrap.servers": settings.kafka}
        self._paused: set[Partition] = set()
        # Their messages are ignored until they are moved to an offset, or with None to the committed one.
        self._rewinds: dict[Partition, int | None] = {}
        self._gaps: dict[Partition, Gaps] = {}
        self._compaction = CompactionWatch(self._new_admin, self._redacted)
        self._is_subscribed = self._has_failed = self._has_compared_topics = False
        try:
            self._consumer = self._new_consumer()
        except (_library.KafkaException, TypeError, ValueError) as error:
            raise SettingError(f"bad value for kafka-options: {self._redacted(error)}") from None

    def fetch(self, paused: set[Partition]) -> None:
        with self._translating_errors("read"):
            if self._has_failed:
                self._start_again()
            if not self._is_subscribed:
                self._consumer.subscribe(self._topics, on_assign=self._assigned, on_revoke=self._revoked)
                self._is_subscribed = True
            self._pause(paused)
            try:
                self._buffer(self._consumer.consume(_FETCH_MESSAGES, _FETCH_SECONDS))
            except Exception:
                self.rejoin()
                raise
            self._rewind()
            if self.buffers and not self._has_compared_topics:
                self._compare_topics()
            self._compaction.poll([partition.topic for partition in self._gaps])

    def rejoin(self) -> None:
        self.buffers, self._has_failed = None, True

    def ends(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        asked = [_library.TopicPartition(*partition, _library.OFFSET_END) for partition in partitions]
        with self._translating_errors("find the partitions' ends"):
            answers = _checked(self._consumer.offsets_for_times(asked, _ANSWER_SECONDS)) if asked else {}
        return {partition: answer.offset for partition, answer in answers.items()}

    def positions(self, partitions: Sequence[Partition]) -> dict[Partition, Position]:
        with self._translating_errors("read the committed offsets"):
            asked = _listed(partitions)
            answers = _checked(self._consumer.committed(asked, _ANSWER_SECONDS)) if asked else {}
        return {p: Position.read(answer.offset, answer.metadata) for p, answer in answers.items()}

    def commit(self, positions: Mapping[Partition, Position]) -> None:
        offsets = [_library.TopicPartition(*p, at.offset, at.metadata) for p, at in positions.items()]
        with self._translating_errors("commit offsets"):
            _checked(self._consumer.commit(offsets=offsets, asynchronous=False))

    def is_member(self) -> bool:
        group = self._settings.kafka_group
        with self._translating_errors("describe the group"):
            client = self._new_admin()
            answer = client.describe_consumer_groups([group], request_timeout=_ANSWER_SECONDS)[group].result()
        return any(member.group_instance_id == self._instance for member in answer.members)

    def close(self, *, leave: bool) -> None:
        with contextlib.suppress(_library.KafkaException):
            if leave and self._is_subscribed:
                self._leave()
        with contextlib.suppress(_library.KafkaException, RuntimeError):
            self._consumer.close()

    def log(self, level: int, template: str, *parts: object) -> None:
        """Takes librdkafka's log, whose first part names the kind of line."""
        line = self._redacted(template % parts)
        if level >= logging.WARNING:
            self._log.warn(f"kafka {parts[0]}", "Kafka: %s", line)
        else:
            logger.debug("Kafka: %s", line)

    def _new_consumer(self) -> Any:
        member = {"group.id": self._settings.kafka_group, "group.instance.id": self._instance}
        return _library.Consumer(self._options | _FIXED | member | {"logger": self, "error_cb": self._warn})

    def _new_admin(self) -> Any:
        # It warns of each option that is for consumers.
        return _admin.AdminClient(self._options | {"log_level": 0})

    def _start_again(self) -> None:
        """A consumer is of no use after a fatal error, as when another one takes its name."""
        self.close(leave=False)
        self.buffers, self._paused = None, set()
        time.sleep(_REJOIN_SECONDS)
        self._consumer = self._new_consumer()
        self._is_subscribed = self._has_failed = False

    def _leave(self) -> None:
        # Closing a static member tells the group nothing. Unsubscribing does, once it is through.
        self._consumer.unsubscribe()
        deadline = time.monotonic() + _ANSWER_SECONDS
        while self.buffers and time.monotonic() < deadline:
            self._consumer.consume(1, _FETCH_SECONDS)
        self._consumer.consume(1, 5 * _FETCH_SECONDS)

    def _assigned(self, _: Any, assigned: list[Any]) -> None:
        partitions = sorted(Partition(each.topic, each.partition) for each in assigned)
        self.buffers, self._has_compared_topics = PartitionBuffers(partitions), False
        # One call of `consume` can return messages from both before and after a rebalance.
        self._rewinds, self._gaps = dict.fromkeys(partitions), {p: Gaps() for p in partitions}
        names = ", ".join(f"{topic}/{number}" for topic, number in partitions)
        logger.info("Kafka gave %s these partitions: %s", self._instance, names or "none")

    def _revoked(self, *_: Any) -> None:
        self.buffers = None
        with contextlib.suppress(_library.KafkaException):
            # A pause would outlast the assignment.
            self._pause(set())

    def _pause(self, paused: set[Partition]) -> None:
        if more := paused - self._paused:
            self._consumer.pause(_listed(list(more)))
        if fewer := self._paused - paused:
            self._consumer.resume(_listed(list(fewer)))
        self._paused = paused

    def _buffer(self, messages: list[Any]) -> None:
        now, buffers = time.time(), self.buffers
        for message in messages:
            error = message.error()
            if error and error.code() != _Code._PARTITION_EOF:
                self._warn(error)
            elif buffers:
                partition = Partition(message.topic(), message.partition())
                if partition not in self._gaps:
                    continue  # It was fetched before the rebalance.
                gaps, expected = self._gaps[partition], buffers.next_offset(partition)
                if partition not in self._rewinds and gaps.is_new(expected, message.offset()):
                    self._rewinds[partition] = expected
                if partition in self._rewinds:
                    if self._rewinds[partition] is not None:
                        gaps.note(message.offset(), is_end=bool(error))
                    continue
                if error:
                    buffers.reached(partition, message.offset())
                    continue
                written = message.timestamp()[1] / 1000
                written = written if 0 < written < now else now
                buffers.add(
                    partition, message.offset(), written, message.key() or b"", message.value() or b""
                )

    def _rewind(self) -> None:
        if not self.buffers:
            return
        committed = self.positions([partition for partition, to in self._rewinds.items() if to is None])
        for partition, to in list(self._rewinds.items()):
            offset = committed[partition].offset if to is None else to
            start = _library.OFFSET_BEGINNING if offset < 0 else offset
            try:
                self._consumer.seek(_library.TopicPartition(*partition, start))
            except _library.KafkaException as error:
                if error.args[0].code() != _Code._STATE:  # It has not begun to fetch, so try again later.
                    raise
            else:
                self.buffers.reached(partition, offset)
                del self._rewinds[partition]

    def _compare_topics(self) -> None:
        self._has_compared_topics = True
        found = (self._consumer.list_topics(topic, _ANSWER_SECONDS).topics[topic] for topic in self._topics)
        spans, logs = (len(topic.partitions) for topic in found)
        if spans and logs and spans != logs:
            self._log.warn(
                "kafka partitions",
                "%s has %d partitions and %s has %d, so log records will miss their spans: make them equal",
                *(self._topics[0], spans, self._topics[1], logs),
            )

    def _warn(self, error: Any) -> None:
        self._has_failed |= error.fatal() or error.code() == _Code._FATAL
        self._log.warn(f"kafka {error.code()}", "Kafka: %s", self._redacted(error.str()))

    @contextlib.contextmanager
    def _translating_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except _library.KafkaException as error:
            self._has_failed |= error.args[0].fatal() or error.args[0].code() == _Code._FATAL
            raise Unanswered(f"cannot {action}: {self._redacted(error)}") from None

    def _redacted(self, error: object) -> str:
        text = error.args[0].str() if isinstance(error, _library.KafkaException) else str(error)
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        return printable(text, 600)


def _listed(partitions: Sequence[Partition]) -> list[Any]:
    return [_library.TopicPartition(*partition) for partition in partitions]


def _checked(answers: list[Any]) -> dict[Partition, Any]:
    for answer in answers:
        if answer.error:
            raise _library.KafkaException(answer.error)
    return {Partition(answer.topic, answer.partition): answer for answer in answers}
