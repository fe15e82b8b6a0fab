"""The group that holds one replica's marks, and the messages that they name, through librdkafka."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from collector.kafka.batch import Message, Partition
from collector.kafka.group import KafkaRefused, KafkaUnanswered
from collector.kafka.librdkafka import (
    ANSWER_SECONDS,
    FETCH_MESSAGES,
    FETCH_SECONDS,
    BaseClient,
    Code,
    checked,
    library,
    message_of,
)
from collector.kafka.marks import Committed
from collector.kafka.settings import KafkaSettings
from otel_bridge.log import ThrottledLog

# A gap of fewer messages is read through, which is quicker than fetching anew.
_SKIP_MESSAGES = 1000
# Each try costs the reader a timeout.
_DENIED_SECONDS = 60.0
# A commit has no timeout of its own. These bound its wait for a coordinator, and for the answer.
_TIMEOUTS = {"session.timeout.ms": "3000", "heartbeat.interval.ms": "1000", "socket.timeout.ms": "10000"}
_PASSING = {
    Code.COORDINATOR_LOAD_IN_PROGRESS,
    Code.COORDINATOR_NOT_AVAILABLE,
    Code.NOT_COORDINATOR,
    Code.REQUEST_TIMED_OUT,
    Code.NETWORK_EXCEPTION,
}


class MarksClient(BaseClient):
    def __init__(self, settings: KafkaSettings, name: str, log: ThrottledLog) -> None:
        super().__init__(settings, log)
        self.name = name
        # Not the admin client: librdkafka 2.16 crashes if that asks a coordinator that is not ready.
        with self._checking_options():
            self._committer = self._new_consumer({"group.id": name} | _TIMEOUTS)
        self._denial: str | None = None
        self._denied_at = -math.inf
        self._consumer: Any = None
        # The offset that each assigned partition gives next.
        self._fetching: dict[Partition, int] = {}

    def read(self) -> dict[Partition, Committed]:
        with self._asking("read its marks"):
            topics = self._settings.kafka_spans_topic, self._settings.kafka_logs_topic
            # Spans are read even if the logs topic is closed to us.
            numbers = {topic: self._numbers(topic, Code.TOPIC_AUTHORIZATION_FAILED) for topic in topics}
            asked = [library.TopicPartition(topic, n) for topic in topics for n in numbers[topic]]
            found = checked(self._committer.committed(asked, ANSWER_SECONDS)) if asked else {}
        return {p: Committed(at.offset, at.metadata or "") for p, at in found.items() if at.offset >= 0}

    def write(self, marks: Mapping[Partition, Committed]) -> None:
        offsets = [library.TopicPartition(*partition, *mark) for partition, mark in marks.items()]
        with self._asking("commit its marks"):
            checked(self._committer.commit(offsets=offsets, asynchronous=False))

    def bounds(self, partition: Partition) -> tuple[int, int]:
        action = "find what is left of a partition"
        with self._translating_errors(action):
            if partition.number not in self._numbers(partition.topic):
                return 0, 0
            found = self._committer.get_watermark_offsets(library.TopicPartition(*partition), ANSWER_SECONDS)
        if not found:
            raise KafkaUnanswered(f"cannot {action}: timed out")
        return found[0], found[1]

    def fetch(self, starts: Mapping[Partition, int]) -> list[tuple[Partition, Message | int]]:
        found: list[tuple[Partition, Message | int]] = []
        with self._translating_errors("read messages again"):
            self._assign(starts)
            for fetched in self._reading().consume(FETCH_MESSAGES, FETCH_SECONDS):
                if (error := fetched.error()) and error.code() != Code._PARTITION_EOF:
                    raise library.KafkaException(error)
                if (partition := Partition(fetched.topic(), fetched.partition())) in self._fetching:
                    found.append((partition, fetched.offset() if error else message_of(fetched)))
                    self._fetching[partition] = fetched.offset() + (not error)
        return found

    def stop_fetching(self) -> None:
        consumer, self._consumer, self._fetching = self._consumer, None, {}
        if consumer is not None:
            consumer.close()

    def _reading(self) -> Any:
        if self._consumer is None:
            # Retention must not delete messages unnoticed.
            self._consumer = self._new_consumer({"group.id": self.name, "auto.offset.reset": "error"})
        return self._consumer

    def _assign(self, starts: Mapping[Partition, int]) -> None:
        kept = {p: at for p, at in self._fetching.items() if p in starts and starts[p] < at + _SKIP_MESSAGES}
        if dropped := [library.TopicPartition(*p) for p in self._fetching if p not in kept]:
            self._reading().incremental_unassign(dropped)
        if added := [library.TopicPartition(*p, at) for p, at in starts.items() if p not in kept]:
            self._reading().incremental_assign(added)
        self._fetching = {**starts, **kept}

    def _numbers(self, topic: str, *tolerated: int) -> list[int]:
        found = self._committer.list_topics(topic, ANSWER_SECONDS).topics[topic]
        if found.error and found.error.code() not in (Code.UNKNOWN_TOPIC_OR_PART, *tolerated):
            raise library.KafkaException(found.error)
        return list(found.partitions)

    @contextmanager
    def _asking(self, action: str) -> Iterator[None]:
        """A group that is closed to us shows as timeouts, and as one error among the consumer's events."""
        if self._denial and time.monotonic() < self._denied_at + _DENIED_SECONDS:
            raise KafkaRefused(self._denial)
        try:
            with self._translating_errors(action):
                try:
                    yield
                finally:
                    self._take_events()
        except KafkaUnanswered:
            if not self._denial:
                raise
            self._denied_at = time.monotonic()
            raise KafkaRefused(self._denial) from None
        self._denial = None

    def _take_events(self) -> None:
        while (event := self._committer.poll(0)) is not None:
            if event.error().code() == Code.GROUP_AUTHORIZATION_FAILED:
                self._denial = self._redacted(event.error().str())
            else:
                self._warn(event.error())

    def _kind_of(self, error: Any) -> type[KafkaUnanswered]:
        # Negative codes are librdkafka's own, such as a timeout.
        return KafkaUnanswered if error.code() < 0 or error.code() in _PASSING else KafkaRefused
