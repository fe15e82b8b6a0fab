"""The consumer group, through librdkafka."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

from collector.kafka.batch import Partition
from collector.kafka.buffers import PartitionBuffers
from collector.kafka.claims import Position
from collector.kafka.gaps import Gaps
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
from collector.kafka.settings import KafkaSettings
from collector.kafka.topic_watch import TopicWatch
from otel_bridge.log import ThrottledLog, logger

_REJOIN_SECONDS = 5.0


class GroupClient(BaseClient):
    def __init__(self, settings: KafkaSettings, instance: str, log: ThrottledLog) -> None:
        super().__init__(settings, log)
        self.buffers: PartitionBuffers | None = None
        self._instance = instance
        self._topics = [settings.kafka_spans_topic, settings.kafka_logs_topic]
        self._paused: set[Partition] = set()
        # Their messages are ignored until they are moved to an offset, or with None to the committed one.
        self._rewinds: dict[Partition, int | None] = {}
        self._gaps: dict[Partition, Gaps] = {}
        self._watch = TopicWatch(self._new_admin, self._redacted)
        self._is_subscribed = self._has_compared_topics = False
        with self._checking_options():
            self._consumer = self._new_member()

    def retention(self) -> Mapping[str, float]:
        return self._watch.retention

    def fetch(self, paused: set[Partition]) -> None:
        with self._translating_errors("read"):
            if self._has_failed:
                self._start_again()
            if not self._is_subscribed:
                self._consumer.subscribe(self._topics, on_assign=self._assigned, on_revoke=self._revoked)
                self._is_subscribed = True
            self._pause(paused)
            try:
                self._buffer(self._consumer.consume(FETCH_MESSAGES, FETCH_SECONDS))
            except Exception:
                self.rejoin()
                raise
            self._rewind()
            if self.buffers and not self._has_compared_topics:
                self._compare_topics()
            self._watch.poll([partition.topic for partition in self._gaps])

    def rejoin(self) -> None:
        self.buffers, self._has_failed = None, True

    def ends(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        asked = [library.TopicPartition(*partition, library.OFFSET_END) for partition in partitions]
        with self._translating_errors("find the partitions' ends"):
            answers = checked(self._consumer.offsets_for_times(asked, ANSWER_SECONDS)) if asked else {}
        return {partition: answer.offset for partition, answer in answers.items()}

    def positions(self, partitions: Sequence[Partition]) -> dict[Partition, Position]:
        with self._translating_errors("read the committed offsets"):
            asked = _listed(partitions)
            answers = checked(self._consumer.committed(asked, ANSWER_SECONDS)) if asked else {}
        return {p: Position.read(answer.offset, answer.metadata) for p, answer in answers.items()}

    def commit(self, positions: Mapping[Partition, Position]) -> None:
        offsets = [library.TopicPartition(*p, at.offset, at.metadata) for p, at in positions.items()]
        with self._translating_errors("commit offsets"):
            checked(self._consumer.commit(offsets=offsets, asynchronous=False))

    def is_member(self) -> bool:
        return self._instance in self.members()

    def close(self, *, leave: bool) -> None:
        with contextlib.suppress(library.KafkaException):
            if leave and self._is_subscribed:
                self._leave()
        with contextlib.suppress(library.KafkaException, RuntimeError):
            self._consumer.close()

    def _new_member(self) -> Any:
        return self._new_consumer(
            {
                "group.id": self._settings.kafka_group,
                "group.instance.id": self._instance,
                "auto.offset.reset": "earliest",
                # It gives partition n of both topics to one member.
                "partition.assignment.strategy": "range",
            }
        )

    def _start_again(self) -> None:
        """A consumer is of no use after a fatal error, as when another one takes its name."""
        self.close(leave=False)
        self.buffers, self._paused = None, set()
        time.sleep(_REJOIN_SECONDS)
        self._consumer = self._new_member()
        self._is_subscribed = self._has_failed = False

    def _leave(self) -> None:
        # Closing a static member tells the group nothing. Unsubscribing does, once it is through.
        self._consumer.unsubscribe()
        deadline = time.monotonic() + ANSWER_SECONDS
        while self.buffers and time.monotonic() < deadline:
            self._consumer.consume(1, FETCH_SECONDS)
        self._consumer.consume(1, 5 * FETCH_SECONDS)

    def _assigned(self, _: Any, assigned: list[Any]) -> None:
        partitions = sorted(Partition(each.topic, each.partition) for each in assigned)
        self.buffers, self._has_compared_topics = PartitionBuffers(partitions), False
        # One call of `consume` can return messages from both before and after a rebalance.
        self._rewinds, self._gaps = dict.fromkeys(partitions), {p: Gaps() for p in partitions}
        names = ", ".join(f"{topic}/{number}" for topic, number in partitions)
        logger.info("Kafka gave %s these partitions: %s", self._instance, names or "none")

    def _revoked(self, *_: Any) -> None:
        self.buffers = None
        with contextlib.suppress(library.KafkaException):
            # A pause would outlast the assignment.
            self._pause(set())

    def _pause(self, paused: set[Partition]) -> None:
        if more := paused - self._paused:
            self._consumer.pause(_listed(list(more)))
        if fewer := self._paused - paused:
            self._consumer.resume(_listed(list(fewer)))
        self._paused = paused

    def _buffer(self, messages: list[Any]) -> None:
        buffers = self.buffers
        for message in messages:
            error = message.error()
            if error and error.code() != Code._PARTITION_EOF:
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
                buffers.add(partition, *message_of(message))

    def _rewind(self) -> None:
        if not self.buffers:
            return
        committed = self.positions([partition for partition, to in self._rewinds.items() if to is None])
        for partition, to in list(self._rewinds.items()):
            offset = committed[partition].offset if to is None else to
            start = library.OFFSET_BEGINNING if offset < 0 else offset
            try:
                self._consumer.seek(library.TopicPartition(*partition, start))
            except library.KafkaException as error:
                if error.args[0].code() != Code._STATE:  # It has not begun to fetch, so try again later.
                    raise
            else:
                self.buffers.reached(partition, offset)
                del self._rewinds[partition]

    def _compare_topics(self) -> None:
        self._has_compared_topics = True
        found = (self._consumer.list_topics(topic, ANSWER_SECONDS).topics[topic] for topic in self._topics)
        spans, logs = (len(topic.partitions) for topic in found)
        if spans and logs and spans != logs:
            self._log.warn(
                "kafka partitions",
                "%s has %d partitions and %s has %d, so log records will miss their spans: make them equal",
                *(self._topics[0], spans, self._topics[1], logs),
            )


def _listed(partitions: Sequence[Partition]) -> list[Any]:
    return [library.TopicPartition(*partition) for partition in partitions]
